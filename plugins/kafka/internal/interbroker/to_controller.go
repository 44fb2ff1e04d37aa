package interbroker

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

const unknownBrokerEpoch = -1

func decodeSender(id int32, epoch int64) peer.Sender {
	return peer.Sender{ID: metadata.BrokerID(id), Epoch: metadata.BrokerEpoch(epoch)}
}

// AlterPartition's results carry no controller epoch.
func (c *conn) AlterPartition(ctx context.Context, from peer.Sender, changes []peer.ISRChange) ([]peer.ISRResult, error) {
	req := &kmsg.AlterPartitionRequest{Version: alterPartitionVersion, BrokerID: int32(from.ID), BrokerEpoch: int64(from.Epoch)}
	for _, changes := range byTopic(changes, func(c peer.ISRChange) storage.TopicID { return c.TopicID }) {
		topic := kmsg.AlterPartitionRequestTopic{TopicID: changes[0].TopicID}
		for _, change := range changes {
			topic.Partitions = append(topic.Partitions, encodeChange(change))
		}
		req.Topics = append(req.Topics, topic)
	}

	resp := kmsg.NewPtrAlterPartitionResponse()
	if err := c.control(ctx, req, resp, &resp.ErrorCode); err != nil {
		return nil, err
	}
	answers := make(map[partitionKey]peer.ISRResult, len(changes))
	for _, topic := range resp.Topics {
		for _, p := range topic.Partitions {
			answers[partitionKey{topic.TopidID, p.Partition}] = decodeResult(p)
		}
	}
	results := make([]peer.ISRResult, len(changes))
	for i, change := range changes {
		var ok bool
		if results[i], ok = answers[partitionKey{change.TopicID, change.Partition}]; !ok {
			results[i].Err = errUnanswered
		}
	}
	return results, nil
}

func (s *server) alterPartition(ctx context.Context, req *kmsg.AlterPartitionRequest, resp *kmsg.AlterPartitionResponse) error {
	var changes []peer.ISRChange
	for _, topic := range req.Topics {
		for _, p := range topic.Partitions {
			changes = append(changes, decodeChange(topic.TopicID, p))
		}
	}
	results, err := s.local().AlterPartition(ctx, decodeSender(req.BrokerID, req.BrokerEpoch), changes)
	if err != nil {
		return err
	}
	for _, topic := range req.Topics {
		answers := kmsg.AlterPartitionResponseTopic{TopidID: topic.TopicID}
		for i, p := range topic.Partitions {
			answers.Partitions = append(answers.Partitions, encodeResult(p.Partition, results[i]))
		}
		results = results[len(topic.Partitions):]
		resp.Topics = append(resp.Topics, answers)
	}
	return nil
}

func encodeChange(c peer.ISRChange) kmsg.AlterPartitionRequestTopicPartition {
	p := kmsg.AlterPartitionRequestTopicPartition{
		Partition:           c.Partition,
		LeaderEpoch:         int32(c.LeaderEpoch),
		PartitionEpoch:      c.PartitionEpoch,
		LeaderRecoveryState: recoveryState(c.Recovering),
	}
	for i, id := range c.ISR {
		member := kmsg.AlterPartitionRequestTopicPartitionNewEpochISR{BrokerID: int32(id), BrokerEpoch: unknownBrokerEpoch}
		if i < len(c.MemberEpochs) {
			member.BrokerEpoch = int64(c.MemberEpochs[i])
		}
		p.NewEpochISR = append(p.NewEpochISR, member)
	}
	return p
}

func decodeChange(topic storage.TopicID, p kmsg.AlterPartitionRequestTopicPartition) peer.ISRChange {
	c := peer.ISRChange{
		TopicID:        topic,
		Partition:      p.Partition,
		LeaderEpoch:    storage.LeaderEpoch(p.LeaderEpoch),
		PartitionEpoch: p.PartitionEpoch,
		Recovering:     p.LeaderRecoveryState != 0,
	}
	for _, member := range p.NewEpochISR {
		c.ISR = append(c.ISR, metadata.BrokerID(member.BrokerID))
		c.MemberEpochs = append(c.MemberEpochs, metadata.BrokerEpoch(member.BrokerEpoch))
	}
	return c
}

