//go:build interop

// Package metadata moves a real broker's metadata between real stores.
package metadata

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realetcd"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

func klamm(t *testing.T, line string) (string, error) {
	out, err := fixture.Klamm(t).Command(fixture.Context(t), strings.Fields(line)...).CombinedOutput()
	return string(out), err
}

func run(t *testing.T, line string) string {
	t.Helper()
	out, err := klamm(t, line)
	if err != nil {
		t.Fatalf("klamm %s: %v\n%s", line, err, out)
	}
	return out
}

func refused(t *testing.T, line, reason string) {
	t.Helper()
	if out, err := klamm(t, line); err == nil || !strings.Contains(out, reason) {
		t.Fatalf("klamm %s: %v, want it refused with %q:\n%s", line, err, reason, out)
	}
}

// furnished returns a standalone broker with a record, a commit, a config and a plugin.
func furnished(t *testing.T) *process.Broker {
	b, module := fixture.Broker(t, "offsets.topic.num.partitions=1"), filepath.Join(t.TempDir(), "check.wasm")
	fixture.CreateTopic(t, b.Addr, "orders", 1, 1)
	run(t, "plugin build ../../examples/plugins/require-json -o "+module)
	run(t, "plugin install "+module+" --bootstrap-server "+b.Addr)
	run(t, "configs --alter --topic orders --add-config produce.checks=require-json --bootstrap-server "+b.Addr)
	fixture.Produce(t, fixture.Client(t, b.Addr), &kgo.Record{Topic: "orders", Value: []byte("0")})
	fixture.Commit(t, b.Addr, "billing", "orders", 1)
	return b
}

// wantAll checks what furnished made, and writes the next record.
func wantAll(t *testing.T, addr string, records int) {
	t.Helper()
	client := fixture.Client(t, addr)
	fixture.Produce(t, client, &kgo.Record{Topic: "orders", Value: fmt.Append(nil, records)})
	if client.ProduceSync(fixture.Context(t), &kgo.Record{Topic: "orders", Value: []byte("{")}).FirstErr() == nil {
		t.Fatal("the produce check is gone")
	}
	if got, commits := fixture.ReadAll(t, addr, "orders"), fixture.Committed(t, addr, "billing", "orders"); len(got) != records+1 || commits[0] != 1 {
		t.Fatalf("there are %d records and the commits %v", len(got), commits)
	}
}

// change gives a stopped broker another store, and returns a copy of the config file that it had.
func change(t *testing.T, b *process.Broker, settings ...string) (old string) {
	text, err := os.ReadFile(b.ConfigFile)
	fixture.Check(t, err)
	fixture.Check(t, b.Configure(settings...))
	return fixture.File(t, string(text))
}

func TestAStandaloneBrokerGrowsIntoAClusterAndChangesItsStore(t *testing.T) {
	t.Parallel()
	etcd, err := realetcd.NewCluster(t.TempDir(), 1)
	fixture.Check(t, err)
	fixture.Start(t, etcd[0])
	first, onZooKeeper := furnished(t), "zookeeper.connect="+fixture.ZooKeeper(t).Addr+"/klamm"

	migrate := "cluster metadata migrate --to " + first.ConfigFile + " --from "
	standalone := change(t, first, onZooKeeper)
	refused(t, migrate+standalone, "another process is using it")
	fixture.Check(t, first.Stop(fixture.Context(t)))
	run(t, migrate+standalone)
	refused(t, migrate+standalone, "already left")
	refused(t, "serve "+standalone, "has moved")
	fixture.Start(t, &first.Server)
	wantAll(t, first.Addr, 1)

	onEtcd := []string{"etcd.endpoints=" + etcd[0].Addr, "etcd.session.timeout.ms=60000"}
	withZooKeeper := change(t, first, append(onEtcd, "zookeeper.connect=")...)
	refused(t, migrate+withZooKeeper, "[1] are registered")
	fixture.Check(t, first.Stop(fixture.Context(t)))
	run(t, migrate+withZooKeeper)
	fixture.Start(t, &first.Server)
	wantAll(t, first.Addr, 2)

	second, err := fixture.Klamm(t).NewStandalone(t.TempDir(), append(onEtcd, "broker.id=2")...)
	fixture.Check(t, err)
	fixture.Start(t, &second.Server)
	run(t, "cluster drain 1 --execute --bootstrap-server "+second.Addr)
	fixture.WantText(t, run(t, "cluster metadata export - --config "+second.ConfigFile), "/brokers/topics/orders")
	fixture.Check(t, first.Stop(fixture.Context(t)))
	wantAll(t, second.Addr, 3)
}

func TestABackupRestoresALostStore(t *testing.T) {
	t.Parallel()
	b, backup := furnished(t), filepath.Join(t.TempDir(), "backup.jsonl")
	fixture.Check(t, b.Stop(fixture.Context(t)))
	run(t, "cluster metadata export "+backup+" --config "+b.ConfigFile)
	fixture.Start(t, &b.Server)
	wantAll(t, b.Addr, 1) // Its producer takes an id that the backup knows nothing of.

	b.Kill()
	fixture.Check(t, os.Remove(filepath.Join(b.DataDir, "klamm-metadata.db")))
	refused(t, "serve "+b.ConfigFile, "store is empty")
	run(t, "cluster metadata import "+backup+" --config "+b.ConfigFile)
	refused(t, "cluster metadata import "+backup+" --config "+b.ConfigFile, "not empty")
	fixture.Start(t, &b.Server)
	wantAll(t, b.Addr, 2)
}
