package client

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage/batch"
)

// A NewRecord has a nil Key or Value for Kafka's null. Without a Partition, it goes where Java's producer would put its key.
type NewRecord struct {
	Partition *int32   `json:"partition"`
	Key       *string  `json:"key"`
	Value     *string  `json:"value"`
	Headers   []Header `json:"headers"`
}

// A Header is one of a new record's.
type Header struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// A Produced says where a record went.
type Produced struct {
	Partition int32 `json:"partition"`
	Offset    int64 `json:"offset"`
}

// Produce writes one record with acks=all. It never retries, so the record is written once at most.
func (c *Client) Produce(ctx context.Context, t Topic, r NewRecord, now time.Time) (Produced, error) {
	record := batch.Record{Timestamp: now.UnixMilli(), Key: bytesOf(r.Key), Value: bytesOf(r.Value)}
	for _, h := range r.Headers {
		record.Headers = record.Headers.With(h.Key, []byte(h.Value))
	}
	if r.Partition == nil {
		r.Partition = new(int32(kgo.StickyKeyPartitioner(nil).ForTopic(t.Name).Partition(&kgo.Record{Key: record.Key}, len(t.Partitions))))
	}
	p, err := t.Partition(*r.Partition)
	if err != nil {
		return Produced{}, err
	}
	if p.Offline() {
		return Produced{}, api.Errorf(kerr.LeaderNotAvailable, "Partition %d has no leader.", p.Index)
	}
	req := kmsg.NewPtrProduceRequest()
	req.Acks = -1
	req.Topics = []kmsg.ProduceRequestTopic{{Topic: t.Name, TopicID: t.ID, Partitions: []kmsg.ProduceRequestTopicPartition{
		{Partition: p.Index, Records: batch.Build(batch.BuildOptions{}, record)},
	}}}
	resp, err := req.RequestWith(ctx, c.Broker(p.Leader))
	if err != nil {
		return Produced{}, err
	}
	if len(resp.Topics) != 1 || len(resp.Topics[0].Partitions) != 1 {
		return Produced{}, kerr.UnknownServerError
	}
	row := resp.Topics[0].Partitions[0]
	if len(row.ErrorRecords) > 0 && row.ErrorRecords[0].ErrorMessage != nil {
		row.ErrorMessage = row.ErrorRecords[0].ErrorMessage
	}
	return Produced{p.Index, row.BaseOffset}, Check(row.ErrorCode, row.ErrorMessage)
}

func bytesOf(s *string) []byte {
	if s == nil {
		return nil
	}
	return append([]byte{}, *s...)
}
