package storage

import (
	"cmp"
	"slices"
	"sync"
)

// maxSpans bounds what a segment remembers. A span that is forgotten is merely checked again.
const maxSpans = 32

// span is a run of whole batches whose CRCs and order were checked.
type span struct {
	from, to int64
	next     Offset // Where the run's last batch ends.
}

// spans is a set that the readers of a segment share.
type spans struct {
	mu   sync.Mutex
	list []span // In order, and apart.
}

// holding returns the span that a position lies in.
func (s *spans) holding(position int64) (span, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, known := range s.list {
		if known.from <= position && position < known.to {
			return known, true
		}
	}
	return span{}, false
}

func (s *spans) add(added span) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.list = slices.DeleteFunc(s.list, func(known span) bool {
		touches := known.from <= added.to && added.from <= known.to
		if touches {
			added = span{min(added.from, known.from), max(added.to, known.to), max(added.next, known.next)}
		}
		return touches
	})
	if len(s.list) == maxSpans {
		smallest := slices.MinFunc(s.list, func(a, b span) int { return cmp.Compare(a.to-a.from, b.to-b.from) })
		s.list = slices.DeleteFunc(s.list, func(known span) bool { return known == smallest })
	}
	at, _ := slices.BinarySearchFunc(s.list, added, func(a, b span) int { return cmp.Compare(a.from, b.from) })
	s.list = slices.Insert(s.list, at, added)
}
