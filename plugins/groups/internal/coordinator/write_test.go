package coordinator

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func TestCommitsOverlapAndShowOnlyOnceAcknowledged(t *testing.T) {
	run(t, func(r *rig) {
		r.stall()
		first, second := r.send(r.commitRecord("g", orders(0), 10)), r.send(r.commitRecord("g", orders(0), 20))
		if r.end() != 2 {
			t.Fatal("the second commit waits for the first before it is appended")
		}
		r.wantOffsets("g", at{})
		wantWaiting(r, first)

		r.acknowledgeBelow(1)
		r.want(<-first, nil)
		r.wantOffsets("g", at{0: 10})
		wantWaiting(r, second)

		r.resume()
		r.want(<-second, nil)
		r.wantOffsets("g", at{0: 20})
	})
}

func TestEachCommitTimesOutInItsOwnTimeAndKeepsItsPlace(t *testing.T) {
	run(t, func(r *rig) {
		r.change(func() { r.settings.WriteTimeout = 2 * time.Second })
		r.stall()
		started := time.Now()
		first := r.send(r.commitRecord("g", orders(0), 10), r.commitRecord("g", orders(1), 11))
		time.Sleep(time.Second)
		second := r.send(r.commitRecord("g", orders(0), 20))
		for i, outcome := range []<-chan error{first, second} {
			r.want(<-outcome, kerr.CoordinatorNotAvailable)
			if took := time.Since(started); took != time.Duration(2+i)*time.Second {
				t.Fatalf("commit %d was answered after %v", i, took)
			}
		}
		r.wantOffsets("g", at{})

		// What is served is what the next coordinator would load.
		r.resume()
		r.wantOffsets("g", at{0: 20, 1: 11})
		r.elect()
		r.wantOffsets("g", at{0: 20, 1: 11})
	})
}

func TestWaitingForAWriteThatTimedOutIsBoundedToo(t *testing.T) {
	run(t, func(r *rig) {
		r.stall()
		r.want(<-r.send(r.commitRecord("g", orders(0), 10)), kerr.CoordinatorNotAvailable)
		r.want(r.Preserve(r.t.Context(), offsetsPartition, 0), kerr.CoordinatorNotAvailable)
	})
}

func TestCommitOnTooFewReplicasFailsAndStaysHidden(t *testing.T) {
	run(t, func(r *rig) {
		r.change(func() { r.awaitErr = refusal.NotEnoughReplicasAfterAppend })
		r.want(<-r.send(r.commitRecord("g", orders(0), 10)), kerr.CoordinatorNotAvailable)
		r.wantOffsets("g", at{})
		r.wantLogged("min.insync.replicas")

		r.change(func() { r.awaitErr = nil })
		r.commit("g", 1, 11)
		r.wantOffsets("g", at{0: 10, 1: 11})
	})
}

func TestDeposedCoordinatorAcknowledgesNothing(t *testing.T) {
	run(t, func(r *rig) {
		r.form("busy")
		r.commit("g", 0, 10)
		r.stall()
		commit := r.send(r.commitRecord("g", orders(0), 20))
		newcomer := joining()
		newcomer.NewID = "newcomer"
		join := background(func() group.Joined { return r.Join(r.t.Context(), "busy", newcomer) })

		// The log is truncated, and other records take the watermark past the commit's offset.
		r.depose()
		r.set(func() { r.batches, r.offsets.End = r.batches[:len(r.batches)-1], r.offsets.End-1 })
		r.seed(batch.BuildOptions{}, r.commitRecord("other", orders(0), 1))
		r.resume()
		r.want(<-commit, kerr.NotCoordinator)
		r.want((<-join).Err, kerr.NotCoordinator)
		_, err := r.Fetch(r.t.Context(), "g", nil, false)
		r.want(err, kerr.NotCoordinator)

		r.elect()
		r.wantOffsets("g", at{0: 10})
	})
}

func TestRefusedAppendLeavesNoTrace(t *testing.T) {
	for cause, want := range map[error]error{
		storage.ErrDiskFull:       kerr.CoordinatorNotAvailable,
		refusal.NotEnoughReplicas: kerr.CoordinatorNotAvailable,
		storage.ErrOffline:        kerr.NotCoordinator,
		batch.ErrTooLarge:         kerr.InvalidCommitOffsetSize,
	} {
		run(t, func(r *rig) {
			r.change(func() { r.refusing = cause })
			r.want(<-r.send(r.commitRecord("g", orders(0), 10)), want)
			r.wantGroups()
		})
	}
}

