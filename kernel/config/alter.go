package config

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

// maxEntityBytes bounds the stored config of one entity.
const maxEntityBytes = 64 << 10

const alterTimeout = 30 * time.Second

// A Change is a request to alter the config of one entity.
type Change struct {
	Entity sdk.Entity
	// Principal is who asks, such as "User:ana". Note is anything else that the history should
	// say, such as the client's address.
	Principal, Note string
	Edits           []Edit
	// Replace removes every key that Edits does not name.
	Replace bool
	// ValidateOnly does everything but store the change.
	ValidateOnly bool
	// Warn, if not nil, is given the warnings about a change that is allowed.
	Warn func(string)
	// Reviewed, if not nil, is given the entity's config as the handlers have left it, before it is stored.
	Reviewed func(config map[string]string)
}

func (c Change) names(key string) bool {
	return slices.ContainsFunc(c.Edits, func(e Edit) bool { return e.Key == key })
}

// An Edit changes one key.
type Edit struct {
	Op         Op
	Key, Value string
}

// An Op is a way to change a key. Its number is the one that IncrementalAlterConfigs sends.
type Op int8

// Append and Subtract apply to lists, and start from the value in force.
const (
	Set Op = iota
	Delete
	Append
	Subtract
)

// Vet hands in the last check of every change, for a module that must see secrets, which handlers don't.
// It is given the entity's values as they would be. Call Vet only while the module opens.
func (l *Live) Vet(check func(Change, *Values) error) { l.vets = append(l.vets, check) }

// Alter validates a change, asks the handlers, and stores it whole or not at all. When it returns
// nil, the change is in force on this broker. Changes that race keep each other's keys.
func (l *Live) Alter(ctx context.Context, c Change) error {
	a, err := l.attached()
	if err != nil {
		return err
	}
	if err := a.checkEntity(c.Entity); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, alterTimeout)
	defer cancel()
	for ctx.Err() == nil {
		err := l.tryAlter(ctx, a, c)
		if errors.Is(err, coordination.ErrNoNode) {
			// Parents are made on demand, and pruned.
			err = cmp.Or(coordination.EnsurePath(ctx, a.session, append(confignode.Folders(), path.Dir(confignode.Path(c.Entity)))...), err)
		}
		if !worthRetrying(err) {
			return unavailable(err)
		}
	}
	return unavailable(ctx.Err())
}

// worthRetrying reports whether a commit lost a race or its reply. Edits are idempotent, so one
// that may have applied can be made again.
func worthRetrying(err error) bool {
	return slices.ContainsFunc([]error{
		coordination.ErrBadVersion, coordination.ErrNodeExists, coordination.ErrNoNode, coordination.ErrUnknownOutcome,
	}, func(target error) bool { return errors.Is(err, target) })
}

func unavailable(err error) error {
	if errors.Is(err, coordination.ErrSessionEnded) || errors.Is(err, context.DeadlineExceeded) {
		return refusal.CoordinationUnavailable.Because("the coordination backend did not answer, so look at the config before you try again: %s", err)
	}
	return err
}

func (a *attachment) checkEntity(e sdk.Entity) error {
	_, err := confignode.ParsePath(confignode.Path(e))
	switch {
	case e.Kind == sdk.BrokerEntity && e.Name != "" && e != a.broker:
		return refusal.InvalidRequest.Because("Unexpected broker id, expected %s or empty string, but received %s", a.broker.Name, configkey.Shown(e.Name))
	case e.Kind == sdk.TopicEntity && e.Name == "":
		return refusal.InvalidRequest.Because("Default configs are not supported for topic entities.")
	case err != nil || coordination.ValidatePath(confignode.Path(e)) != nil:
		return configkey.Invalid(e).Because("%s is not a name that can have config", configkey.Shown(e.String()))
	}
	return nil
}

func (l *Live) tryAlter(ctx context.Context, a *attachment, c Change) error {
	found, err := a.read(ctx, c.Entity)
	if err != nil {
		return err
	}
	old, err := confignode.Decode(found.node.Data)
	if last := l.Current().Of(c.Entity); err != nil && last.err != nil {
		err = last.catalog.CheckFreshStart(c.Entity, c.names)
	} else if err != nil {
		old, err = l.seal(c.Entity, last.own) // The change mends the node, on top of its last good values.
	}
	if err != nil {
		return err
	}
	// What this broker cannot read, a newer one or Kafka may have written. It stays unless named.
	before, faults := l.Current().sift(c.Entity, old)
	foreign := clone(old)
	maps.DeleteFunc(foreign, func(name, _ string) bool { return faults[name] == nil || c.Replace || c.names(name) })
	after, err := l.edit(c, before, old)
	if err != nil {
		return err
	}
	after, warnings, err := l.review(ctx, sdk.Change{Action: sdk.AlterConfig, Entity: c.Entity, Principal: c.Principal}, before, after)
	if err != nil {
		return err
	}
	for _, vet := range l.vets {
		if will, err := l.Current().Preview(c.Entity, after); err != nil {
			return err
		} else if err := vet(c, will); err != nil {
			return configkey.Invalid(c.Entity).Because("%s", err)
		}
	}
	content, err := l.seal(c.Entity, after)
	if err != nil {
		return err
	}
	if c.Reviewed != nil {
		c.Reviewed(clone(after))
	}
	if !c.ValidateOnly {
		record := l.newRecord(c, before, after, old, content)
		maps.Copy(foreign, content)
		if err := l.store(ctx, a, found, foreign, record); err != nil {
			return err
		}
		l.warn(c.Entity, warnings)
	}
	tell(c.Warn, warnings)
	return nil
}

