package data

import (
	"container/list"
	"math"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// staleAfter is how long a session is kept without a request.
const staleAfter = 2 * time.Minute

// A sessionCache keeps fetch sessions between requests. A session that leaves it is closed by its user, or
// at once if it has none.
type sessionCache struct {
	mu              sync.Mutex
	slots           int
	bytes, maxBytes int
	sessions        map[int32]*fetchSession
	byUse           list.List // of *fetchSession, the latest first
}

func newSessionCache(slots, maxBytes int) *sessionCache {
	return &sessionCache{slots: slots, maxBytes: maxBytes, sessions: map[int32]*fetchSession{}}
}

// add gives a new session an id if there is room. A follower's may take the place of a consumer's.
func (c *sessionCache) add(s *fetchSession, now time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.expire(now)
	if !c.hasMemoryFor(s) || len(c.sessions) >= c.slots && (!s.owner.broker || !c.evictConsumer()) {
		return
	}
	for s.id == 0 || c.sessions[s.id] != nil {
		s.id = rand.Int32() //nolint:gosec // An id is no secret: a session checks its owner.
	}
	s.nextEpoch, s.usedAt, s.place = 1, now, c.byUse.PushFront(s)
	c.sessions[s.id] = s
	c.count(s, s.footprint())
}

// resize counts a session anew after a request has changed it, and reports false if it has outgrown the cache.
func (c *sessionCache) resize(s *fetchSession) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	fits := c.hasMemoryFor(s)
	if fits && s.place != nil {
		c.count(s, s.footprint())
	}
	return fits
}

func (c *sessionCache) hasMemoryFor(s *fetchSession) bool {
	more := s.footprint() - s.counted
	return s.owner.broker || more <= 0 || c.bytes+more <= c.maxBytes
}

func (c *sessionCache) count(s *fetchSession, bytes int) {
	c.bytes += bytes - s.counted
	s.counted = bytes
}

func (c *sessionCache) evictConsumer() bool {
	for e := c.byUse.Back(); e != nil; e = e.Prev() {
		if s := sessionAt(e); !s.owner.broker {
			c.remove(s)
			return true
		}
	}
	return false
}

func (c *sessionCache) expire(now time.Time) {
	for e := c.byUse.Back(); e != nil && now.Sub(sessionAt(e).usedAt) > staleAfter; e = c.byUse.Back() {
		if s := sessionAt(e); s.inUse {
			s.usedAt = now
			c.byUse.MoveToFront(e)
		} else {
			c.remove(s)
		}
	}
}

func sessionAt(e *list.Element) *fetchSession {
	s, _ := e.Value.(*fetchSession)
	return s
}

// take hands out a session for its next request. Unless it fails, call giveBack.
func (c *sessionCache) take(id, epoch int32, owner sessionOwner, now time.Time) (*fetchSession, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	s := c.sessions[id]
	switch {
	case s == nil || s.owner.principal != owner.principal || s.owner.reader != owner.reader:
		return nil, kerr.FetchSessionIDNotFound
	case s.inUse || s.nextEpoch != epoch:
		return nil, kerr.InvalidFetchSessionEpoch
	case s.owner.byID != owner.byID:
		return nil, kerr.FetchSessionTopicIDError
	}
	s.inUse, s.usedAt, s.nextEpoch = true, now, epoch%math.MaxInt32+1
	c.byUse.MoveToFront(s.place)
	c.expire(now)
	return s, nil
}

// giveBack ends the use of a session, whether it is cached or not.
func (c *sessionCache) giveBack(s *fetchSession) {
	c.mu.Lock()
	s.inUse = false
	kept := s.place != nil
	c.mu.Unlock()
	if !kept {
		s.source.Close()
	}
}

// discard takes a session that is in use out of the cache.
func (c *sessionCache) discard(s *fetchSession) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s.place != nil {
		c.remove(s)
	}
}

// end drops a session at its owner's wish.
func (c *sessionCache) end(id int32, principal string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if s := c.sessions[id]; s != nil && s.owner.principal == principal {
		c.remove(s)
	}
}

func (c *sessionCache) close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, s := range c.sessions {
		c.remove(s)
	}
}

func (c *sessionCache) remove(s *fetchSession) {
	c.byUse.Remove(s.place)
	s.place = nil
	c.count(s, 0)
	delete(c.sessions, s.id)
	if !s.inUse {
		s.source.Close()
	}
}
