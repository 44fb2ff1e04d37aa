package kernel_test

import (
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func TestAcknowledgedWritesOutliveEveryLeader(t *testing.T) {
	withCluster(t, 3, nil, func(_ *testing.T, r rig) {
		r.create(ids{1, 2, 3}, nil)
		r.produce(1, "a")
		r.Broker(1).CutPower()
		r.awaitState(2, 2, 3)
		r.produce(2, "b")
		r.Broker(2).CutPower()
		r.awaitState(3, 3)
		r.produce(3, "c")
		r.Broker(1).Start()
		r.Broker(2).Start()
		r.awaitState(3, 1, 2, 3)
		r.Broker(3).Crash()
		r.awaitState(1, 1, 2)
		r.wantLog(1, "a", "b", "c")
	})
}

func TestDeposedLeaderCutsItsTailAndFailsItsWaiters(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.produce(2, "a")
		r.Cut(3, 2, true)
		old := r.leaderOn(2)
		receipt, err := old.Append(write("lost", true))
		r.check(err)

		r.moveLeader(3)
		r.produce(3, "b", "c")
		r.Cut(3, 2, false)
		r.moveLeader(2)
		r.wantLog(2, "a", "b", "c")
		// The watermark has passed its offset, on the same broker, but under another leadership.
		r.wantErr(old.Await(t.Context(), receipt), refusal.NotLeader)
	})
}

func TestTruncationGoesBackEpochByEpoch(t *testing.T) {
	withCluster(t, 3, settings{"unclean.leader.election.enable": "true"}, func(_ *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.produce(2, "common")
		r.Broker(3).Stop()
		// Each takes its turn alone, so neither knows any of the other's epochs.
		for turn := range 5 {
			id, other := metadata.BrokerID(2+turn%2), metadata.BrokerID(3-turn%2)
			if turn > 0 {
				r.Broker(other).Stop()
				r.Broker(id).Start()
			}
			r.awaitState(id, id)
			r.produce(id, strconv.Itoa(turn))
		}
		r.Broker(3).Start()
		r.awaitState(2, 2, 3)
		r.moveLeader(3)
		r.wantLog(3, "common", "0", "2", "4")
	})
}

func TestFollowerCatchesUp(t *testing.T) {
	for name, wipe := range map[string]bool{"from behind the log start": false, "from an empty disk": true} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 2, nil, func(t *testing.T, r rig) {
				r.create(ids{1, 2}, nil)
				r.produce(1, "a")
				r.Broker(2).Crash()
				if wipe {
					r.Broker(2).Disk = faultfs.NewDisk(0)
				}
				r.produce(1, "b", "c", "d")
				_, err := r.leaderOn(1).DeleteRecords(t.Context(), 2)
				r.check(err)
				r.Broker(2).Start()
				r.awaitState(1, 1, 2)
				r.moveLeader(2)
				r.wantLog(2, "c", "d")
			})
		})
	}
}

func TestTailThatDivergesBelowTheLeadersStartLeavesNoTrace(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.produce(2, "a")
		r.Cut(3, 2, true)
		opening := batch.BuildOptions{Producer: &batch.Producer{ID: 7}, Transactional: true}
		_, err := r.leaderOn(2).Append(partition.Write{Batch: batch.Build(opening, batch.Record{Timestamp: time.Now().UnixMilli()})})
		r.check(err)
		r.Broker(2).Crash()
		r.Cut(3, 2, false)
		r.awaitState(3, 3)
		r.produce(3, "b", "c")
		_, err = r.leaderOn(3).DeleteRecords(t.Context(), 2)
		r.check(err)

		r.Broker(2).Start()
		r.awaitState(3, 2, 3)
		r.moveLeader(2)
		r.wantLog(2, "c")
		if o := r.leaderOn(2).Offsets(); o.LastStable != o.End {
			t.Fatalf("a transaction that was never committed to the log holds readers back: %+v", o)
		}
	})
}

