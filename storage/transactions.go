package storage

import (
	"cmp"
	"slices"
)

// Producer is what a log knows of an idempotent or transactional producer. What it doesn't know is -1.
type Producer struct {
	ID               int64
	Epoch            int16
	LastSequence     int32
	LastTimestamp    int64
	CoordinatorEpoch int32
	// TxnStart is the first offset of its open transaction, or NoOffset.
	TxnStart Offset
	// MarkersBelow lies above each of its markers that was appended since the log was opened or truncated, and not
	// above the log's end. So it shows whether a transaction may have ended since the log ended at some offset.
	MarkersBelow Offset
}

func (p *producer) describe(id int64) Producer {
	described := Producer{
		ID: id, Epoch: p.epoch, LastSequence: -1, LastTimestamp: p.timestamp,
		CoordinatorEpoch: p.coordinatorEpoch, TxnStart: p.txnStart, MarkersBelow: p.markersBelow,
	}
	if n := len(p.batches); n > 0 {
		described.LastSequence = p.batches[n-1].lastSequence
	}
	return described
}

// Producer describes one producer, known or not.
func (l *Log) Producer(id int64) Producer {
	l.mu.Lock()
	defer l.mu.Unlock()
	if p := l.producers.byID[id]; p != nil {
		return p.describe(id)
	}
	stranger := l.producers.stranger()
	stranger.timestamp = noTimestamp
	return stranger.describe(id)
}

// Producers describes those that have not expired, in order of id.
func (l *Log) Producers() []Producer {
	l.mu.Lock()
	all := make([]Producer, 0, len(l.producers.byID))
	for id, p := range l.producers.byID {
		all = append(all, p.describe(id))
	}
	l.mu.Unlock()
	slices.SortFunc(all, func(a, b Producer) int { return cmp.Compare(a.ID, b.ID) })
	return all
}

// ReadCommitted is [Log.Read], with the aborted transactions that have records in the Region, and few others.
func (l *Log) ReadCommitted(from, below Offset, maxBytes int, atLeastOne bool) (Region, []AbortedTxn, error) {
	for {
		region, err := l.Read(from, below, maxBytes, atLeastOne)
		if err != nil || region.Len() == 0 {
			return region, nil, err
		}
		var aborted []AbortedTxn
		if l.nextWithAborts(from) != endless {
			aborted, err = l.Aborted(from, min(below, l.offsetBehind(region)))
		}
		// Compaction may have replaced the segment meanwhile, and dropped the index entries of records that it removed.
		if err == nil && l.segmentOf(region) != nil {
			return region, aborted, nil
		}
		if region.Release(); err != nil {
			return Region{}, nil, err
		}
	}
}

// segmentOf returns the segment that a Region is a piece of, or nil if that has left the log.
func (l *Log) segmentOf(r Region) *segment {
	l.mu.Lock()
	defer l.mu.Unlock()
	if seg := l.segments[l.holding(r.base)]; seg.file == r.file {
		return seg
	}
	return nil
}

// offsetBehind returns an offset above those in a Region. It is near to them unless the offset index can't be read.
func (l *Log) offsetBehind(r Region) Offset {
	behind := endless
	_ = l.walk(r.base, endless, func(seg *segment) (done bool, err error) {
		if seg.file != r.file {
			return true, nil
		}
		within := func(raw []byte) bool { return seg.offsetEntry(raw).position < r.position+int64(r.size) }
		_, next, err := seg.offsets.Search(within)
		if err != nil || next == seg.offsets.Len() {
			behind = seg.end
			return true, err
		}
		entries, batches := seg.offsets.Cursor(), seg.scanner(stepBytes)
		defer batches.close()
		raw, err := entries.At(next)
		if err == nil && !within(raw) && batches.jump(seg.offsetEntry(raw)) == nil {
			behind = seg.offsetEntry(raw).last
		}
		return true, err
	})
	return behind
}
