// Package wire is the framing of Kafka's protocol: buffers, request headers, and replies on their way out.
package wire

import (
	"math/bits"
	"sync"
)

// Buffers from 2^minClass to 2^maxClass bytes are pooled. Larger ones are left to the collector.
const (
	minClass = 9
	maxClass = 23
)

var pools [maxClass + 1]sync.Pool

// A Buffer is memory on loan from a pool.
type Buffer struct{ B []byte }

// Capacity returns the least capacity that NewBuffer gives when it is asked for n bytes.
func Capacity(n int) int {
	if n > 1<<maxClass {
		return n
	}
	return 1 << classFor(n)
}

func classFor(n int) int { return max(bits.Len(uint(max(n, 1)-1)), minClass) }

// NewBuffer returns an empty buffer with room for n bytes.
func NewBuffer(n int) *Buffer {
	if class := classFor(n); class <= maxClass {
		if b, ok := pools[class].Get().(*Buffer); ok {
			return b
		}
	}
	return &Buffer{B: make([]byte, 0, Capacity(n))}
}

// Release ends the loan. It does nothing to nil.
func (b *Buffer) Release() {
	if b == nil || cap(b.B) > 1<<maxClass {
		return
	}
	// Appending may have moved B to an array of any size.
	class := bits.Len(uint(cap(b.B))) - 1
	b.B = b.B[: 0 : 1<<class]
	pools[class].Put(b)
}
