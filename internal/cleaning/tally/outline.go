package tally

import (
	"encoding/binary"

	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/keymap"
	"github.com/klamm/klamm/internal/cleaning/offheap"
)

// An outline remembers records without their keys, values and headers, in three to eight bytes each.
// For policies that ask for none of those parts, it takes the place of a second read of the log.
//
// A record is a varint of its key's number and flags, and then a varint for each flag that says how it differs from the one before.
type outline struct {
	bytes offheap.Slice[byte]
	// chunks are parts of bytes. They are all of the slice's records only while whole is set.
	chunks [][]byte
	whole  bool
}

// begin empties the outline. It must be freed.
func (o *outline) begin(budgetBytes int) {
	o.bytes.Reserve(budgetBytes)
	o.chunks, o.whole = nil, true
}

func (o *outline) free() {
	o.bytes.Free()
	o.chunks, o.whole = nil, false
}

const (
	isTombstone = 1 << iota
	hasDelay    // Its timestamp differs.
	hasGap      // Its offset is not the next, or its horizon differs.
	flagBits    = iota
)

// add remembers one chunk.
func (o *outline) add(records []gather.Record, numbers []keymap.Number) {
	b, last := o.bytes.Items, &gather.Record{}
	for i := range records {
		r, head := &records[i], uint64(numbers[i])<<flagBits
		if r.Tombstone {
			head |= isTombstone
		}
		if r.Timestamp != last.Timestamp {
			head |= hasDelay
		}
		if r.Offset != last.Offset+1 || r.Horizon != last.Horizon {
			head |= hasGap
		}
		if b = binary.AppendUvarint(b, head); head&hasDelay != 0 {
			b = binary.AppendVarint(b, r.Timestamp-last.Timestamp)
		}
		if head&hasGap != 0 {
			b = binary.AppendVarint(binary.AppendVarint(b, r.Offset-last.Offset), r.Horizon-last.Horizon)
		}
		last = r
	}
	o.chunks, o.bytes.Items = append(o.chunks, b[len(o.bytes.Items):]), b
}

// recall appends what add was given for a chunk.
func recall(chunk []byte, records []gather.Record, numbers []keymap.Number) ([]gather.Record, []keymap.Number) {
	difference := func() int64 {
		d, size := binary.Varint(chunk)
		chunk = chunk[size:]
		return d
	}
	var offset, timestamp, horizon int64
	for len(chunk) > 0 {
		head, size := binary.Uvarint(chunk)
		if chunk = chunk[size:]; head&hasDelay != 0 {
			timestamp += difference()
		}
		if head&hasGap != 0 {
			offset += difference()
			horizon += difference()
		} else {
			offset++
		}
		records = append(records, gather.Record{Offset: offset, Timestamp: timestamp, Horizon: horizon, Tombstone: head&isTombstone != 0})
		numbers = append(numbers, keymap.Number(head>>flagBits))
	}
	return records, numbers
}
