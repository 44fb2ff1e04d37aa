package metadata

import (
	"cmp"
	"maps"
	"slices"

	"github.com/klamm/klamm/storage"
)

// An Image is the cluster as one broker knew it at one moment. It never changes.
type Image struct {
	ClusterID  string
	Controller BrokerID
	// Brokers are the live ones, in order of id.
	Brokers []Broker

	topics map[string]*Topic
	names  map[storage.TopicID]string
}

// Broker returns a live broker.
func (im *Image) Broker(id BrokerID) (Broker, bool) {
	i, ok := slices.BinarySearchFunc(im.Brokers, id, func(b Broker, id BrokerID) int { return cmp.Compare(b.ID, id) })
	if !ok {
		return Broker{}, false
	}
	return im.Brokers[i], true
}

// Topic returns nil if there is no such topic.
func (im *Image) Topic(name string) *Topic { return im.topics[name] }

// TopicByID returns nil if there is no such topic.
func (im *Image) TopicByID(id storage.TopicID) *Topic { return im.topics[im.names[id]] }

// Topics returns every topic, in order of name.
func (im *Image) Topics() []*Topic {
	return slices.SortedFunc(maps.Values(im.topics), func(a, b *Topic) int { return cmp.Compare(a.Name, b.Name) })
}

// Partition returns nil if there is no such partition.
func (im *Image) Partition(tp storage.TopicPartition) *Partition {
	t := im.topics[tp.Topic]
	if t == nil || tp.Partition < 0 || int(tp.Partition) >= len(t.Partitions) {
		return nil
	}
	return &t.Partitions[tp.Partition]
}

// PartitionState is a Partition with its name, as the controller sends it.
type PartitionState struct {
	ID      storage.TopicPartition
	TopicID storage.TopicID
	Partition
}

// A Delta is the difference between two images.
type Delta struct {
	Controller BrokerID
	// Brokers lists every live broker, changed or not.
	Brokers []Broker
	// Full says that topics which Partitions doesn't mention are gone.
	Full       bool
	Partitions []PartitionState
	// Deleted lists the partitions of topics that are gone.
	Deleted []storage.TopicPartition
}

// Apply returns the image that follows from im and d. Topics that d doesn't touch are shared.
func (im *Image) Apply(d Delta) *Image {
	next := &Image{ClusterID: im.ClusterID, Controller: d.Controller, topics: im.topics, names: im.names}
	next.Brokers = slices.SortedFunc(slices.Values(d.Brokers), func(a, b Broker) int { return cmp.Compare(a.ID, b.ID) })
	switch {
	case d.Full || im.topics == nil:
		next.topics, next.names = map[string]*Topic{}, map[storage.TopicID]string{}
	case len(d.Partitions)+len(d.Deleted) > 0:
		next.topics, next.names = maps.Clone(im.topics), maps.Clone(im.names)
	}
	for _, tp := range d.Deleted {
		next.drop(tp.Topic)
	}
	for _, p := range d.Partitions {
		t := next.writable(im, p.ID.Topic, p.TopicID)
		for len(t.Partitions) <= int(p.ID.Partition) {
			t.Partitions = append(t.Partitions, Partition{Leadership: Leadership{Leader: NoBroker, LeaderEpoch: storage.NoEpoch}})
		}
		t.Partitions[p.ID.Partition] = p.Partition
	}
	return next
}

func (im *Image) drop(name string) {
	if t := im.topics[name]; t != nil {
		delete(im.names, t.ID)
		delete(im.topics, name)
	}
}

// writable returns a topic of im that is not shared with prev.
func (im *Image) writable(prev *Image, name string, id storage.TopicID) *Topic {
	t := im.topics[name]
	switch {
	case t == nil || t.ID != id:
		im.drop(name)
		t = &Topic{Name: name, ID: id}
	case t == prev.topics[name]:
		t = &Topic{Name: name, ID: id, Partitions: slices.Clone(t.Partitions)}
	default:
		return t
	}
	im.topics[name], im.names[id] = t, name
	return t
}
