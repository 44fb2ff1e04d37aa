// Package edits lists the changes that a compaction pass has decided on, and makes
// them to batches.
package edits

import (
	"github.com/klamm/klamm/internal/cleaning/offsetset"
	"github.com/klamm/klamm/storage/batch"
)

const (
	minBudget  = 64 << 10
	entryBytes = 64 // What a replacement costs besides its value.
)

// A List holds edits by offset.
type List struct {
	// Drops counts the records dropped.
	Drops int
	// Overflowed is set once an edit has been refused for lack of room.
	Overflowed bool

	dropped, replaced, unstamped offsetset.Set
	values                       map[int64][]byte
	room                         int
	buf                          []byte
}

// New returns an empty list that takes about budgetBytes at most.
func New(budgetBytes int) *List {
	return &List{values: map[int64][]byte{}, room: max(budgetBytes, minBudget)}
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
	l.Drops++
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
	case !l.Touches(from, below):
		return b, nil
	case l.unstamped.Count(from, below) == 0 || old > horizon:
		horizon = 0
	}
	kept, err := b.Filter(l.buf, horizon, func(r *batch.Record) bool {
		if l.replaced.Has(r.Offset) {
			r.Value = l.values[r.Offset]
		}
		return !l.dropped.Has(r.Offset)
	})
	l.buf = kept
	return kept, err
}
