package zookeeper

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"time"
)

const (
	minRedialBackoff = 25 * time.Millisecond
	maxRedialBackoff = time.Second
	// maxHandshakeBytes is far more than the reply to a connect or SASL request takes.
	maxHandshakeBytes = 4 << 10
)

// A link gives one session's client its connections. It is the client's dialer, host provider and
// logger, and learns from the bytes that pass what the client keeps to itself.
type link struct {
	life    context.Context
	backend *backend

	// The client uses these from one goroutine.
	servers  []string
	dials    int
	failures int // Dials since the last good connection.

	mu      sync.Mutex
	conn    net.Conn
	timeout time.Duration
	heard   time.Time
	failure error
}

func newLink(life context.Context, b *backend) *link {
	return &link{life: life, backend: b, timeout: b.SessionTimeout}
}

// Init keeps names as they are, where the client's own provider would resolve them once for good.
func (l *link) Init(shuffled []string) error {
	l.servers = shuffled
	return nil
}

func (l *link) Len() int { return len(l.servers) }

// Next asks for a pause only when the session has ended: the client looks for Close nowhere else.
func (l *link) Next() (server string, pause bool) {
	l.dials++
	return l.servers[l.dials%len(l.servers)], l.life.Err() != nil
}

func (l *link) Connected() { l.failures = 0 }

func (l *link) Printf(format string, args ...any) {
	l.backend.Logger.Debug("ZooKeeper client", "says", fmt.Sprintf(format, args...))
}

func (l *link) dial(network, server string, _ time.Duration) (net.Conn, error) {
	if rounds := l.failures / len(l.servers); rounds > 0 && l.failures%len(l.servers) == 0 {
		select {
		case <-time.After(min(minRedialBackoff<<min(rounds, 10), maxRedialBackoff, l.sessionTimeout()/10)):
		case <-l.life.Done():
		}
	}
	l.failures++

	// A frozen server must leave time to try the others.
	patience := min(l.sessionTimeout(), l.backend.ConnectTimeout) / time.Duration(max(3, len(l.servers)))
	dial := (&net.Dialer{Timeout: patience}).DialContext
	if l.backend.TLS != nil {
		dial = (&tls.Dialer{NetDialer: &net.Dialer{Timeout: patience}, Config: l.backend.TLS}).DialContext
	}
	conn, err := dial(l.life, network, server)

	l.mu.Lock()
	defer l.mu.Unlock()
	switch {
	case l.life.Err() != nil:
		if conn != nil {
			_ = conn.Close() // Nothing was sent.
		}
		return nil, l.life.Err()
	case err != nil:
		l.failure = fmt.Errorf("reach %s: %w", server, err)
		return nil, err
	}
	l.conn = conn
	return &serverConn{Conn: conn, link: l, server: server, patience: patience}, nil
}

// hangUp frees a client that still waits for a silent server after its session has ended.
func (l *link) hangUp() {
	l.mu.Lock()
	conn := l.conn
	l.mu.Unlock()
	if conn != nil {
		_ = conn.Close() // It may be closed already.
	}
}

// sessionTimeout is the one that the server granted, once there has been a session.
func (l *link) sessionTimeout() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.timeout
}

// lastHeard returns when a server last spoke to this session, if one ever has.
func (l *link) lastHeard() (time.Time, bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.heard, !l.heard.IsZero()
}

// lastFailure returns why the latest attempt to connect failed, if it did.
func (l *link) lastFailure() error {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.failure
}

// A serverConn sees the handshake through before the client reads its first byte.
type serverConn struct {
	net.Conn
	link     *link
	server   string
	patience time.Duration
	replies  io.Reader // Nil until the handshake is done.
}

func (c *serverConn) Read(p []byte) (int, error) {
	if c.replies == nil {
		if err := c.handshake(); err != nil {
			c.link.mu.Lock()
			defer c.link.mu.Unlock()
			if c.link.life.Err() == nil {
				c.link.failure = fmt.Errorf("handshake with %s: %w", c.server, err)
			}
			return 0, err
		}
	}
	n, err := c.replies.Read(p)
	if n > 0 {
		c.link.mu.Lock()
		c.link.heard = time.Now()
		c.link.mu.Unlock()
	}
	return n, err
}

// handshake reads the reply to the client's connect request, logs in, and keeps the reply for the
// client. By itself the client would wait for several session timeouts.
func (c *serverConn) handshake() error {
	if err := c.SetDeadline(time.Now().Add(c.patience)); err != nil {
		return err
	}
	reply, err := readFrame(c.Conn)
	if err != nil {
		return fmt.Errorf("%w (is it a ZooKeeper that is serving, and do both sides agree on TLS?)", err)
	}
	// The reply starts with a protocol version and a timeout (4 bytes each), and a session id (8).
	if len(reply) < 16 {
		return errors.New("the reply is too short to be ZooKeeper's")
	}
	if expired := binary.BigEndian.Uint64(reply[8:]) == 0; expired {
		_ = c.Close() // The client would leave it open.
	} else if err := c.resume(time.Duration(int32(binary.BigEndian.Uint32(reply[4:]))) * time.Millisecond); err != nil {
		return err
	}
	c.replies = io.MultiReader(bytes.NewReader(appendFrame(nil, reply)), bufio.NewReaderSize(c.Conn, 32<<10))
	return nil
}

func (c *serverConn) resume(granted time.Duration) error {
	if granted <= 0 {
		return fmt.Errorf("it granted a session timeout of %v", granted)
	}
	if login := c.link.backend.SASL; login != nil {
		if err := logInBySASL(c.Conn, *login); err != nil {
			return fmt.Errorf("log in as %q: %w", login.User, err)
		}
	}
	c.link.mu.Lock()
	c.link.timeout, c.link.failure = granted, nil
	c.link.mu.Unlock()
	return c.SetDeadline(time.Time{})
}

func appendFrame(b, payload []byte) []byte {
	return append(binary.BigEndian.AppendUint32(b, uint32(len(payload))), payload...)
}

func readFrame(r io.Reader) ([]byte, error) {
	var size [4]byte
	if _, err := io.ReadFull(r, size[:]); err != nil {
		return nil, err
	}
	n := binary.BigEndian.Uint32(size[:])
	if n > maxHandshakeBytes {
		return nil, fmt.Errorf("the reply starts with %q", size)
	}
	payload := make([]byte, n)
	_, err := io.ReadFull(r, payload)
	return payload, err
}
