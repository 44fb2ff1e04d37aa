// Package limit has the bounds that a setting can move while they are in use.
package limit

import (
	"container/list"
	"context"
	"sync"
)

// Slots bounds how many goroutines do something at once. Waiters are served in order.
type Slots struct {
	mu         sync.Mutex
	size, used int
	waiters    list.List // of chan struct{}
}

// NewSlots returns size free slots.
func NewSlots(size int) *Slots { return &Slots{size: size} }

// Acquire takes a slot. Unless it fails, the caller must call Release.
func (s *Slots) Acquire(ctx context.Context) error {
	s.mu.Lock()
	if s.used < s.size {
		s.used++
		s.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	place := s.waiters.PushBack(granted)
	s.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	select {
	case <-granted:
		s.used--
		s.grant()
	default:
		s.waiters.Remove(place)
	}
	return context.Cause(ctx)
}

// Release gives a slot back.
func (s *Slots) Release() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.used--
	s.grant()
}

// Resize sets the number of slots. Holders above a smaller size keep theirs until they release them.
func (s *Slots) Resize(size int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.size = size
	s.grant()
}

func (s *Slots) grant() {
	for s.used < s.size && s.waiters.Len() > 0 {
		s.used++
		granted, _ := s.waiters.Remove(s.waiters.Front()).(chan struct{})
		close(granted)
	}
}
