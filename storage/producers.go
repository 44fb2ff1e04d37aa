package storage

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"time"

	"github.com/klamm/klamm/storage/batch"
)

const (
	// keptBatches is the most that a Kafka client has in flight to one partition.
	keptBatches = 5
	// maxIdleProducers bounds those of a log that have no transaction open, since a client can make ids up.
	maxIdleProducers = 100_000
)

// producers is what a log's batches say about their idempotent and transactional writers. The zero value is empty.
type producers struct {
	byID map[int64]*producer
	open []Offset // Where the open transactions begin, in order.
	// The transactions whose markers may not be replicated yet. Both fields rise: one that begins after a later
	// one can't matter for the last stable offset.
	closing []closedTxn
	// forgottenMarkers is the highest markersBelow of the producers that are forgotten.
	forgottenMarkers Offset
}

type closedTxn struct{ first, marker Offset }

type producer struct {
	epoch            int16
	coordinatorEpoch int32
	timestamp        int64  // Of its last batch.
	seen             int64  // That, or the time of the append if it is later: old records don't make an old producer.
	txnStart         Offset // NoOffset unless a transaction is open.
	markersBelow     Offset // See [Producer].
	batches          []written
}

// written is a batch as a producer would send it again.
type written struct {
	lastOffset          Offset
	timestamp           int64
	lastSequence, delta int32
}

func (p *producer) keep(w written) {
	if len(p.batches) == keptBatches {
		p.batches = slices.Delete(p.batches, 0, 1)
	}
	p.batches = append(p.batches, w)
}

func writtenOf(b batch.View) written {
	return written{Offset(b.LastOffset()), b.MaxTimestamp(), b.LastSequence(), int32(b.LastOffset() - b.BaseOffset())}
}

// check decides as a leader on a batch that is to be appended at end. If it is in the log already, it says where.
func (ps *producers) check(b batch.View, end Offset) (Appended, error) {
	id := b.ProducerID()
	if id < 0 {
		return Appended{}, nil
	}
	p := ps.byID[id]
	switch {
	case p == nil && end == 0 && b.BaseSequence() > 0:
		// Elsewhere the producer may have been forgotten. Here its first batch is still to come.
		return Appended{}, fmt.Errorf("%w: producer %d starts an empty partition at %d, not 0", ErrOutOfOrderSequence, id, b.BaseSequence())
	case p == nil:
		return Appended{}, nil
	case b.ProducerEpoch() < p.epoch:
		return Appended{}, fmt.Errorf("%w: producer %d sent epoch %d after %d", ErrStaleProducerEpoch, id, b.ProducerEpoch(), p.epoch)
	case b.Control():
		return Appended{}, p.checkMarker(b)
	}
	if earlier, ok := p.find(b); ok {
		return Appended{earlier.lastOffset - Offset(earlier.delta), earlier.lastOffset, earlier.timestamp, true}, nil
	}
	// A coordinator writes in a producer's name without sequence numbers.
	if want := p.nextSequence(b.ProducerEpoch()); b.BaseSequence() >= 0 && b.BaseSequence() != want {
		return Appended{}, fmt.Errorf("%w: producer %d sent %d in epoch %d, where %d is next",
			ErrOutOfOrderSequence, id, b.BaseSequence(), b.ProducerEpoch(), want)
	}
	if p.txnStart != NoOffset && !b.Transactional() {
		return Appended{}, fmt.Errorf("%w: producer %d sent a batch that isn't part of it", ErrInvalidTxnState, id)
	}
	return Appended{}, nil
}

func (p *producer) checkMarker(b batch.View) error {
	marker, err := b.Marker()
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBadBatch, err)
	}
	if marker.CoordinatorEpoch < p.coordinatorEpoch {
		return fmt.Errorf("%w: it sent epoch %d after %d", ErrCoordinatorFenced, marker.CoordinatorEpoch, p.coordinatorEpoch)
	}
	return nil
}

func (p *producer) find(b batch.View) (written, bool) {
	if sent := writtenOf(b); b.ProducerEpoch() == p.epoch && sent.lastSequence >= 0 {
		for _, w := range p.batches {
			if w.lastSequence == sent.lastSequence && w.delta == sent.delta {
				return w, true
			}
		}
	}
	return written{}, false
}

func (p *producer) nextSequence(epoch int16) int32 {
	if epoch != p.epoch || len(p.batches) == 0 {
		return 0
	}
	return (p.batches[len(p.batches)-1].lastSequence + 1) & math.MaxInt32
}

func (ps *producers) get(id int64) *producer {
	p := ps.byID[id]
	if p == nil {
		if ps.byID == nil {
			ps.byID = map[int64]*producer{}
		}
		p = new(ps.stranger())
		ps.byID[id] = p
	}
	return p
}

// stranger is a producer that has written nothing, or has expired.
func (ps *producers) stranger() producer {
	return producer{epoch: -1, coordinatorEpoch: -1, txnStart: NoOffset, markersBelow: ps.forgottenMarkers}
}

