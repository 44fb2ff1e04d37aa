//go:build interop

package interop

import (
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// Kafka exits when its disk fills. The disk here is a tmpfs in a mount namespace of the broker's own.
func TestFullDiskRefusesWritesServesReadsAndRecovers(t *testing.T) {
	t.Parallel()
	broker, err := fixture.Klamm(t).NewStandalone(t.TempDir())
	fixture.Check(t, err)
	fixture.Check(t, os.Mkdir(broker.DataDir, 0o755))
	broker.Command = append([]string{
		"unshare", "--map-root-user", "--mount", "sh", "-c", `mount -t tmpfs -o size=64m tmpfs "$0" && exec "$@"`, broker.DataDir,
	}, broker.Command...)
	fixture.Start(t, &broker.Server)
	fixture.CreateTopic(t, broker.Addr, "orders", 1, 1, "segment.bytes=4000000")

	batch := fixture.OneRecord(make([]byte, 500_000))
	write := func() error {
		return kerr.ErrorForCode(fixture.ProduceBatch(t, broker.Addr, "orders", batch).ErrorCode)
	}
	acknowledged := 0
	for err = write(); err == nil && acknowledged < 200; err = write() {
		acknowledged++
	}
	if !kerr.IsRetriable(err) || acknowledged < 100 {
		t.Fatalf("after %d writes of 500 kB to a disk of 64 MiB: %v; want a retriable error near its size", acknowledged, err)
	}
	if got := len(fixture.ReadAll(t, broker.Addr, "orders")); got != acknowledged {
		t.Errorf("the full disk serves %d of %d records", got, acknowledged)
	}

	var before kadm.Offsets
	before.AddOffset("orders", 0, 50, -1)
	deleted, err := fixture.Admin(t, broker.Addr).DeleteRecords(fixture.Context(t), before)
	fixture.Check(t, err)
	fixture.Check(t, deleted.Error())
	fixture.Eventually(t, write)
	if got, want := len(fixture.ReadAll(t, broker.Addr, "orders")), acknowledged-50+1; got != want {
		t.Errorf("with room again the topic has %d records, want %d", got, want)
	}
}
