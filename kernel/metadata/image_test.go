package metadata

import (
	"testing"

	"github.com/klamm/klamm/storage"
)

func led(topic string, id byte, number int32, leader BrokerID) PartitionState {
	return PartitionState{
		ID: storage.TopicPartition{Topic: topic, Partition: number}, TopicID: storage.TopicID{id},
		Partition: Partition{Leadership: Leadership{Leader: leader}},
	}
}

func TestApplyLeavesTheOldImageAlone(t *testing.T) {
	old := new(Image).Apply(Delta{Partitions: []PartitionState{led("a", 1, 0, 1), led("a", 1, 1, 1), led("b", 2, 0, 1), led("c", 3, 0, 1)}})
	next := old.Apply(Delta{
		Partitions: []PartitionState{led("a", 1, 1, 2), led("b", 9, 1, 2)},
		Deleted:    []storage.TopicPartition{{Topic: "c"}},
	})

	if old.Topic("a").Partitions[1].Leader != 1 || old.TopicByID(storage.TopicID{2}) == nil || old.Topic("c") == nil {
		t.Error("the old image has changed")
	}
	if a := next.Topic("a").Partitions; a[0].Leader != 1 || a[1].Leader != 2 {
		t.Errorf("a changed topic is %+v", a)
	}
	if b := next.TopicByID(storage.TopicID{9}); next.TopicByID(storage.TopicID{2}) != nil || b.Partitions[0].Leader != NoBroker {
		t.Errorf("a topic made anew is %+v", b)
	}
	if next.Topic("c") != nil || len(next.Apply(Delta{Full: true}).Topics()) > 0 {
		t.Error("topics that are gone remain")
	}
}
