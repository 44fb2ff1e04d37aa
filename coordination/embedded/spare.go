package embedded

import (
	"math/rand/v2"
	"os"
	"time"
)

const (
	spareBytes = 1 << 20
	// spareRest is how long the room that was given up stays free for the commits that follow.
	spareRest = time.Minute
)

// A spare is a file that only takes up room, to give it up when the disk is full. A broker must write
// to its tree before it serves anything, and before anybody can tell it to delete something.
type spare struct {
	file  string
	held  bool
	spent time.Time
}

// spend reports whether it freed any room.
func (s *spare) spend() bool {
	s.held, s.spent = false, time.Now()
	return os.Remove(s.file) == nil
}

// restore makes the file if it is missing. Failing that is harmless, and it tries again later.
func (s *spare) restore() {
	if s.held || time.Since(s.spent) < spareRest {
		return
	}
	if info, err := os.Stat(s.file); err != nil || info.Size() < spareBytes {
		filler := make([]byte, spareBytes)
		_, _ = rand.NewChaCha8([32]byte{}).Read(filler) // A file system that compresses would keep no room for zeros.
		if os.WriteFile(s.file, filler, 0o600) != nil {
			s.spend()
			return
		}
	}
	s.held = true
}
