package controller

import (
	"cmp"
	"slices"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// producerBlockSize is how many producer ids a broker is given at a time.
const producerBlockSize = 1000

// BrokersChanged takes the list of all registrations. A known id with a new epoch is a death and a birth.
func (s *State) BrokersChanged(registered []znode.Registration) {
	s.tap.Note("BrokersChanged", registered)
	var next []*broker
	var changed brokerIDs
	for _, r := range registered {
		b := s.broker(r.ID)
		if b == nil || b.Epoch != r.Epoch {
			b = &broker{Registration: r, dropped: map[storage.TopicPartition]bool{}}
			changed = append(changed, r.ID)
		}
		next = append(next, b)
	}
	for _, b := range s.brokers {
		if !slices.Contains(next, b) {
			changed = append(changed, b.ID)
		}
	}
	if len(changed) == 0 {
		return
	}
	slices.SortFunc(next, func(a, b *broker) int { return cmp.Compare(a.ID, b.ID) })
	s.brokers = next
	s.revision++

	for p := range s.partitions() {
		affected := within(p.Replicas, changed)
		for _, id := range affected {
			p.setDoubt(id, s.doubtOnArrival(p, id))
		}
		if len(affected) > 0 {
			s.announce(p)
			s.settle(p)
		}
	}
}

func (s *State) doubtOnArrival(p *partition, id metadata.BrokerID) doubt {
	switch {
	case s.broker(id) == nil:
		return none
	case !p.stored() && !s.broker(id).IsKafka():
		return unprepared
	case p.InSync(id) && !s.broker(id).StayedUp:
		return restarted
	default:
		return none
	}
}

// DiskFailed sends a broker all its roles again. Its answer says which replicas the disk took with it.
func (s *State) DiskFailed(id metadata.BrokerID) {
	s.tap.Note("DiskFailed", id)
	if b := s.broker(id); b != nil {
		b.sent = 0
	}
}

// Tick is the passing of some seconds. New partitions stop waiting for replicas that don't answer,
// and failed replicas are sent their commands again, since a disk that was full may have room by now.
func (s *State) Tick() {
	s.tap.Note("Tick")
	for _, t := range s.topics {
		for _, p := range t.partitions {
			if p.doubts == nil {
				continue
			}
			if !p.stored() && !t.deleting {
				if p.overdue {
					s.electFirst(p)
				}
				p.overdue = true
			}
			if slices.ContainsFunc(p.Replicas, func(id metadata.BrokerID) bool { return p.doubts[id] == diskFailed }) {
				s.command(p)
			}
		}
	}
}

func (s *State) sender(from peer.Sender) (*broker, error) {
	b := s.broker(from.ID)
	if b == nil || b.Epoch != from.Epoch {
		return nil, refusal.StaleBrokerEpoch
	}
	return b, nil
}

// ControlledShutdown takes a broker out of every leadership and ISR that can do without it.
// It returns the partitions that the broker still leads although another replica is live and may yet catch up.
func (s *State) ControlledShutdown(from peer.Sender) ([]storage.TopicPartition, error) {
	s.tap.Note("ControlledShutdown", from)
	b, err := s.sender(from)
	if err != nil {
		return nil, err
	}
	b.stopping = true
	var remaining []storage.TopicPartition
	for p := range s.partitions() {
		if !p.hosts(b.ID) {
			continue
		}
		s.settle(p)
		if p.Leader == b.ID && len(s.fit(p)) > 0 {
			remaining = append(remaining, p.id)
		}
	}
	return remaining, nil
}

// AlterPartition judges leaders' proposals.
func (s *State) AlterPartition(from peer.Sender, changes []peer.ISRChange) ([]peer.ISRResult, error) {
	s.tap.Note("AlterPartition", from, changes)
	if _, err := s.sender(from); err != nil {
		return nil, err
	}
	results := make([]peer.ISRResult, len(changes))
	for i, c := range changes {
		results[i].Leadership, results[i].Err = s.alterISR(from.ID, c)
	}
	return results, nil
}

func (s *State) alterISR(from metadata.BrokerID, c peer.ISRChange) (refused metadata.Leadership, err error) {
	t := s.byID[c.TopicID]
	p := t.partition(c.Partition)
	switch {
	case t == nil:
		return refused, refusal.UnknownTopicID
	case p == nil:
		return refused, refusal.UnknownTopic
	case c.LeaderEpoch > p.LeaderEpoch || c.PartitionEpoch > p.PartitionEpoch:
		return refused, refusal.NotController // The sender has heard from a later one.
	case c.LeaderEpoch < p.LeaderEpoch:
		return refused, refusal.FencedLeaderEpoch
	case sameSet(c.ISR, p.ISR) && c.Recovering == p.Recovering:
		return p.Leadership, nil // A retry whose first reply was lost.
	case c.PartitionEpoch < p.PartitionEpoch:
		s.command(p) // A proposal that the leader gave up on has landed, and nothing else would tell it.
		return refused, refusal.InvalidUpdateVersion
	case from != p.Leader || !slices.Contains(c.ISR, from) || len(within(p.Replicas, c.ISR)) != len(c.ISR),
		c.Recovering && (len(c.ISR) > 1 || !p.Recovering):
		return refused, refusal.InvalidRequest
	}
	for i, id := range c.ISR {
		if p.InSync(id) {
			continue
		}
		// What a follower fetched before it restarted says nothing about what it has now.
		if !s.sound(p, id) || !s.staying(id) || i < len(c.MemberEpochs) && c.MemberEpochs[i] >= 0 && c.MemberEpochs[i] != s.broker(id).Epoch {
			return refused, refusal.IneligibleReplica
		}
	}

	next := p.Leadership
	next.ISR, next.Recovering = c.ISR, c.Recovering
	for _, id := range without(p.Replicas, c.ISR) {
		if d := p.doubts[id]; d == restarted || d == logLost {
			p.setDoubt(id, none)
		}
	}
	if p.doubts[from] == onTrial { // It leads, so it has its log.
		p.setDoubt(from, none)
	}
	s.store(p, next) // Only now, or the node would speak of doubts that are over.
	accepted := p.Leadership
	s.settle(p)
	return accepted, nil
}

// ProducerBlockRead takes the first producer id that is free, and the version of the node that says so.
func (s *State) ProducerBlockRead(next int64, version int32) {
	s.tap.Note("ProducerBlockRead", next, version)
	s.nextProducerID, s.producerBlockVersion = next, version
}

// AllocateProducerIDs gives a broker the next block.
func (s *State) AllocateProducerIDs(from peer.Sender) (peer.ProducerIDs, error) {
	s.tap.Note("AllocateProducerIDs", from)
	if _, err := s.sender(from); err != nil {
		return peer.ProducerIDs{}, err
	}
	first := s.nextProducerID
	s.nextProducerID += producerBlockSize
	s.write(coordination.Set(znode.ProducerBlock, znode.EncodeProducerBlock(from.ID, first, s.nextProducerID-1), s.producerBlockVersion))
	s.producerBlockVersion++
	return peer.ProducerIDs{First: first, Count: producerBlockSize}, nil
}
