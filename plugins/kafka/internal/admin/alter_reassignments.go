package admin

import (
	"context"
	"maps"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

func (s *service) alterReassignments(c *api.Call, req *kmsg.AlterPartitionAssignmentsRequest, resp *kmsg.AlterPartitionAssignmentsResponse) api.Completion {
	resp.AllowReplicationFactorChange = req.AllowReplicationFactorChange
	return within(req.TimeoutMillis, func(ctx context.Context) {
		results, err := s.reassign(ctx, c, req)
		resp.ErrorCode, resp.ErrorMessage = api.Explain(err)
		for _, t := range req.Topics {
			topic := kmsg.AlterPartitionAssignmentsResponseTopic{Topic: t.Topic}
			for _, p := range t.Partitions {
				row := kmsg.AlterPartitionAssignmentsResponseTopicPartition{Partition: p.Partition}
				if row.ErrorCode, row.ErrorMessage = resp.ErrorCode, resp.ErrorMessage; err == nil {
					row.ErrorCode, row.ErrorMessage = api.Explain(results[storage.TopicPartition{Topic: t.Topic, Partition: p.Partition}])
				}
				topic.Partitions = append(topic.Partitions, row)
			}
			resp.Topics = append(resp.Topics, topic)
		}
	})
}

func (s *service) reassign(ctx context.Context, c *api.Call, req *kmsg.AlterPartitionAssignmentsRequest) (map[storage.TopicPartition]error, error) {
	if err := c.Authorize(api.Cluster(kernel.Alter), ""); err != nil {
		return nil, err
	}
	image := s.host.Image()
	targets, results := map[storage.TopicPartition][]metadata.BrokerID{}, map[storage.TopicPartition]error{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			tp := storage.TopicPartition{Topic: t.Topic, Partition: p.Partition}
			if now := image.Partition(tp); now != nil && p.Replicas != nil && !req.AllowReplicationFactorChange {
				if factor := len(now.Replicas) - len(now.Removing); factor != len(p.Replicas) {
					results[tp] = refusal.InvalidReplicationFactor.Because(
						"The replication factor is changed from %d to %d", factor, len(p.Replicas))
					continue
				}
			}
			targets[tp] = brokerIDs(p.Replicas)
		}
	}
	moved, err := s.host.Admin().Reassign(ctx, targets)
	maps.Copy(results, moved)
	return results, err
}
