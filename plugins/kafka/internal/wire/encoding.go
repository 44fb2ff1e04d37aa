package wire

import "github.com/twmb/franz-go/pkg/kbin"

// An Encoding is one of the two ways in which the protocol writes lengths. Flexible versions also end each struct with tags.
type Encoding struct{ Flexible bool }

// AppendLen appends the length of an array or of bytes. Null is -1.
func (e Encoding) AppendLen(dst []byte, n int) []byte {
	if e.Flexible {
		return kbin.AppendUvarint(dst, uint32(n+1))
	}
	return kbin.AppendInt32(dst, int32(n))
}

// AppendString appends a string that isn't null.
func (e Encoding) AppendString(dst []byte, s string) []byte {
	if e.Flexible {
		return kbin.AppendCompactString(dst, s)
	}
	return kbin.AppendString(dst, s)
}

// AppendNoTags ends a struct.
func (e Encoding) AppendNoTags(dst []byte) []byte {
	if e.Flexible {
		return append(dst, 0)
	}
	return dst
}

// ArrayLen reads the length of an array. Null is negative.
func (e Encoding) ArrayLen(r *kbin.Reader) int {
	if e.Flexible {
		return int(r.CompactArrayLen())
	}
	return int(r.ArrayLen())
}

// Bytes reads nullable bytes, without copying them.
func (e Encoding) Bytes(r *kbin.Reader) []byte {
	if e.Flexible {
		return r.CompactNullableBytes()
	}
	return r.NullableBytes()
}

// String reads a nullable string as bytes, without copying them.
func (e Encoding) String(r *kbin.Reader) []byte {
	if e.Flexible {
		return r.CompactNullableBytes()
	}
	if n := r.Int16(); n >= 0 {
		return r.Span(int(n))
	}
	return nil
}

// SkipTags reads the end of a struct.
func (e Encoding) SkipTags(r *kbin.Reader) {
	if !e.Flexible {
		return
	}
	for n := r.Uvarint(); n > 0 && r.Ok(); n-- {
		r.Uvarint()
		r.Span(int(r.Uvarint()))
	}
}
