package kernel_test

import (
	"context"
	"fmt"
	"maps"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

func (r rig) connect() coordination.Session {
	s, err := r.Tree.Connect(r.t.Context())
	r.check(err)
	return s
}

func (r rig) node(path string) coordination.Node {
	r.t.Helper()
	s := r.connect()
	defer s.Close()
	node, err := s.Get(r.t.Context(), path)
	r.check(err)
	return node
}

func wantMention(t *testing.T, err error, words string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		t.Fatalf("got error %v, want one that mentions %q", err, words)
	}
}

func TestDeposedControllerIsFenced(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		// Broker 1 hears nothing, and its session still works: all that stops its writes is their epoch.
		synctest.Wait()
		r.Tree.Freeze(r.Broker(1).Session())
		r.Cut(2, 1, true)
		r.Cut(3, 1, true)
		s := r.connect()
		defer s.Close()
		_, err := s.Commit(t.Context(), coordination.Delete("/controller", coordination.AnyVersion))
		r.check(err)
		r.Broker(2).Await("another controller", func(im *metadata.Image) bool { return im.Controller != 1 })
		synctest.Wait()

		before := r.node("/brokers/topics/orders/partitions/0/state")
		_, err = r.Broker(1).Host().Admin().Reassign(t.Context(), map[storage.TopicPartition]ids{orders: {3}})
		r.wantErr(err, refusal.NotController)
		synctest.Wait()
		if after := r.node("/brokers/topics/orders/partitions/0/state"); after.Version != before.Version {
			t.Fatalf("the old controller wrote %s", after.Data)
		}
		if log := r.Broker(1).Log(); !strings.Contains(log, "/controller_epoch") {
			t.Fatalf("the old controller's write did not fail on the epoch:\n%s", log)
		}

		stale := peer.Fence{Controller: 1, ControllerEpoch: 1, BrokerEpoch: 1 << 40}
		to := r.Broker(2).Host().Local()
		_, err = to.StopReplica(t.Context(), peer.StopReplica{Fence: stale, Partitions: []peer.Stop{{ID: orders, LeaderEpoch: peer.TopicDeleted, Delete: true}}})
		r.wantErr(err, refusal.StaleControllerEpoch)
		_, err = to.LeaderAndISR(t.Context(), peer.LeaderAndISR{Fence: stale})
		r.wantErr(err, refusal.StaleControllerEpoch)
		r.wantErr(to.UpdateMetadata(t.Context(), peer.UpdateMetadata{Fence: stale}), refusal.StaleControllerEpoch)
		r.wantErr(to.UpdateMetadata(t.Context(), peer.UpdateMetadata{Fence: peer.Fence{ControllerEpoch: 9}}), refusal.StaleBrokerEpoch)
		r.produce(2, "a")
	})
}

func TestControllerStartsOverAfterALostReply(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.Tree.LoseReply(r.Broker(1).Session())
		r.Broker(2).Crash()
		r.awaitState(3, 3)
		r.produce(3, "a")
		if epoch := string(r.node("/controller_epoch").Data); epoch != "2" {
			t.Fatalf("the controller epoch is %s", epoch)
		}
	})
}

// unlucky is a module that loses the broker's first sessions while it reads the tree.
type unlucky struct {
	losses *int
	err    error
}

func (unlucky) Manifest() kernel.Manifest { return kernel.Manifest{Name: "unlucky"} }

func (m unlucky) Open(h *kernel.Host) error {
	h.FollowTree(func(context.Context, coordination.Session) error {
		if *m.losses--; *m.losses >= 0 {
			return m.err
		}
		return nil
	}, func(ctx context.Context, _ coordination.Session) error { <-ctx.Done(); return nil })
	return nil
}

func TestStartOutlastsSomeLostSessions(t *testing.T) {
	for _, test := range []struct {
		module unlucky
		file   settings
		want   string
	}{
		{unlucky{new(3), coordination.ErrSessionEnded}, nil, "<nil>"},
		{unlucky{new(3), coordination.ErrUnknownOutcome}, nil, "<nil>"},
		{unlucky{new(1000), coordination.ErrSessionEnded}, nil, "session has ended"},
		{unlucky{new(1), coordination.ErrDenied}, nil, "access denied"},
		{unlucky{new(1), coordination.ErrSessionEnded}, settings{"produce.checks": "absent"}, "this broker has no"},
	} {
		err := brokertest.New(t, brokertest.Options{Settings: test.file, Modules: []kernel.Module{test.module}}).TryStart()
		if !strings.Contains(fmt.Sprint(err), test.want) {
			t.Errorf("a start with %v that meets %q gave %v, want %q", test.file, test.module.err, err, test.want)
		}
	}
}

