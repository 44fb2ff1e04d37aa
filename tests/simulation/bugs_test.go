package simulation

import (
	"math"
	"slices"
	"testing"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/storage"
)

// A bug makes the real kernel behave as a faulty one would, by a config key or by lies of what surrounds it.
// The zero value is none.
type bug struct {
	settings settings
	// faults, if set, are the only ones to strike. It shortens the search for a bug that needs a rare one.
	faults []string
	// These change what the network and the store are given.
	position func(*partition.Position)
	fence    func(*peer.Fence)
	commit   func([]coordination.Op) []coordination.Op
	// appended is called when a leader has taken a write.
	appended func(*world, *leadership)
	// anonymous strips batches of their producer.
	anonymous bool
}

// claimCopies tells a leader, in its followers' names, that they have everything.
func claimCopies(w *world, at *leadership) {
	for _, n := range w.nodes {
		follower := partition.Reader{Isolation: partition.Follower, Replica: n.ID, BrokerEpoch: -1}
		if p := at.run.host.Image().Partition(at.ID()); p != nil && p.InSync(n.ID) {
			end := partition.Position{ID: at.ID(), Offset: at.Offsets().End, LeaderEpoch: storage.NoEpoch, LastFetchedEpoch: storage.NoEpoch}
			_ = fetchOnce(w.ctx, at.run.host.Partitions().NewFetchSession(follower), end) // The leader refuses its own name.
		}
	}
}

var (
	earlyAcknowledgement = bug{appended: claimCopies}

	noFencing = bug{
		faults:   []string{"controller behind the times"},
		position: func(p *partition.Position) { p.LeaderEpoch = storage.NoEpoch },
		fence:    func(f *peer.Fence) { f.ControllerEpoch, f.BrokerEpoch = 0, math.MaxInt64 },
		commit: func(ops []coordination.Op) []coordination.Op {
			for i := range ops {
				ops[i].Version = coordination.AnyVersion
			}
			return ops
		},
	}

	// A leader that isn't told the epoch of a follower's last record can't tell it where they part.
	noTruncation = bug{position: func(p *partition.Position) { p.LastFetchedEpoch = storage.NoEpoch }}

	noSoleSync = bug{settings: settings{"log.sync.sole.replica": "false"}}
)

func TestChecksCatchKnownBugs(t *testing.T) {
	// A seed fixes the faults but not the interleaving. Each bug shows within the first few, so the bound is far off.
	const maxSeeds = 1000
	for name, c := range map[string]struct {
		bug  bug
		want []kind
	}{
		"acknowledge before replication": {earlyAcknowledgement, []kind{lostWrite}},
		"no epoch fencing":               {noFencing, []kind{twoLeaders}},
		"no truncation":                  {noTruncation, []kind{replicasDiffer}},
		"no sole-replica sync":           {noSoleSync, []kind{lostWrite}},
		"no idempotence":                 {bug{anonymous: true}, []kind{doubled}},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(maxSeeds) {
				if v := simulate(t, 1+seed, c.bug).violation; v != nil && slices.Contains(c.want, v.kind) {
					t.Logf("seed %d: %s", 1+seed, v)
					return
				}
			}
			t.Fatalf("%d seeds don't show that %q", maxSeeds, c.want)
		})
	}
}
