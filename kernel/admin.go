package kernel

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/internal/controller"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

// Admin changes topics and leaders. A change to a topic can be made on any broker, and returns once it is stored;
// Host.AwaitImage waits for its effect. The rest is refused with refusal.NotController on all but one.
type Admin struct {
	broker *Broker
	// placed counts the partitions placed from here, so that each topic starts where the last one ended.
	placed atomic.Int64
}

// Caller is who asks for a change to a topic.
type Caller struct {
	Principal string
	// ValidateOnly does everything but store the change.
	ValidateOnly bool
	// Warn, if not nil, is given the handlers' warnings about a change that they allow.
	Warn func(string)
}

// NewTopic describes a topic either by its numbers, where -1 is the broker's default, or by its Assignment.
type NewTopic struct {
	Name              string
	Partitions        int32
	ReplicationFactor int16
	Assignment        [][]metadata.BrokerID
	Config            map[string]string
}

// CreatedTopic is what became of a NewTopic.
type CreatedTopic struct {
	ID                storage.TopicID
	Partitions        int32
	ReplicationFactor int16
	Config            map[string]string
}

// An OwnedTopic is an internal topic that a module keeps its state in.
type OwnedTopic struct {
	Name string
	// Layout and Config say how the topic is created when it is first needed.
	Layout func() (partitions int32, replicas int16)
	Config func() map[string]string
	// BeforeDelete, if set, is called on the leader before retention deletes the records below an offset.
	// An error keeps them. Followers then delete only what their leader has.
	BeforeDelete func(ctx context.Context, tp storage.TopicPartition, before storage.Offset) error
}

// OwnTopic hands in an internal topic.
func (h *Host) OwnTopic(t OwnedTopic) { h.broker.owned[t.Name] = t }

// CreateTopic stores a new topic together with its config.
func (a *Admin) CreateTopic(ctx context.Context, c Caller, t NewTopic) (CreatedTopic, error) {
	return a.create(ctx, c, t, sdk.CreateTopic)
}

// AutoCreateTopic creates a topic that a client has asked about, unless it exists.
// If that is not allowed, the error is refusal.UnknownTopic.
func (a *Admin) AutoCreateTopic(ctx context.Context, c Caller, name string) error {
	t := NewTopic{Name: name, Partitions: -1, ReplicationFactor: -1}
	if owner, owned := a.broker.owned[name]; owned {
		t.Partitions, t.ReplicationFactor = owner.Layout()
		t.Config = owner.Config()
	} else if !autoCreate.Get(a.broker.settings()) || metadata.IsInternal(name) {
		return refusal.UnknownTopic
	}
	if _, err := a.create(ctx, c, t, sdk.AutoCreateTopic); !errors.Is(err, refusal.TopicExists) {
		return err
	}
	return nil
}

func (a *Admin) create(ctx context.Context, c Caller, t NewTopic, action sdk.Action) (CreatedTopic, error) {
	s, err := a.broker.connected()
	if err != nil {
		return CreatedTopic{}, err
	}
	if action == sdk.CreateTopic {
		awaitDeletion(ctx, s, t.Name)
	}
	if err := checkNameIsFree(ctx, s, t.Name); err != nil {
		return CreatedTopic{}, err
	}
	if len(t.Assignment) == 0 {
		if t.Partitions == -1 {
			t.Partitions = defaultPartitions.Get(a.broker.settings())
		}
		if t.ReplicationFactor == -1 {
			t.ReplicationFactor = int16(defaultReplicas.Get(a.broker.settings()))
		}
	} else {
		t.Partitions, t.ReplicationFactor = int32(len(t.Assignment)), int16(len(t.Assignment[0]))
	}
	assignments, err := a.place(t.Partitions, t.ReplicationFactor, t.Assignment)
	if err != nil {
		return CreatedTopic{}, err
	}

	created := CreatedTopic{Partitions: t.Partitions, ReplicationFactor: t.ReplicationFactor}
	created.Config, err = a.review(ctx, c, action, t.Name, sdk.EntityState{},
		sdk.EntityState{Config: t.Config, Partitions: t.Partitions, ReplicationFactor: t.ReplicationFactor})
	if err != nil || c.ValidateOnly {
		return created, err
	}
	if created.ID, err = a.broker.randomID(); err != nil {
		return CreatedTopic{}, err
	}
	storeConfig, err := a.broker.configDriver.CreateTopicOp(ctx, t.Name, created.Config)
	if err != nil {
		return CreatedTopic{}, err
	}
	// Making and removing the mark for deletion checks that there is none, which would fall on the new topic.
	_, err = s.Commit(ctx, coordination.Create(znode.Topic(t.Name), znode.EncodeTopic(created.ID, assignments)), storeConfig,
		coordination.Create(znode.Deletion(t.Name), nil), coordination.Delete(znode.Deletion(t.Name), coordination.AnyVersion))
	if errors.Is(err, coordination.ErrNodeExists) {
		err = refusal.TopicExists.Because("Topic '%s' already exists.", t.Name)
	}
	return created, err
}

