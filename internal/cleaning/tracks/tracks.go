// Package tracks holds what the cleanup engine remembers of each log, and has those who clean a log take turns.
package tracks

import (
	"context"
	"maps"
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/storage"
)

// A Track is one log's.
type Track struct {
	journal
	// Schedule belongs to whoever has the turn.
	Schedule Schedule

	running atomic.Pointer[Work]
	turn    chan struct{}
	shown   atomic.Pointer[Schedule]
}

// Take waits for the turn.
func (t *Track) Take(ctx context.Context) error {
	select {
	case t.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

// TryTake takes the turn if it is free.
func (t *Track) TryTake() bool {
	select {
	case t.turn <- struct{}{}:
		return true
	default:
		return false
	}
}

// Work is a pass under way.
type Work struct {
	Since, Bytes int64
	Worked       *atomic.Int64
	// Recheck, unless nil, is called when the config has changed.
	Recheck func()
}

// Begin shows the work of whoever has the turn, until that ends.
func (t *Track) Begin(w Work) { t.running.Store(&w) }

// Release ends a turn.
func (t *Track) Release() {
	t.running.Store(nil)
	t.shown.Store(new(t.Schedule))
	<-t.turn
}

// Shown returns a copy of the schedule as the last turn left it.
func (t *Track) Shown() (s Schedule) {
	if shown := t.shown.Load(); shown != nil {
		s = *shown
	}
	return s
}

// A Set has a track for each log that was asked about. The zero value is empty, and it is safe for concurrent use.
type Set struct {
	totals totals
	mu     sync.Mutex
	tracks map[*storage.Log]*Track
}

// Of returns a log's track.
func (s *Set) Of(log *storage.Log) *Track {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.tracks == nil {
		s.tracks = map[*storage.Log]*Track{}
	}
	if s.tracks[log] == nil {
		s.tracks[log] = &Track{journal: journal{totals: &s.totals}, turn: make(chan struct{}, 1)}
	}
	return s.tracks[log]
}

// Keep forgets the tracks of all other logs, unless someone has their turn.
func (s *Set) Keep(logs map[*storage.Log]bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	maps.DeleteFunc(s.tracks, func(log *storage.Log, t *Track) bool { return !logs[log] && len(t.turn) == 0 })
}

func (s *Set) running() map[storage.TopicPartition]*Work {
	s.mu.Lock()
	defer s.mu.Unlock()
	running := map[storage.TopicPartition]*Work{}
	for log, t := range s.tracks {
		if work := t.running.Load(); work != nil {
			running[log.ID()] = work
		}
	}
	return running
}

// Recheck tells all work that the config has changed.
func (s *Set) Recheck() {
	for _, work := range s.running() {
		if work.Recheck != nil {
			work.Recheck()
		}
	}
}

// Progress returns that of the work on a topic, by partition.
func (s *Set) Progress(topic string) map[int32]facts.Progress {
	progress := map[int32]facts.Progress{}
	for tp, work := range s.running() {
		if tp.Topic == topic {
			progress[tp.Partition] = facts.Progress{Since: work.Since, Bytes: work.Bytes, Worked: work.Worked.Load()}
		}
	}
	return progress
}