func TestAssignmentThatIsTooLargeNamesTheSetting(t *testing.T) {
	run(t, func(r *rig) {
		r.want(r.Join(r.t.Context(), "g", joining()).Err, nil)
		huge := group.Sync{Identity: member, Generation: 1, Assignments: map[string][]byte{"member": make([]byte, 2<<20)}}
		r.want(r.Sync(r.t.Context(), "g", huge).Err, kerr.UnknownServerError)
		r.wantLogged("max.message.bytes")
	})
}

func TestUnacknowledgedWritesAreBounded(t *testing.T) {
	run(t, func(r *rig) {
		r.stall()
		large := r.commitRecord("g", orders(0), 10)
		large.Commit.Metadata = strings.Repeat("m", 30_000)
		var err error
		for i := 0; err == nil && i <= maxUnacknowledgedBytes/30_000; i++ {
			_, err = r.Commit(group.Identity{}, -1, []record.Record{large})
		}
		r.want(err, kerr.CoordinatorNotAvailable)
		r.resume()
		r.commit("g", 0, 20)
	})
}

func TestFloodOfGroupsIsRefusedWhileOldOnesGoOn(t *testing.T) {
	run(t, func(r *rig) {
		r.change(func() { r.settings.MaxBytes = 20_000 })
		generation := r.form("members")
		r.commit("old", 0, 1)
		var err error
		for i := 0; err == nil && i < 100; i++ {
			err = <-r.send(r.commitRecord(fmt.Sprint("new", i), orders(0), 1))
		}
		r.want(err, kerr.InvalidCommitOffsetSize)
		r.want(r.Join(r.t.Context(), "another", joining()).Err, kerr.GroupMaxSizeReached)
		r.wantLogged("group.coordinator.max.bytes")

		r.commit("old", 0, 2)
		again := joining()
		again.Identity = member
		if joined := r.Join(r.t.Context(), "members", again); joined.Generation != generation+1 {
			t.Fatalf("a member could not join again: %+v", joined)
		}

		for _, id := range []string{"new0", "new1", "new2"} {
			r.delete(id)
		}
		r.commit("another", 0, 1)
	})
}

func (r *rig) delete(groupID string) {
	r.t.Helper()
	wait, err := r.Delete(r.t.Context(), groupID)
	r.want(err, nil)
	if wait != nil {
		r.want(wait(r.t.Context()), nil)
	}
}

func TestDeletingAGroupAlsoDeletesTheCommitsOnTheirWay(t *testing.T) {
	run(t, func(r *rig) {
		r.form("g")
		_, err := r.Delete(r.t.Context(), "g")
		r.want(err, kerr.NonEmptyGroup)
		outcomes, err := r.Leave(r.t.Context(), "g", []group.Identity{member})
		r.want(errors.Join(err, outcomes[0]), nil)
		r.commit("g", 0, 10)

		r.stall()
		r.send(r.commitRecord("g", orders(1), 11))
		_, err = r.Delete(r.t.Context(), "g")
		r.want(err, nil)
		r.wantOffsets("g", at{0: 10})
		r.resume()
		r.wantGroups()
		if r.bytes.Load() != 0 {
			t.Errorf("no groups take %d bytes", r.bytes.Load())
		}
		r.elect()
		r.wantGroups()
	})
}

func TestSessionEndsOnTimeAndAnEmptyGroupHasNoTimer(t *testing.T) {
	run(t, func(r *rig) {
		generation := r.form("g")
		r.want(<-background(func() error {
			wait, _ := r.Commit(member, generation, []record.Record{r.commitRecord("g", orders(0), 1)})
			return wait(r.t.Context())
		}), nil)
		for range 3 {
			time.Sleep(29 * time.Minute)
			r.want(r.Heartbeat(r.t.Context(), "g", member, generation), nil)
		}
		time.Sleep(30 * time.Minute)
		synctest.Wait()
		r.want(r.Heartbeat(r.t.Context(), "g", member, generation), kerr.UnknownMemberID)
		if s, _ := r.shards.At(0); s.groups["g"].timer != nil || len(s.unacknowledged) > 0 {
			t.Error("an idle shard has work pending")
		}
		r.elect()
		if d, err := r.Describe(r.t.Context(), "g"); d.State != group.Empty || d.ProtocolType != "consumer" {
			t.Errorf("the next coordinator finds %+v, %v", d, err)
		}
	})
}