func (a *Admin) review(ctx context.Context, c Caller, action sdk.Action, topic string, before, after sdk.EntityState) (map[string]string, error) {
	return a.broker.configDriver.ReviewTopic(ctx, sdk.Change{
		Action: action, Entity: sdk.Entity{Kind: sdk.TopicEntity, Name: topic}, Principal: c.Principal, Before: before, After: after,
	}, c.Warn)
}

// GrowTopic raises a topic's partitions to total. assignment, if given, places the new ones.
func (a *Admin) GrowTopic(ctx context.Context, c Caller, name string, total int32, assignment [][]metadata.BrokerID) error {
	return a.change(ctx, c, name, func(t storedTopic) ([]coordination.Op, error) {
		if err := t.checkGrowth(total, assignment); err != nil {
			return nil, err
		}
		before, after := t.size(), t.size()
		after.Partitions = total
		added, err := a.place(total-before.Partitions, before.ReplicationFactor, assignment)
		if err == nil {
			_, err = a.review(ctx, c, sdk.GrowTopic, name, before, after)
		}
		return []coordination.Op{coordination.Set(znode.Topic(name), znode.EncodeTopic(t.id, append(t.partitions, added...)), t.version)}, err
	})
}

// DeleteTopic marks a topic for deletion. It leaves the images at once, and its name is free when every replica is gone.
func (a *Admin) DeleteTopic(ctx context.Context, c Caller, name string) error {
	if !deleteTopics.Get(a.broker.settings()) {
		return refusal.DeletionDisabled.Because("Topic deletion is disabled: set delete.topic.enable=true.")
	}
	return a.change(ctx, c, name, func(t storedTopic) ([]coordination.Op, error) {
		_, err := a.review(ctx, c, sdk.DeleteTopic, name, t.size(), sdk.EntityState{})
		return []coordination.Op{coordination.Check(znode.Topic(name), t.version), coordination.Create(znode.Deletion(name), nil)}, err
	})
}

// change commits what plan makes of a topic, and starts over if another change came first.
func (a *Admin) change(ctx context.Context, c Caller, name string, plan func(storedTopic) ([]coordination.Op, error)) error {
	if _, owned := a.broker.owned[name]; owned {
		return refusal.InvalidRequest.Because("%s can't be grown or deleted: the brokers find their own state in it by its partitions.", name)
	}
	s, err := a.broker.connected()
	if err != nil {
		return err
	}
	for {
		t, err := readTopic(ctx, s, name)
		if err != nil {
			return err
		}
		ops, err := plan(t)
		if err != nil || c.ValidateOnly {
			return err
		}
		_, err = s.Commit(ctx, ops...)
		if !errors.Is(err, coordination.ErrBadVersion) && !errors.Is(err, coordination.ErrNodeExists) && !errors.Is(err, coordination.ErrNoNode) {
			return err
		}
	}
}

// ElectLeaders holds preferred or unclean elections. With no partitions named, it reports on all that needed one.
func (a *Admin) ElectLeaders(ctx context.Context, unclean bool, partitions []storage.TopicPartition) (map[storage.TopicPartition]error, error) {
	return controller.Ask(ctx, a.broker.controller, func(s *controller.State) (map[storage.TopicPartition]error, error) {
		return s.Elect(unclean, partitions), nil
	})
}

// Reassign starts moving partitions to their target replicas. A nil target cancels a move.
func (a *Admin) Reassign(ctx context.Context, targets map[storage.TopicPartition][]metadata.BrokerID) (map[storage.TopicPartition]error, error) {
	return controller.Ask(ctx, a.broker.controller, func(s *controller.State) (map[storage.TopicPartition]error, error) {
		return s.Reassign(targets), nil
	})
}

// Reassignments lists the moves under way.
func (a *Admin) Reassignments(ctx context.Context) (map[storage.TopicPartition]metadata.Assignment, error) {
	return controller.Ask(ctx, a.broker.controller, func(s *controller.State) (map[storage.TopicPartition]metadata.Assignment, error) {
		return s.Reassignments(), nil
	})
}
