package filepool

import (
	"container/list"
	"errors"
	"io"
	"os"
	"sync"
	"sync/atomic"

	"github.com/klamm/klamm/storage/vfs"
)

// ErrGone means that the handle was retired or invalidated: its path or its bytes may now be another file's.
var ErrGone = errors.New("file was deleted, replaced or truncated")

// File is a handle that opens its file when it is needed. It is safe for concurrent use.
type File struct {
	pool    *Pool
	path    string
	invalid atomic.Bool

	mu       sync.Mutex
	open     vfs.File // Set while pins > 0, so those who hold a pin read it without the lock.
	slot     *list.Element
	pins     int
	used     bool
	retired  bool
	closeErr error // A close can report a failed write, which the next Sync must not hide.
}

// Path returns the file's path.
func (f *File) Path() string { return f.path }

// Pin opens the file and keeps it open until Unpin, even if it is deleted meanwhile.
func (f *File) Pin() error { return f.pin(0) }

// Create makes the file if it is missing, or empties it.
func (f *File) Create() error {
	if err := f.pin(os.O_CREATE | os.O_TRUNC); err != nil {
		return err
	}
	f.Unpin()
	return nil
}

func (f *File) pin(flag int) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.open == nil {
		if f.retired {
			return ErrGone
		}
		open, err := f.pool.fs.OpenFile(f.path, os.O_RDWR|flag)
		if err != nil {
			return err
		}
		f.open = open
		f.pool.admit(f)
	}
	f.pins++
	f.used = true
	return nil
}

// Unpin ends one Pin.
func (f *File) Unpin() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.pins--; f.pins < 0 {
		panic("filepool: Unpin without Pin: " + f.path)
	}
	f.closeIfDone()
}

// Retire must precede a rename or removal of the file. The path is never opened again, but pins stay good.
func (f *File) Retire() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.retired = true
	f.closeIfDone()
}

// Invalidate must precede a change to bytes that may be read. Reads fail from now on, pinned or not.
func (f *File) Invalidate() {
	f.invalid.Store(true)
	f.Retire()
}

func (f *File) closeIfDone() {
	if f.retired && f.pins == 0 && f.open != nil {
		f.pool.forget(f)
		f.close()
	}
}

func (f *File) close() {
	if err := f.open.Close(); err != nil {
		f.closeErr = err
	}
	f.open, f.slot = nil, nil
}

// evict closes the file unless it is busy or was used since the last try.
func (f *File) evict() bool {
	if !f.mu.TryLock() {
		return false
	}
	defer f.mu.Unlock()
	if f.pins > 0 || f.used {
		f.used = false
		return false
	}
	f.close()
	return true
}

// Read fills p from the position, or fails with [io.ErrUnexpectedEOF] if the file is too short.
func (f *File) Read(p []byte, position int64) error {
	if err := f.Pin(); err != nil {
		return err
	}
	defer f.Unpin()
	n, err := f.open.ReadAt(p, position)
	switch {
	case f.invalid.Load():
		return ErrGone
	case n == len(p):
		return nil
	case errors.Is(err, io.EOF):
		return &os.PathError{Op: "read", Path: f.path, Err: io.ErrUnexpectedEOF}
	}
	return err
}

// Write writes p at the position.
func (f *File) Write(p []byte, position int64) error {
	if err := f.Pin(); err != nil {
		return err
	}
	defer f.Unpin()
	_, err := f.open.WriteAt(p, position)
	return err
}

// Resize cuts or extends the file, and makes it if it is missing.
func (f *File) Resize(size int64) error {
	if err := f.pin(os.O_CREATE); err != nil {
		return err
	}
	defer f.Unpin()
	return f.open.Truncate(size)
}

// Sync makes the content durable, including what was written before the file was last closed.
func (f *File) Sync() error {
	if err := f.Pin(); err != nil {
		return err
	}
	defer f.Unpin()
	if err := f.open.Sync(); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.closeErr
}
