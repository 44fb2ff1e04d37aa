package data

import (
	"fmt"

	"github.com/twmb/franz-go/pkg/kbin"

	"github.com/klamm/klamm/plugins/kafka/internal/wire"
	"github.com/klamm/klamm/storage"
)

// maxProduceRows bounds the topics, and the partitions, of one request. Produce is the one API without a low cap on its
// size, and a row of a few bytes takes hundreds in memory.
const maxProduceRows = 1 << 16

// spareRows is how many rows a request may have beyond those that it has the bytes to fill with a batch.
const spareRows = 1024

var errTooManyRows = fmt.Errorf("it names more than %d topics or partitions, or far more than it has batches for", maxProduceRows)

// A produceRequest is decoded by hand, without allocating. Its bytes point into the request's frame.
type produceRequest struct {
	transactionalID []byte // nil if there is none
	acks            int16
	timeoutMillis   int32
	topics          []topicBatches
	batches         []partitionBatch
}

// topicBatches is a topic, with the range of produceRequest.batches that is for it.
type topicBatches struct {
	name       []byte          // up to version 12
	id         storage.TopicID // from version 13
	first, end int
}

type partitionBatch struct {
	partition int32
	records   []byte
}

func (p *produceRequest) decode(body []byte, version int16) error {
	r, e := kbin.Reader{Src: body}, wire.Encoding{Flexible: version >= 9}
	p.transactionalID, p.acks, p.timeoutMillis = e.String(&r), r.Int16(), r.Int32()
	topics := e.ArrayLen(&r)
	most := min(maxProduceRows, spareRows+len(body)/batchHeaderBytes)
	if topics > most {
		return errTooManyRows
	}
	for range topics {
		t := topicBatches{first: len(p.batches)}
		if version >= 13 {
			t.id = r.Uuid()
		} else {
			t.name = e.String(&r)
		}
		partitions := e.ArrayLen(&r)
		if len(p.batches)+partitions > most {
			return errTooManyRows
		}
		for range partitions {
			p.batches = append(p.batches, partitionBatch{partition: r.Int32(), records: e.Bytes(&r)})
			e.SkipTags(&r)
		}
		e.SkipTags(&r)
		t.end = len(p.batches)
		p.topics = append(p.topics, t)
	}
	e.SkipTags(&r)
	if err := r.Complete(); err != nil {
		return fmt.Errorf("decode the request: %w", err)
	}
	return nil
}

// forget lets go of the frame.
func (p *produceRequest) forget() {
	clear(p.topics)
	clear(p.batches)
	p.transactionalID, p.topics, p.batches = nil, p.topics[:0], p.batches[:0]
}