func TestLeadersServeWhileTheStoreIsAway(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{1, 2, 3}, nil)
		for _, id := range r.Tree.Sessions() {
			r.Tree.Disconnect(id)
		}
		pass(time.Minute)
		r.produce(1, "a")
		_, err := r.Any().Host().Admin().CreateTopic(t.Context(), kernel.Caller{}, kernel.NewTopic{Name: "new", Partitions: 1, ReplicationFactor: 1})
		r.wantErr(err, refusal.CoordinationUnavailable)

		for _, id := range r.Tree.Sessions() {
			r.Tree.Expire(id)
		}
		pass(time.Minute)
		leader := r.Any().Host().Image().Partition(orders).Leader
		r.awaitState(leader, 1, 2, 3)
		r.produce(leader, "b")
		r.wantLog(leader, "a", "b")

		r.Broker(3).Restart()
		for path, want := range map[string]bool{"/brokers/ids/2": true, "/brokers/ids/3": false} {
			if data := string(r.node(path).Data); strings.Contains(data, `"stayed_up":true`) != want {
				t.Errorf("%s holds %s", path, data)
			}
		}
	})
}

func TestAccusedBrokerThatIsAliveStays(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{1, 2, 3}, nil)
		before := r.node("/brokers/topics/orders/partitions/0/state")
		for range 20 {
			if gone, err := r.Broker(3).Host().Suspect(t.Context(), 1); gone || err != nil {
				t.Fatal(gone, err)
			}
		}
		if after := r.node("/brokers/topics/orders/partitions/0/state"); after.Version != before.Version || string(r.node("/controller_epoch").Data) != "1" {
			t.Fatalf("the cluster flapped: %s", after.Data)
		}
	})
}

func TestAnsweredChallengeIsNotMistakenForTheNext(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		accused, before := r.Broker(2).Session(), r.node("/brokers/ids/2")
		var accusers sync.WaitGroup
		accuse := func(by metadata.BrokerID) {
			accusers.Go(func() {
				if gone, err := r.Broker(by).Host().Suspect(t.Context(), 2); gone || err != nil {
					t.Errorf("broker %d: gone %v, error %v", by, gone, err)
				}
			})
		}
		accuse(1)
		pass(190 * time.Millisecond)
		r.Tree.Freeze(accused) // Its second answer takes 20 ms.
		accuse(3)
		pass(20 * time.Millisecond)
		r.Tree.Thaw(accused)
		accusers.Wait()
		if r.node("/brokers/ids/2").Created != before.Created {
			t.Fatal("a broker that answered in time was evicted")
		}
	})
}

func TestWrongEvictionLosesNothing(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		r.create(ids{1, 2, 3}, nil)
		r.produce(1, "a")
		// The leader and controller is alive, but deaf to the tree and to the next controller.
		deaf := r.Broker(1).Session()
		synctest.Wait()
		r.Tree.Freeze(deaf)
		r.Cut(2, 1, true)
		r.Cut(3, 1, true)
		began := time.Now()
		if gone, err := r.Broker(3).Host().Suspect(t.Context(), 1); !gone || err != nil {
			t.Fatal(gone, err)
		}
		r.Broker(2).Await("a new leader", func(im *metadata.Image) bool { return im.Partition(orders).Leader == 2 })
		r.produce(2, "b")
		if took := time.Since(began); took > time.Second {
			t.Fatalf("the failover waited %v on the fake clock", took)
		}
		if try(r.leaderOn(1), "never", 2*time.Minute) == nil {
			t.Fatal("the old leader acknowledged a write")
		}

		r.Tree.Thaw(deaf)
		r.Cut(2, 1, false)
		r.Cut(3, 1, false)
		r.awaitState(2, 1, 2, 3)
		r.moveLeader(1)
		r.wantLog(1, "a", "b")
	})
}

func TestDuplicateBrokerIDIsRefused(t *testing.T) {
	withCluster(t, 2, nil, func(t *testing.T, r rig) {
		twin := r.Add()
		maps.Copy(twin.Settings, r.Broker(2).Settings)
		wantMention(t, twin.TryStart(), "broker id 2 is in use")
		twin.Disk = r.Broker(2).Disk.AfterKill() // A cloned machine.
		wantMention(t, twin.TryStart(), "broker id 2 is in use")
		if owner := r.node("/brokers/ids/2").Owner; owner != r.Broker(2).Session() {
			t.Fatal("the first broker lost its registration")
		}
	})
}

func TestRestartedBrokerTakesItsIDBack(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		r.create(ids{1}, nil)
		r.produce(1, "a")
		registration, claim := r.node("/brokers/ids/1"), r.node("/controller")
		r.Broker(1).Crash()
		stale := r.connect() // It stands in for the session that has yet to expire.
		defer stale.Close()
		_, err := stale.Commit(t.Context(), coordination.CreateEphemeral("/brokers/ids/1", registration.Data), coordination.CreateEphemeral("/controller", claim.Data))
		r.check(err)
		r.Broker(1).Start()
		r.wantLog(1, "a")
	})
}

