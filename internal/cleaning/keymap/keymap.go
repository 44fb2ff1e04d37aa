// Package keymap maps record keys to values within a memory budget.
//
// When the keys don't fit, the map takes only a slice of them, chosen by their
// hash, and the caller goes over its data once for each slice. Keys are stored and
// compared whole, so no two are ever confused.
package keymap

import (
	"bytes"
	"encoding/binary"
	"hash/maphash"
	"reflect"
	"slices"

	"github.com/klamm/klamm/internal/cleaning/offheap"
)

const (
	hashSpace     = 1 << 32
	smallestTable = 256
	slotBytes     = 8
	shortKeyBytes = 28  // With a value of 32 bytes, an entry is one cache line.
	groupSize     = 256 // What warm touches for so many keys stays in the nearest caches.
	// MinBudget is the least memory that a Map works with.
	MinBudget = 32 << 10
)

// A Number stands for a key until its map is emptied. Zero stands for none.
type Number uint32

// A Map starts empty and grows as it is filled. V must hold no pointers.
type Map[V any] struct {
	seed         maphash.Seed
	budget, used int
	entryBytes   int
	// The slice is the keys whose hash has its upper half in [from, from+width).
	from, width uint64

	// A slot holds the lower half of a key's hash, then its number.
	slots   []uint64
	table   offheap.Slice[uint64] // Holds slots.
	entries offheap.Slice[entry[V]]
	keys    offheap.Slice[byte]

	hashes [groupSize]uint64
	warmth uint64 // Keeps the compiler from dropping the loads in warm.
}

type entry[V any] struct {
	value V
	size  uint32
	// short is the key itself if it fits, and else its place in keys.
	short [shortKeyBytes]byte
}

// New returns a map whose slice is all keys. It must be freed.
func New[V any](budgetBytes int) *Map[V] {
	m := &Map[V]{seed: maphash.MakeSeed(), budget: max(budgetBytes, MinBudget), entryBytes: int(reflect.TypeFor[entry[V]]().Size()), width: hashSpace}
	m.clear()
	return m
}

func (m *Map[V]) clear() {
	m.table.Free()
	m.newTable(smallestTable)
	m.used = smallestTable * slotBytes
	m.entries.Reserve(m.budget)
	m.keys.Reserve(m.budget)
}

// Free ends the map's use.
func (m *Map[V]) Free() {
	m.table.Free()
	m.entries.Free()
	m.keys.Free()
}

// First reports whether this is the first slice.
func (m *Map[V]) First() bool { return m.from == 0 }

// Narrow empties the map and halves its slice.
func (m *Map[V]) Narrow() {
	m.width = max(m.width/2, 1)
	m.clear()
}

// Next empties the map and moves on to the next slice, if there is one.
func (m *Map[V]) Next() bool {
	m.from += m.width
	if m.used < m.budget/4 || len(m.entries.Items) <= 1 {
		m.width *= 2 // A few huge keys must not leave all later slices narrow.
	}
	m.clear()
	return m.from < hashSpace
}

// Bytes returns how much of its budget the map has taken.
func (m *Map[V]) Bytes() int { return m.used }

// Add is Find, but first adds each of the slice's keys that is missing, with a
// zero value. It returns false when one doesn't fit, and the caller must Narrow.
func (m *Map[V]) Add(keys [][]byte, numbers []Number) bool { return m.lookup(keys, numbers, true) }

// Find sets numbers[i] to the number of keys[i], or to zero if that key is nil or not in the map.
func (m *Map[V]) Find(keys [][]byte, numbers []Number) { m.lookup(keys, numbers, false) }

// Values appends the value of each number, or nil for zero. The pointers are valid until the map changes.
func (m *Map[V]) Values(values []*V, numbers []Number) []*V {
	var sum uint32
	for _, number := range numbers { // As in warm, a loop of loads alone lets the cache misses overlap.
		if number != 0 {
			sum += m.entry(number).size
		}
	}
	m.warmth = uint64(sum)
	for _, number := range numbers {
		var value *V
		if number != 0 {
			value = &m.entry(number).value
		}
		values = append(values, value)
	}
	return values
}

