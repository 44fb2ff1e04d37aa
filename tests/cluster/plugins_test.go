//go:build interop

package cluster

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// plugin runs klamm plugin against one broker.
func (c *cluster) plugin(t *testing.T, id int32, args ...string) (string, error) {
	args = slices.Concat([]string{"plugin"}, args, []string{"--bootstrap-server", c.brokers[id].Addr})
	return process.Output(fixture.Klamm(t).Command(fixture.Context(t), args...))
}

func (c *cluster) wantPlugin(t *testing.T, id int32, line string, fragments ...string) {
	t.Helper()
	out, err := c.plugin(t, id, strings.Fields(line)...)
	fixture.Check(t, err)
	fixture.WantText(t, strings.Join(strings.Fields(out), " "), fragments...)
}

func TestInstalledPolicyOutlastsUpgradesAndFailovers(t *testing.T) {
	t.Parallel()
	onBackends(t, func(t *testing.T, b backend) {
		code, err := wasmtest.Build(fixture.Context(t), "../../plugins/loader/testdata/held")
		fixture.Check(t, err)
		upgrade := slices.Concat(code, wasmtest.Section(0, []byte("\x03new")))
		first, second := fixture.File(t, string(code)), fixture.File(t, string(upgrade))
		c := b.start(t, "log.retention.check.interval.ms=100", "log.segment.bytes=130", "offsets.topic.num.partitions=1")
		c.wantPlugin(t, 2, "install "+first, "Installed held 1.0.0+", "on brokers 1-3")

		admin := fixture.Admin(t, c.Bootstrap)
		coordinator := admin.FindGroupCoordinators(fixture.Context(t), "billing")["billing"].NodeID
		// Of three partitions, two have their leader elsewhere. Each record has a segment, and delete wants them all gone.
		fixture.CreateTopic(t, c.Bootstrap, "orders", 3, 3, "cleanup.policy=delete,held", "plugin.held.groups=billing", "retention.ms=1")
		client := fixture.Client(t, c.Bootstrap, kgo.RecordPartitioner(kgo.ManualPartitioner()))
		for i := range int32(3 * 8) {
			fixture.Produce(t, client, &kgo.Record{Topic: "orders", Partition: i % 3, Value: []byte("order")})
		}
		wantHeldFrom := func(offset int64) {
			t.Helper()
			var offsets kadm.Offsets
			for partition := range int32(3) {
				offsets.AddOffset("orders", partition, offset, -1)
			}
			fixture.Eventually(t, func() error { return admin.CommitAllOffsets(fixture.Context(t), "billing", offsets) })
			fixture.Eventually(t, func() error {
				starts, err := admin.ListStartOffsets(fixture.Context(t), "orders")
				for partition := range int32(3) {
					if start := starts["orders"][partition].Offset; start > offset {
						t.Fatalf("partition %d starts at %d, but the group has read only %d", partition, start, offset)
					} else if start < offset {
						err = fmt.Errorf("partition %d still starts at %d", partition, start)
					}
				}
				return err
			})
		}
		wantHeldFrom(2)

		c.brokers[coordinator].Kill()
		wantHeldFrom(4)
		c.wantPlugin(t, after(coordinator), "install "+second, "Upgraded held")
		fixture.Check(t, c.brokers[coordinator].Start(fixture.Context(t)))
		late := c.newBroker(t, 4, "log.cleanup.policy=delete,held")
		fixture.Check(t, late.Start(fixture.Context(t)))
		c.brokers[4] = late
		c.awaitHealth(t)
		out, err := c.plugin(t, 4, "list", "held")
		fixture.Check(t, err)
		if inForce := fmt.Sprintf("1.0.0+%.6x", sha256.Sum256(upgrade)); strings.Count(out, inForce) != 4+1 {
			t.Errorf("not all four brokers run %s:\n%s", inForce, out)
		}
		wantHeldFrom(5)

		c.wantPlugin(t, 4, "rollback held", "Rolled held back", "on brokers 1-4")
		if _, err := c.plugin(t, 1, "remove", "held"); err == nil || !strings.Contains(err.Error(), "in use by broker 4, topic orders") {
			t.Errorf("its removal gave %v", err)
		}
		c.brokers[after(coordinator)].Kill()
		wantHeldFrom(7)
	})
}

func TestKafkaTakesOverAFolderWithPluginsAndSaysThatItHasNone(t *testing.T) {
	t.Parallel()
	c := startCluster(t, "zookeeper.session.timeout.ms=18000")
	gate := func(version string) string {
		return fixture.File(t, string(wasmtest.Gate{Name: "gate", Version: version}.Assemble()))
	}
	c.wantPlugin(t, 1, "install "+gate("1"), "on brokers 1-3")
	folder := c.brokers[3].DataDir
	if copies, _ := filepath.Glob(filepath.Join(folder, "klamm-plugin-*")); len(copies) != 1 {
		t.Fatalf("the log folder has the copies %v", copies)
	}
	fixture.Check(t, c.brokers[3].Stop(fixture.Context(t)))
	kafka, err := fixture.Kafka(t, realkafka.V3).NewZooKeeperBroker(t.TempDir(), 3, c.connect, "log.dirs="+folder)
	fixture.Check(t, err)
	fixture.Start(t, &kafka.Server)
	c.brokers[3] = kafka
	c.awaitHealth(t)

	if _, err := c.plugin(t, 3, "list"); err == nil || !strings.Contains(err.Error(), "the broker is not Klamm") {
		t.Errorf("asked of Kafka, the command gave %v", err)
	}
	if _, err := c.plugin(t, 1, "install", gate("2")); err == nil || !strings.Contains(err.Error(), "not in force on broker 3: it is not Klamm") {
		t.Errorf("an install beside Kafka gave %v", err)
	}
	c.wantPlugin(t, 2, "list", "gate 1 wasm installed 2+", "gate 2 wasm installed 2+")
}
