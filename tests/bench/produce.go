package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"sync/atomic"

	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

const (
	produceVersion = 11
	acksAll        = -1
	acksLeader     = 1

	// maxRoundBytes bounds what a round puts on the disk, copies included. It stays in the page cache of a small machine.
	maxRoundBytes = 1536 << 20
)

// producers describe clients that each send one batch to one partition, over and over, with acks=all.
type producers struct {
	records, valueBytes int  // Of the batch.
	zstdJSON            bool // Its values are JSON documents in place of valueBytes, and it is compressed.
	connections         int
	partitions          int
	inFlight            int           // Requests that a connection sends ahead of their replies.
	headers             []kmsg.Header // Of each record.
	configs             []string      // Of the topic.
}

// A filledTopic holds copies of one batch.
type filledTopic struct {
	*topic
	batch   []byte
	records int64          // In the batch.
	acked   []atomic.Int64 // Batches, by partition.
}

func (p producers) produce(ctx context.Context, t *trial) (round, error) {
	tp, r, err := p.fill(ctx, t, maxRoundBytes)
	if err != nil {
		return r, err
	}
	return r, tp.remove(ctx)
}

// fill runs a round on a new topic, and checks that the topic then holds just what was acknowledged.
func (p producers) fill(ctx context.Context, t *trial, maxBytes int) (*filledTopic, round, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	tp, clients, err := p.connect(ctx, t)
	if err != nil {
		return nil, round{}, err
	}
	r, err := t.drive(clients, int64(maxBytes/len(tp.batch)/len(t.brokers)))
	if err != nil {
		return nil, r, err
	}
	if p.records > 1 {
		r.bytes = r.requests * int64(len(tp.batch))
	}
	return tp, r, tp.verify(ctx)
}

// connect makes a topic, and the clients that fill it. They hang up when ctx ends.
func (p producers) connect(ctx context.Context, t *trial) (*filledTopic, []client, error) {
	empty, err := t.createTopic(ctx, p.partitions, p.configs...)
	if err != nil {
		return nil, nil, err
	}
	tp := &filledTopic{topic: empty, batch: newBatch(p.records, p.valueBytes, p.headers...), records: int64(p.records), acked: make([]atomic.Int64, p.partitions)}
	if p.zstdJSON {
		tp.batch = newJSONBatch(p.records)
	}
	clients := make([]client, p.connections)
	for i := range clients {
		partition := int32(i % p.partitions)
		c, err := tp.dialForRecords(ctx, tp.leader(partition))
		if err != nil {
			return nil, nil, err
		}
		frame := encode(tp.produceRequest(acksAll, tp.batch, partition))
		clients[i] = func(more func() bool) error {
			acked, err := sendAhead(c, frame, p.inFlight, more)
			tp.acked[partition].Add(acked)
			return err
		}
	}
	return tp, clients, nil
}

// sendAhead keeps inFlight copies of a Produce frame on their way.
func sendAhead(c *conn, frame []byte, inFlight int, more func() bool) (acked int64, _ error) {
	response := &kmsg.ProduceResponse{Version: produceVersion}
	last := int64(-1)
	for waiting := 0; ; waiting-- {
		for ; waiting < inFlight && more(); waiting++ {
			if _, err := c.Write(frame); err != nil {
				return acked, err
			}
		}
		if waiting == 0 {
			return acked, nil
		}
		if err := c.receive(response); err != nil {
			return acked, err
		}
		offset, err := producedAt(response)
		if err != nil {
			return acked, err
		}
		if offset <= last {
			return acked, fmt.Errorf("offset %d was acknowledged after %d", offset, last)
		}
		last = offset
		acked++
	}
}

// producedAt reads the answer to a request for one partition.
func producedAt(response *kmsg.ProduceResponse) (int64, error) {
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return 0, wrongAnswer(response)
	}
	p := &response.Topics[0].Partitions[0]
	return p.BaseOffset, kerr.ErrorForCode(p.ErrorCode)
}

func (tp *topic) produceRequest(acks int16, batch []byte, partitions ...int32) *kmsg.ProduceRequest {
	wanted := kmsg.ProduceRequestTopic{Topic: tp.name}
	for _, p := range partitions {
		wanted.Partitions = append(wanted.Partitions, kmsg.ProduceRequestTopicPartition{Partition: p, Records: batch})
	}
	return &kmsg.ProduceRequest{Version: produceVersion, Acks: acks, TimeoutMillis: requestTimeoutMillis, Topics: []kmsg.ProduceRequestTopic{wanted}}
}

// newBatch has the same random values at every call.
func newBatch(records, valueBytes int, headers ...kmsg.Header) []byte {
	random := rand.NewChaCha8([32]byte{})
	value := make([]byte, valueBytes)
	var encoded []byte
	for i := range int32(records) {
		_, _ = random.Read(value) // It never fails.
		encoded = fixture.AppendRecord(encoded, kmsg.Record{OffsetDelta: i, Value: value, Headers: headers})
	}
	return fixture.BatchOf(int32(records), 0, encoded)
}

// newJSONBatch has the same orders of about 200 B at every call, packed with zstd.
func newJSONBatch(records int) []byte {
	const zstdCodec = 4
	random := rand.New(rand.NewPCG(1, 2))
	var encoded []byte
	for i := range int32(records) {
		value := fmt.Appendf(nil, `{"order":"%016x","customer":%d,"status":%q,"items":[{"sku":"SKU-%05d","quantity":%d,"price":%.2f}],`+
			`"currency":"EUR","placed":%d,"channel":"web"}`, random.Uint64(), random.IntN(1e6), []string{"new", "paid", "shipped"}[random.IntN(3)],
			random.IntN(1e5), 1+random.IntN(9), 500*random.Float64(), 1.7e12+random.Int64N(1e9))
		encoded = fixture.AppendRecord(encoded, kmsg.Record{OffsetDelta: i, Value: value})
	}
	packer, _ := zstd.NewWriter(nil) // Only an option can fail it.
	return fixture.BatchOf(int32(records), zstdCodec, packer.EncodeAll(encoded, nil))
}
