// Package tlsconn is TLS with few system calls. Left alone, crypto/tls makes one for each record of 16 KiB, in both directions.
package tlsconn

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"syscall"
)

const (
	// batchBytes is how much plaintext one system call carries. More would outgrow the processor's cache.
	batchBytes = 128 << 10
	// bufferBytes leaves room for the records' headers and tags.
	bufferBytes = batchBytes + 4<<10
	// recordBytes is the most plaintext in a record.
	recordBytes = 16 << 10
)

// buffers are on loan only while they hold bytes, so an idle connection has none.
var buffers = sync.Pool{New: func() any { return new([bufferBytes]byte) }}

// A Conn is a [tls.Conn] in all but speed.
type Conn struct {
	*tls.Conn
	below   *batcher
	writing sync.Mutex
}

// Server returns the end that accepted the socket. Its handshake has yet to run.
func Server(socket net.Conn, config *tls.Config) *Conn {
	below := newBatcher(socket)
	return &Conn{Conn: tls.Server(below, config), below: below}
}

// Client returns the end that dialled the socket. Its handshake has yet to run.
func Client(socket net.Conn, config *tls.Config) *Conn {
	below := newBatcher(socket)
	return &Conn{Conn: tls.Client(below, config), below: below}
}

func (c *Conn) Write(p []byte) (written int, _ error) {
	c.writing.Lock()
	defer c.writing.Unlock()
	if len(p) <= recordBytes {
		return c.Conn.Write(p)
	}
	if err := c.Handshake(); err != nil { // Its messages must not be held back.
		return 0, err
	}
	for batch := range slices.Chunk(p, batchBytes) {
		c.below.hold()
		_, err := c.Conn.Write(batch)
		if err = errors.Join(err, c.below.flush()); err != nil {
			return written, err
		}
		written += len(batch)
	}
	return written, nil
}

// ReadAhead returns the memory that holds bytes which Read has yet to return. Only the reader may call it.
func (c *Conn) ReadAhead() int {
	if c.below.ahead == nil {
		return 0
	}
	return bufferBytes
}

// Close interrupts a write, as that of [tls.Conn] does.
func (c *Conn) Close() error {
	if !c.writing.TryLock() {
		return c.below.Close()
	}
	defer c.writing.Unlock()
	return c.Conn.Close()
}

// A batcher lies between TLS and its socket.
type batcher struct {
	net.Conn
	raw syscall.RawConn // nil if the socket has no descriptor

	// tls.Conn reads from one goroutine at a time. tryRead's results are fields, so that a read allocates nothing.
	ahead   *[bufferBytes]byte
	unread  []byte
	tryRead func(fd uintptr) bool
	readErr error

	// mu keeps the records in order, since TLS also writes while it reads.
	mu   sync.Mutex
	held []byte // nil unless writes are being held
}

func newBatcher(socket net.Conn) *batcher {
	b := &batcher{Conn: socket}
	if sc, ok := socket.(syscall.Conn); ok {
		b.raw, _ = sc.SyscallConn()
	}
	b.tryRead = b.readIfReadable
	return b
}

func (b *batcher) Read(p []byte) (int, error) {
	if b.raw == nil {
		return b.Conn.Read(p)
	}
	if b.ahead == nil {
		if err := b.raw.Read(b.tryRead); err != nil {
			return 0, err
		}
		if b.readErr != nil {
			return 0, b.readErr
		}
	}
	n := copy(p, b.unread)
	if b.unread = b.unread[n:]; len(b.unread) == 0 {
		buffers.Put(b.ahead)
		b.ahead, b.unread = nil, nil
	}
	return n, nil
}

// readIfReadable reports false if it has to be called again once the socket is readable.
func (b *batcher) readIfReadable(fd uintptr) bool {
	buffer := buffers.Get().(*[bufferBytes]byte)
	n, err := syscall.Read(int(fd), buffer[:])
	for errors.Is(err, syscall.EINTR) {
		n, err = syscall.Read(int(fd), buffer[:])
	}
	if n > 0 {
		b.ahead, b.unread = buffer, buffer[:n]
		return true
	}
	buffers.Put(buffer)
	switch {
	case errors.Is(err, syscall.EAGAIN):
		return false
	case err == nil:
		b.readErr = io.EOF
	default:
		b.readErr = &net.OpError{Op: "read", Net: "tcp", Addr: b.RemoteAddr(), Err: os.NewSyscallError("read", err)}
	}
	return true
}

func (b *batcher) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.held == nil {
		return b.Conn.Write(p)
	}
	b.held = append(b.held, p...)
	return len(p), nil
}

func (b *batcher) hold() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.held = buffers.Get().(*[bufferBytes]byte)[:0]
}

func (b *batcher) flush() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	_, err := b.Conn.Write(b.held)
	buffers.Put((*[bufferBytes]byte)(b.held[:bufferBytes]))
	b.held = nil
	return err
}
