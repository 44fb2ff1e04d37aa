package main

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

const (
	fetchVersion = 12
	fetchBytes   = 1 << 20

	// consumedBytes is well beyond a processor's caches, and either broker can write it within a round.
	consumedBytes = 256 << 20

	// stampedBytes is the start of a batch, where the broker writes the offset and its leader epoch.
	stampedBytes = 16
)

// consume reads what the producers wrote, again and again, with one connection for each partition.
func (p producers) consume(ctx context.Context, t *trial) (round, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	tp, _, err := p.fill(ctx, t, consumedBytes)
	if err != nil {
		return round{}, err
	}
	var readers []*reader
	var clients []client
	for partition := range int32(p.partitions) {
		// Filling compared every byte. Doing so again would time the client.
		r, err := tp.newReader(ctx, partition, fixture.BatchHeaderBytes)
		if err != nil {
			return round{}, err
		}
		readers, clients = append(readers, r), append(clients, r.loop)
	}
	result, err := t.drive(clients, math.MaxInt64)
	if err != nil {
		return result, err
	}
	for _, r := range readers {
		result.bytes += r.bytes
	}
	return result, tp.remove(ctx)
}

// verify reads the whole topic back.
func (tp *filledTopic) verify(ctx context.Context) error {
	for partition := range int32(tp.partitions) {
		r, err := tp.newReader(ctx, partition, len(tp.batch))
		for err == nil && r.offset < r.end {
			err = r.fetch()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// A reader consumes one partition of a filledTopic, and fails on anything but the next copy of its batch.
type reader struct {
	*conn
	topic       *filledTopic
	partition   int32
	compared    int // How many bytes of each batch.
	offset, end int64
	bytes       int64 // Of the whole batches so far.
}

func (tp *filledTopic) newReader(ctx context.Context, partition int32, compared int) (*reader, error) {
	c, err := tp.dialForRecords(ctx, tp.leader(partition))
	return &reader{conn: c, topic: tp, partition: partition, compared: compared, end: tp.acked[partition].Load() * tp.records}, err
}

func (r *reader) loop(more func() bool) error {
	for r.end > 0 && more() {
		r.offset %= r.end
		if err := r.fetch(); err != nil {
			return err
		}
	}
	return nil
}

func (r *reader) fetch() error {
	if _, err := r.Write(r.topic.fetchFrame(r.partition, r.offset)); err != nil {
		return err
	}
	answer, err := r.receiveFetched()
	if err == nil {
		err = r.take(answer)
	}
	if err != nil {
		return fmt.Errorf("read %s-%d at offset %d: %w", r.topic.name, r.partition, r.offset, err)
	}
	return nil
}

func (tp *topic) fetchFrame(partition int32, offset int64) []byte {
	wanted := kmsg.NewFetchRequestTopicPartition()
	wanted.Partition, wanted.FetchOffset, wanted.PartitionMaxBytes = partition, offset, fetchBytes
	request := kmsg.NewPtrFetchRequest()
	request.Version, request.MaxWaitMillis, request.MinBytes, request.MaxBytes = fetchVersion, 5000, 1, fetchBytes
	request.Topics = []kmsg.FetchRequestTopic{{Topic: tp.name, Partitions: []kmsg.FetchRequestTopicPartition{wanted}}}
	return encode(request)
}

// receiveFetched reads the answer to a fetchFrame.
func (c *conn) receiveFetched() (*kmsg.FetchResponseTopicPartition, error) {
	response := &kmsg.FetchResponse{Version: fetchVersion}
	if err := c.receive(response); err != nil {
		return nil, err
	}
	if response.ErrorCode != 0 || len(response.Topics) != 1 || len(response.Topics[0].Partitions) != 1 {
		return nil, wrongAnswer(response)
	}
	return &response.Topics[0].Partitions[0], nil
}

// take checks the whole batches of an answer, and moves past them. The last batch may be cut short.
func (r *reader) take(answer *kmsg.FetchResponseTopicPartition) error {
	want, data := r.topic.batch, answer.RecordBatches
	switch {
	case answer.ErrorCode != 0:
		return fmt.Errorf("error code %d", answer.ErrorCode)
	case answer.HighWatermark != r.end:
		return fmt.Errorf("it ends at %d, but %d records were acknowledged", answer.HighWatermark, r.end)
	case len(data) < len(want):
		return fmt.Errorf("got %d bytes of a batch of %d", len(data), len(want))
	}
	for ; len(data) >= len(want); data = data[len(want):] {
		if base := int64(binary.BigEndian.Uint64(data)); base != r.offset {
			return fmt.Errorf("got the batch at %d", base)
		}
		if !bytes.Equal(data[stampedBytes:r.compared], want[stampedBytes:r.compared]) {
			return fmt.Errorf("the batch differs from the %d bytes that were sent", len(want))
		}
		r.offset += r.topic.records
		r.bytes += int64(len(want))
	}
	return nil
}
