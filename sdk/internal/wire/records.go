package wire

import (
	"encoding/binary"
	"slices"

	"github.com/klamm/klamm/sdk"
)

// The loops here run for every record, half of them in WASM, where a function call costs more than
// the field that it would code. So they are written out for each direction, and allocate nothing.

const (
	keyless = 1 << iota
	tombstone
	expired
)

const (
	recordHead = 4 + 8 + 8 + 8 + 1      // Size, offset, timestamp, outranked, flags.
	minRecord  = recordHead + 4 + 4 + 4 // And a key, a value and headers.
	fateHead   = 4 + 1 + 8 + 4          // Size, edit, revisit, the value's length.
	null       = 0xffffffff
)

// Batch codes the request of Rank or Decide. Only the parts in needs are written.
func (c *Coder) Batch(b *sdk.Batch, needs sdk.Fields) {
	c.frame(func() {
		c.int64(&b.Now)
		c.topic(&b.Topic)
		Int32(c, &b.Partition)
		c.records(&b.Records, needs)
	})
}

// Produce codes the request of Check. Only the parts in needs are written.
func (c *Coder) Produce(w *sdk.Write, needs sdk.Fields) {
	c.frame(func() {
		c.int64(&w.Now)
		c.topic(&w.Topic)
		Int32(c, &w.Partition)
		c.repeated(&w.Principal)
		c.records(&w.Records, needs)
	})
}

// repeated codes a string that mostly holds what is about to be read into it.
func (c *Coder) repeated(s *string) {
	if !c.reading {
		String(c, s)
	} else if text := c.take(c.size(0)); *s != string(text) {
		*s = string(text)
	}
}

func (c *Coder) records(records *[]sdk.Record, needs sdk.Fields) {
	switch n := c.size(len(*records)); {
	case !c.reading:
		c.b = appendRecords(c.b, *records, needs)
	case n*minRecord > uint64(len(c.b)):
		c.fail(errShort)
	default:
		*records = slices.Grow((*records)[:0], int(n))[:n]
		c.readRecords(*records)
	}
}

func appendRecords(b []byte, records []sdk.Record, needs sdk.Fields) []byte {
	for i := range records {
		r, start := &records[i], len(b)
		var key, value []byte
		var headers []sdk.Header
		var flags byte
		if needs&sdk.NeedKey != 0 {
			key = r.Key
		}
		if needs&sdk.NeedValue != 0 {
			value = r.Value
		}
		if needs&sdk.NeedHeaders != 0 {
			headers = r.Headers
		}
		if r.Keyless {
			flags |= keyless
		}
		if r.Tombstone {
			flags |= tombstone
		}
		if r.Expired {
			flags |= expired
		}
		b = slices.Grow(b, recordHead)[:start+recordHead]
		head := (*[recordHead]byte)(b[start:])
		binary.LittleEndian.PutUint64(head[4:], uint64(r.Offset))
		binary.LittleEndian.PutUint64(head[12:], uint64(r.Timestamp))
		binary.LittleEndian.PutUint64(head[20:], uint64(r.Outranked))
		head[28] = flags
		b = appendBytes(appendBytes(b, key), value)
		b = binary.LittleEndian.AppendUint32(b, uint32(len(headers)))
		for j := range headers {
			b = appendBytes(appendBytes(b, headers[j].Key), headers[j].Value)
		}
		binary.LittleEndian.PutUint32(b[start:], uint32(len(b)-start-4))
	}
	return b
}

func appendBytes(b, field []byte) []byte {
	if field == nil {
		return binary.LittleEndian.AppendUint32(b, null)
	}
	return append(binary.LittleEndian.AppendUint32(b, uint32(len(field))), field...)
}

// readRecords leaves its bounds checks to Go, and makes an error of the one that fails.
func (c *Coder) readRecords(records []sdk.Record) {
	defer func() {
		if recover() != nil {
			c.fail(errShort)
		}
	}()
	c.b, c.headers = parseRecords(c.b, records, c.headers[:0])
}

