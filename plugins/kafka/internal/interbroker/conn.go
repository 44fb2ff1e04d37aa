package interbroker

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// A client implements [peer.Peers].
type client struct {
	self               func() metadata.BrokerID
	listener, protocol string
	guard              api.Guard // nil for PLAINTEXT
	// These bound a request, from the dial to the reply's last byte. A fetch gets its wait on top.
	controlTimeout, replicaTimeout time.Duration
}

func (c *client) Dial(to metadata.Broker) peer.Conn { return &conn{client: c, to: to} }

// connect opens a connection to a broker's inter-broker listener, and authenticates it.
func (c *client) connect(ctx context.Context, to metadata.Broker) (net.Conn, error) {
	endpoint, ok := to.Endpoint(c.listener)
	switch {
	case !ok:
		return nil, fmt.Errorf("it advertises no listener %q: give all brokers the same inter.broker.listener.name", c.listener)
	case endpoint.Protocol != c.protocol:
		return nil, fmt.Errorf("its listener %q uses %q, but this broker's uses %s: give all brokers the same", c.listener, endpoint.Protocol, c.protocol)
	}
	socket, err := new(net.Dialer).DialContext(ctx, "tcp", endpoint.Address())
	if err != nil || c.guard == nil {
		return socket, err
	}
	secured, err := c.guard.Connect(ctx, socket, endpoint.Host)
	if err != nil {
		_ = socket.Close()
	}
	return secured, err
}

// A conn implements [peer.Conn], with one request in flight.
type conn struct {
	*client
	to metadata.Broker
	// dial replaces the network for a broker's connection to itself.
	dial func() (net.Conn, error)

	socket      net.Conn // Nil until it is needed, and after any failure.
	formatter   *kmsg.RequestFormatter
	correlation int32
	request     []byte
}

// An exchange is a request and the room for its reply.
type exchange struct {
	request  kmsg.Request
	response kmsg.Response
	timeout  time.Duration
	maxBytes int
	once     bool         // It is not safe to repeat.
	buffer   *replyBuffer // The response's byte fields point into it.
}

func (c *conn) Close() {
	if c.socket != nil {
		_ = c.socket.Close() // No reply is awaited.
		c.socket = nil
	}
}

func (c *conn) do(ctx context.Context, x exchange) error {
	deadline, reused := time.Now().Add(x.timeout), c.socket != nil
	err := c.attempt(ctx, deadline, x)
	if reused && !x.once && hungUp(err) && ctx.Err() == nil {
		// Brokers close idle connections.
		err = c.attempt(ctx, deadline, x)
	}
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		err = ctx.Err()
	}
	return fmt.Errorf("%s to broker %d: %w", klammwire.NameOf(kmsg.Key(x.request.Key())), c.to.ID, err)
}

func hungUp(err error) bool {
	_, onSocket := errors.AsType[*net.OpError](err)
	return errors.Is(err, io.EOF) || onSocket && !errors.Is(err, os.ErrDeadlineExceeded)
}

func (c *conn) attempt(ctx context.Context, deadline time.Time, x exchange) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if login, ok := c.socket.(interface{ Expiring() bool }); ok && login.Expiring() {
		c.Close() // A new connection is a new login, and no request is in flight.
	}
	if c.socket == nil {
		dialing, cancel := context.WithDeadline(ctx, deadline)
		defer cancel()
		socket, err := c.open(dialing)
		if err != nil {
			return err
		}
		c.socket = socket
		c.formatter = kmsg.NewRequestFormatter(kmsg.FormatterClientID(fmt.Sprint("klamm-broker-", c.self())))
	}
	socket := c.socket
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	err := c.roundTrip(deadline, x)
	if !keep() || err != nil {
		c.Close()
	}
	return err
}

func (c *conn) open(ctx context.Context) (net.Conn, error) {
	if c.dial != nil {
		return c.dial()
	}
	return c.connect(ctx, c.to)
}

func (c *conn) roundTrip(deadline time.Time, x exchange) error {
	if err := c.socket.SetDeadline(deadline); err != nil {
		return err
	}
	c.correlation++
	c.request = c.formatter.AppendRequest(c.request[:0], x.request, c.correlation)
	_, err := c.socket.Write(c.request)
	if cap(c.request) > keptBytes {
		c.request = nil
	}
	if err != nil {
		return err
	}
	frame, err := x.buffer.read(c.socket, x.maxBytes)
	if err != nil {
		return err
	}
	x.response.SetVersion(x.request.GetVersion())
	return decodeReply(frame, c.correlation, x.response)
}

func decodeReply(frame []byte, correlation int32, into kmsg.Response) error {
	header := kbin.Reader{Src: frame}
	if got := header.Int32(); got != correlation {
		return fmt.Errorf("the reply is to request %d, not %d", got, correlation)
	}
	if into.IsFlexible() && into.Key() != kmsg.ApiVersions.Int16() {
		kmsg.SkipTags(&header)
	}
	if err := errors.Join(header.Complete(), into.ReadFrom(header.Src)); err != nil {
		return fmt.Errorf("decode the reply: %w", err)
	}
	return nil
}

const (
	// keptBytes is the size up to which a buffer is kept however little it is used.
	keptBytes = 64 << 10
	// maxIdleReplies is how many replies in a row may leave most of a larger buffer unused.
	maxIdleReplies = 64
)

// A replyBuffer holds one frame at a time. It grows as bytes arrive, not as they are announced, and
// shrinks after a burst.
type replyBuffer struct {
	bytes []byte
	idle  int
}

func (b *replyBuffer) read(r io.Reader, maxBytes int) ([]byte, error) {
	if b.idle >= maxIdleReplies {
		b.bytes, b.idle = nil, 0
	}
	b.bytes = slices.Grow(b.bytes[:0], 4<<10)
	// Only one reply is ever on its way, so this read can't take bytes of the next.
	n, err := io.ReadAtLeast(r, b.bytes[:cap(b.bytes)], 4)
	if err != nil {
		return nil, err
	}
	b.bytes = b.bytes[:n]
	size := int(int32(binary.BigEndian.Uint32(b.bytes)))
	if size < n-4 || size > maxBytes {
		return nil, fmt.Errorf("the reply starts with %q, which is no size from %d to %d: is this a Kafka listener, with the same protocol?",
			b.bytes[:4], n-4, maxBytes)
	}
	for end := 4 + size; len(b.bytes) < end; {
		have := len(b.bytes)
		if have == cap(b.bytes) {
			b.bytes = slices.Grow(b.bytes, min(end-have, max(have, 1<<20)))
		}
		b.bytes = b.bytes[:min(end, cap(b.bytes))]
		if _, err := io.ReadFull(r, b.bytes[have:]); err != nil {
			return nil, err
		}
	}
	if b.idle++; cap(b.bytes) <= keptBytes || size > cap(b.bytes)/8 {
		b.idle = 0
	}
	return b.bytes[4:], nil
}
