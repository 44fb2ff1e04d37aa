package data

import (
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

func (s *service) offsetForLeaderEpoch(c *api.Call, req *kmsg.OffsetForLeaderEpochRequest, resp *kmsg.OffsetForLeaderEpochResponse) api.Completion {
	byBroker := c.Allows(api.Cluster(kernel.ClusterAction), "")
	for _, t := range req.Topics {
		var denied error
		if !byBroker {
			denied = c.Authorize(api.Topic(kernel.Describe), t.Topic)
		}
		topic := kmsg.OffsetForLeaderEpochResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			row := kmsg.NewOffsetForLeaderEpochResponseTopicPartition()
			err := denied
			if err == nil {
				err = s.epochEnd(t.Topic, p, &row)
			}
			row.Partition, row.ErrorCode = p.Partition, api.Code(err)
			topic.Partitions = append(topic.Partitions, row)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return nil
}

func (s *service) epochEnd(topic string, p kmsg.OffsetForLeaderEpochRequestTopicPartition, row *kmsg.OffsetForLeaderEpochResponseTopicPartition) error {
	leader, err := s.leader(storage.TopicPartition{Topic: topic, Partition: p.Partition}, p.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	end, err := leader.EpochEnd(storage.LeaderEpoch(p.LeaderEpoch))
	if err == nil && end.End == storage.NoOffset && p.LeaderEpoch >= 0 {
		err = s.unlessDeposed(nil)
	}
	if err == nil {
		row.LeaderEpoch, row.EndOffset = int32(end.Epoch), int64(end.End)
	}
	return err
}
