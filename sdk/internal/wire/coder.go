// Package wire is the encoding of the plugin ABI, for both of its ends. docs/plugin-abi.md gives the bytes.
//
// It uses no reflection, since a WASM plugin's start time follows its size.
package wire

import (
	"encoding/binary"
	"errors"
	"slices"
	"strings"

	"github.com/klamm/klamm/sdk"
)

var (
	errShort = errors.New("it ends in the middle of a field")
	errBool  = errors.New("a bool is neither 0 nor 1")
)

// A Coder writes values or reads them. Its methods take pointers and do either,
// so that one function states each message's layout for both ends.
//
// Writing leaves the values alone. After an error, reading yields zeros.
type Coder struct {
	b       []byte // What is written so far, or is left to read.
	reading bool
	err     error

	topics     map[string]sdk.Topic // By their encoding.
	topicBytes int
	headers    []sdk.Header
}

// Write starts a message in buf's memory.
func (c *Coder) Write(buf []byte) { c.b, c.reading, c.err = buf[:0], false, nil }

// Read starts on a message. Records that are read point into it.
func (c *Coder) Read(message []byte) { c.b, c.reading, c.err = slices.Clip(message), true, nil }

// End returns what was written, or the first error in reading.
func (c *Coder) End() ([]byte, error) {
	b := c.b
	c.b = nil
	return b, c.err
}

func (c *Coder) fail(err error) {
	if c.b = nil; c.err == nil {
		c.err = err
	}
}

func (c *Coder) take(n uint64) []byte {
	if n > uint64(len(c.b)) {
		c.fail(errShort)
		return nil
	}
	b := c.b[:n:n]
	c.b = c.b[n:]
	return b
}

// Int8 codes one byte.
func Int8[T ~int8 | ~uint8](c *Coder, v *T) {
	if !c.reading {
		c.b = append(c.b, byte(*v))
	} else if b := c.take(1); b != nil {
		*v = T(b[0])
	} else {
		*v = 0
	}
}

// Int32 codes four bytes. A signed type keeps its sign.
func Int32[T ~int | ~int16 | ~int32 | ~uint32](c *Coder, v *T) {
	if !c.reading {
		c.b = binary.LittleEndian.AppendUint32(c.b, uint32(*v))
	} else if b := c.take(4); b != nil {
		*v = T(int32(binary.LittleEndian.Uint32(b)))
	} else {
		*v = 0
	}
}

func (c *Coder) int64(v *int64) {
	if !c.reading {
		c.b = binary.LittleEndian.AppendUint64(c.b, uint64(*v))
	} else if b := c.take(8); b != nil {
		*v = int64(binary.LittleEndian.Uint64(b))
	} else {
		*v = 0
	}
}

func (c *Coder) bool(v *bool) {
	var n uint8
	if *v {
		n = 1
	}
	if Int8(c, &n); n > 1 {
		c.fail(errBool)
	}
	if c.reading {
		*v = n == 1
	}
}

// size codes a length or a count. It returns n when writing.
func (c *Coder) size(n int) uint64 {
	if !c.reading {
		c.b = binary.LittleEndian.AppendUint32(c.b, uint32(n))
		return uint64(n)
	}
	if b := c.take(4); b != nil {
		return uint64(binary.LittleEndian.Uint32(b))
	}
	return 0
}

// String codes text.
func String[T ~string](c *Coder, v *T) {
	if n := c.size(len(*v)); c.reading {
		*v = T(c.take(n))
	} else {
		c.b = append(c.b, *v...)
	}
}

// frame codes a struct: its size, then its fields. Reading skips those that were added after these.
func (c *Coder) frame(fields func()) {
	if c.reading {
		c.within(c.take(c.size(0)), fields)
		return
	}
	c.size(0)
	start := len(c.b)
	fields()
	binary.LittleEndian.PutUint32(c.b[start-4:], uint32(len(c.b)-start))
}

func (c *Coder) within(body []byte, fields func()) {
	rest := c.b
	c.b = body
	if fields(); c.err == nil {
		c.b = rest
	}
}

// list codes a count and that many items. A list grows only as its items are read, so a false count costs no memory.
func list[T any](c *Coder, items *[]T, item func(*Coder, *T)) {
	n := c.size(len(*items))
	if !c.reading {
		for i := range *items {
			item(c, &(*items)[i])
		}
		return
	}
	for *items = nil; n > 0 && c.err == nil; n-- {
		*items = append(*items, *new(T))
		item(c, &(*items)[len(*items)-1])
	}
}

// A Pair is an entry of a map, or an attribute of a log line.
type Pair struct{ Key, Value string }

func (c *Coder) pair(p *Pair) {
	String(c, &p.Key)
	String(c, &p.Value)
}

// values codes a map in the order of its keys, so that equal maps have equal bytes.
func (c *Coder) values(m *sdk.Values) {
	if c.reading {
		*m = nil
		for n := c.size(0); n > 0 && c.err == nil; n-- {
			var p Pair
			if c.pair(&p); *m == nil {
				*m = sdk.Values{}
			}
			(*m)[p.Key] = p.Value
		}
		return
	}
	pairs := make([]Pair, 0, 16)
	for key, value := range *m {
		pairs = append(pairs, Pair{key, value})
	}
	slices.SortFunc(pairs, func(a, b Pair) int { return strings.Compare(a.Key, b.Key) })
	c.size(len(pairs))
	for i := range pairs {
		c.pair(&pairs[i])
	}
}

func (c *Coder) optional(v **int64) {
	n, present := int64(0), *v != nil
	if present {
		n = **v
	}
	c.bool(&present)
	if c.int64(&n); c.reading && present {
		*v = &n
	}
}
