package storage

import (
	"fmt"

	"github.com/klamm/klamm/storage/batch"
)

// OffsetForTime returns the first record whose timestamp is at least ms, if there is one. It looks as far as the
// log's end, so the caller applies the watermark.
func (l *Log) OffsetForTime(ms int64) (found Stamped, ok bool, err error) {
	now := l.Offsets()
	err = l.walk(now.Start, now.End, func(seg *segment) (done bool, err error) {
		found, ok, err = seg.recordAt(ms, now.Start)
		return ok, err
	})
	return found, ok, err
}

// recordAt returns the segment's first record from an offset on whose timestamp is at least ms.
func (s *segment) recordAt(ms int64, from Offset) (Stamped, bool, error) {
	if s.newest.timestamp < ms {
		return Stamped{}, false, nil
	}
	raw, _, err := s.times.Search(func(raw []byte) bool { return s.timeEntry(raw).timestamp < ms })
	if err == nil && raw != nil {
		older := s.timeEntry(raw)
		from, err = max(from, older.offset+1), s.confirm(older)
	}
	if err != nil {
		return Stamped{}, false, err
	}
	c, err := s.cursor(from)
	defer c.close()
	for err == nil {
		var b batch.View
		if b, err = c.seek(from); b == nil {
			break
		}
		if b.MaxTimestamp() >= ms {
			if b, err = c.whole(); err != nil {
				break
			}
			if found, ok, err := firstRecordAt(b, ms, from); ok || err != nil {
				return found, ok, err
			}
		}
		c.pass(b)
	}
	return Stamped{}, false, err
}

func firstRecordAt(b batch.View, ms int64, from Offset) (Stamped, bool, error) {
	for record, err := range b.Records() {
		if err != nil {
			return Stamped{}, false, fmt.Errorf("batch at offset %d: %w", b.BaseOffset(), err)
		}
		if record.Timestamp >= ms && Offset(record.Offset) >= from {
			return Stamped{Offset(record.Offset), record.Timestamp, LeaderEpoch(b.LeaderEpoch())}, true, nil
		}
	}
	return Stamped{}, false, nil
}

// MaxTimestamp returns the first of the records with the largest timestamp, if any record has one.
func (l *Log) MaxTimestamp() (Stamped, bool, error) {
	now := l.Offsets()
	newest := int64(noTimestamp)
	err := l.walk(now.Start, now.End, func(seg *segment) (done bool, err error) {
		if seg.newest.offset < now.Start { // That record is deleted, so the indexes are no help.
			return false, seg.each(now.Start, func(b batch.View) bool {
				newest = max(newest, b.MaxTimestamp())
				return true
			})
		}
		newest = max(newest, seg.newest.timestamp)
		return false, nil
	})
	if err != nil || newest == noTimestamp {
		return Stamped{}, false, err
	}
	return l.OffsetForTime(newest)
}

// Aborted returns the aborted transactions that overlap the range, in the order of their markers.
func (l *Log) Aborted(from, below Offset) (found []AbortedTxn, err error) {
	if from >= below {
		return nil, nil
	}
	// A marker may lie any distance behind the range.
	for next, complete := from, false; !complete && err == nil; {
		if next = l.nextWithAborts(next); next == endless {
			break
		}
		err = l.walk(next, endless, func(seg *segment) (done bool, err error) {
			more, last, err := seg.appendAborted(found, next, below)
			if err == nil {
				found, complete, next = more, last, max(seg.end, next+1)
			}
			return true, err
		})
	}
	return found, err
}

// nextWithAborts returns the first offset from the given one on whose segment has a .txnindex, or endless.
func (l *Log) nextWithAborts(from Offset) Offset {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments[l.holding(from):] {
		if seg.hasAborts && seg.end > from {
			return max(from, seg.base)
		}
	}
	return endless
}

// appendAborted appends the transactions that begin below below and have their marker in this segment, at or after
// from. It reports whether no later segment can have any.
func (s *segment) appendAborted(found []AbortedTxn, from, below Offset) (_ []AbortedTxn, complete bool, err error) {
	_, first, err := s.aborts.Search(func(raw []byte) bool {
		entry, valid := decodeAbort(raw)
		return valid && entry.LastOffset < from
	})
	cursor := s.aborts.Cursor()
	for i := first; i < s.aborts.Len() && !complete && err == nil; i++ {
		var raw []byte
		if raw, err = cursor.At(i); err != nil {
			break
		}
		entry, valid := decodeAbort(raw)
		if !valid || entry.LastOffset < s.base || entry.LastOffset >= s.end {
			return nil, false, &Damage{s.aborts.File().Path(), int64(i) * abortEntryBytes, abortEntryBytes, s.base, s.end}
		}
		if entry.FirstOffset < below {
			found = append(found, entry.AbortedTxn)
		}
		complete = entry.lastStable >= below
	}
	return found, complete, err
}
