package server

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	// finishTimeout is how long the writes in flight may go on waiting for a sync or a follower when a connection ends.
	finishTimeout = 2 * time.Second
	// flushTimeout is how long the client then has to take their replies.
	flushTimeout = time.Second
	// lingerTimeout is how long it has to hang up, if it was cut off in the middle of its work.
	lingerTimeout = 250 * time.Millisecond
)

var (
	errIdle = errors.New("it was idle for connections.max.idle.ms")
	errSlow = errors.New("it sent a large request slowly while queued.max.request.bytes was used up")
)

// A conn is one client's connection. Its own goroutine reads and handles requests, and writes the replies
// that have nothing to wait for. A second one, started when first needed, completes and writes the others.
type conn struct {
	server *Server
	// stream carries the requests and replies: it is socket, or TLS on top of it.
	socket, stream net.Conn
	caller         api.Caller
	guard          api.Guard // nil for PLAINTEXT
	login          api.Login // nil without SASL
	host           string    // the socket's, whoever the caller becomes
	reserved       bool      // see Listener

	// reading ends when no further request is to be handled, and waits when completions are to give up.
	reading, waits        context.Context
	stopReading, endWaits context.CancelCauseFunc

	in    *inbox
	out   *outbox
	route route // of the last request
	slow  int   // how many requests in a row were slow to handle
	seat  seat

	born time.Time
	// These times count from born.
	activeAt, mutedUntil atomic.Int64
	// waiting counts the goroutines that wait on the broker, during which the client can't be called idle.
	waiting atomic.Int32
}

func newConn(ctx context.Context, s *Server, socket net.Conn, listener string) *conn {
	c := &conn{server: s, socket: socket, stream: socket, host: addressOf(socket).String(), born: time.Now()}
	c.caller = api.Caller{Principal: kernel.Anonymous, Host: c.host, Listener: listener}
	c.reading, c.stopReading = context.WithCancelCause(ctx)
	c.waits, c.endWaits = context.WithCancelCause(context.WithoutCancel(ctx))
	c.in = newInbox(c)
	c.out = newOutbox(c)
	return c
}

func (c *conn) serve() {
	interrupted := make(chan struct{})
	context.AfterFunc(c.reading, func() {
		defer close(interrupted)
		_ = c.socket.SetReadDeadline(time.Now())
		if !c.out.broken.Load() {
			_ = c.socket.SetWriteDeadline(time.Now().Add(finishTimeout + flushTimeout))
		}
	})
	defer c.watchIdleness()()
	c.server.crowd.join(c)
	defer c.server.crowd.leave(c)

	var err error
	if c.guard != nil {
		err = c.authenticate(c.guard)
	}
	for err == nil {
		err = c.serveRequest()
	}
	c.stopReading(err)
	<-interrupted
	c.finish(context.Cause(c.reading))
}

// finish writes the replies in flight, and closes the socket.
func (c *conn) finish(cause error) {
	cutOff := len(c.in.bytes()) > 0 || !c.out.hasNone()
	c.in.close()
	// A write is soon safe, and its client would otherwise not learn its fate. A long poll can just end.
	if isHangUp(cause) || !c.out.overlapping {
		c.endWaits(cause)
	}
	impatience := time.AfterFunc(finishTimeout, func() { c.endWaits(cause) })
	c.out.close()
	impatience.Stop()
	c.endWaits(cause)

	if secure, ok := c.stream.(interface{ CloseWrite() error }); ok && c.stream != c.socket && !c.out.broken.Load() {
		// TLS's farewell sets a deadline of its own, which is too long.
		hurry := time.AfterFunc(lingerTimeout, func() { _ = c.socket.SetWriteDeadline(time.Now()) })
		_ = secure.CloseWrite()
		hurry.Stop()
	}
	// Closing a socket with unread data resets it, which can destroy replies that are on their way.
	if tcp, ok := c.socket.(*net.TCPConn); ok && cutOff && !evicted(cause) && tcp.CloseWrite() == nil {
		_ = tcp.SetReadDeadline(time.Now().Add(lingerTimeout))
		_, _ = io.Copy(io.Discard, tcp)
	}
	_ = c.socket.Close()

	level := slog.LevelInfo
	if isHangUp(cause) || errors.Is(cause, errIdle) || errors.Is(cause, context.Canceled) {
		level = slog.LevelDebug
	} else {
		c.server.Requests.Dropped.Add(1)
	}
	if evicted(cause) {
		level = slog.LevelDebug // An alarm speaks for them all.
	}
	c.server.logger.Log(c.waits, level, "closed a connection",
		"client", c.socket.RemoteAddr().String(), "client.id", c.caller.ClientID, "reason", cause)
}

func evicted(err error) bool { return errors.Is(err, errNoMemory) || errors.Is(err, errNoRoom) }

func isHangUp(err error) bool {
	return errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE) || errors.Is(err, net.ErrClosed)
}

// abort ends the connection without writing anything more. It doesn't block, and any goroutine may call it.
func (c *conn) abort(cause error) {
	c.out.broken.Store(true)
	c.stopReading(cause)
	c.endWaits(cause)
	_ = c.socket.SetWriteDeadline(time.Now())
}

// await holds the reader in wait, and ends the connection's waits if the client hangs up meanwhile.
func (c *conn) await(wait func() error) error {
	c.in.shrink()
	var watcher sync.WaitGroup
	watcher.Go(func() {
		if c.in.awaitHangUp() {
			c.endWaits(io.EOF)
		}
	})
	err := wait()
	_ = c.socket.SetReadDeadline(time.Now())
	watcher.Wait()
	_ = c.socket.SetReadDeadline(time.Time{})
	// That may have undone the interruption that follows the end of reading.
	if c.reading.Err() != nil {
		return context.Cause(c.reading)
	}
	return err
}

func (c *conn) age() time.Duration { return time.Since(c.born) }

func (c *conn) markActive() { c.activeAt.Store(int64(c.age())) }

func (c *conn) beginWait() { c.waiting.Add(1) }

func (c *conn) endWait() {
	c.markActive()
	c.waiting.Add(-1)
}

// watchIdleness aborts the connection once it has been idle for too long. It costs one timer, which requests don't touch.
func (c *conn) watchIdleness() (stop func()) {
	limit := c.server.maxIdle
	if limit <= 0 {
		return func() {}
	}
	var mu sync.Mutex
	var timer *time.Timer
	mu.Lock()
	defer mu.Unlock()
	timer = time.AfterFunc(limit, func() {
		mu.Lock()
		defer mu.Unlock()
		waiting := c.waiting.Load() > 0
		switch idle := c.age() - time.Duration(c.activeAt.Load()); {
		case c.reading.Err() != nil:
		case waiting:
			timer.Reset(limit)
		case idle < limit:
			timer.Reset(limit - idle)
		default:
			c.abort(errIdle)
		}
	})
	return func() {
		mu.Lock()
		defer mu.Unlock()
		timer.Stop()
	}
}
