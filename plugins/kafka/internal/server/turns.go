package server

import (
	"context"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	// expansion is how many times its size a request can take once kmsg has decoded it. The worst is a tag on each of many rows.
	expansion = 128
	// lightBytes is the size up to which num.io.threads is bound enough on the memory for decoding.
	lightBytes = 8 << 10
	// slowHandling marks a request as costly. After a streak of those, a connection lets others go first.
	slowHandling = 20 * time.Millisecond
	slowStreak   = 2
)

// expands reports whether kmsg decodes the API's requests. Produce and Klamm's own APIs carry bytes, which stay as they are.
func expands(e *api.Entry) bool { return e.Key != kmsg.Produce && e.Key <= kmsg.MaxKey }

// checkDecodable refuses a request whose decoded form could be out of proportion to the broker's memory, unless a broker sends it.
func (c *conn) checkDecodable(e *api.Entry, version int16, size int) error {
	most := c.server.maxDecodedBytes
	if size <= most || !expands(e) {
		return nil
	}
	if betweenBrokers(e, version) && c.server.table.NewCall(e, version, c.caller).Allows(api.Cluster(kernel.ClusterAction), "") {
		return nil
	}
	return fmt.Errorf("it announced %d bytes of %s, and queued.max.request.bytes leaves room to decode %d", size, e.Name(), most)
}

// A turn is what a request holds while it is decoded and handled: one of num.io.threads, and memory for its decoded form.
type turn struct {
	decoding int64
	began    time.Duration // by the connection's age
}

// takeTurn waits until a request may be handled. Unless it fails, call endTurn.
func (c *conn) takeTurn(e *api.Entry, frameBytes int) (t turn, err error) {
	s := c.server
	if frameBytes > lightBytes && expands(e) {
		t.decoding = int64(min(frameBytes*expansion, s.requestMemory))
		if err := s.decoding.Acquire(c.reading, t.decoding); err != nil {
			return t, context.Cause(c.reading)
		}
	}
	if c.slow < slowStreak {
		err = s.io.Acquire(c.reading)
	} else {
		err = s.acquireBehindOthers(c.reading)
	}
	if err != nil {
		s.decoding.Release(t.decoding)
	}
	t.began = c.age()
	return t, err
}

func (c *conn) endTurn(t turn) {
	c.server.io.Release()
	if t.decoding > 0 {
		c.server.decoding.Release(t.decoding)
	}
	if c.slow++; c.age()-t.began < slowHandling {
		c.slow = 0
	}
}

// acquireBehindOthers takes one of num.io.threads. Only one such caller stands in its queue at a time, so however
// many there are, they hold up another request by one turn. They still get every thread that nobody else wants.
func (s *Server) acquireBehindOthers(ctx context.Context) error {
	if err := s.slowLane.Acquire(ctx); err != nil {
		return err
	}
	defer s.slowLane.Release()
	return s.io.Acquire(ctx)
}

// Yield lets other requests be handled before the caller goes on. It is for a handler that has taken long.
func (s *Server) Yield() {
	s.io.Release()
	_ = s.acquireBehindOthers(context.Background()) // The handler must return with its thread.
}
