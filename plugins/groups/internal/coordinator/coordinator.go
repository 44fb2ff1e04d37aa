// Package coordinator keeps the groups of the __consumer_offsets partitions that a broker leads.
//
// Each partition is a shard: a replay of its log that lives for one leadership. A change is appended under
// the shard's lock, which fixes its order, and is applied once it is acknowledged. Nothing waits under that lock.
// Errors are Kafka's, from package kerr.
package coordinator

import (
	"context"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
)

const (
	// concurrentLoads bounds the shards that read their logs at once.
	concurrentLoads = 4
	// LoadWait is how long a request waits for its shard before it is told COORDINATOR_LOAD_IN_PROGRESS.
	LoadWait = time.Second
	// warnInterval is the least time between two warnings of one kind that clients can cause.
	warnInterval = 10 * time.Second
)

// A Broker is what a coordinator needs of a kernel.Host.
type Broker interface {
	Logger() *slog.Logger
	Now() time.Time
	Image() *metadata.Image
	AwaitImage(ctx context.Context, done func(*metadata.Image) bool) error
}

// A Coordinator serves the groups of one broker. Its methods are safe for concurrent use.
type Coordinator struct {
	broker   Broker
	settings func() Settings
	loads    *limit.Slots
	// bytes estimates the memory of all shards.
	bytes atomic.Int64
	tasks sync.WaitGroup

	mu      sync.RWMutex
	shards  map[int32]*shard
	stopped bool

	warned sync.Map // from message to time.Time
}

// New returns a coordinator without shards. It calls settings on the path of requests.
func New(broker Broker, settings func() Settings) *Coordinator {
	return &Coordinator{broker: broker, settings: settings, loads: limit.NewSlots(concurrentLoads), shards: map[int32]*shard{}}
}

// Elected starts to load a partition's groups. It does not block.
func (c *Coordinator) Elected(leader partition.Leader) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.stopped {
		return
	}
	s := newShard(c, leader)
	previous := c.shards[s.id.Partition]
	c.shards[s.id.Partition] = s
	c.tasks.Go(func() {
		if previous != nil {
			previous.close()
		}
		s.load()
	})
}

// Run expires offsets, removes those of deleted topics, and frees the shards whose leadership is over.
// When ctx ends, it stops the coordinator.
func (c *Coordinator) Run(ctx context.Context) error {
	defer c.stop()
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
	for _, s := range c.allShards() {
		switch {
		case s.deposed():
			s.close()
			c.mu.Lock()
			if c.shards[s.id.Partition] == s {
				delete(c.shards, s.id.Partition)
			}
			c.mu.Unlock()
		case s.status() == nil:
			_ = chore(s) // Its only errors are from writes, which report them.
		}
	}
}

func (c *Coordinator) stop() {
	c.mu.Lock()
	c.stopped = true
	c.mu.Unlock()
	for _, s := range c.allShards() {
		s.close()
	}
	c.tasks.Wait()
}

func (c *Coordinator) allShards() []*shard {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return slices.Collect(maps.Values(c.shards))
}

func (c *Coordinator) shard(partition int32) (*shard, error) {
	c.mu.RLock()
	defer c.mu.RUnlock()
	if s := c.shards[partition]; s != nil {
		return s, nil
	}
	return nil, kerr.NotCoordinator
}

func (c *Coordinator) shardOf(groupID string) (*shard, error) {
	if len(groupID) > record.MaxString {
		return nil, kerr.InvalidGroupID
	}
	topic := c.broker.Image().Topic(record.Topic)
	if topic == nil {
		return nil, kerr.NotCoordinator
	}
	return c.shard(record.PartitionOf(groupID, int32(len(topic.Partitions))))
}

// with runs f under the lock of a group's shard, after a brief wait if that is loading.
func (c *Coordinator) with(ctx context.Context, groupID string, f func(*shard) error) (*shard, error) {
	s, err := c.shardOf(groupID)
	if err != nil {
		return nil, err
	}
	s.awaitLoad(ctx)
	return s, s.locked(func() error { return f(s) })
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

// warn logs what clients can cause at any rate.
func (c *Coordinator) warn(message string, args ...any) {
	if last, ok := c.warned.Load(message); ok && time.Since(last.(time.Time)) < warnInterval {
		return
	}
	c.warned.Store(message, time.Now())
	c.broker.Logger().Warn(message, args...)
}
