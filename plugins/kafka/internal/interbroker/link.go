package interbroker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	// A broker has at most maxLinkRequests in flight to each other one. Further ones wait.
	maxLinkRequests = 64
	maxIdleLinks    = 8
	// maxLinkBytes leaves room for a frame's other fields beside the largest body.
	maxLinkBytes = api.MaxCallBytes + 64<<10
)

// A link implements [api.Link].
type link struct {
	sealed.Mark
	host   *kernel.Host
	client *client
	// dialSelf returns a connection to this broker's own server, whose requests come from the caller.
	dialSelf func(api.Caller) (net.Conn, error)
	handlers map[string]func(context.Context, []byte) ([]byte, error)

	mu     sync.Mutex
	pools  map[metadata.BrokerID]*pool
	closed bool
}

// A pool holds the connections to one broker. The link's lock guards idle.
type pool struct {
	slots *limit.Slots
	idle  []*linkConn
}

type linkConn struct {
	conn
	// klammAt is the socket on which the broker has shown that it takes named calls.
	klammAt net.Conn
	// rested gets the end of the read that watches an idle socket.
	rested chan error
}

// rest watches for the hang-up of a broker that restarts or closes idle connections, so that no request is lost to one.
func (c *linkConn) rest() {
	_ = c.socket.SetDeadline(time.Time{})
	c.rested = make(chan error, 1)
	go func(socket net.Conn) {
		_, err := socket.Read(make([]byte, 1))
		c.rested <- err
	}(c.socket)
}

// wake ends the rest, and drops a socket that did not stay silent.
func (c *linkConn) wake() {
	_ = c.socket.SetReadDeadline(time.Now())
	if err := <-c.rested; !errors.Is(err, os.ErrDeadlineExceeded) {
		c.Close()
	}
}

func (l *link) Brokers() []metadata.BrokerID {
	var ids []metadata.BrokerID
	for _, b := range l.host.Image().Brokers {
		ids = append(ids, b.ID)
	}
	return ids
}

func (l *link) Send(ctx context.Context, to metadata.BrokerID, req kmsg.Request) (kmsg.Response, error) {
	resp := req.ResponseKind()
	if err := l.with(ctx, to, func(ctx context.Context, c *linkConn) error { return c.send(ctx, req, resp) }); err != nil {
		return nil, err
	}
	return resp, nil
}

func (l *link) Ask(ctx context.Context, to metadata.BrokerID, name string, body []byte) (answer []byte, err error) {
	if len(body) > api.MaxCallBytes {
		return nil, fmt.Errorf("the call %s has %d bytes, and %d is the most", name, len(body), api.MaxCallBytes)
	}
	err = l.with(ctx, to, func(ctx context.Context, c *linkConn) (err error) {
		answer, err = c.call(ctx, name, body)
		return err
	})
	return answer, err
}

// with lends a connection to use, whose context has a deadline.
func (l *link) with(ctx context.Context, to metadata.BrokerID, use func(context.Context, *linkConn) error) error {
	broker, err := l.find(to)
	if err != nil {
		return err
	}
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	p := l.poolOf(to)
	if err := p.slots.Acquire(ctx); err != nil {
		return fmt.Errorf("wait for a connection to broker %d: %w", to, err)
	}
	defer p.slots.Release()
	c := l.take(p, broker)
	defer l.put(p, c)
	return use(ctx, c)
}

func (l *link) bounded(ctx context.Context) (context.Context, context.CancelFunc) {
	if _, ok := ctx.Deadline(); ok {
		return ctx, func() {}
	}
	return context.WithTimeout(ctx, l.client.controlTimeout)
}

func (l *link) find(id metadata.BrokerID) (metadata.Broker, error) {
	if id == l.host.ID() {
		return metadata.Broker{ID: id}, nil
	}
	broker, live := l.host.Image().Broker(id)
	if !live {
		return broker, refusal.BrokerNotAvailable.Because("broker %d is not live", id)
	}
	return broker, nil
}

func (l *link) poolOf(id metadata.BrokerID) *pool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.pools[id] == nil {
		l.pools[id] = &pool{slots: limit.NewSlots(maxLinkRequests)}
	}
	return l.pools[id]
}

func (l *link) take(p *pool, to metadata.Broker) *linkConn {
	l.mu.Lock()
	defer l.mu.Unlock()
	for len(p.idle) > 0 {
		c := p.idle[len(p.idle)-1]
		p.idle = p.idle[:len(p.idle)-1]
		if c.wake(); slices.Equal(c.to.Endpoints, to.Endpoints) {
			return c
		}
		c.Close()
	}
	c := &linkConn{conn: conn{client: l.client, to: to}}
	if to.ID == l.host.ID() {
		c.dial = func() (net.Conn, error) { return l.dialSelf(api.Itself(to.ID, l.client.listener)) }
	}
	return c
}

func (l *link) put(p *pool, c *linkConn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.closed || c.socket == nil || len(p.idle) >= maxIdleLinks {
		c.Close()
		return
	}
	c.rest()
	p.idle = append(p.idle, c)
}

func (l *link) close() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, p := range l.pools {
		for _, c := range p.idle {
			c.wake()
			c.Close()
		}
		p.idle = nil
	}
	return nil
}

// send needs a context with a deadline. Each reply gets a buffer of its own, since the caller keeps it.
func (c *linkConn) send(ctx context.Context, req kmsg.Request, resp kmsg.Response) error {
	deadline, _ := ctx.Deadline()
	return c.do(ctx, exchange{
		request: req, response: resp, timeout: time.Until(deadline), maxBytes: maxLinkBytes, once: true, buffer: new(replyBuffer),
	})
}

func (c *linkConn) call(ctx context.Context, name string, body []byte) ([]byte, error) {
	if err := c.expectKlamm(ctx); err != nil {
		return nil, err
	}
	resp := &klammwire.Response{API: klammwire.BrokerCall}
	if err := c.send(ctx, &klammwire.Request{API: klammwire.BrokerCall, Name: name, Body: body}, resp); err != nil {
		return nil, err
	}
	switch {
	case resp.ErrorCode == 0:
		return resp.Body, nil
	case resp.ErrorCode == kerr.UnsupportedVersion.Code:
		return nil, fmt.Errorf("broker %d doesn't answer %s: %w", c.to.ID, name, api.ErrNotServed)
	case resp.ErrorMessage == nil:
		return nil, api.Error(resp.ErrorCode)
	default:
		return nil, &remoteError{message: *resp.ErrorMessage, cause: api.Error(resp.ErrorCode)}
	}
}

// expectKlamm asks first, since Kafka meets an unknown key with a hang-up, and a stack trace in its log.
func (c *linkConn) expectKlamm(ctx context.Context) error {
	if c.socket != nil && c.socket == c.klammAt {
		return nil
	}
	versions := kmsg.NewPtrApiVersionsResponse()
	if err := c.send(ctx, kmsg.NewPtrApiVersionsRequest(), versions); err != nil {
		return err
	}
	if !slices.ContainsFunc(versions.ApiKeys, func(k kmsg.ApiVersionsResponseApiKey) bool { return k.ApiKey == klammwire.BrokerCall.Int16() }) {
		return cmp.Or(api.Error(versions.ErrorCode), api.ErrNotServed)
	}
	c.klammAt = c.socket
	return nil
}

// A remoteError has the text of another broker's error, and matches what its code stands for.
type remoteError struct {
	message string
	cause   error
}

func (e *remoteError) Error() string { return e.message }
func (e *remoteError) Unwrap() error { return e.cause }
