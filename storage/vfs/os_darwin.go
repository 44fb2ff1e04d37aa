package vfs

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// syncAll can't use sync(2), which doesn't wait for the drive.
func syncAll(string) error { return errors.ErrUnsupported }

// lock uses flock, which on macOS conflicts with the POSIX lock that Java takes.
func lock(f *os.File) error { return unix.Flock(int(f.Fd()), unix.LOCK_EX|unix.LOCK_NB) }

// Boot implements [FS].
func (OS) Boot() string {
	id, _ := unix.Sysctl("kern.bootsessionuuid") // Empty is the answer for any failure.
	return id
}
