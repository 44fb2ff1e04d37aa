// Package bom reads the text files that editors on Windows save with a byte order mark.
package bom

import (
	"bytes"
	"encoding/binary"
	"unicode/utf16"
)

// Strip returns data without its mark, and as UTF-8 if the mark says that it is UTF-16.
func Strip(data []byte) []byte {
	var order binary.ByteOrder
	switch {
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}):
		order = binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}):
		order = binary.BigEndian
	default:
		return bytes.TrimPrefix(data, []byte("\ufeff"))
	}
	units := make([]uint16, len(data)/2-1)
	for i := range units {
		units[i] = order.Uint16(data[2+2*i:])
	}
	return []byte(string(utf16.Decode(units)))
}
