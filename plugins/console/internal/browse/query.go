// Package browse reads pages of a topic's records, each within a bound on time and bytes.
package browse

import (
	"bytes"
	"compress/flate"
	"encoding/base64"
	"encoding/binary"
	"io"
	"math"

	"github.com/klamm/klamm/plugins/console/internal/client"
)

// From says where a query starts. Newest reads backwards, and the others forwards.
type From string

// The places to start from.
const (
	Newest From = "newest"
	Oldest From = "oldest"
	Offset From = "offset"
	Time   From = "time"
)

// AllPartitions is a [Query.Partition].
const AllPartitions = -1

// A Query selects records of one topic.
type Query struct {
	Partition int32
	From      From
	// At is the offset, or the time in Unix milliseconds.
	At int64
	// Key, unless it is empty, must equal the record's. Contains must be in its key, its value or a header.
	Key, Contains string
	// Committed leaves out the records of open and aborted transactions.
	Committed bool
	Limit     int
	// Cursor is the Next of the page before, whose query was otherwise the same.
	Cursor string
}

const (
	// maxCursor keeps a cursor within what proxies allow a URL.
	maxCursor = 6000
	// maxCursorBytes bounds what a cursor unpacks to.
	maxCursorBytes = 2 << 20
)

// A position is where the reading of a partition goes on.
type position struct {
	partition int32
	offset    int64
}

// encodeCursor takes positions in order of partition.
func encodeCursor(positions []position) string {
	var plain []byte
	var last position
	for _, p := range positions {
		plain = binary.AppendVarint(binary.AppendVarint(plain, int64(p.partition-last.partition)), p.offset-last.offset)
		last = p
	}
	var packed bytes.Buffer
	w, _ := flate.NewWriter(&packed, flate.HuffmanOnly) // The level is valid, and a Buffer never fails.
	_, _ = w.Write(plain)
	_ = w.Close()
	return base64.RawURLEncoding.EncodeToString(packed.Bytes())
}

func decodeCursor(cursor string) (map[int32]int64, error) {
	damaged := client.Invalid("The cursor is damaged. Start again from the first page.")
	packed, err := base64.RawURLEncoding.DecodeString(cursor)
	if err != nil || len(cursor) > maxCursor {
		return nil, damaged
	}
	plain, err := io.ReadAll(io.LimitReader(flate.NewReader(bytes.NewReader(packed)), maxCursorBytes))
	if err != nil {
		return nil, damaged
	}
	positions, r := map[int32]int64{}, bytes.NewReader(plain)
	for partition, offset := int64(0), int64(0); r.Len() > 0; {
		partitionStep, _ := binary.ReadVarint(r)
		offsetStep, err := binary.ReadVarint(r)
		partition, offset = partition+partitionStep, offset+offsetStep
		if err != nil || partition < 0 || partition > math.MaxInt32 || offset < 0 {
			return nil, damaged
		}
		positions[int32(partition)] = offset
	}
	return positions, nil
}
