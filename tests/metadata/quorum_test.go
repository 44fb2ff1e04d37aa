//go:build interop

package metadata

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// launch starts a node, and waits until it says what it waits for.
func launch(t *testing.T, node *process.Broker, reason string) {
	t.Helper()
	before := node.Log()
	fixture.Check(t, node.Launch())
	fixture.Eventually(t, func() error {
		if !strings.Contains(strings.TrimPrefix(node.Log(), before), reason) {
			return fmt.Errorf("%s does not say %q", node.Name, reason)
		}
		return nil
	})
}

func TestAStandaloneBrokerGrowsIntoAQuorum(t *testing.T) {
	t.Parallel()
	voters, err := realklamm.NewQuorum(3)
	fixture.Check(t, err)
	first := furnished(t)
	standalone := change(t, first, voters.Settings(1, first.Addr)...)
	migrate := "cluster metadata migrate --from " + standalone + " --to " + first.ConfigFile
	fixture.Check(t, first.Stop(fixture.Context(t)))
	refused(t, migrate, "start the other voters")

	nodes := []*process.Broker{first}
	for id := 2; id <= 3; id++ {
		node, err := fixture.Klamm(t).NewQuorumBroker(t.TempDir(), id, voters)
		fixture.Check(t, err)
		fixture.Own(t, &node.Server)
		launch(t, node, "waiting for a quorum")
		nodes = append(nodes, node)
	}
	// Neither an export nor a start that comes too early founds anything.
	refused(t, "cluster metadata export - --config "+first.ConfigFile, "holds no cluster")
	launch(t, first, "klamm cluster metadata migrate")
	refused(t, migrate, "stop it")
	fixture.Check(t, first.Stop(fixture.Context(t)))

	run(t, migrate)
	refused(t, migrate, "already left")
	refused(t, "serve "+standalone, "has moved")
	fixture.Check(t, first.Launch())
	awaitAll := func() {
		for _, node := range nodes {
			fixture.Check(t, node.AwaitReady(fixture.Context(t)))
		}
	}
	awaitAll()
	wantAll(t, nodes[2].Addr, 1)

	// All three lose the metadata, and keep their logs.
	backup := filepath.Join(t.TempDir(), "backup.jsonl")
	run(t, "cluster metadata export "+backup+" --config "+first.ConfigFile)
	refused(t, "cluster metadata import "+backup+" --config "+first.ConfigFile, "not empty")
	for _, node := range nodes {
		node.Kill()
		fixture.Check(t, os.RemoveAll(filepath.Join(node.DataDir, "klamm-quorum")))
	}
	launch(t, nodes[1], "waiting for a quorum")
	launch(t, nodes[2], "waiting for a quorum")
	run(t, "cluster metadata import "+backup+" --config "+first.ConfigFile)
	fixture.Check(t, first.Launch())
	awaitAll()

	run(t, "cluster drain 1 --execute --bootstrap-server "+nodes[1].Addr)
	first.Kill()
	wantAll(t, nodes[1].Addr, 2)
}

func TestAClusterMovesOutOfAQuorum(t *testing.T) {
	t.Parallel()
	voters, err := realklamm.NewQuorum(1)
	fixture.Check(t, err)
	voter, err := fixture.Klamm(t).NewController(t.TempDir(), 1, voters)
	fixture.Check(t, err)
	fixture.Start(t, &voter.Server)
	b, err := fixture.Klamm(t).NewQuorumBroker(t.TempDir(), 2, voters)
	fixture.Check(t, err)
	fixture.Start(t, &b.Server)
	fixture.CreateTopic(t, b.Addr, "orders", 1, 1)
	want := fixture.ProduceNumbers(t, b.Addr, "orders", 0, 0, 3)

	migrate := "cluster metadata migrate --to " + b.ConfigFile + " --from " + change(t, b, "process.roles=", "controller.quorum.voters=")
	refused(t, migrate, "[2] are registered")
	fixture.Check(t, b.Stop(fixture.Context(t)))
	run(t, migrate)
	voter.Kill()
	fixture.Start(t, &b.Server)
	if got := fixture.Values(fixture.ReadAll(t, b.Addr, "orders")); !slices.Equal(got, want) {
		t.Errorf("the topic holds %q, want %q", got, want)
	}
}
