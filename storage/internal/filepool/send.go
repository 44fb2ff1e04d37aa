package filepool

import (
	"errors"
	"io"
	"os"
	"sync"
	"syscall"
)

type copyBuffer [64 << 10]byte

var copyBuffers = sync.Pool{New: func() any { return new(copyBuffer) }}

// Send writes size bytes from the position to w: by sendfile if both ends allow it, else through a pooled buffer.
func (f *File) Send(w io.Writer, position int64, size int) (int64, error) {
	if err := f.Pin(); err != nil {
		return 0, err
	}
	defer f.Unpin()
	source, real := f.open.(interface{ Fd() uintptr })
	if socket, ok := w.(syscall.Conn); ok && real {
		n, err := f.sendfile(socket, int(source.Fd()), position, size)
		if n > 0 || !unsupported(err) {
			return n, err
		}
	}
	return f.copy(w, position, size)
}

func unsupported(err error) bool {
	return errors.Is(err, errors.ErrUnsupported) || errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.ENOTSOCK)
}

func (f *File) sendfile(socket syscall.Conn, source int, position int64, size int) (int64, error) {
	raw, err := socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	var sent int
	var failed error
	err = raw.Write(func(fd uintptr) (done bool) {
		for sent < size && !f.invalid.Load() {
			offset := position + int64(sent) // Explicit, so that readers can share the descriptor.
			n, err := syscall.Sendfile(int(fd), source, &offset, size-sent)
			sent += max(n, 0) // macOS reports progress together with an error.
			switch {
			case errors.Is(err, syscall.EAGAIN):
				return false
			case errors.Is(err, syscall.EINTR):
			case err != nil:
				failed = os.NewSyscallError("sendfile", err)
				return true
			case n == 0:
				failed = io.ErrUnexpectedEOF
				return true
			}
		}
		return true
	})
	if f.invalid.Load() {
		return int64(sent), ErrGone
	}
	return int64(sent), errors.Join(err, failed)
}

func (f *File) copy(w io.Writer, position int64, size int) (int64, error) {
	buffer := copyBuffers.Get().(*copyBuffer)
	defer copyBuffers.Put(buffer)
	var sent int64
	for sent < int64(size) {
		piece := buffer[:min(len(buffer), size-int(sent))]
		if err := f.Read(piece, position+sent); err != nil {
			return sent, err
		}
		n, err := w.Write(piece)
		if sent += int64(n); err != nil {
			return sent, err
		}
	}
	return sent, nil
}
