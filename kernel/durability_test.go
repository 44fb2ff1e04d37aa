package kernel_test

import (
	"context"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

func (r rig) cutPowerAndStart(id metadata.BrokerID) {
	r.t.Helper()
	r.Broker(id).CutPower()
	r.Broker(id).Start()
	synctest.Wait()
}

func TestWhatSurvivesAPowerCutOnOneBroker(t *testing.T) {
	for name, c := range map[string]struct {
		broker, topic settings
		acksAll       bool
		wait          time.Duration
		want          []string
	}{
		"acks=all":                     {acksAll: true, want: []string{"a", "b", "c"}},
		"acks=all, as Kafka does it":   {acksAll: true, broker: settings{"log.sync.sole.replica": "false"}},
		"acks=1":                       {},
		"acks=1, flush.messages":       {topic: settings{"flush.messages": "2"}, want: []string{"a", "b"}},
		"acks=1, flush.ms not yet due": {topic: settings{"flush.ms": "1000"}, wait: 900 * time.Millisecond},
		"acks=1, flush.ms":             {topic: settings{"flush.ms": "1000"}, wait: 1100 * time.Millisecond, want: []string{"a", "b", "c"}},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 1, c.broker, func(_ *testing.T, r rig) {
				r.create(ids{1}, c.topic)
				if c.acksAll {
					r.produce(1, "a", "b", "c")
				} else {
					r.produceUnsafely(1, "a", "b", "c")
				}
				pass(c.wait)
				r.cutPowerAndStart(1)
				r.wantLog(1, c.want...)
			})
		})
	}
}

func TestWritesShareASync(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		r.create(ids{1}, nil)
		r.produce(1, "first")
		disk, leader := r.Broker(1).Disk, r.leaderOn(1)
		before, release := disk.Counts().Syncs, disk.Block(faultfs.Sync, ".log")
		var writers sync.WaitGroup
		acknowledged := make(chan error, 100)
		for i := range cap(acknowledged) {
			writers.Go(func() { acknowledged <- try(leader, strconv.Itoa(i), time.Minute) })
		}
		synctest.Wait()
		if end := leader.Offsets().End; end != 101 || len(acknowledged) > 0 {
			t.Fatalf("during the first sync the log ends at %d, and %d writes are acknowledged", end, len(acknowledged))
		}
		release()
		for range cap(acknowledged) {
			r.check(<-acknowledged)
		}
		writers.Wait()
		if syncs := disk.Counts().Syncs - before; syncs > 2 {
			t.Fatalf("100 writes took %d syncs", syncs)
		}
	})
}

func TestLastReplicaStandingSurvivesAPowerCut(t *testing.T) {
	for name, loseFollower := range map[string]func(rig){
		"the follower dies": func(r rig) { r.Broker(3).Crash() },
		"the follower lags": func(r rig) {
			r.Cut(3, 2, true)
			r.produceUnsafely(2, "b")
		},
	} {
		t.Run(name, func(t *testing.T) {
			withCluster(t, 3, nil, func(_ *testing.T, r rig) {
				r.create(ids{2, 3}, nil)
				r.produce(2, "a") // On two brokers, and on neither's disk.
				loseFollower(r)
				r.awaitState(2, 2)
				r.cutPowerAndStart(2)
				if got := r.committed(r.leaderOn(2)); len(got) == 0 || got[0] != "a" {
					r.t.Fatalf("after the power cut the log has %q", got)
				}
			})
		})
	}
}

func TestLeaderSyncsBeforeItAsksToBeAlone(t *testing.T) {
	withCluster(t, 2, nil, func(_ *testing.T, r rig) {
		r.create(ids{1, 2}, nil)
		r.produce(1, "a")
		release := r.Broker(1).Disk.Block(faultfs.Sync, ".log")
		r.Cut(2, 1, true)
		r.produceUnsafely(1, "b")
		pass(2 * time.Minute)
		r.awaitState(1, 1, 2)
		release()
		r.awaitState(1, 1)
	})
}

func TestWaitingWriteIsSyncedWhenItsSecondCopyGoes(t *testing.T) {
	withCluster(t, 3, nil, func(_ *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.Cut(3, 2, true)
		r.produce(2, "a") // It is acknowledged when the ISR has shrunk.
		r.cutPowerAndStart(2)
		r.wantLog(2, "a")
	})
}