func TestFollowerThatDivergedJoinsAnIdleLeaderWhoseStartHasMoved(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.produce(2, "a", "b")
		r.Cut(3, 2, true)
		_, err := r.leaderOn(2).Append(write("lost", false))
		r.check(err)
		r.Broker(2).Crash()
		r.Cut(3, 2, false)
		r.awaitState(3, 3)
		_, err = r.leaderOn(3).DeleteRecords(t.Context(), 1)
		r.check(err)
		r.Broker(2).Start()
		r.awaitState(3, 2, 3)
		r.moveLeader(2)
		r.wantLog(2, "b")
	})
}

func TestEmptyFollowerCopiesAllOfAnUncleanLeadersLog(t *testing.T) {
	withCluster(t, 4, settings{"unclean.leader.election.enable": "true"}, func(t *testing.T, r rig) {
		r.create(ids{2, 3, 4}, nil)
		r.Broker(3).Stop()
		r.Broker(4).Stop()
		r.produce(2, "a", "b")
		_, err := r.leaderOn(2).DeleteRecords(t.Context(), 2)
		r.check(err)
		r.Broker(4).Start() // Its log begins and ends at 2.
		r.awaitState(2, 2, 4)
		r.Broker(4).Stop()
		r.Broker(2).Stop()

		r.Broker(3).Start()
		r.awaitState(3, 3)
		r.produce(3, "c", "d", "e")
		r.Broker(4).Start()
		r.awaitState(3, 3, 4)
		r.Broker(3).Stop()
		r.awaitState(4, 4)
		r.wantLog(4, "c", "d", "e")
	})
}

func TestDeleteRecordsReachesTheFollowersFirst(t *testing.T) {
	withCluster(t, 2, nil, func(t *testing.T, r rig) {
		r.create(ids{1, 2}, nil)
		r.produce(1, "a", "b", "c")
		_, err := r.leaderOn(1).DeleteRecords(t.Context(), 4)
		r.wantErr(err, storage.ErrOutOfRange)
		if low, err := r.leaderOn(1).DeleteRecords(t.Context(), 2); low != 2 || err != nil {
			t.Fatal(low, err)
		}
		r.Broker(1).Crash()
		r.awaitState(2, 2)
		r.wantLog(2, "c")

		r.Broker(1).Start()
		r.awaitState(2, 1, 2)
		r.Cut(1, 2, true)
		time.AfterFunc(time.Second, r.Broker(1).Crash)
		if low, err := r.leaderOn(2).DeleteRecords(t.Context(), 3); low != 3 || err != nil {
			t.Fatalf("with a follower that dies meanwhile: %v, %v", low, err)
		}

		synctest.Wait()
		r.set(orders.Topic, "cleanup.policy", "compact")
		_, err = r.leaderOn(2).DeleteRecords(t.Context(), 3)
		r.wantErr(err, refusal.PolicyViolation)
	})
}

func TestISRShrinksForLagAndGrowsBack(t *testing.T) {
	withCluster(t, 3, settings{"replica.lag.time.max.ms": "10000"}, func(_ *testing.T, r rig) {
		r.create(ids{2, 1, 3}, nil)
		r.produce(2, "a")
		pass(time.Hour)
		r.Cut(3, 2, true)
		r.produceUnsafely(2, "b")
		pass(9 * time.Second) // The idle hour doesn't count against it.
		r.awaitState(2, 1, 2, 3)
		r.wantLog(2, "a")
		pass(6 * time.Second)
		r.wantLog(2, "a", "b")
		r.awaitState(2, 1, 2)
		r.Cut(3, 2, false)
		r.awaitState(2, 1, 2, 3)
	})
}

func TestLatestOffsetNeverGoesBackAfterAnElection(t *testing.T) {
	withCluster(t, 4, nil, func(t *testing.T, r rig) {
		r.create(ids{4, 2, 3}, nil)
		r.produce(4, "a")
		r.Cut(3, 2, true)
		r.Broker(4).Crash()
		r.awaitState(2, 2, 3)
		_, err := r.leaderOn(2).ListOffset(partition.Reader{}, partition.Latest)
		r.wantErr(err, refusal.OffsetNotAvailable)
		r.Cut(3, 2, false)
		pass(2 * time.Second)
		if latest, err := r.leaderOn(2).ListOffset(partition.Reader{}, partition.Latest); err != nil || latest.Offset != 1 {
			t.Fatal(latest, err)
		}
	})
}

