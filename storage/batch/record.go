package batch

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math/bits"
)

// A Record is one message. A nil Key or Value is Kafka's null, which differs
// from an empty one.
type Record struct {
	Offset    int64
	Timestamp int64 // Unix milliseconds, or -1.
	Key       []byte
	Value     []byte
	Headers   Headers
}

// Records yields the batch's records in order, or ends with an error that wraps
// [ErrInvalid], [ErrTooLarge] or [ErrUnsupportedCodec]. It does not check the CRC.
//
// A record's bytes are valid until the next step. A compressed batch is unpacked
// into one of a bounded number of buffers, so the loop's body must not unpack
// another batch.
func (v View) Records() iter.Seq2[Record, error] {
	return func(yield func(Record, error) bool) {
		if v.Count() == 0 {
			return
		}
		body, lent, err := unpack(v, MaxUnpacked)
		if err != nil {
			yield(Record{}, err)
			return
		}
		defer lent.release()
		var r Record
		for i := range v.Count() {
			if body = v.decode(body, &r); body == nil {
				yield(Record{}, v.malformed(i))
				return
			}
			if v.LogAppendTime() {
				r.Timestamp = v.MaxTimestamp()
			}
			if !yield(r, nil) {
				return
			}
		}
		if len(body) > 0 || v.Count() < 0 {
			yield(Record{}, v.overlong())
		}
	}
}

func (v View) malformed(index int) error {
	return fmt.Errorf("%w: record %d of %d is missing or malformed", ErrInvalid, index, v.Count())
}

func (v View) overlong() error {
	return fmt.Errorf("%w: it states %d records, but more bytes follow them", ErrInvalid, v.Count())
}

// decode reads the first record of body into r and returns what follows it, or
// nil if it is malformed. It leaves the headers unparsed.
func (v View) decode(body []byte, r *Record) (rest []byte) {
	size, at := varint(body, 0)
	if at < 0 || size < 0 || size > len(body)-at {
		return nil
	}
	b, rest := body[:at+size:at+size], body[at+size:]
	timestampDelta, at := varlong(b, at+1) // The byte of attributes has no use yet.
	offsetDelta, at := varint(b, at)
	keySize, at := varint(b, at)
	r.Key, at = field(b, at, keySize)
	valueSize, at := varint(b, at)
	r.Value, at = field(b, at, valueSize)
	if at < 0 || at == len(b) {
		return nil
	}
	r.Offset, r.Timestamp = v.BaseOffset()+int64(offsetDelta), v.BaseTimestamp()+timestampDelta
	if r.Headers = b[at:]; len(r.Headers) == 1 && r.Headers[0] == 0 {
		r.Headers = nil
	}
	return rest
}

// The readers below return the position after the field, or -1 if the field is
// malformed. They pass a position of -1 on, so one check serves a run of them.
// Each is small enough to be inlined, which produce and compaction depend on.

func varlong(b []byte, at int) (n int64, next int) {
	var u uint64
	for shift := uint(0); uint(at) < uint(len(b)) && shift < 64; shift += 7 {
		c := b[at]
		at++
		if u |= uint64(c&0x7f) << shift; c < 0x80 {
			return int64(u>>1) ^ -int64(u&1), at
		}
	}
	return 0, -1
}

func varint(b []byte, at int) (n, next int) {
	var u uint32
	for shift := uint(0); uint(at) < uint(len(b)) && shift < 32; shift += 7 {
		c := b[at]
		at++
		if u |= uint32(c&0x7f) << shift; c < 0x80 {
			if shift == 28 && c > 0x0f {
				break
			}
			return int(u>>1) ^ -int(u&1), at
		}
	}
	return 0, -1
}

// field takes size bytes, or null if size is negative.
func field(b []byte, at, size int) (value []byte, next int) {
	switch {
	case at < 0 || size > len(b)-at:
		return nil, -1
	case size < 0:
		return nil, at
	}
	return b[at : at+size : at+size], at + size
}

// encode appends r as a record of a batch with the given bases.
func encode(dst []byte, r *Record, baseOffset, baseTimestamp int64) []byte {
	headers := r.Headers
	if len(headers) == 0 {
		headers = Headers{0}
	}
	timestampDelta, offsetDelta := r.Timestamp-baseTimestamp, r.Offset-baseOffset
	size := 1 + varintSize(timestampDelta) + varintSize(offsetDelta) + nullableSize(r.Key) + nullableSize(r.Value) + len(headers)
	dst = append(binary.AppendVarint(dst, int64(size)), 0)
	dst = binary.AppendVarint(dst, timestampDelta)
	dst = binary.AppendVarint(dst, offsetDelta)
	dst = appendNullable(dst, r.Key)
	dst = appendNullable(dst, r.Value)
	return append(dst, headers...)
}

func varintSize(n int64) int { return (bits.Len64(uint64(n<<1^n>>63)|1) + 6) / 7 }

// nullableSize holds for null too, since -1 and 0 both take one byte.
func nullableSize(b []byte) int { return varintSize(int64(len(b))) + len(b) }

func appendNullable(dst, b []byte) []byte {
	if b == nil {
		return binary.AppendVarint(dst, none)
	}
	return append(binary.AppendVarint(dst, int64(len(b))), b...)
}

// Headers are a record's headers, still encoded. Nil is no headers.
type Headers []byte

// With returns a copy of h with one more header at the end.
func (h Headers) With(key string, value []byte) Headers {
	count, at := varint(h, 0)
	with := binary.AppendVarint(nil, int64(count)+1)
	if at > 0 {
		with = append(with, h[at:]...)
	}
	with = append(binary.AppendVarint(with, int64(len(key))), key...)
	return appendNullable(with, value)
}

// All yields each header's key and value, in order, without copying them. It
// stops at a malformed header, which no admitted batch has.
func (h Headers) All() iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) { h.walk(yield) }
}

// walk reports whether it reached the end of h and found it well formed.
func (h Headers) walk(yield func(key, value []byte) bool) bool {
	count, at := varint(h, 0)
	for range count {
		var key, value []byte
		var size int
		size, at = varint(h, at)
		key, at = field(h, at, size)
		size, at = varint(h, at)
		value, at = field(h, at, size)
		if at < 0 || key == nil || yield != nil && !yield(key, value) {
			return false
		}
	}
	return count >= 0 && at == len(h)
}
