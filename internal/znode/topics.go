package znode

import (
	"encoding/json"
	"errors"
	"fmt"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

type replicaLists = map[int][]metadata.BrokerID

type topicNode struct {
	Version    int             `json:"version"`
	ID         storage.TopicID `json:"topic_id"`
	Partitions replicaLists    `json:"partitions"`
	Adding     replicaLists    `json:"adding_replicas"`
	Removing   replicaLists    `json:"removing_replicas"`
}

// EncodeTopic returns the content of a Topic node.
func EncodeTopic(id storage.TopicID, partitions []metadata.Assignment) []byte {
	node := topicNode{Version: 3, ID: id, Partitions: replicaLists{}, Adding: replicaLists{}, Removing: replicaLists{}}
	for i, a := range partitions {
		node.Partitions[i] = a.Replicas
		if len(a.Adding) > 0 {
			node.Adding[i] = a.Adding
		}
		if len(a.Removing) > 0 {
			node.Removing[i] = a.Removing
		}
	}
	return encode(node)
}

// AssignmentBytes returns the most that one partition takes of a Topic node.
func AssignmentBytes(a metadata.Assignment) (n int) {
	for _, list := range [][]metadata.BrokerID{a.Replicas, a.Adding, a.Removing} {
		if len(list) > 0 {
			n += len(`"29999":,`) + len(encode(list))
		}
	}
	return n
}

// DecodeTopic reads a Topic node. The id is zero if the node was written before topics had ids.
func DecodeTopic(data []byte) (storage.TopicID, []metadata.Assignment, error) {
	var node topicNode
	if err := json.Unmarshal(data, &node); err != nil {
		return storage.TopicID{}, nil, err
	}
	if len(node.Partitions) == 0 {
		return storage.TopicID{}, nil, errors.New("it lists no partitions")
	}
	partitions := make([]metadata.Assignment, len(node.Partitions))
	for i := range partitions {
		if len(node.Partitions[i]) == 0 {
			return storage.TopicID{}, nil, fmt.Errorf("partition %d has no replicas", i)
		}
		partitions[i] = metadata.Assignment{Replicas: node.Partitions[i], Adding: node.Adding[i], Removing: node.Removing[i]}
	}
	return node.ID, partitions, nil
}

type stateNode struct {
	ControllerEpoch metadata.ControllerEpoch `json:"controller_epoch"`
	Leader          metadata.BrokerID        `json:"leader"`
	Version         int                      `json:"version"`
	LeaderEpoch     storage.LeaderEpoch      `json:"leader_epoch"`
	ISR             []metadata.BrokerID      `json:"isr"`
	Recovering      int                      `json:"leader_recovery_state,omitempty"`
	Unproven        bool                     `json:"klamm_unproven,omitempty"`
}

// A Leadership is the content of a State node.
type Leadership struct {
	metadata.Leadership
	// Unproven says that the ISR has members who have yet to show that they have their logs.
	Unproven bool
}

// EncodeState leaves out the partition epoch, which is the node's version.
func EncodeState(l Leadership) []byte {
	node := stateNode{Version: 1, Leader: l.Leader, LeaderEpoch: l.LeaderEpoch, ControllerEpoch: l.ControllerEpoch, ISR: l.ISR, Unproven: l.Unproven}
	if l.Recovering {
		node.Recovering = 1
	}
	return encode(node)
}

// DecodeState reads a State node.
func DecodeState(n coordination.Node) (Leadership, error) {
	var node stateNode
	if err := json.Unmarshal(n.Data, &node); err != nil {
		return Leadership{}, err
	}
	if len(node.ISR) == 0 {
		return Leadership{}, errors.New("it has no ISR")
	}
	return Leadership{Unproven: node.Unproven, Leadership: metadata.Leadership{
		Leader: node.Leader, ISR: node.ISR, LeaderEpoch: node.LeaderEpoch, PartitionEpoch: n.Version,
		ControllerEpoch: node.ControllerEpoch, Recovering: node.Recovering != 0,
	}}, nil
}
