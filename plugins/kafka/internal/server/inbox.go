package server

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/plugins/kafka/internal/wire"
)

const (
	// smallBytes is the size of an ordinary read. Larger requests draw on the server's memory.
	smallBytes = 64 << 10
	// firstBytes is what a stream without a descriptor holds while it waits for a request.
	firstBytes = 2 << 10
	// growth bounds the memory that a request gets, as a multiple of the bytes that have arrived.
	growth = 32
	// lookAheadBytes is how far a read goes past the end of a large request. It is little, since it has to be moved.
	lookAheadBytes = 512
)

// An inbox holds what has been read from a connection and not yet handled.
// While it waits for a client, its memory is in proportion to that, so an idle connection has none.
type inbox struct {
	conn    *conn
	ctx     context.Context
	socket  net.Conn
	raw     syscall.RawConn // nil if the socket has no descriptor
	direct  bool            // requests can be read from raw
	ahead   readsAhead      // nil if the stream doesn't
	network *limit.Slots
	memory  *pool
	claim   claim

	buffer *wire.Buffer
	start  int  // what comes before it has been handled
	large  bool // the buffer is claimed from memory
	held   int  // what the crowd has been told of

	// tryRead's arguments and results are fields, so that a read allocates nothing.
	tryRead func(fd uintptr) bool
	wanted  int
	err     error
}

// readsAhead is a stream that says how much memory it holds for bytes that it has read and not yet returned.
type readsAhead interface{ ReadAhead() int }

func newInbox(c *conn) *inbox {
	in := &inbox{conn: c, ctx: c.reading, socket: c.socket, network: c.server.network, memory: c.server.memory}
	in.claim.evict = func() { c.abort(errSlow) }
	if sc, ok := c.socket.(syscall.Conn); ok {
		in.raw, _ = sc.SyscallConn()
		in.direct = in.raw != nil
	}
	in.tryRead = in.readIfReadable
	return in
}

// readFrom takes the requests from a stream on top of the socket. Call it before the first read.
func (in *inbox) readFrom(stream net.Conn) {
	in.socket, in.direct = stream, in.direct && stream == in.socket
	in.ahead, _ = stream.(readsAhead)
}

// bytes is valid until the next fill or drop.
func (in *inbox) bytes() []byte {
	if in.buffer == nil {
		return nil
	}
	return in.buffer.B[in.start:]
}

// fill reads until there are n bytes.
func (in *inbox) fill(n int) error {
	in.wanted = n
	for have := len(in.bytes()); have < n; have = len(in.bytes()) {
		if have >= smallBytes && have == cap(in.buffer.B) {
			size := wire.Capacity(min(n, have*growth))
			in.large = true // From here on, drop releases the claim.
			if err := in.memory.grow(in.ctx, &in.claim, size, n); err != nil {
				return err
			}
			in.moveTo(size)
		}
		if err := in.read(); err != nil {
			return err
		}
		if have == 0 {
			in.conn.seat.wokeAt.Store(int64(in.conn.age()))
		}
		in.report()
	}
	if in.large {
		in.memory.filled(&in.claim)
	}
	return nil
}

// report tells the crowd of the memory that the pool doesn't cover.
func (in *inbox) report() {
	held := 0
	if in.buffer != nil && cap(in.buffer.B) <= smallBytes {
		held = cap(in.buffer.B)
	}
	if in.ahead != nil {
		held += in.ahead.ReadAhead()
	}
	in.conn.hold(held - in.held)
	in.held = held
}

func (in *inbox) read() error {
	if !in.direct {
		return in.readStream()
	}
	if err := in.raw.Read(in.tryRead); err != nil {
		return err
	}
	return in.err
}

// readStream can't tell whether it will wait, so it never holds more than what has arrived calls for.
func (in *inbox) readStream() error {
	if !in.large {
		size := wire.Capacity(min(smallBytes, max(firstBytes, len(in.bytes())*growth)))
		if in.buffer == nil || cap(in.buffer.B) != size || in.start > 0 {
			in.moveTo(size)
		}
	}
	b := in.buffer.B
	end := cap(b)
	if in.large {
		end = min(end, in.wanted+lookAheadBytes)
	}
	n, err := in.socket.Read(b[len(b):end])
	if in.buffer.B = b[:len(b)+n]; n > 0 {
		return nil // TLS reports the end of the stream together with its last bytes, and again afterwards.
	}
	return err
}

// readIfReadable reports false if it has to be called again once the socket is readable.
func (in *inbox) readIfReadable(fd uintptr) bool {
	if in.err = in.network.Acquire(in.ctx); in.err != nil {
		return true
	}
	defer in.network.Release()
	for {
		n, err := unix.Read(int(fd), in.room())
		switch {
		case n > 0:
			in.buffer.B = in.buffer.B[:len(in.buffer.B)+n]
		case err == nil:
			in.err = io.EOF
		case errors.Is(err, unix.EINTR):
			continue
		case errors.Is(err, unix.EAGAIN):
			in.shrink()
			return false
		default:
			in.err = os.NewSyscallError("read", err)
		}
		return true
	}
}

// room returns where the next read goes.
func (in *inbox) room() []byte {
	switch {
	case in.large:
		b := in.buffer.B
		return b[len(b):min(cap(b), in.wanted+lookAheadBytes)]
	case in.buffer == nil || cap(in.buffer.B) < smallBytes:
		in.moveTo(smallBytes)
	case in.start > 0:
		in.buffer.B, in.start = append(in.buffer.B[:0], in.bytes()...), 0
	}
	b := in.buffer.B
	return b[len(b):cap(b)]
}

// shrink gives up a buffer that is mostly empty, before a wait.
func (in *inbox) shrink() {
	if have := len(in.bytes()); !in.large && in.buffer != nil && have <= smallBytes/8 {
		in.moveTo(have)
	}
}

// moveTo puts the bytes at the start of another buffer, or of none if size is zero.
func (in *inbox) moveTo(size int) {
	var next *wire.Buffer
	if size > 0 {
		next = wire.NewBuffer(size)
		next.B = append(next.B, in.bytes()...)
	}
	in.buffer.Release()
	in.buffer, in.start = next, 0
	in.report()
}

// drop forgets the first n bytes.
func (in *inbox) drop(n int) {
	in.start += n
	if in.large {
		in.moveTo(len(in.bytes()))
		in.memory.release(&in.claim)
		in.large = false
	}
}

func (in *inbox) close() {
	in.drop(len(in.bytes()))
	in.moveTo(0)
}

// awaitBytes waits until the client has sent something or hung up. It reads nothing.
func (in *inbox) awaitBytes() error {
	if in.raw == nil {
		return nil
	}
	return in.raw.Read(func(fd uintptr) bool { return polls(fd, unix.POLLIN) })
}

// awaitHangUp reports whether the client hung up before the socket's read deadline. It reads nothing.
func (in *inbox) awaitHangUp() bool {
	return in.raw != nil && nil == in.raw.Read(func(fd uintptr) bool { return polls(fd, pollHangUp) })
}

// polls reports whether one of the events has come about. Errors and resets count without being asked for.
func polls(fd uintptr, events int16) bool {
	for {
		n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: events}}, 0)
		if !errors.Is(err, unix.EINTR) {
			return n > 0
		}
	}
}
