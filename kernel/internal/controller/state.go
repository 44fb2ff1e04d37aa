// Package controller decides who leads each partition.
//
// State is the decisions: it has no I/O, clock or goroutine. Each of its exported methods is an
// event, and Step returns the writes and commands that follow from the events so far. Controller
// is the driver that runs for office, feeds a State from the tree and carries out its steps.
package controller

import (
	"cmp"
	"iter"
	"slices"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/tap"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

// State is the cluster as one controller sees it during one term. It assumes that its writes succeed:
// if one doesn't, the term is over, and the next controller builds a new State from the tree.
type State struct {
	self  metadata.BrokerID
	epoch metadata.ControllerEpoch
	// unclean says whether a topic may be led by a replica that is not in sync.
	unclean func(topic string) bool
	// tap hears every event and every Output, which is all that a replay needs.
	tap tap.Tap

	brokers []*broker // in order of id
	topics  []*topic  // in order of name
	byID    map[storage.TopicID]*topic

	nextProducerID       int64
	producerBlockVersion int32

	// revision counts changes. A broker is sent whatever has changed since the revision that it was last sent.
	revision int64
	writes   [][]coordination.Op
}

type broker struct {
	znode.Registration
	stopping bool

	sent int64 // 0: nothing yet, so it needs everything
	busy bool  // a delivery is on its way
	// dropped holds the partitions that it must stop hosting, and whether to delete them.
	dropped map[storage.TopicPartition]bool
	// forget holds the partitions of topics that it must take out of its image.
	forget []storage.TopicPartition
}

type topic struct {
	name       string
	id         storage.TopicID
	version    int32
	partitions []*partition
	deleting   bool
	// unsaved says that the node is behind the assignments.
	unsaved bool
	changed int64
	// These say which nodes exist.
	hasConfig, hasPartitions bool
}

type partition struct {
	id    storage.TopicPartition
	topic *topic
	metadata.Assignment
	metadata.Leadership
	hasNode bool
	// overdue says that a tick has passed while it waited for its first election.
	overdue bool
	// doubts holds the replicas that can't simply be relied on.
	doubts map[metadata.BrokerID]doubt
	// roleChanged is the revision of the last change that replicas act on, and changed that of any change.
	roleChanged, changed int64
}

// A doubt is what stands between a replica and being relied on.
type doubt int8

const (
	none       doubt = iota
	unprepared       // the partition is new, and the replica has yet to confirm that it made a log
	restarted        // it is in the ISR, but has restarted since, and may have lost what it hadn't synced
	onTrial          // it restarted, was elected for want of a better one, and has yet to confirm that it has its log
	diskFailed       // its log can't be used
	logLost          // it is in the ISR, but has no log
	deleted          // the topic is being deleted, and this replica is gone
)

// NewState returns a controller that knows nothing yet. Tell it of the brokers first, then of the rest.
func NewState(self metadata.BrokerID, epoch metadata.ControllerEpoch, unclean func(topic string) bool, t tap.Tap) *State {
	t.Note("NewState", self, epoch, NewState) // Other packages can't name it.
	return &State{self: self, epoch: epoch, unclean: unclean, tap: t, byID: map[storage.TopicID]*topic{}, revision: 1}
}

// Output is what the driver must do, in this order.
type Output struct {
	// Writes go to the tree in order. Each group must be committed whole.
	Writes [][]coordination.Op
	// Deliveries may start once the writes are done. Each must be answered with Delivered,
	// or else be retried until its broker's registration goes.
	Deliveries []Delivery
}

// Step returns what follows from the events since the last Step.
func (s *State) Step() Output {
	// Assignments are saved after the leaderships, so the tree never has an ISR with a member that isn't assigned.
	for _, t := range s.topics {
		if t.unsaved {
			s.saveAssignments(t)
		}
	}
	out := Output{Writes: s.writes}
	s.writes = nil
	for _, b := range s.brokers {
		if !b.busy && b.sent < s.revision {
			out.Deliveries = append(out.Deliveries, s.deliver(b))
		}
	}
	s.tap.Note("Step", out)
	return out
}

// Discard removes a node that has been read and is of no further use.
func (s *State) Discard(path string) {
	s.tap.Note("Discard", path)
	s.write(coordination.Delete(path, coordination.AnyVersion))
}

func (s *State) write(ops ...coordination.Op) { s.writes = append(s.writes, ops) }

// announce has p sent to every broker's image.
func (s *State) announce(p *partition) {
	s.revision++
	p.changed, p.topic.changed = s.revision, s.revision
}

// command has p sent to its replicas too.
func (s *State) command(p *partition) {
	s.announce(p)
	p.roleChanged = s.revision
}

// broker returns nil unless the broker is registered.
func (s *State) broker(id metadata.BrokerID) *broker {
	i, ok := slices.BinarySearchFunc(s.brokers, id, func(b *broker, id metadata.BrokerID) int { return cmp.Compare(b.ID, id) })
	if !ok {
		return nil
	}
	return s.brokers[i]
}

func (s *State) findTopic(name string) (int, bool) {
	return slices.BinarySearchFunc(s.topics, name, func(t *topic, name string) int { return cmp.Compare(t.name, name) })
}

func (s *State) topic(name string) *topic {
	i, ok := s.findTopic(name)
	if !ok {
		return nil
	}
	return s.topics[i]
}

// partition returns nil for a topic that is nil or being deleted, too.
func (t *topic) partition(number int32) *partition {
	if t == nil || t.deleting || number < 0 || int(number) >= len(t.partitions) {
		return nil
	}
	return t.partitions[number]
}

// partitions goes through the topics that are not being deleted.
func (s *State) partitions() iter.Seq[*partition] {
	return func(yield func(*partition) bool) {
		for _, t := range s.topics {
			for _, p := range t.partitions {
				if !t.deleting && !yield(p) {
					return
				}
			}
		}
	}
}

// stored reports whether p has a state node, which is so from its first election on.
func (p *partition) stored() bool { return p.LeaderEpoch != storage.NoEpoch }

func (p *partition) hosts(id metadata.BrokerID) bool { return slices.Contains(p.Replicas, id) }

func (p *partition) setDoubt(id metadata.BrokerID, d doubt) {
	if d == none {
		if delete(p.doubts, id); len(p.doubts) == 0 {
			p.doubts = nil
		}
		return
	}
	if p.doubts == nil {
		p.doubts = map[metadata.BrokerID]doubt{}
	}
	p.doubts[id] = d
}

type brokerIDs = []metadata.BrokerID

func filter(ids brokerIDs, keep func(metadata.BrokerID) bool) brokerIDs {
	var kept brokerIDs
	for _, id := range ids {
		if keep(id) {
			kept = append(kept, id)
		}
	}
	return kept
}

func within(ids, allowed brokerIDs) brokerIDs {
	return filter(ids, func(id metadata.BrokerID) bool { return slices.Contains(allowed, id) })
}

func without(ids, banned brokerIDs) brokerIDs {
	return filter(ids, func(id metadata.BrokerID) bool { return !slices.Contains(banned, id) })
}

func sameSet(a, b brokerIDs) bool { return len(without(a, b))+len(without(b, a)) == 0 }
