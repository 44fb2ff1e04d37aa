//go:build interop

// Package cluster tests three Klamm processes on each coordination backend, under faults and under Kafka's own tools.
package cluster

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// shortSession is for tests that wait for a session to end. The others get one that outlasts fixture.Patience, so they
// show without a stopwatch that nothing waits for it.
const shortSession, longSession = 4000, 600_000

type cluster struct {
	fixture.Tools
	// store keeps the metadata, unless the brokers are voters.
	store   *process.Server
	voters  realklamm.Quorum
	connect string // ZooKeeper's address and chroot.
	joining []string
	brokers map[int32]*process.Broker // By id, from 1.
}

// startCluster is for tests of what only ZooKeeper has.
func startCluster(t *testing.T, settings ...string) *cluster {
	t.Helper()
	return zooKeeper.start(t, settings...)
}

func (b backend) start(t *testing.T, settings ...string) *cluster {
	t.Helper()
	c := &cluster{brokers: map[int32]*process.Broker{}}
	c.startStore(t, b)
	settings = slices.Concat(session(longSession), []string{
		"default.replication.factor=3", "offsets.topic.num.partitions=6", "group.initial.rebalance.delay.ms=0", "auto.leader.rebalance.enable=false",
	}, settings)
	var addrs []string
	var voters []*process.Server
	for id := 1; id <= 3; id++ {
		broker := c.newBroker(t, id, settings...)
		if c.voters != nil {
			fixture.Check(t, broker.Configure(c.voters.Settings(id, broker.Addr)...))
			voters = append(voters, &broker.Server)
		} else {
			fixture.Check(t, broker.Start(fixture.Context(t)))
		}
		c.brokers[int32(id)], addrs = broker, append(addrs, broker.Addr)
	}
	fixture.Check(t, realklamm.StartTogether(fixture.Context(t), voters...))
	c.Tools = fixture.Tools{Kafka: fixture.Kafka(t, realkafka.V4), Bootstrap: strings.Join(addrs, ",")}
	c.awaitHealth(t)
	return c
}

// loadedTopic creates "orders" with three replicas, of which two must take each write, and starts a load on it.
func (c *cluster) loadedTopic(t *testing.T) *fixture.Load {
	t.Helper()
	fixture.CreateTopic(t, c.Bootstrap, "orders", 6, 3, "min.insync.replicas=2")
	return fixture.StartLoad(t, c.Bootstrap, "orders", 6)
}

// ask sends a request to one broker.
func (c *cluster) ask(t *testing.T, id int32, request kmsg.Request) (kmsg.Response, error) {
	ctx := fixture.Context(t)
	conn, err := rawkafka.Dial(ctx, c.brokers[id].Addr)
	if err != nil {
		return nil, err
	}
	defer conn.Close()
	return conn.Do(ctx, request)
}

// view returns one broker's picture of the cluster.
func (c *cluster) view(t *testing.T, id int32) (*kmsg.MetadataResponse, error) {
	response, err := c.ask(t, id, &kmsg.MetadataRequest{Version: 9})
	if err != nil {
		return nil, err
	}
	return response.(*kmsg.MetadataResponse), nil
}

// awaitHealth waits until all brokers agree on the controller and the leaders, and every replica is in sync.
func (c *cluster) awaitHealth(t *testing.T) (agreed *kmsg.MetadataResponse) {
	t.Helper()
	fixture.Eventually(t, func() error {
		var pictures []string
		for id := range c.brokers {
			view, err := c.view(t, id)
			if err != nil {
				return err
			}
			if len(view.Brokers) != len(c.brokers) || view.ControllerID < 0 {
				return fmt.Errorf("broker %d knows %d brokers and controller %d", id, len(view.Brokers), view.ControllerID)
			}
			picture := []string{fmt.Sprint("controller ", view.ControllerID)}
			for _, topic := range view.Topics {
				for _, p := range topic.Partitions {
					if p.Leader < 0 || len(p.ISR) != len(p.Replicas) {
						return fmt.Errorf("broker %d says of %s: %+v", id, *topic.Topic, p)
					}
					picture = append(picture, fmt.Sprint(*topic.Topic, "-", p.Partition, " on ", p.Leader))
				}
			}
			slices.Sort(picture)
			pictures, agreed = append(pictures, strings.Join(picture, ", ")), view
		}
		if len(slices.Compact(pictures)) > 1 {
			return fmt.Errorf("the brokers disagree: %q", pictures)
		}
		return nil
	})
	return agreed
}

// partitions returns a topic's partitions in a view, in order.
func partitions(view *kmsg.MetadataResponse, name string) []kmsg.MetadataResponseTopicPartition {
	for _, topic := range view.Topics {
		if *topic.Topic == name {
			slices.SortFunc(topic.Partitions, func(a, b kmsg.MetadataResponseTopicPartition) int { return int(a.Partition - b.Partition) })
			return topic.Partitions
		}
	}
	return nil
}

// after returns the id that follows id, round the cluster.
func after(id int32) int32 { return id%3 + 1 }

// awaitEqualReplicas waits until every replica of a topic holds its leader's bytes.
func (c *cluster) awaitEqualReplicas(t *testing.T, topic string) {
	t.Helper()
	for _, p := range partitions(c.awaitHealth(t), topic) {
		folder := fmt.Sprint(topic, "-", p.Partition)
		fixture.Eventually(t, func() error {
			want, err := c.logBytes(p.Leader, folder)
			for _, id := range p.Replicas {
				got, readErr := c.logBytes(id, folder)
				if err = errors.Join(err, readErr); err == nil && (len(got) == 0 || !bytes.Equal(got, want)) {
					err = fmt.Errorf("%s: broker %d has %d bytes that are not the %d of leader %d", folder, id, len(got), len(want), p.Leader)
				}
			}
			return err
		})
	}
}

func (c *cluster) logBytes(id int32, folder string) (all []byte, err error) {
	segments, err := filepath.Glob(filepath.Join(c.brokers[id].DataDir, folder, "*.log"))
	for _, segment := range segments {
		data, readErr := os.ReadFile(segment)
		all, err = append(all, data...), errors.Join(err, readErr)
	}
	return all, err
}

// shell runs commands in ZooKeeper's own shell, inside the cluster's chroot.
func (c *cluster) shell(t *testing.T, commands ...string) string {
	t.Helper()
	cmd := fixture.Kafka(t, realkafka.V3).Command(fixture.Context(t), "zookeeper-shell", c.connect)
	cmd.Stdin = strings.NewReader(strings.Join(commands, "\n") + "\n")
	out, err := process.Output(cmd)
	fixture.Check(t, err)
	return out
}