// apply accounts for a batch that is in the log, and returns the transaction that it aborts, if any.
func (ps *producers) apply(b batch.View, nowMillis int64) (abortEntry, bool) {
	if b.ProducerID() < 0 {
		return abortEntry{}, false
	}
	p := ps.get(b.ProducerID())
	if b.ProducerEpoch() != p.epoch {
		p.epoch, p.batches = b.ProducerEpoch(), p.batches[:0]
	}
	p.timestamp, p.seen = b.MaxTimestamp(), max(b.MaxTimestamp(), nowMillis)
	if b.Control() {
		return ps.end(p, b)
	}
	p.keep(writtenOf(b))
	if b.Transactional() && p.txnStart == NoOffset && b.Count() > 0 {
		p.txnStart = Offset(b.BaseOffset())
		ps.open = append(ps.open, p.txnStart)
	}
	return abortEntry{}, false
}

// end closes a producer's transaction. A marker that compaction has emptied has no records left to hide.
func (ps *producers) end(p *producer, b batch.View) (abortEntry, bool) {
	p.markersBelow = Offset(b.LastOffset()) + 1
	marker, err := b.Marker()
	if err == nil {
		p.coordinatorEpoch = marker.CoordinatorEpoch
	}
	if p.txnStart == NoOffset {
		return abortEntry{}, false
	}
	txn := closedTxn{p.txnStart, Offset(b.LastOffset())}
	p.txnStart = NoOffset
	if i, ok := slices.BinarySearch(ps.open, txn.first); ok {
		ps.open = slices.Delete(ps.open, i, i+1)
	}
	for len(ps.closing) > 0 && ps.closing[len(ps.closing)-1].first > txn.first {
		ps.closing = ps.closing[:len(ps.closing)-1]
	}
	ps.closing = append(ps.closing, txn)

	entry := abortEntry{AbortedTxn{b.ProducerID(), txn.first, txn.marker}, txn.marker + 1}
	if len(ps.open) > 0 {
		entry.lastStable = ps.open[0]
	}
	return entry, err == nil && !marker.Commit
}

// lastStable returns the first offset that is unreplicated or undecided.
func (ps *producers) lastStable(highWatermark Offset) Offset {
	for len(ps.closing) > 0 && ps.closing[0].marker < highWatermark {
		ps.closing = ps.closing[1:]
	}
	stable := highWatermark
	if len(ps.closing) > 0 {
		stable = min(stable, ps.closing[0].first)
	}
	if len(ps.open) > 0 {
		stable = min(stable, ps.open[0])
	}
	return stable
}

// expire forgets the producers that have written nothing since a time, unless they have a transaction open.
func (ps *producers) expire(before time.Time) {
	ps.forget(func(p *producer) bool { return p.seen < before.UnixMilli() })
}

// thin keeps to maxIdleProducers, and returns how many it has forgotten: the quarter whose last writes lie furthest
// back. That goes by offset, since a producer chooses its timestamps.
func (ps *producers) thin() int {
	before := len(ps.byID)
	if before-len(ps.open) <= maxIdleProducers {
		return 0
	}
	ends := make([]Offset, 0, before)
	for _, p := range ps.byID {
		if p.txnStart == NoOffset {
			ends = append(ends, p.end())
		}
	}
	slices.Sort(ends)
	ps.forget(func(p *producer) bool { return p.end() <= ends[len(ends)/4] })
	return before - len(ps.byID)
}

// end is the offset behind the producer's last batch or marker.
func (p *producer) end() Offset {
	if n := len(p.batches); n > 0 {
		return max(p.markersBelow, p.batches[n-1].lastOffset+1)
	}
	return p.markersBelow
}

// forget spares the producers that have a transaction open.
func (ps *producers) forget(doomed func(*producer) bool) {
	maps.DeleteFunc(ps.byID, func(_ int64, p *producer) bool {
		if p.txnStart != NoOffset || !doomed(p) {
			return false
		}
		ps.forgottenMarkers = max(ps.forgottenMarkers, p.markersBelow)
		return true
	})
	if len(ps.byID) == 0 {
		ps.byID = nil // A map never shrinks.
	}
}

// A trail tells the batches of a producer that a replica needs, to know it as this log does, from its others.
type trail struct {
	epoch int16
	// Where the remembered batches end. NoOffset if it has written only markers in this epoch.
	oldest, last Offset
	before       int32 // The sequence number that precedes them.
}

func (ps *producers) trails() map[int64]trail {
	trails := make(map[int64]trail, len(ps.byID))
	for id, p := range ps.byID {
		t := trail{epoch: p.epoch, oldest: NoOffset, last: NoOffset}
		if n := len(p.batches); n > 0 {
			oldest := p.batches[0]
			t.oldest, t.last, t.before = oldest.lastOffset, p.batches[n-1].lastOffset, (oldest.lastSequence-oldest.delta-1)&math.MaxInt32
		}
		trails[id] = t
	}
	return trails
}

// has is true of the batches that the producer may send again. It is true of the one before them too: a replica can be
// elected before it has copied any of those, and must know which comes next.
func (t trail) has(b batch.View) bool {
	switch last := Offset(b.LastOffset()); {
	case b.ProducerEpoch() != t.epoch:
		return false
	case t.last == NoOffset:
		return b.Control()
	case b.BaseSequence() < 0:
		return last == t.last
	default:
		return last >= t.oldest || b.LastSequence() == t.before
	}
}