func TestProducerStateMovesWithThePartition(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{1, 2}, nil)
		send := func(on metadata.BrokerID, sequence int32) (partition.Receipt, error) {
			options := batch.BuildOptions{Producer: &batch.Producer{ID: 7, Sequence: sequence}}
			return r.leaderOn(on).Append(partition.Write{Batch: batch.Build(options, batch.Record{Timestamp: time.Now().UnixMilli()})})
		}
		for sequence := range int32(3) {
			_, err := send(1, sequence)
			r.check(err)
		}
		r.reassign(ids{3})
		r.awaitState(3, 3)
		if again, err := send(3, 1); err != nil || again.First != 1 {
			t.Fatalf("a repeated batch got %+v, %v", again, err)
		}
		_, err := send(3, 9)
		r.wantErr(err, storage.ErrOutOfOrderSequence)
	})
}

func TestThrottledMoveSurvivesTheController(t *testing.T) {
	for _, side := range []string{"leader", "follower"} {
		t.Run(side, func(t *testing.T) {
			withCluster(t, 4, settings{"replica.fetch.max.bytes": "10000"}, func(t *testing.T, r rig) {
				r.create(ids{2, 4}, settings{side + ".replication.throttled.replicas": "0:2,0:3"})
				for range 100 {
					r.produce(2, strings.Repeat("x", 5000))
				}
				r.set("", side+".replication.throttled.rate", "50000")
				r.Broker(4).Stop()
				r.reassign(ids{3})
				pass(5 * time.Second)
				r.Broker(1).Crash()
				pass(5 * time.Second)
				if copied := r.logBytes(3); copied < 450_000 || copied > 550_000 {
					t.Fatalf("copied %d bytes in 10 s at 50,000 a second", copied)
				}

				r.awaitState(3, 3)
				r.Broker(4).Start()
				synctest.Wait()
				if got := len(r.committed(r.leaderOn(3))); got != 100 || r.logBytes(2) != -1 || r.logBytes(4) != -1 {
					t.Fatalf("the new replica has %d records; the old ones have %d and %d bytes", got, r.logBytes(2), r.logBytes(4))
				}
			})
		})
	}
}

func TestDeletionSurvivesTheControllerAndFreesTheName(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, settings{"max.message.bytes": "100"})
		r.produce(2, "old")
		r.Broker(3).Crash()
		r.check(r.Any().Host().Admin().DeleteTopic(t.Context(), kernel.Caller{}, orders.Topic))
		r.Await("the topic to go", func(im *metadata.Image) bool { return im.Topic(orders.Topic) == nil })
		_, err := r.Any().Host().Admin().CreateTopic(t.Context(), kernel.Caller{}, kernel.NewTopic{Name: orders.Topic, Assignment: []ids{{2}}})
		r.wantErr(err, refusal.TopicExists)

		r.Broker(1).Crash()
		r.Broker(3).Start()
		pass(time.Second)
		if r.logBytes(2) != -1 || r.logBytes(3) != -1 {
			t.Fatal("a log is left")
		}
		r.create(ids{3, 2}, nil)
		large := strings.Repeat("x", 200)
		r.produce(3, large)
		r.wantLog(3, large)
	})
}

func TestReplicaThatWasAwayDoesNotBringBackADeletedKey(t *testing.T) {
	withCluster(t, 2, nil, func(t *testing.T, r rig) {
		r.create(ids{1, 2}, settings{"cleanup.policy": "compact", "delete.retention.ms": "1000", "segment.ms": "1000", "min.cleanable.dirty.ratio": "0.01"})
		r.produce(1, "doomed")
		r.Broker(2).Stop()
		tombstone := batch.Build(batch.BuildOptions{}, batch.Record{Key: []byte("doomed"), Timestamp: time.Now().UnixMilli()})
		_, err := r.leaderOn(1).Append(partition.Write{Batch: tombstone})
		r.check(err)
		churn := func(on metadata.BrokerID) {
			for range 5 {
				pass(time.Minute)
				r.produce(on, "other")
			}
		}
		churn(1)
		r.Broker(2).Start()
		r.awaitState(1, 1, 2)
		r.moveLeader(2)
		churn(2)
		for _, value := range r.committed(r.leaderOn(2)) {
			if value != "other" {
				t.Fatalf("the log still has %q", value)
			}
		}
	})
}
