package storage

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"

	"github.com/klamm/klamm/storage/vfs"
)

// folder is one of log.dirs. It fails as a whole.
type folder struct {
	store    *Store
	path     string
	lock     io.Closer
	identity Identity
	offline  atomic.Pointer[error]
	unlisted bool // It failed before its logs were known.
	sameBoot bool // The machine has stayed up since the folder was last recovered.
	logCount int  // Belongs to the store's lock.

	room    room
	freeing atomic.Int64 // The bytes of segments that have left their logs, and whose files are being removed.

	syncing    semaphore
	newEntries atomic.Bool // A log was made or removed since the folder was synced.
	// leaving holds the logs whose removal may not be durable. It belongs to the store's changing.
	leaving map[TopicPartition]bool

	checkpointing semaphore // Guards noted. It may be taken with a log's locks held.
	noted         [checkpointKinds]map[TopicPartition]Offset
	moved         atomic.Bool // An offset may have changed since the last checkpoint.
}

func (f *folder) err() error {
	if err := f.offline.Load(); err != nil {
		return *err
	}
	return nil
}

func (f *folder) isOnline() bool { return f.offline.Load() == nil }

// takeOffline stops all use of the folder until the next start.
func (f *folder) takeOffline(cause error) error {
	err := fmt.Errorf("%w: %s: %s", ErrOffline, f.path, cause.Error()) // Not %w: it mustn't pass for a full disk.
	if f.offline.CompareAndSwap(nil, &err) {
		f.store.logger.Error("a log folder is offline until the broker restarts", "folder", f.path, "error", cause)
		f.store.notifyOffline(f.path, err)
	}
	return f.err()
}

func isMissing(err error) bool { return errors.Is(err, os.ErrNotExist) }

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

func isOutOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// failed judges the outcome of a write. A full disk and a lack of descriptors pass; any other failure is the disk's.
func (f *folder) failed(err error) error {
	switch {
	case err == nil, errors.Is(err, ErrOffline), errors.Is(err, ErrDiskFull), errors.Is(err, ErrClosed), isOutOfDescriptors(err):
		return err
	case isFull(err):
		return fmt.Errorf("%w: %w", ErrDiskFull, err)
	}
	return f.takeOffline(err)
}

// sync runs an fsync, within the store's bound on those. A second one can succeed after the kernel has dropped the
// pages, so after a failure there is none.
func (f *folder) sync(fsync func() error) error {
	f.store.fsyncs.acquire()
	defer f.store.fsyncs.release()
	if err := f.err(); err != nil {
		return err
	}
	err := fsync()
	if err == nil || isOutOfDescriptors(err) {
		return err
	}
	return f.takeOffline(err)
}

// syncEntries makes the logs' names durable, if any has changed.
func (f *folder) syncEntries() error {
	f.syncing.acquire()
	defer f.syncing.release()
	if !f.newEntries.Swap(false) {
		return f.err()
	}
	err := f.sync(func() error { return f.store.fs.SyncDir(f.path) })
	if err != nil {
		f.newEntries.Store(true)
	}
	return err
}

// replace gives a file of the folder new content atomically. It is durable after syncEntries.
func (f *folder) replace(name string, data []byte) error {
	fsys, path := f.store.fs, filepath.Join(f.path, name)
	err := vfs.WriteFile(fsys, path+tempStage, data)
	if err == nil {
		err = f.sync(func() error { return vfs.SyncFile(fsys, path+tempStage) })
	}
	if err == nil {
		err = fsys.Rename(path+tempStage, path)
		f.newEntries.Store(true)
	} else if isFull(err) {
		_ = f.store.remove(path + tempStage) // It only takes up room.
	}
	return f.failed(err)
}

// makeDirs makes a folder and those above it, durably.
func makeDirs(fsys vfs.FS, path string) error {
	info, err := fsys.Stat(path)
	if err == nil && !info.IsDir() {
		return &os.PathError{Op: "open", Path: path, Err: syscall.ENOTDIR}
	}
	parent := filepath.Dir(path)
	if !isMissing(err) || parent == path {
		return err
	}
	if err := makeDirs(fsys, parent); err != nil {
		return err
	}
	if err := fsys.Mkdir(path); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	return fsys.SyncDir(parent)
}