// edit returns the config that the change asks for. content is the node's, valid or not.
func (l *Live) edit(c Change, before, content map[string]string) (map[string]string, error) {
	snapshot := l.Current()
	after, named := clone(before), map[string]bool{}
	if c.Replace {
		clear(after)
	}
	for _, e := range c.Edits {
		if named[e.Key] {
			return nil, refusal.InvalidRequest.Because("Error due to duplicate config keys: %s", configkey.Shown(e.Key))
		}
		named[e.Key] = true
		key, err := snapshot.catalog.Changeable(c.Entity, e.Key)
		if _, stored := content[e.Key]; err != nil && (!stored || e.Op != Delete) {
			return nil, err
		}
		switch e.Op {
		case Set:
			after[e.Key] = strings.TrimSpace(e.Value)
		case Delete:
			delete(after, e.Key)
		case Append, Subtract:
			if key.Rule.Type != configtype.List {
				return nil, refusal.InvalidConfig.Because("Config value append or subtract is not allowed for config key: %s, which is not a list", e.Key)
			}
			was, err := snapshot.Preview(c.Entity, before)
			if err != nil {
				return nil, err
			}
			after[e.Key] = e.onList(Key[[]string]{key.Definition}.Get(was))
		default:
			return nil, refusal.InvalidRequest.Because("Unknown operation %d for config key %s", e.Op, e.Key)
		}
	}
	return after, nil
}

func (e Edit) onList(list []string) string {
	list = slices.Clone(list)
	for _, item := range configtype.Split(e.Value) {
		if e.Op == Subtract {
			list = slices.DeleteFunc(list, func(old string) bool { return old == item })
		} else if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return strings.Join(list, ",")
}

// A reading is an entity's node, with what must still hold when it is written.
type reading struct {
	entity sdk.Entity
	node   coordination.Node // zero if there is none
	guard  coordination.Op
}

func (a *attachment) read(ctx context.Context, e sdk.Entity) (r reading, err error) {
	// A node that is deleted and made again repeats its versions. So whoever deletes one sets the
	// history's parent, and every other writer checks that nobody has.
	r = reading{entity: e, guard: coordination.Check(confignode.History, 0)}
	if e.Kind == sdk.TopicEntity {
		r.guard = coordination.Check("/brokers/topics/"+e.Name, coordination.AnyVersion)
	}
	node, err := a.session.Get(ctx, r.guard.Path)
	switch missing := errors.Is(err, coordination.ErrNoNode); {
	case e.Kind == sdk.TopicEntity && (missing || errors.Is(err, coordination.ErrInvalid)):
		return r, refusal.UnknownTopic.Because("The topic '%s' does not exist.", configkey.Shown(e.Name))
	case err != nil && !missing:
		return r, err
	case e.Kind != sdk.TopicEntity:
		r.guard.Version = node.Version
	}
	if r.node, err = a.session.Get(ctx, confignode.Path(e)); errors.Is(err, coordination.ErrNoNode) {
		return r, nil
	}
	return r, err
}

// store writes the node, the notification and the history in one commit, and puts them in force.
// A change that changes nothing is announced too: it is how Kafka's users have files read again.
func (l *Live) store(ctx context.Context, a *attachment, r reading, content map[string]string, record confignode.Record) error {
	nodePath, data := confignode.Path(r.entity), confignode.Encode(content)
	write := coordination.Set(nodePath, data, r.node.Version)
	if r.node.Created == 0 {
		write = coordination.Create(nodePath, data)
	}
	ops := []coordination.Op{
		r.guard, write,
		coordination.CreateSequential(confignode.Changes+"/"+confignode.ChangePrefix, confignode.EncodeNotification(r.entity)),
	}
	if len(record.Changed) > 0 {
		ops = append(ops, coordination.CreateSequential(confignode.History+"/"+confignode.HistoryPrefix, confignode.EncodeRecord(record)))
	}
	if _, err := a.session.Commit(ctx, ops...); err != nil {
		return err
	}
	if err := l.load(ctx, a, []sdk.Entity{r.entity}); err != nil {
		return err
	}
	l.log.Info("config changed", "entity", r.entity.String(), "keys", record.Changed, "by", record.Principal)

	// Tidying up may fail or lose a race. That leaves a spare node until the next change.
	_ = l.trimHistory(ctx, a)
	if len(content) == 0 && r.entity.Kind != sdk.TopicEntity && r.entity.Kind != sdk.BrokerEntity {
		confignode.Prune(ctx, a.session, r.entity)
	}
	return nil
}
