package kernel

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/internal/controller"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// control is the receiving end of a peer.Conn.
type control struct {
	broker *Broker

	mu              sync.Mutex // held throughout a command
	controllerEpoch metadata.ControllerEpoch
	// configured holds the topics whose config has been read, each under the id that it had then.
	configured map[string]storage.TopicID
	joined     bool
	welcomed   metadata.BrokerEpoch
}

// admit refuses a command from an earlier controller, or for an earlier life of this broker.
func (c *control) admit(ctx context.Context, f peer.Fence) error {
	self := c.broker.self()
	switch {
	case self.ID == metadata.NoBroker:
		return refusal.BrokerNotAvailable
	case f.ControllerEpoch < c.controllerEpoch:
		c.broker.edges.Logger.Warn("refusing a command from a deposed controller", "controller", f.Controller, "epoch", f.ControllerEpoch, "current", c.controllerEpoch)
		return refusal.StaleControllerEpoch
	case self.Epoch < 0 || f.BrokerEpoch < self.Epoch:
		return refusal.StaleBrokerEpoch
	}
	c.controllerEpoch = f.ControllerEpoch
	if c.welcomed == f.BrokerEpoch {
		return nil
	}
	// Before it takes any role, the broker tells later controllers that its arrival has been dealt with.
	s, err := c.broker.connected()
	if err == nil {
		_, err = s.Commit(ctx, coordination.CreateEphemeral(znode.Welcome(f.BrokerEpoch), nil))
	}
	if err == nil || errors.Is(err, coordination.ErrNodeExists) {
		c.welcomed, err = f.BrokerEpoch, nil
	}
	return err
}

// loadConfig has a topic's config in force before any record or client reaches the topic.
func (c *control) loadConfig(ctx context.Context, topics map[string]storage.TopicID) error {
	maps.DeleteFunc(topics, func(name string, id storage.TopicID) bool { return c.configured[name] == id })
	if len(topics) == 0 {
		return nil
	}
	if err := c.broker.configDriver.LoadTopics(ctx, slices.Sorted(maps.Keys(topics))...); err != nil {
		return err
	}
	maps.Copy(c.configured, topics)
	return nil
}

func (c *control) LeaderAndISR(ctx context.Context, cmd peer.LeaderAndISR) (peer.Failures, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.admit(ctx, cmd.Fence); err != nil {
		return nil, err
	}
	topics := map[string]storage.TopicID{}
	for _, role := range cmd.Partitions {
		if err := checkPartition(role.ID); err != nil {
			return nil, err
		}
		topics[role.ID.Topic] = role.TopicID
		if role.Moving() { // A throttle is set just before its move, and the notice of it may still be on its way.
			delete(c.configured, role.ID.Topic)
		}
	}
	if err := c.loadConfig(ctx, topics); err != nil {
		return nil, err
	}
	return c.broker.replicas.TakeRoles(cmd)
}

func (c *control) UpdateMetadata(ctx context.Context, cmd peer.UpdateMetadata) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.admit(ctx, cmd.Fence); err != nil {
		return err
	}
	topics := map[string]storage.TopicID{}
	for _, p := range cmd.Partitions {
		if err := checkPartition(p.ID); err != nil {
			return err
		}
		topics[p.ID.Topic] = p.TopicID
	}
	if err := c.loadConfig(ctx, topics); err != nil {
		return err
	}

	b := c.broker
	image := b.image.Load().Apply(cmd.Delta)
	if old := b.image.Swap(image); len(image.Brokers) < len(old.Brokers) {
		b.replicas.BrokerLeft()
	}
	if cmd.Full || len(cmd.Deleted) > 0 {
		c.dropConfig(image)
	}
	if cmd.Full {
		b.replicas.Sweep(image)
	}
	b.newImage.Broadcast()
	if _, live := image.Broker(b.self().ID); live && !c.joined {
		c.joined = true
		b.edges.Logger.Info("ready", "broker", b.self().ID, "cluster", image.ClusterID, "coordination", b.backendName)
		close(b.ready)
	}
	return nil
}

func (c *control) dropConfig(image *metadata.Image) {
	var gone []string
	for name := range c.configured {
		if image.Topic(name) == nil {
			gone = append(gone, name)
			delete(c.configured, name)
		}
	}
	c.broker.configDriver.DropTopics(gone...)
}

func (c *control) StopReplica(ctx context.Context, cmd peer.StopReplica) (peer.Failures, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if err := c.admit(ctx, cmd.Fence); err != nil {
		return nil, err
	}
	return c.broker.replicas.Stop(cmd.Partitions)
}

func (c *control) AlterPartition(ctx context.Context, from peer.Sender, changes []peer.ISRChange) ([]peer.ISRResult, error) {
	return controller.Ask(ctx, c.broker.controller, func(s *controller.State) ([]peer.ISRResult, error) { return s.AlterPartition(from, changes) })
}

func (c *control) ControlledShutdown(ctx context.Context, from peer.Sender) ([]storage.TopicPartition, error) {
	return controller.Ask(ctx, c.broker.controller, func(s *controller.State) ([]storage.TopicPartition, error) { return s.ControlledShutdown(from) })
}

func (c *control) AllocateProducerIDs(ctx context.Context, from peer.Sender) (peer.ProducerIDs, error) {
	return controller.Ask(ctx, c.broker.controller, func(s *controller.State) (peer.ProducerIDs, error) { return s.AllocateProducerIDs(from) })
}

func (c *control) NewFetchSession(r partition.Reader) partition.FetchSession {
	return c.broker.replicas.NewFetchSession(r)
}

func (c *control) ListOffset(_ context.Context, r partition.Reader, tp storage.TopicPartition, epoch storage.LeaderEpoch, timestamp int64) (storage.Offset, error) {
	leader, err := c.broker.replicas.Leader(tp, epoch)
	if err != nil {
		return storage.NoOffset, err
	}
	found, err := leader.ListOffset(r, timestamp)
	return found.Offset, err
}

func (c *control) Close() {}
