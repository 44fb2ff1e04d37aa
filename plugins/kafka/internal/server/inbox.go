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
	ctx     context.Context
	socket  net.Conn
	raw     syscall.RawConn // nil if the socket has no descriptor
	direct  bool            // requests can be read from raw
	network *limit.Slots
	memory  *memory
	claim   claim

	buffer *wire.Buffer
	start  int  // what comes before it has been handled
	large  bool // the buffer is claimed from memory

	// tryRead's arguments and results are fields, so that a read allocates nothing.
	tryRead func(fd uintptr) bool
	wanted  int
	err     error
}

func newInbox(ctx context.Context, s *Server, socket net.Conn, evict func()) *inbox {
	in := &inbox{ctx: ctx, socket: socket, network: s.network, memory: s.memory, claim: claim{evict: evict}}
	if sc, ok := socket.(syscall.Conn); ok {
		in.raw, _ = sc.SyscallConn()
		in.direct = in.raw != nil
	}
	in.tryRead = in.readIfReadable
	return in
}

// readFrom takes the requests from a stream on top of the socket. Call it before the first read.
func (in *inbox) readFrom(stream net.Conn) {
	in.socket, in.direct = stream, in.direct && stream == in.socket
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
			if err := in.memory.grow(in.ctx, &in.claim, size); err != nil {
				return err
			}
			in.large = true
			in.moveTo(size)
		}
		if err := in.read(); err != nil {
			return err
		}
	}
	if in.large {
		in.memory.filled(&in.claim)
	}
	return nil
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

// awaitHangUp reports whether the client hung up before the socket's read deadline. It reads nothing.
func (in *inbox) awaitHangUp() bool {
	return in.raw != nil && nil == in.raw.Read(func(fd uintptr) bool {
		for {
			// Errors and resets are reported without being asked for.
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: pollHangUp}}, 0)
			if !errors.Is(err, unix.EINTR) {
				return n > 0
			}
		}
	})
}
