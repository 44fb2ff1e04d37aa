package groups

import (
	"math"
	"strconv"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

var (
	topicPartitions = config.Int("offsets.topic.num.partitions", 50,
		"How many partitions __consumer_offsets is created with.", config.AtLeast(1))
	topicReplicas = config.Int("offsets.topic.replication.factor", 3,
		"How many replicas __consumer_offsets is created with. Groups wait until that many brokers are live. "+
			"A standalone broker uses 1 unless this is set.", config.Between(1, math.MaxInt16), config.ClusterWide())
	topicSegmentBytes = config.Int("offsets.topic.segment.bytes", 100<<20,
		"The segment.bytes that __consumer_offsets is created with.", config.AtLeast(1024))
)

// reminderInterval paces the warning that the topic cannot be created, since clients ask many times a second.
const reminderInterval = 30 * time.Second

// offsetsTopic says how __consumer_offsets is created, which happens when a client first looks for a coordinator.
type offsetsTopic struct {
	host *kernel.Host

	mu       sync.Mutex
	reminded time.Time
}

// layout never settles for the brokers that happen to be live: the topic would keep too few replicas for good.
func (t *offsetsTopic) layout() (partitions int32, replicas int16) {
	values := t.host.Config().Current().Broker()
	replicas = int16(topicReplicas.Get(values))
	if t.host.Standalone() && !topicReplicas.IsSet(values) {
		replicas = 1
	}
	if live := len(t.host.Image().Brokers); live < int(replicas) && t.reminderIsDue() {
		t.host.Logger().Warn("consumer groups are unavailable until "+record.Topic+" can be created: start more brokers, or lower "+
			topicReplicas.Name(), "replicas", replicas, "live_brokers", live)
	}
	return topicPartitions.Get(values), replicas
}

func (t *offsetsTopic) reminderIsDue() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.reminded) < reminderInterval {
		return false
	}
	t.reminded = time.Now()
	return true
}

func (t *offsetsTopic) config() map[string]string {
	return map[string]string{
		"cleanup.policy":   "compact",
		"compression.type": "producer",
		"segment.bytes":    strconv.Itoa(int(topicSegmentBytes.Get(t.host.Config().Current().Broker()))),
	}
}
