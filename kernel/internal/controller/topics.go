package controller

import (
	"slices"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

// StoredTopic is what the tree says of a topic.
type StoredTopic struct {
	Name       string
	ID         storage.TopicID
	Version    int32
	Partitions []StoredPartition
	// Deleting says that the topic is marked for deletion.
	Deleting bool
	// HasConfig and HasPartitions say whether those nodes exist, and HasID whether ID came from the tree.
	HasConfig, HasPartitions, HasID bool
}

// StoredPartition is what the tree says of a partition.
type StoredPartition struct {
	metadata.Assignment
	// State is nil before the first election.
	State *znode.Leadership
	// Modified is the revision at which State was written.
	Modified int64
	HasNode  bool
}

// TopicRead takes a topic that is new to this controller, or has grown.
// The partitions that it knows already are its own to change, so it ignores what the tree says of them.
func (s *State) TopicRead(stored StoredTopic) {
	s.tap.Note("TopicRead", stored)
	i, known := s.findTopic(stored.Name)
	if !known {
		s.topics = slices.Insert(s.topics, i, &topic{
			name: stored.Name, id: stored.ID, unsaved: !stored.HasID, deleting: stored.Deleting,
			hasConfig: stored.HasConfig, hasPartitions: stored.HasPartitions,
		})
		s.byID[stored.ID] = s.topics[i]
	}
	t := s.topics[i]
	t.version = stored.Version
	for number := len(t.partitions); number < len(stored.Partitions); number++ {
		s.addPartition(t, stored.Partitions[number])
	}
}

func (s *State) addPartition(t *topic, stored StoredPartition) {
	p := &partition{
		id:    storage.TopicPartition{Topic: t.name, Partition: int32(len(t.partitions))},
		topic: t, Assignment: stored.Assignment, hasNode: stored.HasNode,
		Leadership: metadata.Leadership{Leader: metadata.NoBroker, LeaderEpoch: storage.NoEpoch, ControllerEpoch: s.epoch},
	}
	if stored.State != nil {
		p.Leadership = stored.State.Leadership
	}
	t.partitions = append(t.partitions, p)
	s.command(p)
	if t.deleting {
		return
	}
	for _, id := range p.Replicas {
		switch b := s.broker(id); {
		case b == nil:
		case p.InSync(id) && stored.State.Unproven:
			p.setDoubt(id, restarted)
		// It came back when no controller was looking. One that wrote the state afterwards may not have heard yet.
		case int64(b.Epoch) > stored.Modified, !b.Welcomed && !b.IsKafka():
			p.setDoubt(id, s.doubtOnArrival(p, id))
		}
	}
	s.settle(p)
}

func (s *State) saveAssignments(t *topic) {
	assignments := make([]metadata.Assignment, len(t.partitions))
	for i, p := range t.partitions {
		assignments[i] = p.Assignment
	}
	s.write(coordination.Set(znode.Topic(t.name), znode.EncodeTopic(t.id, assignments), t.version))
	t.version++
	t.unsaved = false
}

// Delete starts on a topic that is marked for deletion. The topic leaves the images at once,
// and the tree when every replica has confirmed that its log is gone.
func (s *State) Delete(name string) {
	s.tap.Note("Delete", name)
	t := s.topic(name)
	if t == nil || t.deleting {
		return
	}
	t.deleting = true
	for _, p := range t.partitions {
		p.doubts = nil
		s.command(p)
	}
}

func (s *State) finishDeletion(t *topic) {
	for _, p := range t.partitions {
		if slices.ContainsFunc(p.Replicas, func(id metadata.BrokerID) bool { return p.doubts[id] != deleted }) {
			return
		}
	}
	remove := func(path string) coordination.Op { return coordination.Delete(path, coordination.AnyVersion) }
	for _, p := range t.partitions {
		if p.stored() {
			s.write(remove(znode.State(p.id)))
		}
		if p.hasNode {
			s.write(remove(znode.Partition(p.id)))
		}
	}
	if t.hasPartitions {
		s.write(remove(znode.Partitions(t.name)))
	}
	// The mark goes with the topic, or it would fall on the next topic of that name.
	last := []coordination.Op{remove(znode.Topic(t.name)), remove(znode.Deletion(t.name))}
	if t.hasConfig {
		last = append(last, remove(znode.TopicConfig(t.name)))
	}
	s.write(last...)
	s.forget(t)
}

// TopicVanished takes a topic whose node was removed by hand. Its replicas stop, and keep their logs.
func (s *State) TopicVanished(name string) {
	s.tap.Note("TopicVanished", name)
	t := s.topic(name)
	if t == nil {
		return
	}
	for _, p := range t.partitions {
		s.drop(p, p.Replicas, false)
	}
	s.forget(t)
}

func (s *State) forget(t *topic) {
	for _, b := range s.brokers {
		if t.deleting && b.sent >= t.changed {
			continue // It has been told.
		}
		for _, p := range t.partitions {
			b.forget = append(b.forget, p.id)
		}
	}
	s.revision++
	i, _ := s.findTopic(t.name)
	s.topics = slices.Delete(s.topics, i, i+1)
	delete(s.byID, t.id)
}

// drop has replicas told that they host p no longer. One that is down finds out from its first image.
func (s *State) drop(p *partition, replicas brokerIDs, deleteLog bool) {
	for _, id := range replicas {
		p.setDoubt(id, none)
		if b := s.broker(id); b != nil {
			b.dropped[p.id] = deleteLog
		}
	}
}
