//go:build interop

package cluster

import (
	"errors"
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestDuplicateBrokerIDIsRefused(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.start(t)
		load := c.loadedTopic(t)
		twin := c.newBroker(t, 2)
		fixture.Check(t, twin.Launch())
		err := twin.Wait(fixture.Context(t))
		if exit, ok := errors.AsType[*exec.ExitError](err); !ok || exit.ExitCode() != 1 {
			t.Fatalf("the twin ended with %v, want exit status 1", err)
		}
		fixture.WantText(t, twin.Log(), "broker.id", c.brokers[2].Addr)
		for _, p := range partitions(c.awaitHealth(t), "orders") {
			if p.LeaderEpoch != 0 {
				t.Errorf("the twin disturbed partition %d: %+v", p.Partition, p)
			}
		}
		load.Verify(t)
	})
}

func TestRestartRightAfterKill9TakesItsIDBack(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.start(t)
		load := c.loadedTopic(t)
		for _, broker := range c.brokers {
			broker.Kill()
			fixture.Check(t, broker.Start(fixture.Context(t)))
			c.awaitHealth(t)
		}

		// With all three dead, nobody is left to clear their registrations.
		for _, broker := range c.brokers {
			broker.Kill()
		}
		for _, broker := range c.brokers {
			fixture.Check(t, broker.Launch())
		}
		load.Verify(t)
		c.awaitEqualReplicas(t, "orders")
	})
}

func TestLeadersServeWhileTheStoreIsDown(t *testing.T) {
	onBackends(t, func(t *testing.T, b backend) {
		c := b.apart().start(t, session(shortSession)...)
		load := c.loadedTopic(t)
		fixture.Commit(t, c.Bootstrap, "readers", "orders", 1)
		c.awaitHealth(t)

		c.store.Kill()
		fixture.Eventually(t, func() error {
			for _, broker := range c.brokers {
				if !strings.Contains(broker.Log(), "out of touch with the cluster's metadata") {
					return fmt.Errorf("%s still hopes for its session", broker.Name)
				}
			}
			return nil
		})
		load.AwaitProgress(t)
		fixture.Commit(t, c.Bootstrap, "readers", "orders", 2)
		if len(fixture.ReadAll(t, c.Bootstrap, "orders")) == 0 {
			t.Error("a new consumer reads nothing")
		}

		fixture.Check(t, c.store.Start(fixture.Context(t)))
		admin := fixture.Admin(t, c.Bootstrap)
		fixture.Eventually(t, func() error {
			_, err := admin.CreateTopic(fixture.Context(t), 3, 3, nil, "afterwards")
			if errors.Is(err, kerr.TopicAlreadyExists) { // An earlier try timed out, but worked.
				return nil
			}
			return err
		})
		fixture.StartLoad(t, c.Bootstrap, "afterwards", 3).Verify(t)
		load.Verify(t)
		c.awaitEqualReplicas(t, "orders")
	})
}
