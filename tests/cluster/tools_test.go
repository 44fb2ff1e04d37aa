//go:build interop

package cluster

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestKafkaTopicsAndLeaderElection(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.start(t)
		c.Run(t, "kafka-topics --create --topic orders --replica-assignment 1:2:3,2:3:1,3:1:2")
		fixture.WantText(t, c.Refused(t, "kafka-topics --create --topic wide --replication-factor 4"), "InvalidReplicationFactorException")
		load := fixture.StartLoad(t, c.Bootstrap, "orders", 3)

		fixture.Check(t, c.brokers[2].Stop(fixture.Context(t)))
		fixture.WantText(t, c.Run(t, "kafka-topics --describe --under-replicated-partitions"), "Partition: 1 Leader: 3 Replicas: 2,3,1 Isr: 3,1")
		fixture.WantText(t, c.Refused(t, "kafka-leader-election --election-type preferred --topic orders --partition 1"), "PreferredLeaderNotAvailable")

		fixture.Check(t, c.brokers[2].Start(fixture.Context(t)))
		c.awaitHealth(t)
		fixture.WantText(t, c.Run(t, "kafka-leader-election --election-type preferred --all-topic-partitions"), "Successfully completed", "orders-1")
		for _, p := range partitions(c.awaitHealth(t), "orders") {
			if p.Leader != p.Replicas[0] {
				t.Errorf("partition %d is led by %d, not by the first of %v", p.Partition, p.Leader, p.Replicas)
			}
		}
		load.Verify(t)

		c.Run(t, "kafka-topics --delete --topic orders")
		for id := range c.brokers {
			c.awaitNoFolder(t, id, "orders-?")
		}
	})
}

func TestUncleanElectionOnlyOnRequest(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.apart().start(t)
		c.Run(t, "kafka-topics --create --topic orders --replica-assignment 2:3")
		fixture.Produce(t, fixture.Client(t, c.Bootstrap), &kgo.Record{Topic: "orders", Value: []byte("on both")})
		fixture.Check(t, c.brokers[3].Stop(fixture.Context(t)))
		fixture.Produce(t, fixture.Client(t, c.Bootstrap), &kgo.Record{Topic: "orders", Value: []byte("on broker 2 alone")})
		fixture.Check(t, c.brokers[2].Stop(fixture.Context(t)))
		fixture.Check(t, c.brokers[3].Start(fixture.Context(t)))

		fixture.WantText(t, c.Run(t, "kafka-topics --describe --unavailable-partitions"), "Leader: none", "Isr: 2")
		fixture.WantText(t, c.Run(t, "kafka-leader-election --election-type unclean --topic orders --partition 0"), "Successfully completed")
		fixture.Produce(t, fixture.Client(t, c.Bootstrap), &kgo.Record{Topic: "orders", Value: []byte("after the election")})

		// The old leader gives up what only it had.
		fixture.Check(t, c.brokers[2].Start(fixture.Context(t)))
		c.awaitEqualReplicas(t, "orders")
		var values []string
		for _, record := range fixture.ReadAll(t, c.Bootstrap, "orders") {
			values = append(values, string(record.Value))
		}
		if want := []string{"on both", "after the election"}; !slices.Equal(values, want) {
			t.Errorf("the topic holds %q, want %q", values, want)
		}
	})
}

func TestReassignmentIsThrottledCancelledAndFinishedByAnotherController(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.start(t)
		c.Run(t, "kafka-topics --create --topic orders --replica-assignment 2")
		const megabytes = 30
		client := fixture.Client(t, c.Bootstrap)
		for range 2 * megabytes {
			value := make([]byte, 500_000)
			_, _ = rand.Read(value) // It never fails.
			fixture.Produce(t, client, &kgo.Record{Topic: "orders", Value: value})
		}
		const reassign = "kafka-reassign-partitions --reassignment-json-file "
		move := reassign + fixture.File(t, `{"version":1,"partitions":[{"topic":"orders","partition":0,"replicas":[3,1]}]}`)

		// At this rate the move takes eight hours.
		fixture.WantText(t, c.Run(t, move+" --execute --throttle 1000"), "Successfully started")
		fixture.WantText(t, c.Run(t, "kafka-reassign-partitions --list"), "orders-0: replicas: 3,1,2. adding: ", "removing: 2.")
		fixture.WantText(t, c.Run(t, move+" --verify"), "still in progress")
		fixture.WantText(t, c.Run(t, move+" --cancel"), "Successfully cancelled")
		c.awaitReplicas(t, 2)
		c.awaitNoFolder(t, 3, "orders-0")

		c.Run(t, move+" --execute --throttle 1000")
		controller := c.brokers[1]
		controller.Kill()
		fixture.Check(t, controller.Start(fixture.Context(t)))
		fixture.WantText(t, c.Run(t, move+" --verify"), "still in progress")
		c.Run(t, move+" --execute --additional --throttle 1000000000")
		c.awaitReplicas(t, 3, 1)
		fixture.WantText(t, c.Run(t, move+" --verify"), "is completed", "Clearing broker-level throttles", "Clearing topic-level throttles")
		if out := c.Run(t, "kafka-configs --describe --topic orders"); strings.Contains(out, "throttled") {
			t.Errorf("the throttle is still set:\n%s", out)
		}
		c.awaitNoFolder(t, 2, "orders-0")
		c.awaitEqualReplicas(t, "orders")
		if got := len(fixture.ReadAll(t, c.Bootstrap, "orders")); got != 2*megabytes {
			t.Errorf("%d of %d records made the move", got, 2*megabytes)
		}
	})
}

func (c *cluster) awaitReplicas(t *testing.T, want ...int32) {
	t.Helper()
	fixture.Eventually(t, func() error {
		if p := partitions(c.awaitHealth(t), "orders")[0]; !slices.Equal(p.Replicas, want) {
			return fmt.Errorf("the replicas are %v, want %v", p.Replicas, want)
		}
		return nil
	})
}

func (c *cluster) awaitNoFolder(t *testing.T, id int32, pattern string) {
	t.Helper()
	fixture.Eventually(t, func() error {
		folders, err := filepath.Glob(filepath.Join(c.brokers[id].DataDir, pattern))
		if len(folders) > 0 {
			err = errors.Join(err, fmt.Errorf("broker %d still has %v", id, folders))
		}
		return err
	})
}
