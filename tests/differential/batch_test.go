//go:build interop

package differential

import (
	"bytes"
	"encoding/binary"
	"strings"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

const (
	// longAgo stamps the records. Topics that hold them keep records for ever.
	longAgo = 1_700_000_000_000
	forever = "retention.ms=-1"
)

// A batch is a record batch that a story can still change, also for the worse.
type batch struct {
	kmsg.RecordBatch
	records []kmsg.Record
}

// newBatch makes a record of each "key=value", or keyless "value", 10 ms apart.
func newBatch(pairs ...string) batch {
	b := batch{RecordBatch: kmsg.RecordBatch{
		PartitionLeaderEpoch: -1, Magic: 2, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1,
		NumRecords: int32(len(pairs)), LastOffsetDelta: int32(len(pairs) - 1),
	}}
	for i, pair := range pairs {
		record := kmsg.Record{OffsetDelta: int32(i), TimestampDelta64: int64(10 * i), Value: []byte(pair)}
		if key, value, keyed := strings.Cut(pair, "="); keyed {
			record.Key, record.Value = []byte(key), []byte(value)
		}
		b.records = append(b.records, record)
	}
	return b.at(longAgo)
}

func (b batch) at(timestamp int64) batch {
	b.FirstTimestamp, b.MaxTimestamp = timestamp, timestamp+10*int64(max(b.LastOffsetDelta, 0))
	return b
}

func (b batch) from(producer int64, epoch int16, sequence int32) batch {
	b.ProducerID, b.ProducerEpoch, b.FirstSequence = producer, epoch, sequence
	return b
}

func (b batch) with(change func(*batch)) batch {
	change(&b)
	return b
}

func (b batch) codec(id int) batch {
	b.Attributes |= int16(id)
	return b
}

func (b batch) bytes() []byte {
	if b.Records == nil {
		for _, record := range b.records {
			b.Records = fixture.AppendRecord(b.Records, record)
		}
		codecs := []kgo.CompressionCodec{1: kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
		if id := int(b.Attributes & 7); id > 0 && id < len(codecs) {
			compressor, _ := kgo.DefaultCompressor(codecs[id])
			b.Records, _ = compressor.Compress(new(bytes.Buffer), b.Records)
		}
	}
	return fixture.Seal(b.RecordBatch)
}

// withLength is the batch with a false length field.
func (b batch) withLength(length func(actual int32) int32) []byte {
	data := b.bytes()
	binary.BigEndian.PutUint32(data[8:], uint32(length(int32(len(data)-12))))
	return data
}
