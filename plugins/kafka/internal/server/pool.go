package server

import (
	"container/list"
	"context"
	"sync"
	"time"
)

const (
	// patience is how long a client may take to use the room that it was given, while others wait for some.
	patience = 2 * time.Second
	// ordinaryBytes covers a request that clients with default settings send.
	ordinaryBytes = 2 << 20
)

// A pool bounds something that clients hold for as long as they take to send: the memory of large requests, or handshakes.
//
// Requests grow as their bytes arrive, so several could each hold a part and wait for the rest. To keep them moving,
// the one that has waited longest may go over the limit until it is done, and slow senders are thrown out. Room that
// comes free goes to the smallest request and among equals to the newest, so a client doesn't wait for a flood that came before it to drain.
type pool struct {
	mu          sync.Mutex
	limit, used int
	// reserve is the part that is kept for ordinary requests of proven claims. As much again is kept for any ordinary request.
	reserve   int
	holders   map[*claim]struct{}
	line      list.List // of *claim, the oldest first
	overdrawn *claim
	patrol    *time.Timer // nil unless it is due
}

// A claim is one connection's share. The pool's lock guards it.
type claim struct {
	evict        func()
	size, wanted int
	whole        int // the size of its request
	granted      chan struct{}
	// filling is when the client was given room that it hasn't filled yet, or zero.
	filling  time.Time
	filledAt time.Time // zero unless it holds a whole request
	// proven says that its last request arrived whole, and was then handled within patience.
	proven bool
}

func newPool(limit, reserve int) *pool {
	return &pool{limit: limit, reserve: reserve, holders: map[*claim]struct{}{}}
}

// grow waits until the claim has the size in all, on its way to whole. Call release afterwards, even if it fails.
func (p *pool) grow(ctx context.Context, c *claim, size, whole int) error {
	p.mu.Lock()
	c.wanted, c.whole, c.filling = size, whole, time.Time{}
	if p.overdrawn == nil && !p.fits(c) {
		p.overdrawn = c // Nobody is in line, or the first would have this turn.
	}
	if p.overdrawn == c || p.fits(c) {
		p.grant(c)
		p.mu.Unlock()
		return nil
	}
	granted := make(chan struct{})
	c.granted = granted
	place := p.line.PushBack(c)
	p.planPatrol()
	p.mu.Unlock()

	select {
	case <-granted:
		return nil
	case <-ctx.Done():
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	p.line.Remove(place)
	return context.Cause(ctx)
}

func (p *pool) fits(c *claim) bool {
	used := p.used - c.size + c.wanted
	if p.overdrawn != nil {
		used -= p.overdrawn.size
	}
	switch {
	case c.whole > ordinaryBytes:
		return used <= p.limit-2*p.reserve
	case c.proven:
		return used <= p.limit
	}
	return used <= p.limit-p.reserve
}

func (p *pool) grant(c *claim) {
	p.used += c.wanted - c.size
	c.size, c.filling = c.wanted, time.Now()
	p.holders[c] = struct{}{}
}

// filled notes that the claim's request has arrived whole.
func (p *pool) filled(c *claim) {
	p.mu.Lock()
	defer p.mu.Unlock()
	c.filling, c.filledAt = time.Time{}, time.Now()
}

func (p *pool) release(c *claim) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.used -= c.size
	c.proven = !c.filledAt.IsZero() && time.Since(c.filledAt) < patience
	c.size, c.filledAt = 0, time.Time{}
	delete(p.holders, c)
	if p.overdrawn == c {
		p.overdrawn = nil
	}
	if oldest := p.line.Front(); oldest != nil && p.overdrawn == nil {
		p.overdrawn = claimAt(oldest)
		p.admit(oldest)
	}
	for place := p.next(); place != nil; place = p.next() {
		p.admit(place)
	}
}

// next returns nil if nobody in line fits.
func (p *pool) next() (best *list.Element) {
	for e := p.line.Back(); e != nil; e = e.Prev() {
		if c := claimAt(e); (best == nil || c.whole < claimAt(best).whole) && p.fits(c) {
			best = e
		}
	}
	return best
}

func (p *pool) admit(place *list.Element) {
	c := claimAt(place)
	p.line.Remove(place)
	p.grant(c)
	close(c.granted)
}

func claimAt(e *list.Element) *claim {
	c, _ := e.Value.(*claim)
	return c
}

func (p *pool) planPatrol() {
	if p.patrol == nil {
		p.patrol = time.AfterFunc(patience/8, p.evictSlowSenders)
	}
}

func (p *pool) evictSlowSenders() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.patrol = nil; p.line.Len() == 0 {
		return
	}
	for c := range p.holders {
		if !c.filling.IsZero() && time.Since(c.filling) >= patience {
			c.filling = time.Time{}
			c.evict()
		}
	}
	p.planPatrol()
}
