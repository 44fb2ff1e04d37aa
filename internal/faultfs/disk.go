// Package faultfs is a disk in memory that fails on demand: it loses power, fills up, and fails or stalls an fsync.
// It starts no goroutine and waits only on channels, so it works inside a synctest bubble.
package faultfs

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"math/rand/v2"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/klamm/klamm/storage/vfs"
)

// Disk implements [vfs.FS]. Relative paths start at its root.
type Disk struct {
	mu       sync.Mutex
	random   *rand.Rand
	root     *node
	boot     int // The power losses so far.
	capacity int64
	counts   Counts
	cutAt    int // The number of the first write that fails for want of power; 0 for none.
	faults   []*fault
}

// Counts says how much a disk was used.
type Counts struct {
	Writes    int // Calls that change something, syncs included.
	Syncs     int
	Reads     int
	ReadBytes int64
	OpenFiles int // Now.
}

var _ vfs.FS = (*Disk)(nil)

// NewDisk returns an empty disk. The seed decides what a power loss spares.
func NewDisk(seed uint64) *Disk {
	return &Disk{random: rand.New(rand.NewPCG(seed, 0)), root: newFolder(), capacity: unlimited}
}

// Counts returns the use so far.
func (d *Disk) Counts() Counts {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.counts
}

func (d *Disk) find(name string) (*node, error) {
	n := d.root
	for part := range strings.SplitSeq(filepath.Clean(name), "/") {
		if part == "" || part == "." {
			continue
		}
		if !n.isFolder() {
			return nil, syscall.ENOTDIR
		}
		if n = n.entries[part]; n == nil {
			return nil, syscall.ENOENT
		}
	}
	return n, nil
}

// parent returns the folder that holds name, and the entry's name in it.
func (d *Disk) parent(name string) (*node, string, error) {
	name = filepath.Clean(name)
	folder, err := d.find(filepath.Dir(name))
	if err == nil && !folder.isFolder() {
		err = syscall.ENOTDIR
	}
	return folder, filepath.Base(name), err
}

// do runs one call under the lock, unless a fault comes first.
func (d *Disk) do(op Op, name string, call func() error) error {
	err := d.inject(op, name)
	if err == nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		if err = d.count(op); err == nil {
			err = call()
		}
	}
	if err != nil {
		return &fs.PathError{Op: string(op), Path: name, Err: err}
	}
	return nil
}

// on is like do, for a call that needs the file or folder.
func (d *Disk) on(op Op, name string, call func(*node) error) error {
	return d.do(op, name, func() error {
		n, err := d.find(name)
		if err != nil {
			return err
		}
		return call(n)
	})
}

// Stat implements [vfs.FS].
func (d *Disk) Stat(name string) (info fs.FileInfo, err error) {
	err = d.on(Look, name, func(n *node) error {
		info = n.info(filepath.Base(name))
		return nil
	})
	return info, err
}

// ReadDir implements [vfs.FS].
func (d *Disk) ReadDir(name string) (entries []fs.DirEntry, err error) {
	err = d.on(Look, name, func(n *node) error {
		if !n.isFolder() {
			return syscall.ENOTDIR
		}
		for _, child := range slices.Sorted(maps.Keys(n.entries)) {
			entries = append(entries, fs.FileInfoToDirEntry(n.entries[child].info(child)))
		}
		return nil
	})
	return entries, err
}

// Mkdir implements [vfs.FS].
func (d *Disk) Mkdir(name string) error {
	return d.do(Write, name, func() error {
		folder, base, err := d.parent(name)
		if err != nil {
			return err
		}
		if folder.entries[base] != nil {
			return syscall.EEXIST
		}
		folder.link(link{name: base, node: newFolder()})
		return nil
	})
}

// Rename implements [vfs.FS], within one folder.
func (d *Disk) Rename(from, to string) error {
	return d.on(Write, from, func(n *node) error {
		if filepath.Dir(from) != filepath.Dir(to) {
			return syscall.EXDEV
		}
		folder, base, err := d.parent(to)
		if err != nil {
			return err
		}
		if old := folder.entries[base]; old != nil && old.isFolder() {
			return syscall.EEXIST
		}
		folder.link(link{unlink: filepath.Base(from), name: base, node: n})
		return nil
	})
}

// Remove implements [vfs.FS].
func (d *Disk) Remove(name string) error {
	return d.on(Write, name, func(n *node) error {
		if len(n.entries) > 0 {
			return syscall.ENOTEMPTY
		}
		folder, base, err := d.parent(name)
		if err == nil {
			folder.link(link{unlink: base})
		}
		return err
	})
}

// RemoveAll implements [vfs.FS], an entry at a time.
func (d *Disk) RemoveAll(name string) error {
	entries, _ := d.ReadDir(name) // Remove reports whatever matters.
	for _, entry := range entries {
		if err := d.RemoveAll(filepath.Join(name, entry.Name())); err != nil {
			return err
		}
	}
	if err := d.Remove(name); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return nil
}

// SetModTime implements [vfs.FS].
func (d *Disk) SetModTime(name string, t time.Time) error {
	return d.on(Write, name, func(n *node) error {
		n.modified = t
		return nil
	})
}

// SyncDir implements [vfs.FS].
func (d *Disk) SyncDir(name string) error {
	return d.on(Sync, name, func(n *node) error {
		n.sync()
		return nil
	})
}

// SyncAll implements [vfs.FS].
func (d *Disk) SyncAll(name string) error {
	return d.on(Sync, name, func(*node) error {
		d.root.walk((*node).sync)
		return nil
	})
}

// Lock implements [vfs.FS].
func (d *Disk) Lock(name string) (io.Closer, error) {
	f, err := d.open(name, syscall.O_CREAT)
	if err != nil {
		return nil, err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if f.node.locked {
		d.counts.OpenFiles--
		return nil, &fs.PathError{Op: "lock", Path: name, Err: vfs.ErrLocked}
	}
	f.node.locked, f.locks = true, true
	return f, nil
}

// Boot implements [vfs.FS].
func (d *Disk) Boot() string { return strconv.Itoa(d.boot) }

// Space implements [vfs.FS].
func (d *Disk) Space(name string) (totalBytes, freeBytes int64, err error) {
	err = d.on(Look, name, func(*node) error {
		totalBytes, freeBytes = d.capacity, d.free()
		return nil
	})
	return totalBytes, freeBytes, err
}

func (d *Disk) free() int64 {
	free := d.capacity
	d.root.walk(func(n *node) { free -= int64(len(n.data)) })
	return max(free, 0)
}
