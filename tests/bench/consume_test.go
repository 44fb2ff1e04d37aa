package main

import (
	"encoding/binary"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"
)

func TestReaderTakesOnlyWhatWasAcknowledged(t *testing.T) {
	batch := newBatch(10, 100)
	at := func(offset uint64) []byte { return append(binary.BigEndian.AppendUint64(nil, offset), batch[8:]...) }
	changed := at(10)
	changed[len(changed)-2]++

	type answer = kmsg.FetchResponseTopicPartition
	for name, test := range map[string]struct {
		answer answer
		good   bool
	}{
		"whole batches":      {answer{HighWatermark: 30, RecordBatches: slices.Concat(at(0), at(10))}, true},
		"the last cut short": {answer{HighWatermark: 30, RecordBatches: slices.Concat(at(0), at(10), at(20)[:99])}, true},
		"an error":           {answer{HighWatermark: 30, RecordBatches: at(0), ErrorCode: 6}, false},
		"nothing":            {answer{HighWatermark: 30}, false},
		"a short log":        {answer{HighWatermark: 20, RecordBatches: at(0)}, false},
		"a gap":              {answer{HighWatermark: 30, RecordBatches: slices.Concat(at(0), at(20))}, false},
		"a changed byte":     {answer{HighWatermark: 30, RecordBatches: slices.Concat(at(0), changed)}, false},
	} {
		r := reader{topic: &filledTopic{batch: batch, records: 10}, compared: len(batch), end: 30}
		if err := r.take(&test.answer); (err == nil) != test.good {
			t.Errorf("%s: got the error %v", name, err)
		}
		if test.good && (r.offset != 20 || r.bytes != int64(2*len(batch))) {
			t.Errorf("%s: at offset %d after %d bytes, want two batches", name, r.offset, r.bytes)
		}
	}
}
