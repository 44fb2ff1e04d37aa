package storage

import (
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strconv"

	"github.com/klamm/klamm/storage/internal/checkpoint"
	"github.com/klamm/klamm/storage/vfs"
)

// checkpointKind is one of a folder's files that note an offset for each log. A log that is left out has 0.
type checkpointKind int

const (
	recoveryPoints checkpointKind = iota
	watermarks
	logStarts
	cleanerOffsets
	checkpointKinds
)

func (k checkpointKind) file() string {
	return [...]string{"recovery-point", "replication", "log-start", "cleaner"}[k] + "-offset-checkpoint"
}

// of returns the offset to note for a log, and whether it gets a row.
func (k checkpointKind) of(log published) (Offset, bool) {
	switch k {
	case recoveryPoints:
		return log.Synced, true
	case watermarks:
		return log.HighWatermark, true
	case logStarts:
		return log.Start, log.Start > log.firstBase
	default:
		return log.cleanedBelow, log.cleanedBelow > 0
	}
}

// Checkpoint notes each log's recovery point, watermark, start and cleaner offset, and starts the background work
// that is due. Call it every few seconds. It does no I/O if nothing has changed, and passes over offline folders.
func (s *Store) Checkpoint() error {
	s.chores.startDue()
	return s.eachOnline((*folder).checkpointAll)
}

func (f *folder) checkpointAll() error {
	if !f.moved.Swap(false) {
		return nil
	}
	err := f.checkpoint(recoveryPoints, watermarks, logStarts, cleanerOffsets)
	if err != nil {
		f.moved.Store(true)
	}
	return err
}

func (f *folder) checkpoint(kinds ...checkpointKind) error {
	f.checkpointing.acquire()
	defer f.checkpointing.release()
	return f.writeCheckpoints(kinds)
}

// checkpointIfAbove brings up to date those files that note more than an offset for a log.
func (f *folder) checkpointIfAbove(id TopicPartition, offset Offset, kinds ...checkpointKind) error {
	f.checkpointing.acquire()
	defer f.checkpointing.release()
	return f.writeCheckpoints(slices.DeleteFunc(kinds, func(k checkpointKind) bool { return f.noted[k][id] <= offset }))
}

// vouchFor makes sure that the recovery point on disk is no less than an offset up to which a log is synced.
func (f *folder) vouchFor(id TopicPartition, synced Offset) error {
	f.checkpointing.acquire()
	defer f.checkpointing.release()
	if f.noted[recoveryPoints][id] >= synced {
		return nil
	}
	return f.writeCheckpoints([]checkpointKind{recoveryPoints})
}

func (f *folder) writeCheckpoints(kinds []checkpointKind) error {
	if len(kinds) == 0 {
		return nil
	}
	// The rows of a deleted log may go only once its name has.
	if err := f.syncEntries(); err != nil {
		return err
	}
	logs := f.logs()
	for _, kind := range kinds {
		rows := make(map[TopicPartition]Offset, len(f.noted[kind]))
		for _, l := range logs {
			if offset, ok := kind.of(l.state()); ok {
				rows[l.id] = offset
			}
		}
		if maps.Equal(rows, f.noted[kind]) {
			continue
		}
		if err := f.replace(kind.file(), encodeOffsets(rows)); err != nil {
			return err
		}
		f.noted[kind] = rows
	}
	return f.syncEntries()
}

func encodeOffsets(rows map[TopicPartition]Offset) []byte {
	return checkpoint.Encode(slices.SortedFunc(maps.Keys(rows), TopicPartition.Compare), func(line []byte, id TopicPartition) []byte {
		return fmt.Appendf(line, "%s %d %d", id.Topic, id.Partition, rows[id])
	})
}

func decodeOffsets(data []byte) (map[TopicPartition]Offset, error) {
	rows := map[TopicPartition]Offset{}
	err := checkpoint.Decode(data, 3, func(fields []string) error {
		partition, partitionErr := strconv.ParseInt(fields[1], 10, 32)
		offset, offsetErr := strconv.ParseInt(fields[2], 10, 64)
		rows[TopicPartition{fields[0], int32(partition)}] = Offset(max(offset, 0))
		return errors.Join(partitionErr, offsetErr)
	})
	if err != nil {
		return nil, err
	}
	return rows, nil
}

// readCheckpoints does without a file that it can't parse: recovery then reads more and assumes less.
func (f *folder) readCheckpoints() error {
	for kind := range checkpointKinds {
		path := filepath.Join(f.path, kind.file())
		data, err := vfs.ReadFile(f.store.fs, path)
		if err != nil && !isMissing(err) {
			return err
		}
		if len(data) == 0 { // Kafka makes the files long before it fills them.
			continue
		}
		if f.noted[kind], err = decodeOffsets(data); err != nil {
			f.store.logger.Warn("a checkpoint is unreadable and is ignored", "file", path, "error", err)
		}
	}
	return nil
}

// checkpointIfAhead rewrites the files that note more for some log than it has.
func (f *folder) checkpointIfAhead() error {
	for _, l := range f.logs() {
		if err := f.checkpointIfAbove(l.id, l.Offsets().End, watermarks, cleanerOffsets); err != nil {
			return err
		}
	}
	return nil
}
