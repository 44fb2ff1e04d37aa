package kernel_test

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

func TestMoveToOneReplicaSyncsIt(t *testing.T) {
	for name, target := range map[string]metadata.BrokerID{"the leader": 2, "the follower": 3, "a new replica": 1} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, nil, func(_ *testing.T, r rig) {
				r.create(ids{2, 3}, nil)
				r.produce(2, "a")
				r.reassign(ids{target})
				r.awaitState(target, target)
				r.cutPowerAndStart(target)
				r.wantLog(target, "a")
			})
		})
	}
}

func TestLeaderSyncsUntilTheControllerKnowsOfASecondMember(t *testing.T) {
	withCluster(t, 3, nil, func(_ *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.Cut(3, 2, true)
		r.produce(2, "a")
		r.Cut(2, 1, true)
		r.Cut(3, 2, false)
		pass(5 * time.Second) // The follower has caught up, and the leader can't tell the controller.
		r.produce(2, "b")
		r.cutPowerAndStart(2)
		r.wantLog(2, "a", "b")
	})
}

func TestLeaderSyncsOnceItHasAskedToBeAlone(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.Cut(2, 1, true)
		r.Cut(3, 2, true)
		r.produceUnsafely(2, "a")
		pass(time.Minute)
		r.Cut(3, 2, false) // The follower is back, but the controller may grant the request at any time.
		r.produce(2, "b")
		if o := r.leaderOn(2).Offsets(); o.Synced != o.End {
			t.Fatalf("acknowledged at %+v", o)
		}
	})
}

func TestLeaderThatMissedAnEpochForgetsWhatItsFollowersHad(t *testing.T) {
	withCluster(t, 4, nil, func(t *testing.T, r rig) {
		elect := func(replicas ...metadata.BrokerID) {
			r.reassign(replicas)
			_, err := r.Controller().Host().Admin().ElectLeaders(t.Context(), false, nil)
			r.check(err)
			pass(2 * time.Second)
		}
		r.create(ids{2, 3, 4}, nil)
		r.produce(2, "a")
		r.Cut(3, 2, true)
		leader := r.leaderOn(2)
		receipt, err := leader.Append(write("b", true))
		r.check(err)
		pass(time.Second) // Broker 4 has the write.

		r.Cut(1, 2, true)
		elect(3, 2, 4) // Broker 4 cuts it off again, and broker 2 never hears of this epoch.
		r.Cut(4, 2, true)
		elect(2, 3, 4)
		r.Cut(1, 2, false)
		pass(2 * time.Second)
		r.Cut(3, 2, false)

		ctx, cancel := context.WithTimeout(t.Context(), 5*time.Second)
		defer cancel()
		r.wantErr(leader.Await(ctx, receipt), context.DeadlineExceeded)
		r.Cut(4, 2, false)
		r.check(leader.Await(t.Context(), receipt))
	})
}

func TestSyncThatHangsHoldsUpNoOtherISR(t *testing.T) {
	withCluster(t, 2, nil, func(_ *testing.T, r rig) {
		r.create(ids{1, 2}, nil)
		r.CreateTopic(kernel.NewTopic{Name: "slow", Assignment: []ids{{1, 2}}})
		slow, err := r.Broker(1).Host().Partitions().Leader(storage.TopicPartition{Topic: "slow"}, storage.NoEpoch)
		r.check(err)
		r.check(try(slow, "a", time.Minute))
		defer r.Broker(1).Disk.Block(faultfs.Sync, "slow-0")()
		r.Cut(2, 1, true)
		r.wantErr(try(slow, "b", time.Minute), context.DeadlineExceeded)
		r.produce(1, "a")
	})
}

func TestISRShrinksAfterASyncThatLackedADescriptor(t *testing.T) {
	withCluster(t, 2, nil, func(_ *testing.T, r rig) {
		r.create(ids{1, 2}, nil)
		r.Cut(2, 1, true)
		r.produceUnsafely(1, "a")
		heal := r.Broker(1).Disk.Fail(faultfs.Look, "partition.metadata", syscall.EMFILE)
		pass(time.Minute)
		r.awaitState(1, 1, 2)
		heal()
		r.awaitState(1, 1)
	})
}

func TestFollowerGetsBackWhatItCompactedInFavourOfLostRecords(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, settings{"cleanup.policy": "compact", "segment.bytes": "100", "min.cleanable.dirty.ratio": "0"})
		r.produce(2, "a", "b")
		r.Broker(3).Stop()
		r.produce(2, "a", "c")
		pass(time.Minute)
		r.wantLog(2, "b", "a", "c")
		r.Broker(2).Stop()
		r.Broker(3).Start()
		_, err := r.Controller().Host().Admin().ElectLeaders(t.Context(), true, nil)
		r.check(err)
		r.Broker(2).Start()
		r.awaitState(3, 2, 3)
		r.moveLeader(2)
		r.wantLog(2, "a", "b")
	})
}

func TestRestartThatAControllerWroteOverIsNoticedByTheNext(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.produce(2, "a")
		deaf := r.Broker(1).Session()
		r.Tree.Freeze(deaf)
		r.Broker(2).CutPower()
		r.check(r.Broker(2).Launch())
		pass(time.Second)
		r.reassign(ids{2, 3}) // This writes the state, with broker 2 still in the lead.
		r.Broker(1).Crash()
		r.awaitState(3, 2, 3)
		r.wantLog(3, "a")
	})
}