func TestWipedLastReplicaWaitsForAnOperator(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.produce(2, "a")
		r.Broker(3).Stop()
		r.produce(2, "b")
		r.Broker(2).Crash()
		r.Broker(2).Disk = faultfs.NewDisk(0)
		r.Broker(2).Start()
		r.Broker(3).Start()
		pass(time.Minute)
		r.awaitState(metadata.NoBroker, 2)
		r.Broker(2).Restart()
		pass(time.Minute)
		r.awaitState(metadata.NoBroker, 2)
		if log := r.Broker(2).Log(); !strings.Contains(log, "--election-type unclean") {
			t.Fatalf("the log doesn't name the cure:\n%s", log)
		}

		results, err := r.Controller().Host().Admin().ElectLeaders(t.Context(), true, nil)
		r.check(err)
		r.check(results[orders])
		r.awaitState(3, 2, 3)
		r.wantLog(3, "a")
	})
}

func TestFullDiskRefusesWritesUntilThereIsRoom(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		r.create(ids{1}, nil)
		r.produce(1, "a")
		r.Broker(1).Disk.SetCapacity(1)
		r.wantErr(try(r.leaderOn(1), strings.Repeat("x", 100_000), time.Second), storage.ErrDiskFull)
		r.wantLog(1, "a")
		_, err := r.Any().Host().Admin().CreateTopic(t.Context(), kernel.Caller{}, kernel.NewTopic{Name: "new", Assignment: []ids{{1}}})
		r.check(err)
		pass(time.Minute)

		r.Broker(1).Disk.SetCapacity(1 << 40)
		r.Await("the new topic", func(im *metadata.Image) bool { return im.Topic("new").Partitions[0].Leader == 1 })
		pass(time.Second)
		r.produce(1, "b")
		r.wantLog(1, "a", "b")
	})
}

func TestFailedDiskTakesOnlyItsOwnPartitions(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		b := r.Add()
		b.Settings["log.dirs"] = "/one,/two"
		b.Start()
		r.Await("broker 2", func(im *metadata.Image) bool { return len(im.Brokers) == 2 })
		r.CreateTopic(kernel.NewTopic{Name: orders.Topic, Assignment: []ids{{2, 1}, {2, 1}}, Config: settings{"flush.messages": "1"}})
		r.produce(2, "a")

		b.Disk.Fail(faultfs.Sync, "orders-0", syscall.EIO)
		r.wantErr(try(r.leaderOn(2), "b", time.Second), storage.ErrOffline)
		r.awaitState(1, 1)
		r.produce(1, "c")
		if topic := b.Host().Image().Topic(orders.Topic); topic.Partitions[1].Leader != 2 || len(topic.Partitions[0].Offline) != 1 {
			t.Fatalf("partitions: %+v", topic.Partitions)
		}

		r.Tree.Expire(b.Session())
		pass(time.Minute)
		if data := string(r.node("/brokers/ids/2").Data); strings.Contains(data, "stayed_up") {
			t.Fatalf("a broker that has lost a folder registers as %s", data)
		}
		_, err := r.Controller().Host().Admin().ElectLeaders(t.Context(), false, nil)
		r.check(err)
		pass(time.Second)

		other, err := b.Host().Partitions().Leader(storage.TopicPartition{Topic: orders.Topic, Partition: 1}, storage.NoEpoch)
		r.check(err)
		r.check(try(other, "d", time.Second))
		b.Disk.Fail(faultfs.Sync, "orders-1", syscall.EIO)
		_ = try(other, "e", time.Second)
		if err := b.Wait(); err == nil || !strings.Contains(err.Error(), "no log folder is left") {
			t.Fatalf("a broker without a folder ends with %v", err)
		}
	})
}

func TestMinInSyncReplicas(t *testing.T) {
	withCluster(t, 2, nil, func(_ *testing.T, r rig) {
		r.create(ids{1, 2}, settings{"min.insync.replicas": "2"})
		r.produce(1, "a")
		r.Cut(2, 1, true)
		r.wantErr(try(r.leaderOn(1), "b", time.Second), context.DeadlineExceeded)
		r.wantErr(try(r.leaderOn(1), "c", time.Minute), refusal.NotEnoughReplicasAfterAppend)
		r.wantErr(try(r.leaderOn(1), "refused", time.Second), refusal.NotEnoughReplicas)
		r.produceUnsafely(1, "d")
		r.wantLog(1, "a")

		r.set(orders.Topic, "min.insync.replicas", "1")
		r.produce(1, "e")
		r.wantLog(1, "a", "b", "c", "d", "e")
	})
}

func TestRolesThatKeepFailingDoNotFloodTheLog(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		r.Broker(1).Disk.SetCapacity(1)
		_, err := r.Any().Host().Admin().CreateTopic(t.Context(), kernel.Caller{}, kernel.NewTopic{Name: "new", Partitions: 50, ReplicationFactor: 1})
		r.check(err)
		pass(time.Minute)
		if lines := strings.Count(r.Broker(1).Log(), "cannot take"); lines == 0 || lines > 20 {
			t.Fatalf("%d lines in a minute", lines)
		}
	})
}
