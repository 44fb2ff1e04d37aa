package controller

import (
	"maps"
	"slices"

	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// maxAssignmentBytes keeps the write of a topic's node within coordination.PortableLimits. One that failed would end the term.
const maxAssignmentBytes = 999_000

// Reassign starts moving partitions to their targets, in place of any move under way. A nil target cancels.
func (s *State) Reassign(targets map[storage.TopicPartition][]metadata.BrokerID) map[storage.TopicPartition]error {
	s.tap.Note("Reassign", targets)
	results := make(map[storage.TopicPartition]error, len(targets))
	sizes := map[*topic]int{}
	for _, tp := range slices.SortedFunc(maps.Keys(targets), storage.TopicPartition.Compare) {
		results[tp] = s.startMove(tp, targets[tp], sizes)
	}
	return results
}

// startMove keeps in sizes how large the topics' nodes are to be.
func (s *State) startMove(tp storage.TopicPartition, target brokerIDs, sizes map[*topic]int) error {
	p := s.topic(tp.Topic).partition(tp.Partition)
	if p == nil {
		return refusal.UnknownTopic.Because("The partition does not exist.")
	}
	origin := without(p.Replicas, p.Adding)
	if target == nil {
		if !p.Moving() {
			return refusal.NoReassignmentInProgress
		}
		target = origin
	}
	if len(target) == 0 {
		return refusal.InvalidAssignment.Because("The new replica list of %s is empty.", tp)
	}
	for i, id := range target {
		if slices.Contains(target[:i], id) {
			return refusal.InvalidAssignment.Because("The new replica list of %s names broker %d twice.", tp, id)
		}
		if !p.hosts(id) && s.broker(id) == nil {
			return refusal.InvalidAssignment.Because("The new replica list of %s adds broker %d, which is not live.", tp, id)
		}
	}
	next := metadata.Assignment{Adding: without(target, origin), Removing: without(origin, target)}
	next.Replicas = slices.Concat(target, next.Removing)
	if p.stored() && len(within(p.ISR, next.Replicas)) == 0 {
		return refusal.InvalidAssignment.Because(
			"Only brokers %v hold all of %s, and this would drop them: wait until another replica is in sync.", p.ISR, tp)
	}
	if sizes[p.topic] == 0 {
		for _, other := range p.topic.partitions {
			sizes[p.topic] += znode.AssignmentBytes(other.Assignment)
		}
	}
	growth := znode.AssignmentBytes(next) - znode.AssignmentBytes(p.Assignment)
	if growth > 0 && sizes[p.topic]+growth > maxAssignmentBytes {
		return refusal.PolicyViolation.Because("The assignment of %s would be too large to store: move fewer of its partitions at a time.", tp.Topic)
	}
	sizes[p.topic] += growth
	s.assign(p, next)
	s.settle(p)
	return nil
}

// finishMove drops the old replicas once all the new ones are in sync.
func (s *State) finishMove(p *partition) {
	if !p.Moving() {
		return
	}
	target := without(p.Replicas, p.Removing)
	if len(without(target, within(p.ISR, s.fit(p)))) == 0 {
		s.assign(p, metadata.Assignment{Replicas: target})
	}
}

// assign gives p new replicas under a new leader epoch, which is what makes brokers take notice.
func (s *State) assign(p *partition, next metadata.Assignment) {
	s.drop(p, without(p.Replicas, next.Replicas), true)
	for _, id := range without(next.Replicas, p.Replicas) {
		p.setDoubt(id, s.doubtOnArrival(p, id))
	}
	p.Assignment, p.topic.unsaved = next, true
	s.command(p)
	if p.stored() {
		leader, isr := s.choose(p)
		s.appoint(p, leader, isr)
	}
}

// Reassignments lists the moves under way.
func (s *State) Reassignments() map[storage.TopicPartition]metadata.Assignment {
	moves := map[storage.TopicPartition]metadata.Assignment{}
	for p := range s.partitions() {
		if p.Moving() {
			moves[p.id] = p.Assignment
		}
	}
	return moves
}
