// Package offsetset holds sets of log offsets, at a bit each where they are dense.
package offsetset

import "math/bits"

const (
	pageOffsets = 1024
	pageBytes   = pageOffsets/8 + 32 // With its share of the map.
)

type page [pageOffsets / 64]uint64

// A Set holds offsets from 0 up, and is fastest when they are used in order. The
// zero value is empty. Even reading is not safe for concurrent use.
type Set struct {
	pages  map[int64]*page
	last   *page
	lastAt int64 // The number of last, plus 1.
}

func (s *Set) page(offset int64) *page {
	if at := offset/pageOffsets + 1; at != s.lastAt {
		s.last, s.lastAt = s.pages[at], at
	}
	return s.last
}

// Add puts an offset in the set.
func (s *Set) Add(offset int64) {
	if s.page(offset) == nil {
		if s.pages == nil {
			s.pages = map[int64]*page{}
		}
		s.last = new(page)
		s.pages[s.lastAt] = s.last
	}
	s.last[offset%pageOffsets/64] |= 1 << (offset % 64)
}

// Has reports whether the offset is in the set.
func (s *Set) Has(offset int64) bool {
	p := s.page(offset)
	return p != nil && p[offset%pageOffsets/64]&(1<<(offset%64)) != 0
}

// Count returns how many of the set's offsets are in [from, below).
func (s *Set) Count(from, below int64) (n int) {
	for len(s.pages) > 0 && from < below {
		p := s.page(from)
		if p == nil {
			from += pageOffsets - from%pageOffsets
			continue
		}
		span := min(64-from%64, below-from)
		n += bits.OnesCount64(p[from%pageOffsets/64] >> (from % 64) << (64 - span))
		from += span
	}
	return n
}

// Bytes returns about how much memory the set takes.
func (s *Set) Bytes() int { return len(s.pages) * pageBytes }
