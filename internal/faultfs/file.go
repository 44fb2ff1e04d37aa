package faultfs

import (
	"io"
	"io/fs"
	"os"
	"syscall"

	"github.com/klamm/klamm/storage/vfs"
)

type file struct {
	disk          *Disk
	node          *node
	name          string
	locks, closed bool
}

// OpenFile implements [vfs.FS].
func (d *Disk) OpenFile(name string, flag int) (vfs.File, error) {
	f, err := d.open(name, flag)
	if err != nil {
		return nil, err
	}
	return f, nil
}

func (d *Disk) open(name string, flag int) (*file, error) {
	op := Look
	if flag&(os.O_CREATE|os.O_TRUNC) != 0 {
		op = Write
	}
	f := &file{disk: d, name: name}
	return f, d.do(op, name, func() error {
		folder, base, err := d.parent(name)
		if err != nil {
			return err
		}
		switch f.node = folder.entries[base]; {
		case f.node == nil && flag&os.O_CREATE == 0:
			return syscall.ENOENT
		case f.node == nil:
			f.node = newFile()
			folder.link(link{name: base, node: f.node})
		case f.node.isFolder():
			return syscall.EISDIR
		case flag&os.O_EXCL != 0:
			return syscall.EEXIST
		case flag&os.O_TRUNC != 0:
			f.node.edit(edit{resize: true})
		}
		d.counts.OpenFiles++
		return nil
	})
}

func (f *file) do(op Op, call func() error) error {
	return f.disk.do(op, f.name, func() error {
		if f.closed {
			return fs.ErrClosed
		}
		return call()
	})
}

func (f *file) ReadAt(p []byte, position int64) (n int, err error) {
	err = f.do(Read, func() error {
		n = copy(p, f.node.data[min(position, int64(len(f.node.data))):])
		f.disk.counts.ReadBytes += int64(n)
		return nil
	})
	if err == nil && n < len(p) {
		err = io.EOF
	}
	return n, err
}

// WriteAt writes as much as fits on a full disk.
func (f *file) WriteAt(p []byte, position int64) (n int, err error) {
	err = f.do(Write, func() error {
		n = len(p)
		if f.disk.capacity != unlimited {
			room := int64(len(f.node.data)) + f.disk.free() - position
			n = int(max(0, min(int64(n), room)))
		}
		if n > 0 {
			f.node.edit(edit{position: int(position), data: append([]byte(nil), p[:n]...)})
		}
		if n < len(p) {
			return syscall.ENOSPC
		}
		return nil
	})
	return n, err
}

func (f *file) Truncate(size int64) error {
	return f.do(Write, func() error {
		f.node.edit(edit{position: int(size), resize: true})
		return nil
	})
}

// Sync covers only what was written before it was called, however long it is blocked.
func (f *file) Sync() error {
	f.disk.mu.Lock()
	upTo := f.node.syncedEdits + len(f.node.edits)
	f.disk.mu.Unlock()
	return f.do(Sync, func() error {
		f.node.syncEdits(max(0, upTo-f.node.syncedEdits))
		return nil
	})
}

func (f *file) Close() error {
	f.disk.mu.Lock()
	defer f.disk.mu.Unlock()
	if f.closed {
		return fs.ErrClosed
	}
	f.closed = true
	f.disk.counts.OpenFiles--
	if f.locks {
		f.node.locked = false
	}
	return nil
}
