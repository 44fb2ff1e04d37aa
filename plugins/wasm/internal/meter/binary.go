package meter

import (
	"encoding/binary"
	"fmt"
	"unicode/utf8"
)

// A reader decodes a part of a module. After the first failure of any reader of that module, all read as empty.
type reader struct {
	rest []byte
	end  int // Where rest ends in the file.
	err  *error
}

func (r *reader) fail(format string, args ...any) {
	if *r.err == nil {
		*r.err = fmt.Errorf("%s, near byte %d", fmt.Sprintf(format, args...), r.position())
	}
	r.rest = nil
}

func (r *reader) position() int { return r.end - len(r.rest) }
func (r *reader) ok() bool      { return *r.err == nil }
func (r *reader) more() bool    { return len(r.rest) > 0 && r.ok() }

// finish fails unless everything has been read.
func (r *reader) finish() {
	if r.more() {
		r.fail("%d bytes are left over", len(r.rest))
	}
}

func (r *reader) take(n uint32) []byte {
	if uint64(n) > uint64(len(r.rest)) {
		r.fail("it is cut short")
		return nil
	}
	taken := r.rest[:n]
	r.rest = r.rest[n:]
	return taken
}

func (r *reader) byte() byte {
	if b := r.take(1); b != nil {
		return b[0]
	}
	return 0
}

// part returns a reader of the bytes that follow their length.
func (r *reader) part() *reader {
	b := r.take(r.u32())
	return &reader{rest: b, end: r.position(), err: r.err}
}

func (r *reader) name() string {
	b := r.take(r.u32())
	if !utf8.Valid(b) {
		r.fail("a name is not UTF-8")
	}
	return string(b)
}

func (r *reader) u32() uint32 {
	n, size := binary.Uvarint(r.rest)
	if size <= 0 || size > binary.MaxVarintLen32 || n>>32 != 0 {
		r.fail("a number is cut short or too long")
		return 0
	}
	r.rest = r.rest[size:]
	return uint32(n)
}

// signed reads a number of so many bits.
func (r *reader) signed(bits int) int64 {
	var n int64
	for shift := 0; shift < bits; shift += 7 {
		b := r.byte()
		n |= int64(b&0x7f) << shift
		if b&0x80 != 0 {
			continue
		}
		last := int64(int8(b<<1) >> 1)
		if beyond := last >> min(bits-shift-1, 7); beyond != 0 && beyond != -1 {
			break
		}
		return n | last<<shift
	}
	r.fail("a number is too long")
	return 0
}

// index reads the number of one of count things.
func (r *reader) index(count int, thing string) uint32 {
	i := r.u32()
	if int64(i) >= int64(count) {
		r.fail("there is no %s %d", thing, i)
		return 0
	}
	return i
}

// count reads the length of a list, which no bytes that are missing can make the compiler allocate.
func (r *reader) count(most int, things string) int {
	n := r.u32()
	switch {
	case int64(n) > int64(len(r.rest)):
		r.fail("it is cut short")
	case int64(n) > int64(most):
		r.fail("it has too many %s", things)
	default:
		return int(n)
	}
	return 0
}

// The types of value.
const (
	typeI32       = 0x7f
	typeV128      = 0x7b
	typeFuncRef   = 0x70
	typeExternRef = 0x6f
	typeFunction  = 0x60
	typeNone      = 0x40 // Of a block that takes and leaves nothing.
)

func isValueType(t byte) bool {
	return typeV128 <= t && t <= typeI32 || t == typeFuncRef || t == typeExternRef
}

func (r *reader) valueType() byte {
	t := r.byte()
	if !isValueType(t) {
		r.fail("value type %#x is not in WebAssembly 2.0", t)
	}
	return t
}

func (r *reader) referenceType() byte {
	t := r.byte()
	if t != typeFuncRef && t != typeExternRef {
		r.fail("reference type %#x is not in WebAssembly 2.0", t)
	}
	return t
}

// A writer encodes a part of a module.
type writer []byte

func (w *writer) bytes(b ...byte) { *w = append(*w, b...) }
func (w *writer) u32(n uint32)    { *w = binary.AppendUvarint(*w, uint64(n)) }

func (w *writer) signed(n int64) {
	for ; n < -0x40 || n >= 0x40; n >>= 7 {
		w.bytes(byte(n) | 0x80)
	}
	w.bytes(byte(n) & 0x7f)
}

// part writes bytes after their length.
func (w *writer) part(b []byte) {
	w.u32(uint32(len(b)))
	w.bytes(b...)
}

// op writes an instruction that takes an index.
func (w *writer) op(opcode byte, index uint32) {
	w.bytes(opcode)
	w.u32(index)
}

func (w *writer) constant(n int32) {
	w.bytes(opI32Const)
	w.signed(int64(n))
}

// A list is a section's entries.
type list struct {
	count   uint32
	entries writer
}

// add counts an entry, and returns where to write it.
func (l *list) add() *writer {
	l.count++
	return &l.entries
}

func (l *list) encode() writer {
	w := make(writer, 0, binary.MaxVarintLen32+len(l.entries))
	w.u32(l.count)
	w.bytes(l.entries...)
	return w
}
