package interbroker

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// LeaderAndISR carries neither a partition's offline replicas nor any of a leader's endpoints but
// the one that brokers use.
func (c *conn) LeaderAndISR(ctx context.Context, command peer.LeaderAndISR) (peer.Failures, error) {
	req := &kmsg.LeaderAndISRRequest{
		Version:         leaderAndISRVersion,
		ControllerID:    int32(command.Controller),
		ControllerEpoch: int32(command.ControllerEpoch),
		BrokerEpoch:     int64(command.BrokerEpoch),
		Type:            commandType(command.Full),
	}
	for _, leader := range command.Leaders {
		if e, ok := leader.Endpoint(c.listener); ok {
			req.LiveLeaders = append(req.LiveLeaders, kmsg.LeaderAndISRRequestLiveLeader{BrokerID: int32(leader.ID), Host: e.Host, Port: e.Port})
		}
	}
	outcomes := newOutcomes[partitionKey](len(command.Partitions))
	for _, roles := range byTopic(command.Partitions, func(r peer.Role) string { return r.ID.Topic }) {
		topic := kmsg.LeaderAndISRRequestTopicState{Topic: roles[0].ID.Topic, TopicID: roles[0].TopicID}
		for _, role := range roles {
			topic.PartitionStates = append(topic.PartitionStates, encodeRole(role))
			outcomes.unanswered[partitionKey{role.TopicID, role.ID.Partition}] = role.ID
		}
		req.TopicStates = append(req.TopicStates, topic)
	}

	resp := kmsg.NewPtrLeaderAndISRResponse()
	if err := c.control(ctx, req, resp, &resp.ErrorCode); err != nil {
		return nil, err
	}
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			outcomes.answer(partitionKey{topic.TopicID, p.Partition}, p.ErrorCode)
		}
	}
	return outcomes.result(), nil
}

func (s *server) leaderAndISR(ctx context.Context, req *kmsg.LeaderAndISRRequest, resp *kmsg.LeaderAndISRResponse) error {
	fence, err := decodeFence(req.ControllerID, req.ControllerEpoch, req.BrokerEpoch, req.IsKRaftController)
	if err != nil {
		return err
	}
	command := peer.LeaderAndISR{Fence: fence, Full: req.Type == fullCommand}
	for _, leader := range req.LiveLeaders {
		command.Leaders = append(command.Leaders, metadata.Broker{
			ID:        metadata.BrokerID(leader.BrokerID),
			Endpoints: []metadata.Endpoint{{Listener: s.listener, Protocol: s.protocol, Host: leader.Host, Port: leader.Port}},
		})
	}
	for _, topic := range req.TopicStates {
		for _, p := range topic.PartitionStates {
			tp, err := decodePartition(topic.Topic, p.Partition)
			if err != nil {
				return err
			}
			command.Partitions = append(command.Partitions, decodeRole(tp, topic.TopicID, p))
		}
	}

	failures, err := s.local().LeaderAndISR(ctx, command)
	if err != nil {
		return err
	}
	// Kafka's controller takes a replica back online only if the reply lists it without an error.
	for _, topic := range req.TopicStates {
		answers := kmsg.LeaderAndISRResponseTopic{TopicID: topic.TopicID}
		for _, p := range topic.PartitionStates {
			code := api.Code(failures[storage.TopicPartition{Topic: topic.Topic, Partition: p.Partition}])
			answers.Partitions = append(answers.Partitions, kmsg.LeaderAndISRResponseTopicPartition{Partition: p.Partition, ErrorCode: code})
		}
		resp.Topics = append(resp.Topics, answers)
	}
	return nil
}

func encodeRole(r peer.Role) kmsg.LeaderAndISRRequestTopicPartition {
	return kmsg.LeaderAndISRRequestTopicPartition{
		Partition:           r.ID.Partition,
		ControllerEpoch:     int32(r.ControllerEpoch),
		Leader:              int32(r.Leader),
		LeaderEpoch:         int32(r.LeaderEpoch),
		ISR:                 wireIDs(r.ISR),
		ZKVersion:           r.PartitionEpoch,
		Replicas:            wireIDs(r.Replicas),
		AddingReplicas:      wireIDs(r.Adding),
		RemovingReplicas:    wireIDs(r.Removing),
		IsNew:               r.New,
		LeaderRecoveryState: recoveryState(r.Recovering),
	}
}

func decodeRole(tp storage.TopicPartition, id storage.TopicID, p kmsg.LeaderAndISRRequestTopicPartition) peer.Role {
	role := peer.Role{PartitionState: metadata.PartitionState{ID: tp, TopicID: id}, New: p.IsNew}
	role.Assignment = metadata.Assignment{
		Replicas: brokerIDs(p.Replicas),
		Adding:   brokerIDs(p.AddingReplicas),
		Removing: brokerIDs(p.RemovingReplicas),
	}
	role.Leadership = metadata.Leadership{
		Leader:          metadata.BrokerID(p.Leader),
		ISR:             brokerIDs(p.ISR),
		LeaderEpoch:     storage.LeaderEpoch(p.LeaderEpoch),
		PartitionEpoch:  p.ZKVersion,
		ControllerEpoch: metadata.ControllerEpoch(p.ControllerEpoch),
		Recovering:      p.LeaderRecoveryState != 0,
	}
	return role
}
