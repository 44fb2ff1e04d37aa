package groups_test

import (
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"go.uber.org/goleak"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/storage"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A cluster is brokers in this process, and clients for them. A cluster of one is standalone.
type cluster struct {
	t        testing.TB
	brokers  []*brokertest.Broker
	admin    *kadm.Client
	producer *kgo.Client
	// skew is how far the brokers' clocks are ahead.
	skew atomic.Int64
}

func start(t testing.TB, size int, settings ...string) *cluster {
	return startWith(t, size, nil, settings...)
}

func startWith(t testing.TB, size int, extra []kernel.Module, settings ...string) *cluster {
	c := &cluster{t: t}
	_, benchmark := t.(*testing.B)
	options := brokertest.Options{
		Modules:  append(extra, kafka.Module, groups.Module),
		Settings: map[string]string{},
		Now:      func() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) },
		FakeDisk: !benchmark,
	}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		options.Settings[key] = value
	}
	if size == 1 {
		c.brokers = append(c.brokers, brokertest.Start(t, options))
	} else {
		c.brokers = brokertest.StartCluster(t, size, options).Brokers
	}
	c.admin, c.producer = kadm.NewClient(c.client()), c.client()
	return c
}

func (c *cluster) addrs() (addrs []string) {
	for _, b := range c.brokers {
		addrs = append(addrs, b.Addr())
	}
	return addrs
}

func (c *cluster) await(what string, done func(*metadata.Image) bool) {
	c.t.Helper()
	for _, b := range c.brokers {
		b.Await(what, done)
	}
}

// offsetsLog is the first partition of the offsets topic. Most tests have only that one.
var offsetsLog = storage.TopicPartition{Topic: offsetsTopic}

// coordinator waits until the offsets log is in sync on every broker, and returns its leader.
func (c *cluster) coordinator() (*brokertest.Broker, partition.Leader) {
	c.await("the offsets to be in sync", func(im *metadata.Image) bool {
		p := im.Partition(offsetsLog)
		return p != nil && p.Leader != metadata.NoBroker && len(p.ISR) == len(c.brokers)
	})
	b := c.brokers[c.brokers[0].Host().Image().Partition(offsetsLog).Leader-1]
	leader, err := b.Host().Partitions().Leader(offsetsLog, storage.NoEpoch)
	check(c.t, err)
	return b, leader
}
