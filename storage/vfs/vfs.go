// Package vfs is the seam between the log store and the file system. Tests put a disk that fails behind it.
package vfs

import (
	"errors"
	"io"
	"io/fs"
	"os"
	"time"
)

// ErrLocked means that somebody else holds a lock file.
var ErrLocked = errors.New("locked by another process")

// FS is a file system. Methods named as in package os behave and fail as they do there.
//
// The log store assumes what journaling file systems give. After a power loss a folder has the entries of some moment
// since its last SyncDir. A file has the size of some moment since its last Sync, and each 512-byte sector has the
// content of some such moment, zeros included.
type FS interface {
	OpenFile(name string, flag int) (File, error)
	Stat(name string) (fs.FileInfo, error)
	ReadDir(name string) ([]fs.DirEntry, error)
	Mkdir(name string) error
	Rename(from, to string) error
	Remove(name string) error
	RemoveAll(name string) error

	// SetModTime sets the time of a file's last change.
	SetModTime(name string, t time.Time) error
	// SyncDir makes a folder's entries durable.
	SyncDir(name string) error
	// SyncAll makes the whole file system that holds name durable, or returns [errors.ErrUnsupported].
	SyncAll(name string) error
	// Lock creates the file if need be and locks it until Close, or returns [ErrLocked].
	Lock(name string) (io.Closer, error)
	// Boot names this run of the machine, or is empty if that is unknown. While it stays the same, nothing that was
	// written has been lost, synced or not.
	Boot() string
	// Space returns the size of the file system that holds name, and how much of it can still be used.
	Space(name string) (totalBytes, freeBytes int64, err error)
}

// File is an open file. It has no cursor, so goroutines can share it.
type File interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Truncate(size int64) error
	// Sync makes the content and the size durable, but not the file's entry in its folder.
	Sync() error
}

// ReadFile returns a file's content.
func ReadFile(fsys FS, name string) ([]byte, error) {
	f, err := fsys.OpenFile(name, os.O_RDONLY)
	if err != nil {
		return nil, err
	}
	data, err := io.ReadAll(io.NewSectionReader(f, 0, 1<<62))
	return data, errors.Join(err, f.Close())
}

// WriteFile creates or overwrites a file, and doesn't sync it.
func WriteFile(fsys FS, name string, data []byte) error {
	f, err := fsys.OpenFile(name, os.O_WRONLY|os.O_CREATE|os.O_TRUNC)
	if err != nil {
		return err
	}
	if len(data) > 0 {
		_, err = f.WriteAt(data, 0)
	}
	return errors.Join(err, f.Close())
}

// SyncFile makes the content of an existing file durable.
func SyncFile(fsys FS, name string) error {
	f, err := fsys.OpenFile(name, os.O_WRONLY)
	if err != nil {
		return err
	}
	return errors.Join(f.Sync(), f.Close())
}
