// Package batch reads, checks, builds and rewrites Kafka's v2 record batches
// where they lie, in a request buffer or a piece of a segment file.
package batch

import (
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
)

// HeaderSize is the number of bytes before a batch's first record.
const HeaderSize = 61

// Byte positions of the header's fields.
const (
	atBaseOffset      = 0
	atLength          = 8
	atLeaderEpoch     = 12 // The length counts from here.
	atMagic           = 16
	atCRC             = 17
	atAttributes      = 21 // The CRC covers everything from here.
	atLastOffsetDelta = 23
	atBaseTimestamp   = 27
	atMaxTimestamp    = 35
	atProducerID      = 43
	atProducerEpoch   = 51
	atBaseSequence    = 53
	atCount           = 57
)

// Bits of the header's attributes.
const (
	codecBits        = 0x07
	logAppendTimeBit = 0x08
	transactionalBit = 0x10
	controlBit       = 0x20
	deleteHorizonBit = 0x40
)

const (
	magic = 2
	// none is Kafka's "no producer", "no sequence" and "no timestamp".
	none = -1
)

var (
	be         = binary.BigEndian
	castagnoli = crc32.MakeTable(crc32.Castagnoli)
)

// A View is the bytes of one batch. The methods that return a header field need
// only the first HeaderSize bytes, and panic on fewer.
type View []byte

// Next splits the first batch off b. It checks only the framing: see
// [View.Verify]. The error wraps [ErrCorrupt], and is [ErrTruncated] when b
// ends before the batch does.
func Next(b []byte) (v View, rest []byte, err error) {
	if len(b) < atLeaderEpoch {
		return nil, b, ErrTruncated
	}
	size := View(b).Size()
	if size < HeaderSize {
		return nil, b, fmt.Errorf("%w: a size of %d bytes is less than the header's %d", ErrCorrupt, size, HeaderSize)
	}
	if size > len(b) {
		return nil, b, ErrTruncated
	}
	return View(b[:size:size]), b[size:], nil
}

// Verify checks the batch's length, magic and CRC. The error wraps [ErrCorrupt].
func (v View) Verify() error {
	switch {
	case len(v) < HeaderSize || len(v) < v.Size():
		return ErrTruncated
	case len(v) > v.Size():
		return fmt.Errorf("%w: it has %d bytes but states %d", ErrCorrupt, len(v), v.Size())
	case v.Magic() != magic:
		return fmt.Errorf("%w: magic %d is not the supported %d", ErrCorrupt, v.Magic(), magic)
	}
	if stored, computed := be.Uint32(v[atCRC:]), v.checksum(); stored != computed {
		return fmt.Errorf("%w: stored crc = %d, computed crc = %d", ErrCorrupt, stored, computed)
	}
	return nil
}

// Stamp sets the two fields that the leader assigns. The CRC covers neither.
func (v View) Stamp(baseOffset int64, leaderEpoch int32) {
	v.put64(atBaseOffset, baseOffset)
	v.put32(atLeaderEpoch, leaderEpoch)
}

// Size is the whole batch's size as its header states it. In a damaged header
// it can be below HeaderSize, or negative.
func (v View) Size() int { return atLeaderEpoch + int(v.int32(atLength)) }

// BaseOffset is the offset that the first record was given, which compaction
// may since have removed.
func (v View) BaseOffset() int64 { return v.int64(atBaseOffset) }

// LastOffset is the offset that the last record was given, which compaction may
// since have removed.
func (v View) LastOffset() int64 { return v.BaseOffset() + int64(v.int32(atLastOffsetDelta)) }

// LeaderEpoch is the epoch of the leader that appended the batch.
func (v View) LeaderEpoch() int32 { return v.int32(atLeaderEpoch) }

// Magic is the format's version. Only 2 is supported.
func (v View) Magic() int8 { return int8(v[atMagic]) }

// Codec is how the records are compressed.
func (v View) Codec() Codec { return Codec(v.attributes() & codecBits) }

// Count is the number of records.
func (v View) Count() int { return int(v.int32(atCount)) }

// BaseTimestamp is what the records' timestamps are relative to, in Unix milliseconds.
func (v View) BaseTimestamp() int64 { return v.int64(atBaseTimestamp) }

// MaxTimestamp is the largest of the records' timestamps, in Unix milliseconds.
func (v View) MaxTimestamp() int64 { return v.int64(atMaxTimestamp) }

// ProducerID is -1 unless the producer is idempotent.
func (v View) ProducerID() int64 { return v.int64(atProducerID) }

// ProducerEpoch is -1 unless the producer is idempotent.
func (v View) ProducerEpoch() int16 { return int16(be.Uint16(v[atProducerEpoch:])) }

// BaseSequence is the sequence number at BaseOffset, or -1.
func (v View) BaseSequence() int32 { return v.int32(atBaseSequence) }

// LastSequence is the sequence number at LastOffset, or -1. Sequence numbers
// wrap from the largest int32 to 0.
func (v View) LastSequence() int32 {
	if v.BaseSequence() == none {
		return none
	}
	return (v.BaseSequence() + v.int32(atLastOffsetDelta)) & math.MaxInt32
}

// LogAppendTime reports whether MaxTimestamp is the broker's, and stands for every record.
func (v View) LogAppendTime() bool { return v.attributes()&logAppendTimeBit != 0 }

// Transactional reports whether the batch belongs to a transaction, as data or as its marker.
func (v View) Transactional() bool { return v.attributes()&transactionalBit != 0 }

// Control reports whether the batch holds a marker in place of data.
func (v View) Control() bool { return v.attributes()&controlBit != 0 }

// DeleteHorizon is the time, in Unix milliseconds, from which compaction may
// drop the batch's tombstones or marker, if a pass has set one.
func (v View) DeleteHorizon() (int64, bool) {
	if v.attributes()&deleteHorizonBit == 0 {
		return 0, false
	}
	return v.BaseTimestamp(), true
}

func (v View) attributes() uint16     { return be.Uint16(v[atAttributes:]) }
func (v View) setAttributes(a uint16) { be.PutUint16(v[atAttributes:], a) }
func (v View) int32(at int) int32     { return int32(be.Uint32(v[at:])) }
func (v View) int64(at int) int64     { return int64(be.Uint64(v[at:])) }
func (v View) put32(at int, n int32)  { be.PutUint32(v[at:], uint32(n)) }
func (v View) put64(at int, n int64)  { be.PutUint64(v[at:], uint64(n)) }
func (v View) checksum() uint32       { return crc32.Checksum(v[atAttributes:], castagnoli) }

// seal makes the length and the CRC match the bytes.
func (v View) seal() View {
	v.put32(atLength, int32(len(v)-atLeaderEpoch))
	be.PutUint32(v[atCRC:], v.checksum())
	return v
}
