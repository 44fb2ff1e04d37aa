package controller

import (
	"errors"
	"maps"
	"slices"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// A Delivery brings one broker up to date. A broker has at most one on its way, and whatever changes
// meanwhile goes into the next, so a slow broker builds no queue.
//
// The commands go in this order: a broker takes a role before its image sends clients to it.
type Delivery struct {
	To       metadata.Broker
	ToKafka  bool
	Roles    peer.LeaderAndISR
	Metadata peer.UpdateMetadata
	Stops    peer.StopReplica
}

func (s *State) deliver(b *broker) Delivery {
	fence := peer.Fence{Controller: s.self, ControllerEpoch: s.epoch, BrokerEpoch: b.Epoch}
	live := make([]metadata.Broker, len(s.brokers))
	for i, other := range s.brokers {
		live[i] = other.Broker
	}
	d := Delivery{
		To:       b.Broker,
		ToKafka:  b.IsKafka(),
		Roles:    peer.LeaderAndISR{Fence: fence, Full: b.sent == 0, Leaders: live},
		Metadata: peer.UpdateMetadata{Fence: fence, Delta: metadata.Delta{Controller: s.self, Brokers: live, Full: b.sent == 0, Deleted: b.forget}},
		Stops:    peer.StopReplica{Fence: fence},
	}
	for _, t := range s.topics {
		if t.changed <= b.sent {
			continue
		}
		for _, p := range t.partitions {
			if p.changed > b.sent {
				s.addToDelivery(&d, b, p)
			}
		}
	}
	for _, tp := range slices.SortedFunc(maps.Keys(b.dropped), storage.TopicPartition.Compare) {
		stop := peer.Stop{ID: tp, LeaderEpoch: peer.TopicDeleted, Delete: b.dropped[tp]}
		if p := s.topic(tp.Topic).partition(tp.Partition); p != nil {
			if p.hosts(b.ID) {
				continue // It has been assigned again since.
			}
			stop.LeaderEpoch = p.LeaderEpoch
		}
		d.Stops.Partitions = append(d.Stops.Partitions, stop)
	}
	clear(b.dropped)
	b.forget, b.sent, b.busy = nil, s.revision, true
	return d
}

func (s *State) addToDelivery(d *Delivery, b *broker, p *partition) {
	if p.topic.deleting {
		d.Metadata.Deleted = append(d.Metadata.Deleted, p.id)
		if p.hosts(b.ID) && p.doubts[b.ID] != deleted {
			d.Stops.Partitions = append(d.Stops.Partitions, peer.Stop{ID: p.id, LeaderEpoch: peer.TopicDeleted, Delete: true})
		}
		return
	}
	state := metadata.PartitionState{ID: p.id, TopicID: p.topic.id, Partition: metadata.Partition{
		Assignment: p.Assignment, Leadership: p.Leadership,
		Offline: filter(p.Replicas, func(id metadata.BrokerID) bool { return s.broker(id) == nil || p.doubts[id] >= diskFailed }),
	}}
	d.Metadata.Partitions = append(d.Metadata.Partitions, state)
	switch {
	case p.roleChanged <= b.sent || !p.hosts(b.ID):
	case !p.stored() && b.IsKafka(): // It fails a whole request that has a role without a leader epoch.
	case b.stopping && !p.InSync(b.ID):
		d.Stops.Partitions = append(d.Stops.Partitions, peer.Stop{ID: p.id, LeaderEpoch: p.LeaderEpoch})
	default:
		d.Roles.Partitions = append(d.Roles.Partitions, peer.Role{PartitionState: state, New: !p.stored()})
	}
}

// Delivered takes a broker's answers to the roles and the stops of d.
func (s *State) Delivered(d Delivery, roles, stops peer.Failures) {
	s.tap.Note("Delivered", d, roles, stops)
	b := s.broker(d.To.ID)
	if b == nil || b.Epoch != d.Roles.BrokerEpoch {
		return
	}
	b.busy = false
	for _, role := range d.Roles.Partitions {
		if p := s.byID[role.TopicID].partition(role.ID.Partition); p != nil && p.hosts(b.ID) {
			s.roleAnswered(p, b.ID, role, roles[role.ID])
		}
	}

	var emptied []*topic
	for _, stop := range d.Stops.Partitions {
		t := s.topic(stop.ID.Topic)
		if t == nil || !t.deleting || !stop.Delete || int(stop.ID.Partition) >= len(t.partitions) {
			continue
		}
		outcome := deleted
		if stops[stop.ID] != nil {
			outcome = diskFailed
		}
		t.partitions[stop.ID.Partition].setDoubt(b.ID, outcome)
		if len(emptied) == 0 || emptied[len(emptied)-1] != t {
			emptied = append(emptied, t)
		}
	}
	for _, t := range emptied {
		if s.byID[t.id] == t {
			s.finishDeletion(t)
		}
	}
}

func (s *State) roleAnswered(p *partition, id metadata.BrokerID, role peer.Role, err error) {
	current := role.LeaderEpoch == p.LeaderEpoch
	was := p.doubts[id]
	now := was
	switch {
	case errors.Is(err, refusal.LogLost):
		if current && p.InSync(id) {
			now = logLost
		} else if current {
			s.command(p) // Its leader has dropped it since, so with a fresh role it may start an empty log.
		}
	case errors.Is(err, refusal.StaleControllerEpoch):
		// The replica knows a later epoch, so there is a later controller.
	case err != nil:
		now = diskFailed
	case was == unprepared, was == onTrial && current:
		now = none
	case was == diskFailed && p.InSync(id):
		now = restarted
	case was == diskFailed:
		now = none
	}
	if now == was {
		return
	}
	p.setDoubt(id, now)
	if max(was, now) >= diskFailed {
		s.announce(p)
	}
	s.settle(p)
}
