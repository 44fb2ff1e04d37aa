package interbroker

import (
	"slices"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// The versions that Kafka 3.9 sends without asking which are served.
const (
	leaderAndISRVersion        = 7
	stopReplicaVersion         = 4
	updateMetadataVersion      = 8
	controlledShutdownVersion  = 3
	alterPartitionVersion      = 3
	allocateProducerIDsVersion = 0
	fetchVersion               = 17
	listOffsetsVersion         = 7
)

// The values of a command's Type.
const (
	incrementalCommand = 1
	fullCommand        = 2
)

func commandType(full bool) int8 {
	if full {
		return fullCommand
	}
	return incrementalCommand
}

// recoveryState is Kafka's leader recovery state.
func recoveryState(recovering bool) int8 {
	if recovering {
		return 1
	}
	return 0
}

// A partitionKey names a partition in the messages that know topics by id alone.
type partitionKey struct {
	topic     storage.TopicID
	partition int32
}

func convertIDs[To, From ~int32](ids []From) []To {
	if len(ids) == 0 {
		return nil
	}
	converted := make([]To, len(ids))
	for i, id := range ids {
		converted[i] = To(id)
	}
	return converted
}

func wireIDs(ids []metadata.BrokerID) []int32   { return convertIDs[int32](ids) }
func brokerIDs(ids []int32) []metadata.BrokerID { return convertIDs[metadata.BrokerID](ids) }

// byTopic gathers items that share a topic, in the order in which the topics first appear.
func byTopic[Item any, Topic comparable](items []Item, topic func(Item) Topic) [][]Item {
	var groups [][]Item
	index := make(map[Topic]int)
	for _, item := range items {
		i, ok := index[topic(item)]
		if !ok {
			i, index[topic(item)] = len(groups), len(groups)
			groups = append(groups, nil)
		}
		groups[i] = append(groups[i], item)
	}
	return groups
}

func decodeFence(controller, controllerEpoch int32, brokerEpoch int64, kraft bool) (peer.Fence, error) {
	if kraft {
		return peer.Fence{}, refusal.InvalidRequest.Because("the sender is a KRaft controller, and Klamm can't take part in a migration to KRaft")
	}
	return peer.Fence{
		Controller:      metadata.BrokerID(controller),
		ControllerEpoch: metadata.ControllerEpoch(controllerEpoch),
		BrokerEpoch:     metadata.BrokerEpoch(brokerEpoch),
	}, nil
}

// decodePartition checks a name that is about to become a folder's, and a number that will index a slice.
func decodePartition(topic string, partition int32) (storage.TopicPartition, error) {
	illegal := func(b byte) bool {
		return (b < 'a' || b > 'z') && (b < 'A' || b > 'Z') && (b < '0' || b > '9') && b != '.' && b != '_' && b != '-'
	}
	if topic == "" || topic == "." || topic == ".." || len(topic) > 249 || slices.ContainsFunc([]byte(topic), illegal) || partition < 0 {
		return storage.TopicPartition{}, refusal.InvalidRequest.Because("there can be no partition %d of a topic %.300q", partition, topic)
	}
	return storage.TopicPartition{Topic: topic, Partition: partition}, nil
}

// outcomes gathers the answers to a command. Each partition counts as failed until it is answered,
// so that a reply which leaves one out is never taken for success.
type outcomes[Key comparable] struct {
	unanswered map[Key]storage.TopicPartition
	failures   peer.Failures
}

func newOutcomes[Key comparable](size int) outcomes[Key] {
	return outcomes[Key]{unanswered: make(map[Key]storage.TopicPartition, size), failures: peer.Failures{}}
}

func (o outcomes[Key]) answer(key Key, code int16) {
	if tp, ok := o.unanswered[key]; ok && code != 0 {
		o.failures[tp] = api.Error(code)
	}
	delete(o.unanswered, key)
}

func (o outcomes[Key]) result() peer.Failures {
	for _, tp := range o.unanswered {
		o.failures[tp] = errUnanswered
	}
	return o.failures
}
