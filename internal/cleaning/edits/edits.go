// Package edits lists the changes that a compaction pass has decided on, and makes
// them to batches.
package edits

import (
	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/cleaning/offsetset"
	"github.com/klamm/klamm/storage/batch"
)

const (
	minBudget  = 64 << 10
	entryBytes = 64 // What a replacement costs besides its value.
)

// A List holds edits by offset.
type List struct {
	// Removed sums up the batches that [List.Note] was told of.
	Removed facts.Amount
	// Overflowed is set once an edit has been refused for lack of room.
	Overflowed bool

	dropped, replaced, unstamped offsetset.Set
	values                       map[int64][]byte
	room                         int
	start                        int64
	buf                          []byte
}

// New returns an empty list that takes about budgetBytes at most. Records below
// start are deleted already, and leave the batch that they share with others.
func New(budgetBytes int, start int64) *List {
	return &List{start: start, values: map[int64][]byte{}, room: max(budgetBytes, minBudget)}
}

func (l *List) fits() bool {
	l.Overflowed = l.Overflowed || l.dropped.Bytes()+l.replaced.Bytes() >= l.room
	return !l.Overflowed
}

// Drop removes a record, and returns false if the list has no room for that.
func (l *List) Drop(offset int64) bool {
	if l.dropped.Has(offset) {
		return true
	}
	if !l.fits() {
		return false
	}
	l.dropped.Add(offset)
	return true
}

// Replace gives a record a value, which the list keeps. It returns false if there is no room.
func (l *List) Replace(offset int64, value []byte) bool {
	if !l.fits() {
		return false
	}
	l.replaced.Add(offset)
	l.values[offset] = value
	l.room -= entryBytes + len(value)
	return true
}

// Restamp gives the record's batch a new delete horizon.
func (l *List) Restamp(offset int64) { l.unstamped.Add(offset) }

// Touches reports whether any edit falls in [from, below).
func (l *List) Touches(from, below int64) bool {
	return l.dropped.Count(from, below)+l.replaced.Count(from, below)+l.unstamped.Count(from, below) > 0
}

// Apply returns b with its edits made, or nil if no record remains. A horizon is
// never moved back. The result is valid until the next call.
func (l *List) Apply(b batch.View, horizon int64) (batch.View, error) {
	from, below := b.BaseOffset(), b.LastOffset()+1
	switch old, _ := b.DeleteHorizon(); {
	case l.dropped.Count(from, below) == b.Count():
		return nil, nil
	case !l.Touches(from, below) && from >= l.start:
		return b, nil
	case l.unstamped.Count(from, below) == 0 || old > horizon:
		horizon = 0
	}
	kept, err := b.Filter(l.buf, horizon, func(r *batch.Record) bool {
		if r.Offset < l.start || l.dropped.Has(r.Offset) {
			return false
		}
		if l.replaced.Has(r.Offset) {
			r.Value = l.values[r.Offset]
			l.Removed.Changed++
		}
		return true
	})
	l.buf = kept
	return kept, err
}

// Note counts that kept, which may be nil, takes the place of b.
func (l *List) Note(b, kept batch.View) {
	l.Removed.Bytes += int64(len(b) - len(kept))
	if b.Control() || b.LastOffset() < l.start {
		return
	}
	l.Removed.Records += min(int64(b.Count()), b.LastOffset()+1-l.start)
	if kept != nil {
		l.Removed.Records -= int64(kept.Count())
	}
}