func TestBrokerJoinsOnlyItsOwnCluster(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		r.create(ids{1}, nil)
		r.produce(1, "a")
		b, own := r.Broker(1), r.Tree
		b.Stop()

		r.Tree = memory.New()
		wantMention(t, b.TryStart(), "the coordination store is empty")
		r.Add().Start()
		wantMention(t, b.TryStart(), "the coordination store to cluster")
		r.Broker(2).Stop()

		r.Tree = own
		b.Settings["cluster.id"] = "another"
		wantMention(t, b.TryStart(), `cluster.id is "another"`)
		delete(b.Settings, "cluster.id")
		b.Start()
		r.wantLog(1, "a")
	})
}

func TestACLsAreNeverIgnored(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		s := r.connect()
		defer s.Close()
		r.check(coordination.EnsurePath(t.Context(), s, "/kafka-acl/Topic"))
		r.Broker(1).Restart()
		r.check(coordination.EnsurePath(t.Context(), s, "/kafka-acl/Topic/orders"))
		r.Broker(1).Stop()
		wantMention(t, r.Broker(1).TryStart(), "the cluster has ACLs")
	})
}

func TestBrokerWithoutAnIDGetsOneAndKeepsIt(t *testing.T) {
	withCluster(t, 0, settings{"broker.id": "-1", "reserved.broker.max.id": "50", "cluster.id": "chosen"}, func(t *testing.T, r rig) {
		b := r.Add()
		b.Start()
		b.Restart()
		if id, cluster := b.Host().ID(), b.Host().Image().ClusterID; id != 51 || cluster != "chosen" {
			t.Fatal(id, cluster)
		}
	})
}

func TestStoppingBrokerHandsOverFirst(t *testing.T) {
	withCluster(t, 2, settings{"controlled.shutdown.timeout.ms": "5000"}, func(t *testing.T, r rig) {
		r.create(ids{2, 1}, nil)
		stop := func() time.Duration {
			began := time.Now()
			r.Broker(2).Stop()
			return time.Since(began)
		}
		host := r.Broker(2).Host()
		if took := stop(); took > time.Second || host.Image().Partition(orders).Leader != 1 {
			t.Fatalf("after %v the stopped broker had %+v", took, host.Image().Partition(orders))
		}

		// It waits for a replica that is live but behind, though not for ever.
		r.Broker(2).Start()
		r.awaitState(1, 1, 2)
		r.moveLeader(2)
		r.Cut(1, 2, true)
		r.produce(2, "a")
		if took := stop(); took != 5*time.Second {
			t.Fatalf("it waited %v", took)
		}
		r.Broker(2).Settings["controlled.shutdown.enable"] = "false"
		r.Cut(1, 2, false)
		r.Broker(2).Start()
		r.awaitState(2, 1, 2)
		r.Cut(1, 2, true)
		r.produce(2, "b")
		if took := stop(); took != 0 {
			t.Fatalf("without a controlled shutdown it waited %v", took)
		}
	})
}

func TestLeadersReturnWhenRebalancingIsTurnedOn(t *testing.T) {
	withCluster(t, 2, settings{"auto.leader.rebalance.enable": "false", "leader.imbalance.check.interval.seconds": "20"}, func(_ *testing.T, r rig) {
		r.create(ids{2, 1}, nil)
		r.Broker(2).Restart()
		pass(time.Hour)
		r.awaitState(1, 1, 2)
		r.set("", "auto.leader.rebalance.enable", "true")
		r.awaitState(2, 1, 2)
		r.Broker(2).Restart()
		pass(10 * time.Second)
		r.awaitState(1, 1, 2)
		r.awaitState(2, 1, 2)
	})
}

func TestUncleanElectionFollowsTheSetting(t *testing.T) {
	withCluster(t, 3, nil, func(_ *testing.T, r rig) {
		r.create(ids{2, 3}, nil)
		r.Broker(3).Crash()
		r.produce(2, "lost")
		r.Broker(2).Crash()
		r.Broker(3).Disk = faultfs.NewDisk(0)
		r.Broker(3).Start()
		pass(time.Minute)
		r.awaitState(metadata.NoBroker, 2)
		r.set(orders.Topic, "unclean.leader.election.enable", "true")
		r.awaitState(3, 3)
		r.produce(3, "a")
		r.Broker(2).Start()
		r.awaitState(3, 2, 3)
		r.moveLeader(2)
		r.wantLog(2, "a")
	})
}

func TestProducerIDsNeverRepeat(t *testing.T) {
	withCluster(t, 2, nil, func(t *testing.T, r rig) {
		seen := map[int64]bool{}
		for round := range 4 {
			for range 1500 {
				id, err := r.Brokers[round%2].Host().NextProducerID(t.Context())
				if err != nil || seen[id] {
					t.Fatal(id, err)
				}
				seen[id] = true
			}
			r.cutPowerAndStart(r.Controller().ID)
		}
	})
}
