package server

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// What a connection is taken to cost, besides the buffers that it reports.
const (
	plainBytes = 16 << 10 // stacks, contexts and timers
	// secureBytes is for keys, and for the record that crypto/tls keeps room for.
	secureBytes = 32 << 10
	// handshakeBytes is for a handshake message, and for what is read ahead of it.
	handshakeBytes = 192 << 10
	// secureWriteBytes is for the buffers between a file and TLS, and between TLS and the socket.
	secureWriteBytes = 196 << 10
)

const (
	// unseated marks a seat that no longer counts. No sum of changes brings it back to zero.
	unseated = math.MinInt64 / 2
	// minStall is how long a connection must have been quiet before it has to give its descriptor to a new one.
	minStall = time.Second
	// suspicion is how much sooner a stranger's connection is closed than a client's, and a client's than a broker's.
	suspicion = 16
)

var (
	errNoMemory = errors.New("it was among the longest stalled when connections.max.memory.bytes was used up")
	errNoRoom   = errors.New("it was among the longest idle when a new connection needed its place; see max.connections")
)

// A crowd is the open connections, with the memory that they hold outside the pool of large requests: themselves,
// small requests, requests that wait, and replies that their clients haven't taken.
//
// Waiting would free none of that, so when it runs out, the connections that have held the most for the longest are closed.
type crowd struct {
	limit  int64
	used   atomic.Int64
	alarms *alarms

	mu    sync.Mutex
	conns map[*conn]struct{}
}

// A seat is a connection's standing in the crowd.
type seat struct {
	bytes atomic.Int64
	// wokeAt is when its client last began a request, by the connection's age.
	wokeAt atomic.Int64
	// known is set once it has been served more than a stranger is.
	known atomic.Bool
}

func newCrowd(limit int64, alarms *alarms) *crowd {
	return &crowd{limit: limit, alarms: alarms, conns: map[*conn]struct{}{}}
}

func (cr *crowd) join(c *conn) {
	cr.mu.Lock()
	cr.conns[c] = struct{}{}
	cr.mu.Unlock()
	c.hold(plainBytes)
}

func (cr *crowd) leave(c *conn) {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	cr.unseat(c)
}

func (cr *crowd) unseat(c *conn) {
	delete(cr.conns, c)
	cr.used.Add(-max(c.seat.bytes.Swap(unseated), 0))
}

// hold notes that the connection holds so many bytes more, or fewer. It may close any connection, this one too.
func (c *conn) hold(bytes int) {
	cr := c.server.crowd
	if bytes != 0 && c.seat.bytes.Add(int64(bytes)) >= 0 && cr.used.Add(int64(bytes)) > cr.limit && bytes > 0 {
		cr.freeMemory()
	}
}

// freeMemory frees more than it must, because the search is costly.
func (cr *crowd) freeMemory() {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	if cr.used.Load() <= cr.limit {
		return
	}
	cr.alarms.raise("connections hold all of connections.max.memory.bytes, so those that have held the most for the longest are closed",
		"limit", cr.limit, "connections", len(cr.conns))
	for _, c := range cr.rank(0, func(c *conn) int64 { return c.seat.bytes.Load() }) {
		if cr.used.Load() <= cr.limit-cr.limit/16 {
			return
		}
		cr.unseat(c)
		c.abort(errNoMemory)
	}
}

// freeDescriptors closes some idle connections, mostly of the addresses that have the most.
func (cr *crowd) freeDescriptors() {
	cr.mu.Lock()
	defer cr.mu.Unlock()
	perHost := map[string]int64{}
	for c := range cr.conns {
		perHost[c.host]++
	}
	idle := cr.rank(minStall, func(c *conn) int64 { return perHost[c.host] })
	for _, c := range idle[:min(len(idle), 1+len(cr.conns)/32)] {
		cr.unseat(c)
		c.abort(errNoRoom)
	}
}

// rank returns the connections that have been stalled for so long, with the greatest product of that time and their weight first.
func (cr *crowd) rank(atLeast time.Duration, weight func(*conn) int64) []*conn {
	type ranked struct {
		conn  *conn
		score float64
	}
	all := make([]ranked, 0, len(cr.conns))
	for c := range cr.conns {
		stalled := max(c.age()-time.Duration(max(c.activeAt.Load(), c.seat.wokeAt.Load())), 0)
		if stalled < atLeast {
			continue
		}
		// Among those that have only just moved, weight decides.
		score := (stalled + minStall/10).Seconds() * float64(weight(c))
		if !c.seat.known.Load() {
			score *= suspicion
		} else if c.reserved {
			score /= suspicion
		}
		all = append(all, ranked{c, score})
	}
	slices.SortFunc(all, func(a, b ranked) int { return cmp.Compare(b.score, a.score) })
	conns := make([]*conn, len(all))
	for i, r := range all {
		conns[i] = r.conn
	}
	return conns
}
