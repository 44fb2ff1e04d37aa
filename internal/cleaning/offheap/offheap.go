// Package offheap has slices outside Go's heap. On it, a compaction's tables would count twice, since the collector lets the
// heap grow to twice what is live, and they would stay long after their pass.
package offheap

import (
	"syscall"
	"unsafe"
)

// A Slice takes memory only for the items that have been appended. T must hold no pointers. The zero value is on the heap.
type Slice[T any] struct {
	// Items move to the heap if they outgrow what was reserved.
	Items  []T
	mapped []byte
}

// Reserve empties s, and gives it room for so many bytes if the system has that. Free must follow.
func (s *Slice[T]) Reserve(bytes int) {
	s.Free()
	if mapped, err := syscall.Mmap(-1, 0, bytes, syscall.PROT_READ|syscall.PROT_WRITE, syscall.MAP_PRIVATE|syscall.MAP_ANON); err == nil {
		var item T
		s.mapped, s.Items = mapped, unsafe.Slice((*T)(unsafe.Pointer(&mapped[0])), bytes/int(unsafe.Sizeof(item)))[:0]
	}
}

// Free empties s. No pointer to an item may be used afterwards.
func (s *Slice[T]) Free() {
	if s.mapped != nil {
		_ = syscall.Munmap(s.mapped) // Only a wrong address fails it.
	}
	*s = Slice[T]{}
}
