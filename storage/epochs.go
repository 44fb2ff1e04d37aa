package storage

import (
	"errors"
	"fmt"
	"slices"
	"sort"
	"strconv"

	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/internal/checkpoint"
)

// epochStart says where a leader began to write.
type epochStart struct {
	epoch LeaderEpoch
	start Offset
}

// epochs rise in both fields.
type epochs []epochStart

// with returns the list once an epoch is known to have reached an offset. Entries that contradict that go.
func (e epochs) with(epoch LeaderEpoch, start Offset) epochs {
	if epoch < 0 {
		return e
	}
	for ; len(e) > 0; e = e[:len(e)-1] {
		last := e[len(e)-1]
		if last.epoch == epoch && last.start <= start {
			return e
		}
		if last.epoch < epoch && last.start < start {
			break
		}
	}
	return append(e, epochStart{epoch, start})
}

// below returns the epochs that begin below an offset.
func (e epochs) below(offset Offset) epochs {
	return e[:sort.Search(len(e), func(i int) bool { return e[i].start >= offset })]
}

// from returns the list for a log that starts at an offset.
func (e epochs) from(start Offset) epochs {
	if older := len(e.below(start + 1)); older > 0 {
		e = slices.Delete(e, 0, older-1)
		e[0].start = start
	}
	return e
}

func (e epochs) encode() []byte {
	return checkpoint.Encode(e, func(line []byte, row epochStart) []byte {
		return fmt.Appendf(line, "%d %d", row.epoch, row.start)
	})
}

func decodeEpochs(data []byte) (epochs, error) {
	list := epochs{}
	err := checkpoint.Decode(data, 2, func(fields []string) error {
		epoch, epochErr := strconv.ParseUint(fields[0], 10, 31)
		start, startErr := strconv.ParseUint(fields[1], 10, 63)
		list = list.with(LeaderEpoch(epoch), Offset(start))
		return errors.Join(epochErr, startErr)
	})
	return list, err
}

// BeginEpoch notes that a leader's epoch starts at the log's end. It does no I/O: the note reaches the disk with the
// epoch's first batch, and until then a restart forgets it.
func (l *Log) BeginEpoch(epoch LeaderEpoch) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.epochs = l.epochs.with(epoch, l.active().end)
}

// LatestEpoch returns the newest epoch that the log knows, or NoEpoch.
func (l *Log) LatestEpoch() LeaderEpoch { return l.EpochAt(endless - 1) }

// EpochAt returns the epoch that wrote an offset, or is to write it, or NoEpoch.
func (l *Log) EpochAt(offset Offset) LeaderEpoch {
	l.mu.Lock()
	defer l.mu.Unlock()
	if older := l.epochs.below(min(offset, endless-1) + 1); len(older) > 0 {
		return older[len(older)-1].epoch
	}
	return NoEpoch
}

// begins reports whether an epoch begins in a batch.
func (e epochs) begins(b batch.View) bool {
	i := sort.Search(len(e), func(i int) bool { return e[i].start >= Offset(b.BaseOffset()) })
	return i < len(e) && e[i].start <= Offset(b.LastOffset())
}

// EpochEnd answers as OffsetForLeaderEpoch does: with the newest known epoch that is no newer than the one asked for,
// and where it ends. An epoch older than all that are known ends where they begin. One that is newer than all, and
// NoEpoch, give NoEpoch and NoOffset.
func (l *Log) EpochEnd(epoch LeaderEpoch) EpochEnd {
	l.mu.Lock()
	defer l.mu.Unlock()
	known := l.epochs
	newer := sort.Search(len(known), func(i int) bool { return known[i].epoch > epoch })
	switch {
	case epoch < 0 || len(known) == 0 || epoch > known[len(known)-1].epoch:
		return EpochEnd{NoEpoch, NoOffset}
	case newer == len(known):
		return EpochEnd{epoch, l.active().end}
	case newer == 0:
		return EpochEnd{epoch, known[0].start}
	}
	return EpochEnd{known[newer-1].epoch, known[newer].start}
}
