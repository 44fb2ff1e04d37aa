package simulation

import (
	"context"
	"flag"
	"fmt"
	"path"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

var (
	brokerCount    = flag.Int("brokers", 10, "the brokers of TestLargeCluster")
	partitionCount = flag.Int("partitions", 500, "its partitions, of three replicas each, in ten topics")
)

const (
	largeTopics = 10
	// memoryLimit makes the collector work harder, and is no hard bound.
	memoryLimit = 7 << 30
)

// A largeCluster has no delays and no faults but those of the test, so its costs are the kernel's own.
type largeCluster struct {
	*brokertest.Cluster
	t *testing.T

	mu             sync.Mutex
	commits, nodes int // That were written since the last measurement.
}

// TestLargeCluster takes a cluster through the events that cost the most. With -v it prints their costs.
func TestLargeCluster(t *testing.T) {
	defer debug.SetMemoryLimit(debug.SetMemoryLimit(memoryLimit))
	synctest.Test(t, func(t *testing.T) {
		c := &largeCluster{t: t, Cluster: brokertest.NewCluster(t, brokertest.Options{FakeDisk: true, Settings: settings{
			"log.dirs": "/a", "log.index.cache.bytes": "65536", "auto.leader.rebalance.enable": "false", "log.level": "WARN",
		}})}
		c.measure("start the brokers", func() {
			for range *brokerCount {
				c.start(c.Add())
			}
		})
		c.measure("create the partitions", func() {
			for i := range largeTopics {
				c.CreateTopic(kernel.NewTopic{Name: fmt.Sprint("topic-", i), Partitions: int32(*partitionCount / largeTopics), ReplicationFactor: 3})
			}
		})
		c.measure("write to each", c.writeToEach)
		c.measure("idle for 10 s", func() { time.Sleep(10 * time.Second) })
		last, controller := c.Brokers[len(c.Brokers)-1], c.Controller()
		c.measure("lose a broker", func() { c.crash(last) })
		c.measure("get it back", func() { c.start(last) })
		c.measure("lose the controller", func() { c.crash(controller) })
		c.measure("get it back", func() { c.start(controller) })
		c.eachLeader(func(l partition.Leader) {
			if o := l.Offsets(); o.HighWatermark != 1 {
				t.Fatalf("%s stands at %+v", l.ID(), o)
			}
		})
		c.logSizes()
		for _, id := range c.Tree.Sessions() { // Or each broker that the cleanup stops would cause a failover.
			c.Tree.Disconnect(id)
		}
	})
}

// A countedSession is a broker's only one.
type countedSession struct {
	coordination.Session
	cluster *largeCluster
}

type countedBackend struct {
	coordination.Backend
	session countedSession
}

func (b countedBackend) Connect(context.Context) (coordination.Session, error) { return b.session, nil }

func (s countedSession) Commit(ctx context.Context, ops ...coordination.Op) ([]coordination.Result, error) {
	if nodes := len(slices.DeleteFunc(slices.Clone(ops), func(op coordination.Op) bool { return op.Kind == coordination.OpCheck })); nodes > 0 {
		s.cluster.mu.Lock()
		s.cluster.commits, s.cluster.nodes = s.cluster.commits+1, s.cluster.nodes+nodes
		s.cluster.mu.Unlock()
	}
	return s.Session.Commit(ctx, ops...)
}

func (c *largeCluster) start(b *brokertest.Broker) {
	b.Backend = countedBackend{c.Tree, countedSession{must(c.Tree.Connect(c.t.Context())), c}}
	b.Start()
}

func (c *largeCluster) crash(b *brokertest.Broker) {
	b.Disk.Cut()
	c.Tree.Expire(b.Backend.(countedBackend).session.ID())
	b.Crash()
}

// measure runs an event, and waits until each partition has a leader and all its live replicas are in sync.
func (c *largeCluster) measure(what string, event func()) {
	before := cpuTime(c.t)
	event()
	live := slices.DeleteFunc(slices.Clone(c.Brokers), func(b *brokertest.Broker) bool { return !b.Running() })
	time.Sleep(2 * time.Second) // Followers poll briskly for a second after a change.
	c.Await("a whole cluster", func(im *metadata.Image) bool {
		for _, topic := range im.Topics() {
			for _, p := range topic.Partitions {
				if !p.InSync(p.Leader) || len(p.ISR)+len(p.Offline) != len(p.Replicas) {
					return false
				}
			}
		}
		return len(im.Brokers) == len(live)
	})
	synctest.Wait()
	used := cpuTime(c.t) - before
	runtime.GC()
	var memory runtime.MemStats
	runtime.ReadMemStats(&memory)
	c.t.Logf("%-22s %6.1f s of CPU, %7d znodes in %5d commits; then %5d MiB live, %d goroutines",
		what, used.Seconds(), c.nodes, c.commits, memory.HeapAlloc>>20, runtime.NumGoroutine())
	c.commits, c.nodes = 0, 0
}

func cpuTime(t *testing.T) time.Duration {
	var usage syscall.Rusage
	check(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

func (c *largeCluster) eachLeader(visit func(partition.Leader)) {
	for _, topic := range c.Any().Host().Image().Topics() {
		for i, p := range topic.Partitions {
			l, err := c.Broker(p.Leader).Host().Partitions().Leader(storage.TopicPartition{Topic: topic.Name, Partition: int32(i)}, p.LeaderEpoch)
			check(c.t, err)
			visit(l)
		}
	}
}

func (c *largeCluster) writeToEach() {
	receipts := map[partition.Leader]partition.Receipt{}
	c.eachLeader(func(l partition.Leader) {
		record := batch.Record{Value: []byte("value"), Timestamp: time.Now().UnixMilli()}
		receipts[l] = must(l.Append(partition.Write{Batch: batch.Build(batch.BuildOptions{}, record), AcksAll: true}))
	})
	ctx, cancel := context.WithTimeout(c.t.Context(), patience)
	defer cancel()
	for l, receipt := range receipts {
		check(c.t, l.Await(ctx, receipt))
	}
}

// logSizes prints those of the tree, and of the requests that bring a broker up to date, as Kafka's protocol has them.
func (c *largeCluster) logSizes() {
	s := must(c.Tree.Connect(c.t.Context()))
	var nodes, bytes int
	for todo := []string{"/"}; len(todo) > 0; todo = todo[1:] {
		nodes, bytes = nodes+1, bytes+len(todo[0])+len(must(s.Get(c.t.Context(), todo[0])).Data)
		for _, child := range must(s.Children(c.t.Context(), todo[0])) {
			todo = append(todo, path.Join(todo[0], child))
		}
	}
	c.t.Logf("the tree: %d znodes with %d bytes of paths and data; a topic's has %d", nodes, bytes, len(must(s.Get(c.t.Context(), znode.Topic("topic-0"))).Data))

	numbers := func(from ids) (to []int32) {
		for _, id := range from {
			to = append(to, int32(id))
		}
		return to
	}
	image, roles := kmsg.UpdateMetadataRequest{Version: 8}, kmsg.LeaderAndISRRequest{Version: 7}
	for _, topic := range c.Any().Host().Image().Topics() {
		all, own := kmsg.UpdateMetadataRequestTopicState{Topic: topic.Name}, kmsg.LeaderAndISRRequestTopicState{Topic: topic.Name}
		for _, p := range topic.Partitions {
			all.PartitionStates = append(all.PartitionStates, kmsg.UpdateMetadataRequestTopicPartition{ISR: numbers(p.ISR), Replicas: numbers(p.Replicas)})
			if slices.Contains(p.Replicas, 1) {
				own.PartitionStates = append(own.PartitionStates, kmsg.LeaderAndISRRequestTopicPartition{ISR: numbers(p.ISR), Replicas: numbers(p.Replicas)})
			}
		}
		image.TopicStates, roles.TopicStates = append(image.TopicStates, all), append(roles.TopicStates, own)
	}
	c.t.Logf("a whole UpdateMetadata: %d bytes; a broker's whole LeaderAndIsr: %d", len(image.AppendTo(nil)), len(roles.AppendTo(nil)))
}
