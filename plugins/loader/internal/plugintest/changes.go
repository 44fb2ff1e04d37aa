package plugintest

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/klamm/klamm/internal/plugincall"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

// patience bounds a wait for the kernel, which a plugin that hangs can hold up for one deadline.
const patience = 3 * plugincall.Timeout

func caller() kernel.Caller { return kernel.Caller{Principal: kernel.Anonymous} }

func topicEntity(name string) sdk.Entity { return sdk.Entity{Kind: sdk.TopicEntity, Name: name} }

// set gives the plugin's settings cluster-wide values, which every kind of plugin sees.
func (p *player) set(ctx context.Context, args []string) error {
	keys := make([]string, len(args))
	for i, arg := range args {
		keys[i] = "plugin." + p.plugin.Name + "." + arg
	}
	return p.alterBroker(ctx, keys)
}

func (p *player) alterBroker(ctx context.Context, args []string) error {
	return p.alter(ctx, sdk.Entity{Kind: sdk.BrokerEntity}, args)
}

func (p *player) alterTopic(ctx context.Context, args []string) error {
	return p.alter(ctx, topicEntity(p.current.ID().Topic), args)
}

func (p *player) alter(ctx context.Context, e sdk.Entity, args []string) error {
	pairs, err := parsePairs(args)
	if err != nil {
		return err
	}
	change := config.Change{Entity: e, Principal: kernel.Anonymous}
	for _, key := range slices.Sorted(maps.Keys(pairs)) {
		change.Edits = append(change.Edits, config.Edit{Op: config.Set, Key: key, Value: pairs[key]})
	}
	told := p.spy.timesTold(e)
	if made, err := p.decided(p.Config().Alter(ctx, change)); !made {
		return err
	}
	return p.awaitApply(ctx, e, told)
}

// decided says what the handlers made of a change. A denial is an outcome, and any other error the scenario's mistake.
func (p *player) decided(err error) (made bool, _ error) {
	for _, v := range p.spy.take().verdicts {
		for _, warning := range v.Warnings {
			p.say("warning: %s", warning)
		}
		for _, key := range slices.Sorted(maps.Keys(v.Set)) {
			p.say("patched: %s=%s", key, v.Set[key])
		}
		for _, key := range v.Unset {
			p.say("patched: %s is unset", key)
		}
	}
	switch p.refusal = ""; {
	case errors.Is(err, refusal.PolicyViolation):
		p.refusal = err.Error()
		p.say("refused: %s", err)
		return false, nil
	case err == nil && p.plugin.Config != nil:
		p.say("accepted")
	}
	return err == nil, err
}

// awaitApply waits until the handler has been told of an entity once more, or has failed.
func (p *player) awaitApply(ctx context.Context, e sdk.Entity, told int) error {
	if p.plugin.Config == nil || p.plugin.Config.Apply == nil {
		return nil
	}
	return p.until(ctx, "the handler to be told of "+e.String(), func() bool { return p.spy.timesTold(e) > told || p.fault() != nil })
}

func (p *player) until(ctx context.Context, what string, done func() bool) error {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	for !done() {
		if !wake.Sleep(ctx, time.Millisecond) {
			return fmt.Errorf("wait for %s: %w", what, ctx.Err())
		}
	}
	return nil
}

// topic makes a topic that has the plugin, or returns to one that exists.
func (p *player) topic(ctx context.Context, args []string) error {
	name := args[0]
	if i := slices.IndexFunc(p.topics, func(l *storage.Log) bool { return l.ID().Topic == name }); i >= 0 {
		if p.current = p.topics[i]; len(args) > 1 {
			return errors.New("the topic exists: change it with the step config")
		}
		return nil
	}
	topic, err := p.newTopic(name, args[1:])
	if err != nil {
		return err
	}
	p.current = nil
	told := p.spy.timesTold(topicEntity(name))
	_, err = p.Admin().CreateTopic(ctx, caller(), topic)
	if made, err := p.decided(err); !made {
		return err
	}
	err = p.until(ctx, "the topic's log", func() bool {
		if _, err := p.Partitions().Leader(storage.TopicPartition{Topic: name}, storage.NoEpoch); err != nil {
			return false
		}
		for _, r := range p.engine().Inspect(ctx, name) {
			if r.Log.ID().Partition == 0 {
				p.current, p.topics = r.Log, append(p.topics, r.Log)
			}
		}
		return p.current != nil
	})
	if err != nil || !p.hasConfig(name) {
		return err
	}
	return p.awaitApply(ctx, topicEntity(name), told)
}

func (p *player) newTopic(name string, args []string) (kernel.NewTopic, error) {
	topic := kernel.NewTopic{Name: name, Partitions: 1, ReplicationFactor: 1, Config: map[string]string{}}
	if p.plugin.Retention != nil || p.plugin.Compaction != nil {
		topic.Config["cleanup.policy"] = p.plugin.Name
	}
	if p.plugin.Produce != nil {
		topic.Config["produce.checks"] = p.plugin.Name
	}
	pairs, err := parsePairs(args)
	if text, ok := pairs["partitions"]; ok {
		const most = 1000
		n, _ := strconv.ParseInt(text, 10, 32)
		if n < 1 || n > most {
			return topic, fmt.Errorf("partitions must be a number from 1 to %d", most)
		}
		topic.Partitions = int32(n)
		delete(pairs, "partitions")
	}
	maps.Copy(topic.Config, pairs)
	return topic, err
}

func (p *player) hasConfig(topic string) bool {
	return slices.ContainsFunc(p.Config().Current().Describe(topicEntity(topic)), func(e config.Entry) bool { return e.Source == config.SourceEntity })
}

func (p *player) deleteTopic(ctx context.Context, _ []string) error {
	name := p.current.ID().Topic
	told, hadConfig := p.spy.timesTold(topicEntity(name)), p.hasConfig(name)
	if made, err := p.decided(p.Admin().DeleteTopic(ctx, caller(), name)); !made {
		return err
	}
	p.topics, p.current = slices.DeleteFunc(p.topics, func(l *storage.Log) bool { return l == p.current }), nil
	if err := p.AwaitImage(ctx, func(im *metadata.Image) bool { return im.Topic(name) == nil }); err != nil || !hadConfig {
		return err
	}
	return p.awaitApply(ctx, topicEntity(name), told)
}
