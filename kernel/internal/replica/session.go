package replica

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// A session implements partition.FetchSession. Partitions stir its cursors when they have news,
// and a fetch looks only at those that are active: stirred, or not yet read to the end.
type session struct {
	set     *Set
	reader  partition.Reader
	cursors map[storage.TopicPartition]*cursor
	active  []*cursor
	results []partition.Fetched
	bell    wake.Bell

	mu      sync.Mutex
	stirred []*cursor
}

// A cursor is a session's place in one partition.
type cursor struct {
	session *session
	partition.Position
	lead *leadership // the one that stirs it, or nil
	// told is what the reader last heard of the partition's offsets. Before that, Err is set.
	told, news partition.Fetched
	// behind says that the partition has more for the reader, or wants to hear from it.
	behind bool
	// throttled says that the reader is a follower whose catching up is paced.
	throttled bool
	isActive  bool
	forgotten bool
	isStirred bool // guarded by the session's lock
}

// NewFetchSession implements partition.Set.
func (s *Set) NewFetchSession(r partition.Reader) partition.FetchSession {
	return &session{set: s, reader: r, cursors: map[storage.TopicPartition]*cursor{}, bell: wake.NewBell()}
}

func (s *session) Want(p partition.Position) {
	c := s.cursors[p.ID]
	if c == nil {
		c = &cursor{session: s, told: partition.Fetched{Err: refusal.UnknownTopic}}
		s.cursors[p.ID] = c
	}
	c.Position = p
	s.activate(c)
}

func (s *session) Forget(tp storage.TopicPartition) {
	if c := s.cursors[tp]; c != nil {
		delete(s.cursors, tp)
		c.forgotten = true
		c.detach()
	}
}

func (s *session) Close() {
	for tp := range s.cursors {
		s.Forget(tp)
	}
}

func (s *session) activate(c *cursor) {
	if !c.isActive {
		c.isActive = true
		s.active = append(s.active, c)
	}
}

func (c *cursor) stir() {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	if !c.isStirred {
		c.isStirred = true
		s.stirred = append(s.stirred, c)
		s.bell.Ring()
	}
}

func (c *cursor) detach() {
	if l := c.lead; l != nil {
		c.lead = nil
		l.mu.Lock()
		defer l.mu.Unlock()
		delete(l.readers, c)
	}
}

func (s *session) Fetch(ctx context.Context, l partition.Limits) ([]partition.Fetched, error) {
	var deadline *time.Timer
	for expired := l.MaxWait <= 0; ; {
		bytes, urgent, throttled := s.gather(l.MaxBytes)
		if expired || urgent || bytes >= l.MinBytes {
			return s.report(), nil
		}
		for _, c := range s.active {
			c.news.Records.Release()
		}

		if deadline == nil {
			deadline = time.NewTimer(l.MaxWait)
			defer deadline.Stop()
		}
		var unthrottled <-chan time.Time
		if throttled {
			unthrottled = time.After(s.set.leaderRate.Debt())
		}
		select {
		case <-s.bell:
		case <-unthrottled:
		case <-deadline.C:
			expired = true
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
}

// gather reads every active cursor into its news. urgent says that some of it must not wait for more bytes.
func (s *session) gather(maxBytes int) (bytes int, urgent, throttled bool) {
	s.mu.Lock()
	for _, c := range s.stirred {
		c.isStirred = false
		s.activate(c)
	}
	s.stirred = s.stirred[:0]
	s.mu.Unlock()

	s.active = slices.DeleteFunc(s.active, func(c *cursor) bool {
		if c.forgotten {
			return true
		}
		throttled = c.read(maxBytes-bytes, bytes == 0) || throttled
		bytes += c.news.Records.Len()
		// DeleteRecords, and a follower's way into the ISR, wait for it to hear of the new log start.
		startMoved := s.reader.Isolation == partition.Follower && c.news.LogStart > c.LogStart && c.hasNews()
		urgent = urgent || c.news.Err != nil || c.news.Diverging != nil || startMoved
		c.isActive = c.behind || c.hasNews()
		return !c.isActive
	})
	return bytes, urgent, throttled
}

// hasNews counts the offsets in an answer of divergence as untold, since a follower passes over them.
func (c *cursor) hasNews() bool {
	n, t := &c.news, &c.told
	return n.Records.Len() > 0 || n.Err != nil || n.Diverging != nil || t.Err != nil || t.Diverging != nil ||
		n.HighWatermark != t.HighWatermark || n.LastStable != t.LastStable || n.LogStart != t.LogStart
}

// report hands the news over. The partitions that got records go to the back of the line.
func (s *session) report() []partition.Fetched {
	s.results = s.results[:0]
	var served []*cursor
	s.active = slices.DeleteFunc(s.active, func(c *cursor) bool {
		if !c.hasNews() {
			return false
		}
		s.results = append(s.results, c.news)
		size := c.news.Records.Len()
		c.news.Records, c.news.Aborted = storage.Region{}, nil
		c.told = c.news
		if size > 0 {
			served = append(served, c)
			if c.throttled {
				s.set.leaderRate.Spend(size)
			}
		}
		return size > 0
	})
	s.active = append(s.active, served...)
	return s.results
}
