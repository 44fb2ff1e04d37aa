package data

import (
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// The timestamps of tiered storage. Here every record is local.
const (
	earliestLocal         = -4
	latestTiered          = -5
	earliestPendingUpload = -6
)

func (s *service) listOffsets(c *api.Call, req *kmsg.ListOffsetsRequest, resp *kmsg.ListOffsetsResponse) api.Completion {
	var reader partition.Reader
	switch {
	case req.ReplicaID != -1:
		reader = partition.Reader{Isolation: partition.Follower, Replica: metadata.BrokerID(req.ReplicaID), BrokerEpoch: -1}
	case req.IsolationLevel == 1:
		reader.Isolation = partition.ReadCommitted
	}
	asked := map[storage.TopicPartition]int{}
	for _, t := range req.Topics {
		for _, p := range t.Partitions {
			asked[storage.TopicPartition{Topic: t.Topic, Partition: p.Partition}]++
		}
	}

	for _, t := range req.Topics {
		topic := kmsg.ListOffsetsResponseTopic{Topic: t.Topic}
		denied := c.Authorize(api.Topic(kernel.Describe), t.Topic)
		for _, p := range t.Partitions {
			row := kmsg.NewListOffsetsResponseTopicPartition()
			row.Partition = p.Partition
			switch tp := (storage.TopicPartition{Topic: t.Topic, Partition: p.Partition}); {
			case denied != nil:
				row.ErrorCode = api.Code(denied)
			case asked[tp] > 1:
				row.ErrorCode = kerr.InvalidRequest.Code
			default:
				row.ErrorCode = api.Code(s.listOffset(c.Version, reader, tp, p, &row))
			}
			topic.Partitions = append(topic.Partitions, row)
		}
		resp.Topics = append(resp.Topics, topic)
	}
	return nil
}

func (s *service) listOffset(version int16, reader partition.Reader, tp storage.TopicPartition,
	p kmsg.ListOffsetsRequestTopicPartition, row *kmsg.ListOffsetsResponseTopicPartition,
) error {
	if !knowsTimestamp(version, p.Timestamp) {
		return kerr.UnsupportedVersion
	}
	leader, err := s.leader(tp, p.CurrentLeaderEpoch)
	if err != nil {
		return err
	}
	switch p.Timestamp {
	case latestTiered, earliestPendingUpload:
		return nil
	case earliestLocal:
		p.Timestamp = partition.Earliest
	}
	found, err := leader.ListOffset(reader, p.Timestamp)
	if errors.Is(err, refusal.OffsetNotAvailable) && version < 5 {
		return kerr.LeaderNotAvailable
	}
	if err == nil {
		row.Offset, row.Timestamp, row.LeaderEpoch = int64(found.Offset), found.Timestamp, int32(found.Epoch)
	}
	return err
}

func knowsTimestamp(version int16, timestamp int64) bool {
	switch timestamp {
	case partition.MaxTimestamp:
		return version >= 7
	case earliestLocal:
		return version >= 8
	case latestTiered:
		return version >= 9
	case earliestPendingUpload:
		return version >= 11
	}
	return timestamp >= partition.Earliest
}