// parseRecords panics on a record that is cut short. It stores no null part, since each store of a pointer is a branch.
func parseRecords(b []byte, records []sdk.Record, headers []sdk.Header) (rest []byte, _ []sdk.Header) {
	clear(records)
	for i := range records {
		r, head := &records[i], (*[minRecord]byte)(b)
		size := 4 + uint64(binary.LittleEndian.Uint32(head[:]))
		parts := b[recordHead:size:size]
		b = b[size:]
		r.Offset = int64(binary.LittleEndian.Uint64(head[4:]))
		r.Timestamp = int64(binary.LittleEndian.Uint64(head[12:]))
		r.Outranked = int64(binary.LittleEndian.Uint64(head[20:]))
		r.Keyless, r.Tombstone, r.Expired = head[28]&keyless != 0, head[28]&tombstone != 0, head[28]&expired != 0
		at, n := uint64(12), binary.LittleEndian.Uint32(head[recordHead+8:])
		if binary.LittleEndian.Uint64(head[recordHead:]) != null<<32|null {
			r.Key, at = bytesAt(parts, 0)
			r.Value, at = bytesAt(parts, at)
			n, at = binary.LittleEndian.Uint32(parts[at:at+4]), at+4
		}
		if n == 0 {
			continue
		}
		first := len(headers)
		if cap(headers)-first < int(n) {
			_ = parts[at+8*uint64(n)-1] // A false count must cost no memory.
			headers = slices.Grow(headers, int(n))
		}
		headers = headers[:first+int(n)]
		own := slices.Clip(headers[first:])
		for j := range own {
			h := &own[j]
			key, mid := bytesAt(parts, at)
			value, end := bytesAt(parts, mid)
			h.Key, h.Value, at = key, value, end
		}
		r.Headers = own
	}
	return b, headers
}

func bytesAt(b []byte, at uint64) (field []byte, end uint64) {
	n := binary.LittleEndian.Uint32(b[at : at+4])
	if n == null {
		return nil, at + 4
	}
	end = at + 4 + uint64(n)
	return b[at+4 : end : end], end
}

// Ranks codes the answer to Rank, which must fill ranks exactly.
func (c *Coder) Ranks(ranks []int64) {
	c.frame(func() {
		if !c.answers(len(ranks)) {
			return
		}
		if !c.reading {
			b := c.b
			for _, rank := range ranks {
				b = binary.LittleEndian.AppendUint64(b, uint64(rank))
			}
			c.b = b
		} else if b := c.take(8 * uint64(len(ranks))); b != nil {
			for i := range ranks {
				ranks[i] = int64(binary.LittleEndian.Uint64(b[8*i:]))
			}
		}
	})
}

// Fates codes the answer to Decide, which must fill fates exactly.
func (c *Coder) Fates(fates []sdk.Fate) {
	c.frame(func() {
		switch {
		case !c.answers(len(fates)):
		case c.reading:
			c.readFates(fates)
		default:
			c.b = appendFates(c.b, fates)
		}
	})
}

func appendFates(b []byte, fates []sdk.Fate) []byte {
	for i := range fates {
		f, start := &fates[i], len(b)
		if cap(b)-start < fateHead {
			b = slices.Grow(b, fateHead*(len(fates)-i))
		}
		b = b[:start+fateHead]
		head := (*[fateHead]byte)(b[start:])
		binary.LittleEndian.PutUint32(head[:], uint32(fateHead-4+len(f.Value)))
		head[4] = byte(f.Edit)
		binary.LittleEndian.PutUint64(head[5:], uint64(f.Revisit))
		binary.LittleEndian.PutUint32(head[13:], uint32(len(f.Value)))
		if len(f.Value) > 0 {
			b = append(b, f.Value...)
		}
	}
	return b
}

func (c *Coder) readFates(fates []sdk.Fate) {
	for i := range fates {
		if len(c.b) < fateHead {
			c.fail(errShort)
			return
		}
		head := (*[fateHead]byte)(c.b)
		size := 4 + uint64(binary.LittleEndian.Uint32(head[:]))
		end := fateHead + uint64(binary.LittleEndian.Uint32(head[13:]))
		if end > size || size > uint64(len(c.b)) {
			c.fail(errShort)
			return
		}
		fates[i] = sdk.Fate{Edit: sdk.Edit(head[4]), Revisit: int64(binary.LittleEndian.Uint64(head[5:]))}
		if end > fateHead {
			fates[i].Value = slices.Clone(c.b[fateHead:end])
		}
		c.b = c.b[size:]
	}
}
