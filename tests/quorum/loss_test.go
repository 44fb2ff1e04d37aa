package quorum

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// loaded starts the cluster, with a load on a topic that outlasts one node.
func (c *cluster) loaded() *fixture.Load {
	c.start(1, 2, 3)
	fixture.CreateTopic(c.t, c.bootstrap(), "orders", 3, 3, "min.insync.replicas=2")
	return fixture.StartLoad(c.t, c.bootstrap(), "orders", 3)
}

func (c *cluster) awaitInSync() {
	c.t.Helper()
	admin := fixture.Admin(c.t, c.bootstrap())
	fixture.Eventually(c.t, func() error {
		topics, err := admin.ListTopics(fixture.Context(c.t), "orders")
		for _, p := range topics["orders"].Partitions {
			if len(p.ISR) < 3 {
				return fmt.Errorf("%+v", p)
			}
		}
		return err
	})
}

// The sessions outlast the test, so nothing here waits for one.
func TestKill9OfAnyOneVoterLosesNothing(t *testing.T) {
	c := prepare(t, "broker.session.timeout.ms=600000", "controller.quorum.election.timeout.ms=5000")
	load := c.loaded()
	for _, leader := range []bool{true, false} {
		victim := c.awaitVoters(1, 2, 3).Leader
		if !leader {
			victim = after(victim)
		}
		c.nodes[victim].Kill()
		c.wantChange(after(victim), fmt.Sprint("without-leader-", leader))
		if leader {
			fixture.WantText(t, c.nodes[after(victim)].Log()+c.nodes[after(after(victim))].Log(), "campaigns at once")
		}
		load.AwaitProgress(t)
		out, err := c.klamm(victim, "quorum status")
		fixture.Check(t, err)
		fixture.WantText(t, out, "down", "cannot lose another")
		c.refused(victim, fmt.Sprint("quorum remove ", after(victim)), "no majority")
		c.start(victim)
		c.awaitInSync()
	}
	load.Verify(t)
}

func TestAFrozenLeaderIsReplacedAndComesBack(t *testing.T) {
	c := prepare(t)
	load := c.loaded()
	frozen := c.awaitVoters(1, 2, 3).Leader
	fixture.Check(t, c.nodes[frozen].Freeze())
	fixture.Eventually(t, func() error {
		view := fixture.Ask(t, c.nodes[after(frozen)].Addr, &kmsg.MetadataRequest{Version: 9}).(*kmsg.MetadataResponse)
		if len(view.Brokers) != 2 || view.ControllerID < 0 || int(view.ControllerID) == frozen {
			return fmt.Errorf("the cluster still counts on node %d: %+v", frozen, view)
		}
		return nil
	})
	c.wantChange(after(frozen), "meanwhile")
	fixture.Check(t, c.nodes[frozen].Thaw())
	c.awaitVoters(1, 2, 3)
	c.awaitInSync()
	load.Verify(t)
	for _, id := range []int{after(frozen), after(after(frozen))} {
		if strings.Contains(c.nodes[id].Log(), "out of touch") {
			t.Errorf("node %d lost its session, though it was well", id)
		}
	}
}

func TestAWipedVoterWaitsForTheQuorumAndTakesANewSeat(t *testing.T) {
	c := prepare(t)
	c.start(1, 2, 3)
	c.wantChange(1, "before")
	founded := c.awaitVoters(1, 2, 3).Quorum

	// Node 1 is the one that founds quorums. Alone it must not, nor make a majority with another.
	c.nodes[1].Kill()
	folder, old := filepath.Join(c.nodes[1].DataDir, "klamm-quorum"), filepath.Join(t.TempDir(), "old")
	fixture.Check(t, os.Rename(folder, old))
	c.wipe(1)
	c.nodes[2].Kill()
	c.launch(1, "node 3 is in a quorum that has no leader")
	c.refused(3, "quorum status", "no leader")
	c.start(2)
	c.awaitReady(1)
	if now := c.awaitVoters(1, 2, 3).Quorum; now != founded {
		t.Errorf("quorum %s has become %s", founded, now)
	}

	// The new seat counts, and the old one is gone.
	c.nodes[3].Kill()
	c.wantChange(1, "after")
	c.start(3)
	c.nodes[1].Kill()
	fixture.Check(t, os.RemoveAll(folder))
	fixture.Check(t, os.Rename(old, folder))
	fixture.Check(t, c.nodes[1].Launch())
	c.wantExit(1, "has been removed from the quorum")
}

func TestADeadVoterIsReplacedByANewIDAndAddress(t *testing.T) {
	c := prepare(t)
	c.start(1, 2, 3)
	c.wipe(3)
	addr, err := process.FreeAddr()
	fixture.Check(t, err)
	c.voters[3] = addr
	c.add(3)
	c.launch(3, "run klamm quorum remove 3")
	c.nodes[3].Kill()

	out, err := c.klamm(1, "quorum remove 3")
	fixture.Check(t, err)
	fixture.WantText(t, out, "Removed voter 3")
	c.refused(1, "quorum remove 3", "not a voter")
	delete(c.voters, 3)
	c.voters[4] = addr
	c.add(4)
	c.start(4)
	c.awaitVoters(1, 2, 4)
	c.nodes[1].Kill()
	c.wantChange(4, "after")
}

func TestOneSurvivorRecoversTheQuorum(t *testing.T) {
	c := prepare(t)
	c.start(1, 2, 3)
	c.wantChange(3, "before")
	c.refused(3, "quorum recover --execute", "is running")
	c.wipe(1)
	c.wipe(2)
	c.nodes[3].Kill()
	c.launch(1, "waiting for a quorum")
	c.launch(2, "waiting for a quorum")
	_, err := c.klamm(3, "quorum recover --execute")
	fixture.Check(t, err)
	c.start(3)
	c.awaitReady(1, 2)
	c.awaitVoters(1, 2, 3)
	out, err := c.klamm(1, "cluster metadata export -")
	fixture.Check(t, err)
	fixture.WantText(t, out, "/brokers/topics/before")
}

func TestADamagedFolderStopsTheStartWithAdvice(t *testing.T) {
	t.Parallel()
	voters, err := realklamm.NewQuorum(1)
	fixture.Check(t, err)
	c := &cluster{t: t, voters: voters, nodes: map[int]*process.Broker{}}
	node := c.add(1, "coordination.backend=quorum")
	c.start(1)
	fixture.Check(t, node.Stop(fixture.Context(t)))
	for _, pattern := range []string{"member/wal/*.wal", "member/snap/db", "voter.json"} {
		files, err := filepath.Glob(filepath.Join(node.DataDir, "klamm-quorum", pattern))
		fixture.Check(t, err)
		fixture.Check(t, os.Rename(files[0], files[0]+".good"))
		fixture.Check(t, os.WriteFile(files[0], []byte(strings.Repeat("damage", 10_000)), 0o600))
		before := node.Log()
		fixture.Check(t, node.Launch())
		c.wantExit(1, "klamm-quorum")
		fixture.WantText(t, strings.TrimPrefix(node.Log(), before), "move the folder away")
		fixture.Check(t, os.Rename(files[0]+".good", files[0]))
	}
	c.start(1)
}
