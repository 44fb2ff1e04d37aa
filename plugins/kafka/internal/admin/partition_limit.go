package admin

import (
	"context"
	"fmt"
	"maps"
	"sync"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/sdk"
)

const (
	// promiseLifetime is how long an allowed change counts although the image doesn't show it.
	promiseLifetime = 30 * time.Second
	// warningInterval spaces the log lines, which are all that explains a refused auto-creation.
	warningInterval = time.Minute
)

var maxBrokerPartitions = config.Int("max.broker.partitions", 100_000,
	"How many replicas the cluster may have for each live broker. Beyond it, topics can't be created or grown, except internal ones.",
	config.AtLeast(1), config.ClusterWide())

// Keys returns the settings of these APIs.
func Keys() []config.Declared { return []config.Declared{maxBrokerPartitions} }

// A partitionLimit reviews every creation and growth of a topic that this broker makes.
type partitionLimit struct {
	host *kernel.Host

	mu       sync.Mutex
	image    *metadata.Image
	replicas int // in image
	// promised has the changes that were allowed. One request can ask for many before the image shows the first.
	promised map[string]promise
	warnedAt time.Time
}

// A promise is how many replicas a topic is about to have.
type promise struct {
	replicas int
	at       time.Time
}

func limitPartitions(h *kernel.Host) {
	l := &partitionLimit{host: h, promised: map[string]promise{}}
	h.Config().Handle(sdk.Plugin{Name: "partition-limit", Config: &sdk.ConfigHandler{Review: l.review}})
}

func (l *partitionLimit) review(_ context.Context, c sdk.Change) (sdk.Verdict, error) {
	topic := c.Entity.Name
	if c.Entity.Kind != sdk.TopicEntity || c.Action == sdk.AlterConfig || metadata.IsInternal(topic) {
		return sdk.Verdict{}, nil
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	delete(l.promised, topic)
	if c.Action == sdk.DeleteTopic {
		return sdk.Verdict{}, nil
	}

	now, image := l.host.Now(), l.host.Image()
	wanted := int(c.After.Partitions) * int(c.After.ReplicationFactor)
	total := l.count(image, now) - replicasOf(image.Topic(topic)) + wanted
	each := int(maxBrokerPartitions.Get(l.host.Config().Current().Broker()))
	if total <= each*len(image.Brokers) {
		l.promised[topic] = promise{wanted, now}
		return sdk.Verdict{}, nil
	}
	reason := fmt.Sprintf("the cluster would have %d replicas, and max.broker.partitions allows %d for each of its %d live brokers: "+
		"delete topics, add brokers or raise it", total, each, len(image.Brokers))
	if now.Sub(l.warnedAt) >= warningInterval {
		l.warnedAt = now
		l.host.Logger().Warn("refused new partitions", "topic", topic, "reason", reason)
	}
	return sdk.Verdict{Deny: reason}, nil
}

// count returns the replicas that exist or have been promised.
func (l *partitionLimit) count(image *metadata.Image, now time.Time) int {
	if image != l.image {
		l.image, l.replicas = image, 0
		for _, t := range image.Topics() {
			l.replicas += replicasOf(t)
		}
	}
	total := l.replicas
	maps.DeleteFunc(l.promised, func(topic string, p promise) (over bool) {
		owed := p.replicas - replicasOf(image.Topic(topic))
		if over = owed <= 0 || now.Sub(p.at) > promiseLifetime; !over {
			total += owed
		}
		return over
	})
	return total
}

func replicasOf(t *metadata.Topic) (n int) {
	if t != nil {
		for _, p := range t.Partitions {
			n += len(p.Replicas)
		}
	}
	return n
}