func (m *Map[V]) lookup(keys [][]byte, numbers []Number, add bool) bool {
	for start := 0; start < len(keys); start += groupSize {
		keys := keys[start:min(start+groupSize, len(keys))]
		m.warm(keys)
		for i, key := range keys {
			numbers[start+i] = 0
			if key == nil || m.hashes[i]>>32-m.from >= m.width {
				continue
			}
			hash := uint32(m.hashes[i])
			number := m.find(key, hash)
			if number == 0 && add {
				if number = m.insert(key, hash); number == 0 {
					return false
				}
			}
			numbers[start+i] = number
		}
	}
	return true
}

// warm hashes the keys and touches the memory that finding them will need. The
// loads of one loop don't depend on each other, so their cache misses overlap.
func (m *Map[V]) warm(keys [][]byte) {
	hashes, mask, sum := m.hashes[:len(keys)], uint64(len(m.slots)-1), uint64(0)
	for i, key := range keys {
		hashes[i] = maphash.Bytes(m.seed, key)
	}
	for _, hash := range hashes {
		sum += m.slots[hash&mask]
	}
	var buf [groupSize]*entry[V]
	likely := buf[:0]
	for _, hash := range hashes {
		for i := hash & mask; m.slots[i] != 0; i = (i + 1) & mask {
			if slot := m.slots[i]; uint32(slot>>32) == uint32(hash) {
				likely = append(likely, m.entry(Number(slot)))
				break
			}
		}
	}
	for _, e := range likely {
		sum += uint64(e.size)
	}
	for _, e := range likely {
		if e.size > shortKeyBytes {
			key := m.key(e)
			sum += uint64(key[0] + key[len(key)-1])
		}
	}
	m.warmth = sum
}

func (m *Map[V]) entry(number Number) *entry[V] { return &m.entries.Items[number-1] }

func (m *Map[V]) key(e *entry[V]) []byte {
	if e.size <= shortKeyBytes {
		return e.short[:e.size]
	}
	return m.keys.Items[binary.NativeEndian.Uint64(e.short[:]):][:e.size]
}

func (m *Map[V]) find(key []byte, hash uint32) Number {
	mask := uint32(len(m.slots) - 1)
	for i := hash & mask; m.slots[i] != 0; i = (i + 1) & mask {
		if slot := m.slots[i]; uint32(slot>>32) == hash && bytes.Equal(m.key(m.entry(Number(slot))), key) {
			return Number(slot)
		}
	}
	return 0
}

// insert returns zero if the key doesn't fit. One key always does.
func (m *Map[V]) insert(key []byte, hash uint32) Number {
	e, count, used := entry[V]{size: uint32(len(key))}, len(m.entries.Items), m.used+m.entryBytes
	crowded := count >= len(m.slots)/8*5
	if crowded {
		used += len(m.slots) * slotBytes
	}
	if len(key) > shortKeyBytes {
		used += len(key)
	}
	if (used > m.budget || count == 1<<30) && count > 0 && m.width > 1 {
		return 0
	}
	if m.used = used; crowded {
		m.spread()
	}
	if len(key) <= shortKeyBytes {
		copy(e.short[:], key)
	} else {
		binary.NativeEndian.PutUint64(e.short[:], uint64(len(m.keys.Items)))
		m.keys.Items = append(m.keys.Items, key...)
	}
	m.entries.Items = append(m.entries.Items, e)
	m.place(uint64(hash)<<32 | uint64(count+1))
	return Number(count + 1)
}

// spread doubles the table.
func (m *Map[V]) spread() {
	old, oldTable := m.slots, m.table
	defer oldTable.Free()
	m.newTable(2 * len(old))
	for _, slot := range old {
		if slot != 0 {
			m.place(slot)
		}
	}
}

// newTable leaves the old one for the caller to free.
func (m *Map[V]) newTable(slots int) {
	m.table = offheap.Slice[uint64]{}
	m.table.Reserve(slots * slotBytes)
	m.slots = slices.Grow(m.table.Items, slots)[:slots]
}

func (m *Map[V]) place(slot uint64) {
	mask := uint64(len(m.slots) - 1)
	i := slot >> 32 & mask
	for m.slots[i] != 0 {
		i = (i + 1) & mask
	}
	m.slots[i] = slot
}
