package cluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/cluster/internal/plan"
)

// Kafka's keys for throttling replication: the rates are a broker's, the lists of replicas a topic's.
const (
	leaderRate       = "leader.replication.throttled.rate"
	followerRate     = "follower.replication.throttled.rate"
	leaderReplicas   = "leader.replication.throttled.replicas"
	followerReplicas = "follower.replication.throttled.replicas"
)

// A throttle is config that is set for one batch of moves, and what it replaced.
type throttle struct {
	*remote
	replaced []settings
}

// settings are some of the keys of one topic, or of one broker if topic is empty. A nil value is one that isn't set.
type settings struct {
	topic  string
	broker int32
	values map[string]*string
}

func (s settings) String() string {
	if s.topic != "" {
		return "topic " + s.topic
	}
	return fmt.Sprint("broker ", s.broker)
}

// apply slows down the copies of a batch. Even if it fails, the caller must call remove.
func (t *throttle) apply(ctx context.Context, s *survey, batch []plan.Move, rate int64) error {
	if rate == 0 {
		return nil
	}
	for _, wanted := range throttleSettings(s, batch, rate) {
		earlier, err := t.read(ctx, wanted)
		if err == nil {
			t.replaced = append(t.replaced, earlier)
			// The request is not given up on an interrupt, or it could arrive after the one that undoes it.
			err = t.write(context.WithoutCancel(ctx), wanted)
		}
		if err != nil {
			return fmt.Errorf("throttle %s: %w", wanted, err)
		}
	}
	return nil
}

// throttleSettings limits every old replica as a sender, since any may come to lead, and every new one as a receiver.
func throttleSettings(s *survey, batch []plan.Move, rate int64) (all []settings) {
	senders, receivers, brokers := map[string][]string{}, map[string][]string{}, map[int32]bool{}
	note := func(replicas map[string][]string, m plan.Move, ids []int32) {
		for _, id := range ids {
			replicas[m.Topic] = append(replicas[m.Topic], fmt.Sprintf("%d:%d", m.Partition, id))
			brokers[id] = true
		}
	}
	for _, m := range batch {
		if added := m.Added(); len(added) > 0 {
			note(senders, m, m.From)
			note(receivers, m, added)
		}
	}
	for _, b := range s.brokers {
		if limit := strconv.FormatInt(rate, 10); brokers[b.ID] {
			all = append(all, settings{broker: b.ID, values: map[string]*string{leaderRate: &limit, followerRate: &limit}})
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(senders)) {
		all = append(all, settings{topic: topic, values: map[string]*string{
			leaderReplicas:   new(strings.Join(senders[topic], ",")),
			followerReplicas: new(strings.Join(receivers[topic], ",")),
		}})
	}
	return all
}

// remove puts back what was set before, so an operator's own throttle survives.
func (t *throttle) remove(ctx context.Context) (failures error) {
	for _, earlier := range slices.Backward(t.replaced) {
		if err := t.write(ctx, earlier); err != nil {
			failures = errors.Join(failures, fmt.Errorf("the throttle may still be on %s, so remove %s with klamm configs: %w",
				earlier, strings.Join(slices.Sorted(maps.Keys(earlier.values)), " and "), err))
		}
	}
	return failures
}

// read returns what the entity itself has set for the same keys.
func (t *throttle) read(ctx context.Context, s settings) (settings, error) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	var described kadm.ResourceConfigs
	var err error
	if s.topic != "" {
		described, err = t.admin.DescribeTopicConfigs(ctx, s.topic)
	} else {
		described, err = t.admin.DescribeBrokerConfigs(ctx, s.broker)
	}
	found := settings{topic: s.topic, broker: s.broker, values: map[string]*string{}}
	for key := range s.values {
		found.values[key] = nil
	}
	for _, entity := range described {
		err = cmp.Or(err, explained(entity.Err, entity.ErrMessage))
		for _, c := range entity.Configs {
			own := c.Source == kmsg.ConfigSourceDynamicTopicConfig || c.Source == kmsg.ConfigSourceDynamicBrokerConfig
			if own && s.values[c.Key] != nil {
				found.values[c.Key] = c.Value
			}
		}
	}
	return found, err
}

func (t *throttle) write(ctx context.Context, s settings) (err error) {
	ctx, cancel := context.WithTimeout(ctx, t.timeout)
	defer cancel()
	var edits []kadm.AlterConfig
	for key, value := range s.values {
		edit := kadm.AlterConfig{Op: kadm.SetConfig, Name: key, Value: value}
		if value == nil {
			edit.Op = kadm.DeleteConfig
		}
		edits = append(edits, edit)
	}
	var outcomes kadm.AlterConfigsResponses
	if s.topic != "" {
		outcomes, err = t.admin.AlterTopicConfigs(ctx, edits, s.topic)
	} else {
		outcomes, err = t.admin.AlterBrokerConfigs(ctx, edits, s.broker)
	}
	for _, o := range outcomes {
		err = cmp.Or(err, explained(o.Err, o.ErrMessage))
	}
	return err
}
