package config

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/pluginwatch"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

// ReviewTopic validates the creation, growth or deletion of a topic, and asks the handlers about
// it. The caller fills in the action, the entity, the principal, the sizes, and for a new topic
// After.Config. It returns the config that a new topic is to be stored with. warn may be nil.
func (l driver) ReviewTopic(ctx context.Context, c sdk.Change, warn func(string)) (map[string]string, error) {
	before := l.Current().Topic(c.Entity.Name).own
	after := before
	if creates(c.Action) {
		before, after = nil, c.After.Config
	}
	config, warnings, err := l.review(ctx, c, before, after)
	if err != nil {
		return nil, err
	}
	l.warn(c.Entity, warnings)
	tell(warn, warnings)
	return config, nil
}

func tell(warn func(string), warnings []string) {
	for i := 0; warn != nil && i < len(warnings); i++ {
		warn(warnings[i])
	}
}

func creates(a sdk.Action) bool { return a == sdk.CreateTopic || a == sdk.AutoCreateTopic }

// CreateTopicOp returns the write that stores a reviewed config, for the commit that creates the
// topic. It replaces a node that an earlier topic of that name left behind.
func (l driver) CreateTopicOp(ctx context.Context, topic string, config map[string]string) (coordination.Op, error) {
	a, err := l.attached()
	if err != nil {
		return coordination.Op{}, err
	}
	content, err := l.seal(topicEntity(topic), config)
	if err != nil {
		return coordination.Op{}, err
	}
	path, data := confignode.Path(topicEntity(topic)), confignode.Encode(content)
	node, err := a.session.Get(ctx, path)
	if errors.Is(err, coordination.ErrNoNode) {
		return coordination.Create(path, data), nil
	}
	return coordination.Set(path, data, node.Version), err
}

// review validates a change from one config to another and asks each handler in turn. It returns
// the config as the handlers patched it.
func (l *Live) review(ctx context.Context, c sdk.Change, before, after map[string]string) (_ map[string]string, warnings []string, _ error) {
	snapshot := l.Current()
	was, err := snapshot.Preview(c.Entity, before)
	if err != nil {
		return nil, nil, err
	}
	after = clone(after)
	will, err := snapshot.Preview(c.Entity, after)
	if err != nil {
		return nil, nil, err
	}
	reviewers, err := l.reviewers(snapshot, was, will)
	if err != nil {
		return nil, nil, err
	}
	for _, h := range reviewers {
		if h.Review == nil {
			continue
		}
		if !creates(c.Action) {
			c.Before.Config, c.Before.Effective = was.public()
		}
		if c.Action != sdk.DeleteTopic {
			c.After.Config, c.After.Effective = will.public()
		}
		c.Settings = snapshot.Broker().Settings(h.name)
		ctx, blame := pluginwatch.WithBlame(ctx)
		verdict, err := l.ask(ctx, h, c)
		if err != nil {
			return nil, nil, err
		}
		warnings = append(warnings, verdict.Warnings...)
		if len(verdict.Set)+len(verdict.Unset) == 0 {
			continue
		}
		maps.Copy(after, verdict.Set)
		maps.DeleteFunc(after, func(name, _ string) bool { return slices.Contains(verdict.Unset, name) })
		if will, err = snapshot.Preview(c.Entity, after); err != nil {
			return nil, nil, blame.For(refusal.PolicyViolation.Because("config handler %s patched the change into an invalid one: %s", h.name, err))
		}
	}
	if size := len(confignode.Encode(after)); size > maxEntityBytes {
		return nil, nil, configkey.Invalid(c.Entity).Because("the config would take %d bytes, and an entity may have %d", size, maxEntityBytes)
	}
	return after, append(warnings, snapshot.catalog.Idle(c.Entity.Kind, changedKeys(before, after), after)...), nil
}

// reviewers returns the named handlers and then the built-in ones, which thus check all patches.
// A handler has no say in its own removal.
func (l *Live) reviewers(s *Snapshot, was, will *Values) ([]*handler, error) {
	names := handlerNames.Get(s.Broker())
	if will.kind == sdk.BrokerEntity {
		if _, err := s.namedHandlers(handlerNames.Get(will)); err != nil {
			return nil, refusal.InvalidRequest.Because("%s", err)
		}
		names = slices.DeleteFunc(slices.Clone(names), func(name string) bool {
			return slices.Contains(handlerNames.Get(was), name) && !slices.Contains(handlerNames.Get(will), name)
		})
	}
	named, err := s.namedHandlers(names)
	if err != nil {
		return nil, refusal.PolicyViolation.Because("%s", err)
	}
	return append(named, *l.builtIn.Load()...), nil
}

// ask turns a handler's denial or failure into a refusal.
func (l *Live) ask(ctx context.Context, h *handler, c sdk.Change) (sdk.Verdict, error) {
	var verdict sdk.Verdict // After an error, the handler may still write it.
	err := h.calls.Call(ctx, "review", func(ctx context.Context) (err error) {
		verdict, err = h.Review(ctx, c)
		return err
	})
	switch {
	case ctx.Err() != nil:
		return sdk.Verdict{}, ctx.Err()
	case err != nil:
		return sdk.Verdict{}, refusal.PolicyViolation.Because("config handler %s failed, so the change is refused: %s", h.name, err)
	case verdict.Deny == "":
		return verdict, nil
	case !slices.Contains(*l.builtIn.Load(), h):
		return verdict, refusal.PolicyViolation.Because("%s: %s", h.name, verdict.Deny)
	}
	// A built-in handler's rules are part of validation.
	return verdict, configkey.Invalid(c.Entity).Because("%s", verdict.Deny)
}

func (l *Live) warn(e sdk.Entity, warnings []string) {
	for _, warning := range warnings {
		l.log.Warn("a config change comes with a warning", "entity", e.String(), "warning", warning)
	}
}

// clone returns a map that can be written to, even for nil.
func clone(config map[string]string) map[string]string {
	return maps.Collect(maps.All(config))
}

func changedKeys(before, after map[string]string) []string {
	either := clone(before)
	maps.Copy(either, after)
	return slices.DeleteFunc(slices.Sorted(maps.Keys(either)), func(name string) bool {
		old, was := before[name]
		value, is := after[name]
		return was == is && old == value
	})
}
