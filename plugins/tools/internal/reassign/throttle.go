package reassign

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// The rates are a broker's keys, and the lists of replicas a topic's.
const (
	leaderRate       = "leader.replication.throttled.rate"
	followerRate     = "follower.replication.throttled.rate"
	folderRate       = "replica.alter.log.dirs.io.max.bytes.per.second"
	leaderReplicas   = "leader.replication.throttled.replicas"
	followerReplicas = "follower.replication.throttled.replicas"
)

func (o *options) throttle(ctx context.Context, s *tool.Session, p, before plan, running map[tool.Partition]tool.Move, folders []folderMove) error {
	if (o.rate >= 0 || o.folderRate >= 0) && !o.wait {
		s.Printf("Warning: You must run --verify periodically, until the reassignment completes, to ensure the throttle is removed.\n")
	}
	if o.rate >= 0 {
		moves := maps.Clone(running)
		for i, a := range p {
			adding := without(a.Replicas, before[i].Replicas)
			moves[a.Partition] = tool.Move{Replicas: slices.Concat(before[i].Replicas, adding), Adding: adding}
		}
		if err := throttleCopies(ctx, s, moves, o.rate); err != nil {
			return err
		}
		s.Printf("The inter-broker throttle limit was set to %d B/s\n", o.rate)
	}
	if o.folderRate >= 0 {
		var brokers []int32
		for _, m := range folders {
			brokers = append(brokers, m.Broker)
		}
		if err := alterBrokers(ctx, s, brokers, tool.Edits{folderRate: new(strconv.FormatInt(o.folderRate, 10))}); err != nil {
			return err
		}
		s.Printf("The replica-alter-dir throttle limit was set to %d B/s\n", o.folderRate)
	}
	return nil
}

// throttleCopies limits every old replica as a sender, since any may come to lead, and every new one as a receiver.
func throttleCopies(ctx context.Context, s *tool.Session, moves map[tool.Partition]tool.Move, rate int64) error {
	var brokers []int32
	for topic, numbers := range tool.ByTopic(tool.Sorted(moves)) {
		var senders, receivers []string
		for _, n := range numbers {
			m := moves[tool.Partition{Topic: topic, Number: n}]
			for _, id := range slices.Sorted(slices.Values(m.Replicas)) {
				if pair := fmt.Sprintf("%d:%d", n, id); slices.Contains(m.Adding, id) {
					receivers = append(receivers, pair)
				} else {
					senders = append(senders, pair)
				}
			}
			brokers = append(brokers, m.Replicas...)
		}
		edits := tool.Edits{leaderReplicas: new(strings.Join(senders, ",")), followerReplicas: new(strings.Join(receivers, ","))}
		if err := s.AlterTopic(ctx, topic, edits); err != nil {
			return err
		}
	}
	limit := strconv.FormatInt(rate, 10)
	return alterBrokers(ctx, s, brokers, tool.Edits{leaderRate: &limit, followerRate: &limit})
}

// alterBrokers skips those that are down, so that replicas can be moved off a dead broker.
func alterBrokers(ctx context.Context, s *tool.Session, brokers []int32, edits tool.Edits) error {
	c, err := s.Topics(ctx)
	if err != nil {
		return err
	}
	for _, id := range c.Brokers() {
		if slices.Contains(brokers, id) {
			if err := s.AlterBroker(ctx, id, edits); err != nil {
				return err
			}
		}
	}
	return nil
}

// unthrottle does nothing while other moves run, since the brokers' rates are theirs too.
func (o *options) unthrottle(ctx context.Context, s *tool.Session, p plan, others map[tool.Partition]tool.Move, done *outcome) error {
	if o.keepThrottles {
		return nil
	}
	if len(others) > 0 {
		s.Notef("Any throttle stays, for %s outside this plan. Run --verify again once --list is empty.", human.Count(len(others), "move"))
		return nil
	}
	c, err := s.Topics(ctx, tool.TopicsOf(tool.Keys(p))...)
	if err != nil {
		return err
	}
	brokers, topics := c.Brokers(), slices.Sorted(maps.Keys(c.Topics))
	s.Printf("Clearing broker-level throttles on broker%s %s\n", plural(len(brokers)), tool.Join(brokers, ","))
	s.Doing("removing the throttles")
	if err := alterBrokers(ctx, s, brokers, tool.Edits{leaderRate: nil, followerRate: nil, folderRate: nil}); err != nil {
		return err
	}
	s.Printf("Clearing topic-level throttles on topic%s %s\n", plural(len(topics)), strings.Join(topics, ","))
	for _, topic := range topics {
		if err := s.AlterTopic(ctx, topic, tool.Edits{leaderReplicas: nil, followerReplicas: nil}); err != nil {
			return err
		}
	}
	done.ThrottlesCleared = true
	return nil
}
