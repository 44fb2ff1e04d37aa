package admin

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/discovery"
)

func (s *service) listReassignments(c *api.Call, req *kmsg.ListPartitionReassignmentsRequest, resp *kmsg.ListPartitionReassignmentsResponse) api.Completion {
	if err := c.Authorize(api.Cluster(kernel.Describe), ""); err != nil {
		resp.ErrorCode, resp.ErrorMessage = api.Explain(err)
		return nil
	}
	return within(req.TimeoutMillis, func(ctx context.Context) {
		moves, err := s.host.Admin().Reassignments(ctx)
		resp.ErrorCode, resp.ErrorMessage = api.Explain(err)
		asked := selectionOf(req.Topics, func(t kmsg.ListPartitionReassignmentsRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
		for name, partitions := range byTopic(selected(moves, asked)) {
			topic := kmsg.ListPartitionReassignmentsResponseTopic{Topic: name}
			for _, tp := range partitions {
				move := moves[tp]
				topic.Partitions = append(topic.Partitions, kmsg.ListPartitionReassignmentsResponseTopicPartition{
					Partition: tp.Partition, Replicas: discovery.Int32s(move.Replicas),
					AddingReplicas: discovery.Int32s(move.Adding), RemovingReplicas: discovery.Int32s(move.Removing),
				})
			}
			resp.Topics = append(resp.Topics, topic)
		}
	})
}
