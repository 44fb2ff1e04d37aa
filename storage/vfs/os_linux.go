package vfs

import (
	"errors"
	"io/fs"
	"os"

	"golang.org/x/sys/unix"
)

// Sync skips the file's times, which nothing depends on.
func (f osFile) Sync() error {
	for {
		err := unix.Fdatasync(int(f.Fd()))
		if err == nil {
			return nil
		}
		if !errors.Is(err, unix.EINTR) {
			return &fs.PathError{Op: "fdatasync", Path: f.Name(), Err: err}
		}
	}
}

func syncAll(name string) error {
	f, err := open(name, os.O_RDONLY)
	if err != nil {
		return err
	}
	return errors.Join(os.NewSyscallError("syncfs", unix.Syncfs(int(f.Fd()))), f.Close())
}

// lock takes an open-file lock. Unlike flock, it conflicts with the POSIX lock that Java takes.
func lock(f *os.File) error {
	return unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK})
}

// Boot implements [FS].
func (OS) Boot() string {
	id, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // Empty is the answer for any failure.
	return string(id)
}
