// Package tracks holds what the cleanup engine remembers of each log, and has those who clean a log take turns.
package tracks

import (
	"context"
	"iter"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/storage"
)

// A Track is one log's.
type Track[State, Work any] struct {
	journal
	// State belongs to whoever has the turn.
	State State
	// Running is the work that has the turn, or nil.
	Running atomic.Pointer[Work]

	turn  chan struct{}
	shown atomic.Pointer[State]
}

// Take waits for the turn.
func (t *Track[State, Work]) Take(ctx context.Context) error {
	select {
	case t.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// TryTake takes the turn if it is free.
func (t *Track[State, Work]) TryTake() bool {
	select {
	case t.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// Release ends a turn.
func (t *Track[State, Work]) Release() {
	t.shown.Store(new(t.State))
	<-t.turn
}

// Shown returns a copy of the state as the last turn left it.
func (t *Track[State, Work]) Shown() (state State) {
	if shown := t.shown.Load(); shown != nil {
		state = *shown
	}
	return state
}

// A Set has a track for each log that was asked about. The zero value is empty, and it is safe for concurrent use.
type Set[State, Work any] struct {
	totals totals
	mu     sync.Mutex
	tracks map[*storage.Log]*Track[State, Work]
}

// Of returns a log's track.
func (s *Set[State, Work]) Of(log *storage.Log) *Track[State, Work] {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracks == nil {
		s.tracks = map[*storage.Log]*Track[State, Work]{}
	}
	if s.tracks[log] == nil {
		s.tracks[log] = &Track[State, Work]{journal: journal{totals: &s.totals}, turn: make(chan struct{}, 1)}
	}
	return s.tracks[log]
}

// Keep forgets the tracks of all other logs, unless someone has their turn.
func (s *Set[State, Work]) Keep(logs map[*storage.Log]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.tracks, func(log *storage.Log, t *Track[State, Work]) bool { return !logs[log] && len(t.turn) == 0 })
}

// Running yields the work that is under way.
func (s *Set[State, Work]) Running() iter.Seq[*Work] {
	s.mu.Lock()
	defer s.mu.Unlock()
	var running []*Work
	for _, t := range s.tracks {
		if work := t.Running.Load(); work != nil {
			running = append(running, work)
		}
	}
	return slices.Values(running)
}
