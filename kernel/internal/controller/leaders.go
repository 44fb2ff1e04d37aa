package controller

import (
	"slices"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// settle brings p in line with what is known of its replicas. Every event ends here, for each partition that it touches.
func (s *State) settle(p *partition) {
	if !p.stored() {
		if !slices.ContainsFunc(p.Replicas, func(id metadata.BrokerID) bool { return p.doubts[id] == unprepared }) {
			s.electFirst(p)
		}
		return
	}
	leader, isr := s.choose(p)
	if leader == metadata.NoBroker && s.unclean(p.id.Topic) && s.electUnclean(p) {
		return
	}
	// A leader that restarted needs a new epoch: followers may hold records of the old one that it has lost.
	if leader != p.Leader || !sameSet(isr, p.ISR) || p.doubts[leader] == restarted {
		s.appoint(p, leader, isr)
	}
	s.finishMove(p)
}

// choose returns the leader and ISR that p should have. The ISR is never empty.
func (s *State) choose(p *partition) (metadata.BrokerID, brokerIDs) {
	isr := within(p.ISR, p.Replicas)
	if sound := filter(isr, func(id metadata.BrokerID) bool { return s.sound(p, id) }); len(sound) > 0 {
		if staying := filter(sound, s.staying); len(staying) > 0 {
			sound = staying
		}
		return p.pick(sound), sound
	}

	// No member has been up throughout. One that is back may lead, but the others keep their place until
	// it has shown that it has its log, since they may be the only ones who do.
	if isr = filter(isr, func(id metadata.BrokerID) bool { return p.doubts[id] != logLost }); len(isr) == 0 {
		isr = p.ISR
	}
	back := filter(isr, func(id metadata.BrokerID) bool { return p.doubts[id] == restarted || p.doubts[id] == onTrial })
	return p.pick(back), isr
}

// pick keeps the leader if it is a candidate, and otherwise takes the first in assignment order.
func (p *partition) pick(candidates brokerIDs) metadata.BrokerID {
	if slices.Contains(candidates, p.Leader) {
		return p.Leader
	}
	if ordered := within(p.Replicas, candidates); len(ordered) > 0 {
		return ordered[0]
	}
	return metadata.NoBroker
}

// sound reports whether a replica is live and has all that it ever had.
func (s *State) sound(p *partition, id metadata.BrokerID) bool {
	return s.broker(id) != nil && p.doubts[id] == none
}

func (s *State) staying(id metadata.BrokerID) bool {
	b := s.broker(id)
	return b != nil && !b.stopping
}

// fit returns the replicas that may be given more to do, in assignment order.
func (s *State) fit(p *partition) brokerIDs {
	return filter(p.Replicas, func(id metadata.BrokerID) bool { return s.sound(p, id) && s.staying(id) })
}

// electFirst chooses among the replicas that have made a log. So a member of an ISR that has none has lost it.
func (s *State) electFirst(p *partition) {
	if fit := s.fit(p); len(fit) > 0 {
		s.appoint(p, fit[0], fit)
		s.finishMove(p)
	}
}

// electUnclean gives p to the first live replica, in sync or not, and to one without a log as a last resort.
func (s *State) electUnclean(p *partition) bool {
	empty := filter(p.Replicas, func(id metadata.BrokerID) bool { return p.doubts[id] == logLost && s.staying(id) })
	candidates := append(s.fit(p), empty...)
	if len(candidates) == 0 {
		return false
	}
	p.setDoubt(candidates[0], none)
	p.Recovering = true
	s.appoint(p, candidates[0], candidates[:1])
	return true
}

// appoint starts a new leader epoch.
func (s *State) appoint(p *partition, leader metadata.BrokerID, isr brokerIDs) {
	next := p.Leadership
	next.Leader, next.ISR = leader, isr
	next.LeaderEpoch++
	s.store(p, next)
	s.command(p)
	for id, d := range p.doubts {
		switch {
		case d == diskFailed:
		case !p.InSync(id):
			p.setDoubt(id, none)
		case d == restarted && id == leader:
			p.setDoubt(id, onTrial)
		}
	}
}

func (s *State) store(p *partition, next metadata.Leadership) {
	next.ControllerEpoch = s.epoch
	// The next controller must not narrow the ISR down to a member that merely came back first.
	unproven := len(next.ISR) > 1 && slices.ContainsFunc(next.ISR, func(id metadata.BrokerID) bool { return p.doubts[id] != none })
	data := znode.EncodeState(znode.Leadership{Leadership: next, Unproven: unproven})
	if p.stored() {
		s.write(coordination.Set(znode.State(p.id), data, p.PartitionEpoch))
		next.PartitionEpoch++
	} else {
		if !p.topic.hasPartitions {
			s.write(coordination.Create(znode.Partitions(p.id.Topic), nil))
		}
		if !p.hasNode {
			s.write(coordination.Create(znode.Partition(p.id), nil))
		}
		s.write(coordination.Create(znode.State(p.id), data))
		p.topic.hasPartitions, p.hasNode = true, true
	}
	p.Leadership = next
	s.announce(p)
}

// Elect holds a preferred or an unclean election. With no partitions named, it reports on all that needed one.
func (s *State) Elect(unclean bool, named []storage.TopicPartition) map[storage.TopicPartition]error {
	s.tap.Note("Elect", unclean, named)
	results := map[storage.TopicPartition]error{}
	elect := s.electPreferred
	if unclean {
		elect = s.electAnyone
	}
	if named == nil {
		for p := range s.partitions() {
			if p.Leader == metadata.NoBroker || !unclean && p.Leader != p.Replicas[0] {
				results[p.id] = elect(p)
			}
		}
	}
	for _, tp := range named {
		if _, repeated := results[tp]; repeated {
			continue
		}
		if p := s.topic(tp.Topic).partition(tp.Partition); p != nil {
			results[tp] = elect(p)
		} else {
			results[tp] = refusal.UnknownTopic.Because("The partition does not exist.")
		}
	}
	return results
}

func (s *State) electPreferred(p *partition) error {
	preferred := p.Replicas[0]
	switch {
	case p.Leader == preferred:
		return refusal.ElectionNotNeeded
	case !p.InSync(preferred) || !s.sound(p, preferred) || !s.staying(preferred):
		return refusal.PreferredLeaderNotAvailable.Because("Broker %d, the preferred leader of %s, is not live and in sync.", preferred, p.id)
	}
	s.appoint(p, preferred, p.ISR)
	return nil
}

func (s *State) electAnyone(p *partition) error {
	switch {
	case p.Leader != metadata.NoBroker:
		return refusal.ElectionNotNeeded
	case !p.stored() || !s.electUnclean(p):
		return refusal.EligibleLeadersNotAvailable.Because("None of the replicas of %s, on brokers %v, is live.", p.id, p.Replicas)
	}
	return nil
}

// Rebalance gives their partitions back to the brokers that fail to lead more than percent of those where they are preferred.
func (s *State) Rebalance(percent int) {
	s.tap.Note("Rebalance", percent)
	preferred, astray := map[metadata.BrokerID]int{}, map[metadata.BrokerID]int{}
	for p := range s.partitions() {
		preferred[p.Replicas[0]]++
		if p.Leader != p.Replicas[0] {
			astray[p.Replicas[0]]++
		}
	}
	for p := range s.partitions() {
		if id := p.Replicas[0]; p.Leader != id && !p.Moving() && astray[id]*100 > preferred[id]*percent {
			_ = s.electPreferred(p) // One that can't lead yet gets its turn at the next check.
		}
	}
}

// ConfigChanged elects wherever unclean elections have just been allowed.
func (s *State) ConfigChanged() {
	s.tap.Note("ConfigChanged")
	for p := range s.partitions() {
		if p.Leader == metadata.NoBroker {
			s.settle(p)
		}
	}
}
