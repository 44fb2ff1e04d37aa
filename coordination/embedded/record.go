package embedded

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/klamm/klamm/coordination/internal/tree"
)

// A stored node is, big-endian: a CRC-32C of its path and of all that follows the CRC; the version
// (4 bytes); the creation and modification revisions, the creation time in milliseconds and the
// next sequence number (8 bytes each); and the data.
const (
	crcBytes    = 4
	headerBytes = crcBytes + 4 + 4*8
)

func encodeRecord(path []byte, r *tree.Record) []byte {
	b := make([]byte, crcBytes, headerBytes+len(r.Data))
	b = binary.BigEndian.AppendUint32(b, uint32(r.Version))
	for _, field := range []int64{r.Created, r.Modified, r.CreatedAtMs, r.NextSequence} {
		b = binary.BigEndian.AppendUint64(b, uint64(field))
	}
	b = append(b, r.Data...)
	binary.BigEndian.PutUint32(b, checksum(path, b[crcBytes:]))
	return b
}

// decodeRecord keeps no reference to b.
func decodeRecord(path, b []byte) (*tree.Record, error) {
	if len(b) < headerBytes || binary.BigEndian.Uint32(b) != checksum(path, b[crcBytes:]) {
		return nil, fmt.Errorf("node %.200q fails its checksum", path)
	}
	r := &tree.Record{Version: int32(binary.BigEndian.Uint32(b[crcBytes:]))}
	for i, field := range []*int64{&r.Created, &r.Modified, &r.CreatedAtMs, &r.NextSequence} {
		*field = int64(binary.BigEndian.Uint64(b[crcBytes+4+8*i:]))
	}
	if len(b) > headerBytes {
		r.Data = bytes.Clone(b[headerBytes:])
	}
	return r, nil
}

// checksum exists because bbolt verifies only its two meta pages.
func checksum(path, rest []byte) uint32 {
	table := crc32.MakeTable(crc32.Castagnoli)
	return crc32.Update(crc32.Checksum(path, table), table, rest)
}
