package interbroker

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

const (
	// leaderOfDeleted is the leader by which the request says that a partition is gone.
	leaderOfDeleted = -2
	// typeTag holds the command's Type, which kmsg doesn't know.
	typeTag = 0
	// maxImagePartitions bounds what one request can make an image allocate: a partition's number
	// implies all those below it.
	maxImagePartitions = 1 << 20

	plaintext = "PLAINTEXT"
)

// securityProtocols are indexed by their number on the wire.
var securityProtocols = [...]string{plaintext, "SSL", "SASL_PLAINTEXT", "SASL_SSL"}

// UpdateMetadata carries neither a reassignment's adding and removing replicas nor Recovering.
func (c *conn) UpdateMetadata(ctx context.Context, command peer.UpdateMetadata) error {
	if recreatesTopic(command.Delta) {
		// Given both at once, Kafka would forget the new topic's id along with the old topic.
		deletion := command
		deletion.Full, deletion.Partitions, command.Deleted = false, nil, nil
		if err := c.UpdateMetadata(ctx, deletion); err != nil {
			return err
		}
	}
	req := &kmsg.UpdateMetadataRequest{
		Version:         updateMetadataVersion,
		ControllerID:    int32(command.Fence.Controller),
		ControllerEpoch: int32(command.Fence.ControllerEpoch),
		BrokerEpoch:     int64(command.Fence.BrokerEpoch),
	}
	req.UnknownTags.Set(typeTag, []byte{byte(commandType(command.Full))})
	for _, broker := range command.Brokers {
		req.LiveBrokers = append(req.LiveBrokers, encodeBroker(broker))
	}
	for _, deleted := range byTopic(command.Deleted, func(tp storage.TopicPartition) string { return tp.Topic }) {
		topic := kmsg.UpdateMetadataRequestTopicState{Topic: deleted[0].Topic}
		for _, tp := range deleted {
			topic.PartitionStates = append(topic.PartitionStates, kmsg.UpdateMetadataRequestTopicPartition{Partition: tp.Partition, Leader: leaderOfDeleted})
		}
		req.TopicStates = append(req.TopicStates, topic)
	}
	for _, states := range byTopic(command.Partitions, func(p metadata.PartitionState) string { return p.ID.Topic }) {
		topic := kmsg.UpdateMetadataRequestTopicState{Topic: states[0].ID.Topic, TopicID: states[0].TopicID}
		for _, state := range states {
			topic.PartitionStates = append(topic.PartitionStates, encodeState(state))
		}
		req.TopicStates = append(req.TopicStates, topic)
	}
	resp := kmsg.NewPtrUpdateMetadataResponse()
	return c.control(ctx, req, resp, &resp.ErrorCode)
}

func recreatesTopic(d metadata.Delta) bool {
	deleted := make(map[string]bool)
	for _, tp := range d.Deleted {
		deleted[tp.Topic] = true
	}
	return slices.ContainsFunc(d.Partitions, func(p metadata.PartitionState) bool { return deleted[p.ID.Topic] })
}

func (s *server) updateMetadata(ctx context.Context, req *kmsg.UpdateMetadataRequest, _ *kmsg.UpdateMetadataResponse) error {
	fence, err := decodeFence(req.ControllerID, req.ControllerEpoch, req.BrokerEpoch, req.IsKRaftController)
	if err != nil {
		return err
	}
	delta := metadata.Delta{Controller: fence.Controller}
	req.UnknownTags.Each(func(tag uint32, value []byte) {
		if tag == typeTag {
			delta.Full = slices.Equal(value, []byte{fullCommand})
		}
	})
	for _, live := range req.LiveBrokers {
		broker, err := decodeBroker(live)
		if err != nil {
			return err
		}
		delta.Brokers = append(delta.Brokers, broker)
	}
	implied := 0
	for _, topic := range req.TopicStates {
		highest := int32(0)
		for _, p := range topic.PartitionStates {
			tp, err := decodePartition(topic.Topic, p.Partition)
			if err != nil {
				return err
			}
			if p.Leader == leaderOfDeleted {
				delta.Deleted = append(delta.Deleted, tp)
				continue
			}
			highest = max(highest, p.Partition)
			delta.Partitions = append(delta.Partitions, decodeState(tp, topic.TopicID, p))
		}
		if implied += int(highest) + 1; implied > maxImagePartitions {
			return refusal.InvalidRequest.Because("it implies more than %d partitions", maxImagePartitions)
		}
	}
	return s.local().UpdateMetadata(ctx, peer.UpdateMetadata{Fence: fence, Delta: delta})
}

func encodeBroker(b metadata.Broker) kmsg.UpdateMetadataRequestLiveBroker {
	live := kmsg.UpdateMetadataRequestLiveBroker{ID: int32(b.ID)}
	if b.Rack != "" {
		live.Rack = &b.Rack
	}
	for _, e := range b.Endpoints {
		live.Endpoints = append(live.Endpoints, kmsg.UpdateMetadataRequestLiveBrokerEndpoint{
			Host: e.Host, Port: e.Port, ListenerName: e.Listener,
			SecurityProtocol: int16(slices.Index(securityProtocols[:], e.Protocol)),
		})
	}
	return live
}

func decodeBroker(live kmsg.UpdateMetadataRequestLiveBroker) (metadata.Broker, error) {
	b := metadata.Broker{ID: metadata.BrokerID(live.ID)}
	if live.Rack != nil {
		b.Rack = *live.Rack
	}
	for _, e := range live.Endpoints {
		if e.SecurityProtocol < 0 || int(e.SecurityProtocol) >= len(securityProtocols) {
			return b, refusal.InvalidRequest.Because("broker %d has the unknown security protocol %d", live.ID, e.SecurityProtocol)
		}
		b.Endpoints = append(b.Endpoints, metadata.Endpoint{
			Listener: e.ListenerName, Protocol: securityProtocols[e.SecurityProtocol], Host: e.Host, Port: e.Port,
		})
	}
	return b, nil
}

func encodeState(p metadata.PartitionState) kmsg.UpdateMetadataRequestTopicPartition {
	return kmsg.UpdateMetadataRequestTopicPartition{
		Partition:       p.ID.Partition,
		ControllerEpoch: int32(p.ControllerEpoch),
		Leader:          int32(p.Leader),
		LeaderEpoch:     int32(p.LeaderEpoch),
		ISR:             wireIDs(p.ISR),
		ZKVersion:       p.PartitionEpoch,
		Replicas:        wireIDs(p.Replicas),
		OfflineReplicas: wireIDs(p.Offline),
	}
}

func decodeState(tp storage.TopicPartition, id storage.TopicID, p kmsg.UpdateMetadataRequestTopicPartition) metadata.PartitionState {
	state := metadata.PartitionState{ID: tp, TopicID: id}
	state.Replicas, state.Offline = brokerIDs(p.Replicas), brokerIDs(p.OfflineReplicas)
	state.Leadership = metadata.Leadership{
		Leader:          metadata.BrokerID(p.Leader),
		ISR:             brokerIDs(p.ISR),
		LeaderEpoch:     storage.LeaderEpoch(p.LeaderEpoch),
		PartitionEpoch:  p.ZKVersion,
		ControllerEpoch: metadata.ControllerEpoch(p.ControllerEpoch),
	}
	return state
}
