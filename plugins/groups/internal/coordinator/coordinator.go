// Package coordinator keeps the groups of the __consumer_offsets partitions that a broker leads.
//
// Each partition is a shard: a replay of its log that lives for one leadership. A change is appended under
// the shard's lock, which fixes its order, and is applied once it is acknowledged. Nothing waits under that lock.
// Errors are Kafka's, from package kerr.
package coordinator

import (
	"context"
	"sync/atomic"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/internal/statetopic"
)

// A Coordinator serves the groups of one broker. Its methods are safe for concurrent use.
type Coordinator struct {
	broker   statetopic.Broker
	settings func() Settings
	loader   *statetopic.Loader
	shards   statetopic.Shards[*shard]
	warner   statetopic.Warner
	// bytes estimates the memory of all shards.
	bytes atomic.Int64
}

// New returns a coordinator without shards. It calls settings on the path of requests.
func New(broker statetopic.Broker, settings func() Settings) *Coordinator {
	loader := statetopic.NewLoader(broker, "groups", skipDamage.Name(), func() bool { return settings().SkipDamage })
	return &Coordinator{broker: broker, settings: settings, loader: loader}
}

// Elected starts to load a partition's groups. It does not block.
func (c *Coordinator) Elected(leader partition.Leader) {
	c.shards.Start(leader.ID().Partition, &shard{Coordinator: c, Term: statetopic.NewTerm(leader), id: leader.ID()})
}

// Run expires offsets, removes those of deleted topics, and frees the shards whose leadership is over.
// When ctx ends, it stops the coordinator.
func (c *Coordinator) Run(ctx context.Context) error {
	defer c.shards.Stop()
	var seen *metadata.Image
	for ctx.Err() == nil {
		interval, cancel := context.WithTimeout(ctx, c.settings().RetentionCheckInterval)
		for interval.Err() == nil && c.broker.AwaitImage(interval, func(im *metadata.Image) bool { return im != seen }) == nil {
			seen = c.broker.Image()
			c.tend((*shard).followTopics)
		}
		cancel()
		if ctx.Err() == nil {
			c.tend((*shard).followTopics)
			c.tend((*shard).expire)
		}
	}
	return nil
}

// tend does a chore on each loaded shard, and frees the deposed ones. A chore that fails is done again next time.
func (c *Coordinator) tend(chore func(*shard) error) {
	c.shards.Prune()
	for _, s := range c.shards.All() {
		if s.Status() == nil {
			_ = chore(s) // Its only errors are from writes, which report them.
		}
	}
}

func (c *Coordinator) shardOf(groupID string) (*shard, error) {
	if len(groupID) > record.MaxString {
		return nil, kerr.InvalidGroupID
	}
	return c.shards.Of(c.broker.Image().Topic(record.Topic), groupID)
}

// with runs f under the lock of a group's shard, after a brief wait if that is loading.
func (c *Coordinator) with(ctx context.Context, groupID string, f func(*shard) error) (*shard, error) {
	s, err := c.shardOf(groupID)
	if err != nil {
		return nil, err
	}
	s.AwaitLoad(ctx)
	return s, s.Locked(func() error { return f(s) })
}

// hasRoom reports whether groups may take more memory. Newcomers are refused at the limit. Members and commits
// that are already there may grow up to twice that, so that a flood of new groups doesn't stop the old ones.
func (c *Coordinator) hasRoom(newcomer bool) bool {
	used, allowed := c.bytes.Load(), c.settings().MaxBytes
	if used < allowed || !newcomer && used/2 < allowed {
		return true
	}
	c.warn("groups have used up their memory, so new members and offsets are refused: delete unused groups, or raise "+maxBytes.Name(),
		"used", used, "allowed", allowed)
	return false
}

func (c *Coordinator) warn(message string, args ...any) {
	c.warner.Warn(c.broker.Logger(), message, args...)
}