func encodeResult(partition int32, r peer.ISRResult) kmsg.AlterPartitionResponseTopicPartition {
	return kmsg.AlterPartitionResponseTopicPartition{
		Partition:           partition,
		ErrorCode:           api.Code(r.Err),
		LeaderID:            int32(r.Leader),
		LeaderEpoch:         int32(r.LeaderEpoch),
		ISR:                 wireIDs(r.ISR),
		LeaderRecoveryState: recoveryState(r.Recovering),
		PartitionEpoch:      r.PartitionEpoch,
	}
}

func decodeResult(p kmsg.AlterPartitionResponseTopicPartition) peer.ISRResult {
	return peer.ISRResult{Err: api.Error(p.ErrorCode), Leadership: metadata.Leadership{
		Leader:         metadata.BrokerID(p.LeaderID),
		ISR:            brokerIDs(p.ISR),
		LeaderEpoch:    storage.LeaderEpoch(p.LeaderEpoch),
		PartitionEpoch: p.PartitionEpoch,
		Recovering:     p.LeaderRecoveryState != 0,
	}}
}

func (c *conn) ControlledShutdown(ctx context.Context, from peer.Sender) ([]storage.TopicPartition, error) {
	req := &kmsg.ControlledShutdownRequest{Version: controlledShutdownVersion, BrokerID: int32(from.ID), BrokerEpoch: int64(from.Epoch)}
	resp := kmsg.NewPtrControlledShutdownResponse()
	if err := c.control(ctx, req, resp, &resp.ErrorCode); err != nil {
		return nil, err
	}
	var remaining []storage.TopicPartition
	for _, p := range resp.PartitionsRemaining {
		remaining = append(remaining, storage.TopicPartition{Topic: p.Topic, Partition: p.Partition})
	}
	return remaining, nil
}

func (s *server) controlledShutdown(ctx context.Context, req *kmsg.ControlledShutdownRequest, resp *kmsg.ControlledShutdownResponse) error {
	remaining, err := s.local().ControlledShutdown(ctx, decodeSender(req.BrokerID, req.BrokerEpoch))
	for _, tp := range remaining {
		resp.PartitionsRemaining = append(resp.PartitionsRemaining,
			kmsg.ControlledShutdownResponsePartitionsRemaining{Topic: tp.Topic, Partition: tp.Partition})
	}
	return err
}

func (c *conn) AllocateProducerIDs(ctx context.Context, from peer.Sender) (peer.ProducerIDs, error) {
	req := &kmsg.AllocateProducerIDsRequest{Version: allocateProducerIDsVersion, BrokerID: int32(from.ID), BrokerEpoch: int64(from.Epoch)}
	resp := kmsg.NewPtrAllocateProducerIDsResponse()
	if err := c.control(ctx, req, resp, &resp.ErrorCode); err != nil {
		return peer.ProducerIDs{}, err
	}
	if resp.ProducerIDStart < 0 || resp.ProducerIDLen <= 0 {
		return peer.ProducerIDs{}, fmt.Errorf("broker %d allocated %d producer ids from %d", c.to.ID, resp.ProducerIDLen, resp.ProducerIDStart)
	}
	return peer.ProducerIDs{First: resp.ProducerIDStart, Count: resp.ProducerIDLen}, nil
}

func (s *server) allocateProducerIDs(ctx context.Context, req *kmsg.AllocateProducerIDsRequest, resp *kmsg.AllocateProducerIDsResponse) error {
	block, err := s.local().AllocateProducerIDs(ctx, decodeSender(req.BrokerID, req.BrokerEpoch))
	resp.ProducerIDStart, resp.ProducerIDLen = block.First, block.Count
	return err
}
