package sandbox

import (
	"fmt"

	"github.com/tetratelabs/wazero/experimental"
	"golang.org/x/sys/unix"
)

const pageBytes = 64 << 10

// A memory is an instance's, mapped outside Go's heap: it grows without a copy, costs only the pages
// that are touched, doesn't move the collector's goal, and goes back to the system at once.
type memory struct {
	reserved []byte
	refused  bool // The guest asked for more.
}

func newMemory(bytes int64) (*memory, error) {
	reserved, err := unix.Mmap(-1, 0, int(bytes), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("reserve %d bytes for an instance: %w: lower %s", bytes, err, MemoryKey)
	}
	return &memory{reserved: reserved}, nil
}

func (m *memory) Allocate(_, _ uint64) experimental.LinearMemory { return m }

func (m *memory) Reallocate(bytes uint64) []byte {
	if bytes > uint64(len(m.reserved)) {
		m.refused = true
		return nil
	}
	return m.reserved[:bytes:bytes]
}

// Free leaves the work to unmap, since wazero calls it while a guest that exits is still on the stack,
// and not at all after some failed starts.
func (*memory) Free() {}

func (m *memory) unmap() { _ = unix.Munmap(m.reserved) }
