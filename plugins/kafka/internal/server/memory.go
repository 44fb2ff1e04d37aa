package server

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/wake"
)

// patience is how long a client may take to fill the memory that it was given, while others wait for some.
const patience = 2 * time.Second

// memory bounds what large requests take together.
//
// Requests grow as their bytes arrive, so several could each hold a part and wait for the rest. To keep them
// moving, the first in line may go over the limit until it is done, and slow senders are thrown out.
type memory struct {
	changed wake.Signal

	mu          sync.Mutex
	limit, used int
	holders     map[*claim]struct{}
	line        []*claim
	overdrawn   *claim
}

// A claim is one connection's share. The memory's lock guards it.
type claim struct {
	evict func()
	bytes int
	// filling is when the client was given room that it hasn't filled yet, or zero.
	filling time.Time
}

func newMemory(limit int) *memory { return &memory{limit: limit, holders: map[*claim]struct{}{}} }

// grow waits until the claim has the bytes in all.
func (m *memory) grow(ctx context.Context, c *claim, bytes int) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.filling = time.Time{}
	m.line = append(m.line, c)
	defer func() {
		m.line = slices.DeleteFunc(m.line, func(other *claim) bool { return other == c })
		m.changed.Broadcast()
	}()

	for !m.grant(c, bytes) {
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		var look <-chan time.Time
		if m.line[0] == c {
			m.evictSlowSenders()
			look = time.After(patience / 4)
		}
		changed := m.changed.Next()
		m.mu.Unlock()
		select {
		case <-changed:
		case <-look:
		case <-ctx.Done():
		}
		m.mu.Lock()
	}
	return nil
}

func (m *memory) grant(c *claim, bytes int) bool {
	switch {
	case m.used-c.bytes+bytes <= m.limit, m.overdrawn == c:
	case m.overdrawn == nil && m.line[0] == c:
		m.overdrawn = c
	default:
		return false
	}
	m.used += bytes - c.bytes
	c.bytes, c.filling = bytes, time.Now()
	m.holders[c] = struct{}{}
	return true
}

func (m *memory) evictSlowSenders() {
	for c := range m.holders {
		if !c.filling.IsZero() && time.Since(c.filling) >= patience {
			c.filling = time.Time{}
			c.evict()
		}
	}
}

// filled notes that the claim's request has arrived whole.
func (m *memory) filled(c *claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	c.filling = time.Time{}
}

func (m *memory) release(c *claim) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.used -= c.bytes
	c.bytes = 0
	delete(m.holders, c)
	if m.overdrawn == c {
		m.overdrawn = nil
	}
	m.changed.Broadcast()
}
