package interbroker

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kbin"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// A stopReplicaRequest corrects kmsg, which puts IsKRaftController (1 byte) after the controller
// epoch (4 bytes) where Kafka puts it before. Both follow the controller's id.
type stopReplicaRequest struct{ kmsg.StopReplicaRequest }

func (r *stopReplicaRequest) AppendTo(dst []byte) []byte {
	out := r.StopReplicaRequest.AppendTo(dst)
	swapped := out[len(dst)+4:][:5]
	copy(swapped, slices.Concat(swapped[4:], swapped[:4]))
	return out
}

func (r *stopReplicaRequest) ReadFrom(src []byte) error {
	if len(src) < 4+5 {
		return kbin.ErrNotEnoughData
	}
	return r.StopReplicaRequest.ReadFrom(slices.Concat(src[:4], src[5:9], src[4:5], src[9:]))
}

func (c *conn) StopReplica(ctx context.Context, command peer.StopReplica) (peer.Failures, error) {
	req := &stopReplicaRequest{kmsg.StopReplicaRequest{
		Version:         stopReplicaVersion,
		ControllerID:    int32(command.Controller),
		ControllerEpoch: int32(command.ControllerEpoch),
		BrokerEpoch:     int64(command.BrokerEpoch),
	}}
	outcomes := newOutcomes[storage.TopicPartition](len(command.Partitions))
	for _, stops := range byTopic(command.Partitions, func(s peer.Stop) string { return s.ID.Topic }) {
		topic := kmsg.StopReplicaRequestTopic{Topic: stops[0].ID.Topic}
		for _, stop := range stops {
			topic.PartitionStates = append(topic.PartitionStates, kmsg.StopReplicaRequestTopicPartitionState{
				Partition: stop.ID.Partition, LeaderEpoch: int32(stop.LeaderEpoch), Delete: stop.Delete,
			})
			outcomes.unanswered[stop.ID] = stop.ID
		}
		req.Topics = append(req.Topics, topic)
	}

	resp := kmsg.NewPtrStopReplicaResponse()
	if err := c.control(ctx, req, resp, &resp.ErrorCode); err != nil {
		return nil, err
	}
	for _, p := range resp.Partitions {
		outcomes.answer(storage.TopicPartition{Topic: p.Topic, Partition: p.Partition}, p.ErrorCode)
	}
	return outcomes.result(), nil
}

func (s *server) stopReplica(ctx context.Context, req *stopReplicaRequest, resp *kmsg.StopReplicaResponse) error {
	fence, err := decodeFence(req.ControllerID, req.ControllerEpoch, req.BrokerEpoch, req.IsKRaftController)
	if err != nil {
		return err
	}
	command := peer.StopReplica{Fence: fence}
	for _, topic := range req.Topics {
		for _, p := range topic.PartitionStates {
			tp, err := decodePartition(topic.Topic, p.Partition)
			if err != nil {
				return err
			}
			command.Partitions = append(command.Partitions, peer.Stop{ID: tp, LeaderEpoch: storage.LeaderEpoch(p.LeaderEpoch), Delete: p.Delete})
		}
	}

	failures, err := s.local().StopReplica(ctx, command)
	if err != nil {
		return err
	}
	// Kafka's controller finishes a deletion only for the partitions that the reply lists.
	for _, stop := range command.Partitions {
		resp.Partitions = append(resp.Partitions, kmsg.StopReplicaResponsePartition{
			Topic: stop.ID.Topic, Partition: stop.ID.Partition, ErrorCode: api.Code(failures[stop.ID]),
		})
	}
	return nil
}
