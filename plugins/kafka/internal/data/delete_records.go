package data

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// maxDeletions is how many partitions of one request wait for their followers at once.
const maxDeletions = 64

func (s *service) deleteRecords(c *api.Call, req *kmsg.DeleteRecordsRequest, resp *kmsg.DeleteRecordsResponse) api.Completion {
	return func(ctx context.Context) {
		ctx, cancel := context.WithTimeout(ctx, waitOf(req.TimeoutMillis))
		defer cancel()
		var deletions errgroup.Group
		deletions.SetLimit(maxDeletions)
		for _, t := range req.Topics {
			rows := make([]kmsg.DeleteRecordsResponseTopicPartition, len(t.Partitions))
			resp.Topics = append(resp.Topics, kmsg.DeleteRecordsResponseTopic{Topic: t.Topic, Partitions: rows})
			denied := c.Authorize(api.Topic(kernel.Delete), t.Topic)
			for i, p := range t.Partitions {
				rows[i] = kmsg.DeleteRecordsResponseTopicPartition{Partition: p.Partition, LowWatermark: -1, ErrorCode: api.Code(denied)}
				if denied == nil {
					deletions.Go(func() error {
						rows[i].ErrorCode = api.Code(s.deleteBefore(ctx, t.Topic, p, &rows[i]))
						return nil
					})
				}
			}
		}
		_ = deletions.Wait()
	}
}

func (s *service) deleteBefore(ctx context.Context, topic string, p kmsg.DeleteRecordsRequestTopicPartition, row *kmsg.DeleteRecordsResponseTopicPartition) error {
	leader, err := s.leader(storage.TopicPartition{Topic: topic, Partition: p.Partition}, int32(storage.NoEpoch))
	switch {
	case err != nil:
		return err
	case metadata.IsInternal(topic):
		return refusal.InvalidTopic
	case storage.Offset(p.Offset) < storage.NoOffset:
		return storage.ErrOutOfRange
	}
	start, err := leader.DeleteRecords(ctx, storage.Offset(p.Offset))
	if err == nil {
		row.LowWatermark = int64(start)
	}
	return err
}
