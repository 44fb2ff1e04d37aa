//go:build interop

package cluster

import (
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestKill9OfALeaderAndOfTheControllerLosesNothing(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.start(t)
		clients := c.startVerifiableClients(t)
		for _, controller := range []bool{false, true, true} {
			victim := c.awaitHealth(t).ControllerID
			if !controller {
				victim = after(victim)
			}
			c.brokers[victim].Kill()
			clients.awaitProgress(t)
			fixture.Check(t, c.brokers[victim].Start(fixture.Context(t)))
		}
		clients.verify(t)
		c.awaitEqualReplicas(t, "orders")
	})
}

func TestRollingRestartFailsNoClientCall(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.start(t)
		clients := c.startVerifiableClients(t)
		for id := int32(1); id <= 3; id++ {
			fixture.Check(t, c.brokers[id].Stop(fixture.Context(t)))
			clients.awaitProgress(t)
			fixture.Check(t, c.brokers[id].Start(fixture.Context(t)))
			c.awaitHealth(t)
		}
		clients.verify(t)
		c.awaitEqualReplicas(t, "orders")
		for _, broker := range c.brokers {
			if strings.Contains(broker.Log(), "ERROR") {
				t.Errorf("%s logged an error in a planned restart", broker.Name)
			}
		}
	})
}

func TestCommitsFailOverWithTheirCoordinator(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.start(t)
		fixture.CreateTopic(t, c.Bootstrap, "orders", 1, 3)
		groups := strings.Split("a b c d e f", " ") // One for each partition of the offsets topic.
		for id := int32(1); id <= 3; id++ {
			for _, group := range groups {
				fixture.Commit(t, c.Bootstrap, group, "orders", int64(id))
			}
			c.brokers[id].Kill()
			for _, group := range groups {
				if got := fixture.Committed(t, c.Bootstrap, group, "orders")[0]; got != int64(id) {
					t.Fatalf("without broker %d, group %s is at %d, want %d", id, group, got, id)
				}
			}
			fixture.Check(t, c.brokers[id].Start(fixture.Context(t)))
			c.awaitHealth(t)
		}
	})
}

func TestBrokerWithAWipedDiskCopiesEverythingBack(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.apart().start(t)
		load := c.loadedTopic(t)
		c.brokers[2].Kill()
		load.AwaitProgress(t)
		fixture.Check(t, os.RemoveAll(c.brokers[2].DataDir))
		fixture.Check(t, c.brokers[2].Start(fixture.Context(t)))
		c.awaitHealth(t)

		// Its copy alone must do.
		c.Run(t, "kafka-configs --alter --topic orders --add-config min.insync.replicas=1")
		c.brokers[1].Kill()
		c.brokers[3].Kill()
		load.Verify(t)
	})
}

func TestThawedControllerDoesNoHarm(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.start(t, session(shortSession)...)
		load := c.loadedTopic(t)
		frozen := c.awaitHealth(t).ControllerID
		witness := after(frozen)
		fixture.Check(t, c.brokers[frozen].Freeze())

		var successor int32
		var before []kmsg.MetadataResponseTopicPartition
		fixture.Eventually(t, func() error {
			view, err := c.view(t, witness)
			if err != nil {
				return err
			}
			successor, before = view.ControllerID, partitions(view, "orders")
			relied := func(p kmsg.MetadataResponseTopicPartition) bool {
				return p.Leader < 0 || slices.Contains(p.ISR, frozen)
			}
			if successor < 0 || successor == frozen || slices.ContainsFunc(before, relied) {
				return fmt.Errorf("the cluster still counts on broker %d: %+v", frozen, view)
			}
			return nil
		})
		fixture.Check(t, c.brokers[frozen].Thaw())

		view := c.awaitHealth(t)
		if view.ControllerID != successor {
			t.Errorf("the controller is %d, want the successor %d", view.ControllerID, successor)
		}
		for i, p := range partitions(view, "orders") {
			if p.Leader != before[i].Leader {
				t.Errorf("partition %d went from leader %d to %d after the thaw", i, before[i].Leader, p.Leader)
			}
		}
		tree := c.tree(t)
		if epoch := tree["/controller_epoch"]; epoch != "2" {
			t.Errorf("the controller's epoch is %q, want 2", epoch)
		}
		fixture.WantText(t, tree["/brokers/topics/orders/partitions/0/state"], `"controller_epoch":2`)

		// The thaw may not have let a command out, so here is one as the old controller would send it.
		for id := range c.brokers {
			response, err := c.ask(t, id, &kmsg.UpdateMetadataRequest{Version: 8, ControllerID: frozen, ControllerEpoch: 1, BrokerEpoch: math.MaxInt64})
			fixture.Check(t, err)
			if code := response.(*kmsg.UpdateMetadataResponse).ErrorCode; code != kerr.StaleControllerEpoch.Code {
				t.Errorf("broker %d answers the old controller with %v", id, kerr.ErrorForCode(code))
			}
		}
		load.Verify(t)
		c.awaitEqualReplicas(t, "orders")
	})
}
