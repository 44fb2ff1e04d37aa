package sample

import (
	"cmp"
	"slices"
)

const (
	// finePoints are kept at the sampling interval, and coarsePoints at coarseness times that.
	// At 10 seconds they cover an hour and a day.
	finePoints   = 360
	coarsePoints = 288
	coarseness   = 30
	// maxSeries bounds the topics, and the pairs of group and topic, that have a history.
	maxSeries = 1000
)

// A slot numbers the intervals since the Unix epoch, so all brokers agree on it.
type slot int64

type point[V any] struct {
	slot  slot
	value V
}

// A series has points only for the slots in which something happened.
type series[V any] struct{ fine, coarse []point[V] }

// add takes values in order of slot. merge combines two that share a point.
func (s *series[V]) add(at slot, v V, merge func(earlier, later V) V) {
	s.fine = extend(s.fine, point[V]{at, v}, finePoints, merge)
	s.coarse = extend(s.coarse, point[V]{at / coarseness, v}, coarsePoints, merge)
}

func extend[V any](points []point[V], p point[V], limit int, merge func(V, V) V) []point[V] {
	// A clock that was set back leaves the points in order.
	if n := len(points); n > 0 && points[n-1].slot >= p.slot {
		points[n-1].value = merge(points[n-1].value, p.value)
		return points
	}
	// The newest point may lie beyond a window's end, so there is one more than a window has.
	if len(points) > limit {
		points = slices.Delete(points, 0, 1)
	}
	return append(points, p)
}

func (s *series[V]) last() point[V] { return s.fine[len(s.fine)-1] }

// A window is a run of slots of one resolution.
type window struct {
	Coarse bool `json:"coarse"`
	First  slot `json:"first"`
	Count  int  `json:"count"`
}

// at returns the latest point up to the window's slot i, and whether it lies in that very slot.
func (s *series[V]) at(w window, i int) (p *point[V], exact bool) {
	points := s.fine
	if w.Coarse {
		points = s.coarse
	}
	n, exact := slices.BinarySearchFunc(points, w.First+slot(i), func(p point[V], at slot) int { return cmp.Compare(p.slot, at) })
	switch {
	case exact:
		return &points[n], true
	case n > 0:
		return &points[n-1], false
	}
	return nil, false
}

// A shelf holds at most maxSeries.
type shelf[K comparable, V any] map[K]*series[V]

// add drops a value whose series is new while the shelf is full.
func (s shelf[K, V]) add(key K, at slot, v V, merge func(V, V) V) {
	if s[key] == nil {
		if len(s) >= maxSeries {
			return
		}
		s[key] = &series[V]{}
	}
	s[key].add(at, v, merge)
}

// expired reports whether no window reaches back to a slot.
func expired(at, now slot) bool { return now-at > coarsePoints*coarseness }
