package render

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Text appends data as UTF-8, with U+FFFD wherever Java puts one.
func Text(dst, data []byte) []byte {
	if utf8.Valid(data) {
		return append(dst, data...)
	}
	for len(data) > 0 {
		r, size := utf8.DecodeRune(data)
		if r == utf8.RuneError && size == 1 {
			size = malformed(data)
		}
		dst, data = utf8.AppendRune(dst, r), data[size:]
	}
	return dst
}

// malformed returns how many bytes Java takes for one bad character: the start of a sequence, or a whole surrogate.
func malformed(data []byte) (size int) {
	for size = 1; size < min(len(data), 3); size++ {
		if surrogate := data[0] == 0xED && !utf8.RuneStart(data[size]); !surrogate && utf8.FullRune(data[:size+1]) {
			break
		}
	}
	return size
}

// A Decoder appends the text of data that isn't null.
type Decoder func(dst, data []byte) ([]byte, error)

// Types are the kinds of data that [DecoderOf] knows.
func Types() []string {
	return []string{"String", "Short", "Integer", "Long", "Float", "Double", "Boolean", "UUID", "Bytes", "ByteArray", "ByteBuffer"}
}

// DecoderOf stands in for one of Kafka's deserializer or decoder classes, whose package may be left out.
func DecoderOf(class string) (Decoder, error) {
	name := strings.TrimSpace(class)
	for _, prefix := range []string{"org.apache.kafka.common.serialization.", "org.apache.kafka.tools.api.", "kafka.serializer."} {
		name = strings.TrimPrefix(name, prefix)
	}
	name = strings.TrimSuffix(strings.TrimSuffix(name, "Deserializer"), "Decoder")
	fixed := func(size int, write func(dst, data []byte) []byte) (Decoder, error) {
		return func(dst, data []byte) ([]byte, error) {
			if len(data) != size {
				return dst, fmt.Errorf("%s needs %d bytes, and there are %d", name, size, len(data))
			}
			return write(dst, data), nil
		}, nil
	}
	be := binary.BigEndian
	switch name {
	case "String", "UUID":
		return func(dst, data []byte) ([]byte, error) { return Text(dst, data), nil }, nil
	case "ByteArray", "ByteBuffer", "Default": // Java would print the object's address.
		return func(dst, data []byte) ([]byte, error) { return append(dst, data...), nil }, nil
	case "Bytes":
		return func(dst, data []byte) ([]byte, error) { return escaped(dst, data), nil }, nil
	case "Boolean":
		return fixed(1, func(dst, data []byte) []byte { return strconv.AppendBool(dst, data[0] != 0) })
	case "Short":
		return fixed(2, func(dst, data []byte) []byte { return JSON(dst, int16(be.Uint16(data))) })
	case "Integer":
		return fixed(4, func(dst, data []byte) []byte { return JSON(dst, int32(be.Uint32(data))) })
	case "Long":
		return fixed(8, func(dst, data []byte) []byte { return JSON(dst, int64(be.Uint64(data))) })
	case "Float":
		return fixed(4, func(dst, data []byte) []byte { return Float(dst, float64(math.Float32frombits(be.Uint32(data))), 32) })
	case "Double":
		return fixed(8, func(dst, data []byte) []byte { return Float(dst, math.Float64frombits(be.Uint64(data)), 64) })
	}
	return nil, fmt.Errorf("%q is none of Kafka's classes for %s, and Klamm runs no Java; --json prints any bytes for another program to decode",
		class, strings.Join(Types(), ", "))
}

func escaped(dst, data []byte) []byte {
	for _, c := range data {
		if c >= ' ' && c <= '~' && c != '\\' {
			dst = append(dst, c)
		} else {
			dst = fmt.Appendf(dst, `\x%02X`, c)
		}
	}
	return dst
}

// Float writes as Java does: always with a point, and with an exponent below 0.001 and from ten million.
func Float(dst []byte, f float64, bits int) []byte {
	format := byte('E')
	switch size := math.Abs(f); {
	case math.IsNaN(f):
		return append(dst, "NaN"...)
	case math.IsInf(f, 1):
		return append(dst, "Infinity"...)
	case math.IsInf(f, -1):
		return append(dst, "-Infinity"...)
	case size == 0 || size >= 1e-3 && size < 1e7:
		format = 'f'
	}
	digits, exponent, hasExponent := bytes.Cut(strconv.AppendFloat(nil, f, format, -1, bits), []byte("E"))
	if dst = append(dst, digits...); !bytes.ContainsRune(digits, '.') {
		dst = append(dst, ".0"...)
	}
	if hasExponent {
		n, _ := strconv.Atoi(string(exponent)) // strconv wrote it.
		dst = JSON(append(dst, 'E'), n)
	}
	return dst
}

// TimestampType is Kafka's name for whose clock a timestamp is from.
func TimestampType(logAppendTime bool) string {
	if logAppendTime {
		return "LogAppendTime"
	}
	return "CreateTime"
}
