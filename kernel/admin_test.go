package kernel_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
)

func TestBadTopicsAreRefused(t *testing.T) {
	withCluster(t, 2, nil, func(t *testing.T, r rig) {
		r.CreateTopic(kernel.NewTopic{Name: "a_b", Partitions: 2, ReplicationFactor: 1})
		admin := r.Any().Host().Admin()
		sized := func(name string, partitions int32, replicas int16) kernel.NewTopic {
			return kernel.NewTopic{Name: name, Partitions: partitions, ReplicationFactor: replicas}
		}
		for reason, topics := range map[refusal.Reason][]kernel.NewTopic{
			refusal.InvalidTopic:             {sized("", 1, 1), sized("..", 1, 1), sized("../x", 1, 1), sized(strings.Repeat("x", 250), 1, 1), sized("a.b", 1, 1)},
			refusal.TopicExists:              {sized("a_b", 1, 1)},
			refusal.InvalidPartitions:        {sized("t", 0, 1)},
			refusal.PolicyViolation:          {sized("t", 2_000_000_000, 1)},
			refusal.InvalidReplicationFactor: {sized("t", 1, 0), sized("t", 1, 3)},
			refusal.InvalidConfig:            {{Name: "t", Assignment: []ids{{1}}, Config: settings{"retention.ms": "soon"}}},
			refusal.InvalidAssignment: {
				{Name: "t", Assignment: []ids{{1, 1}}}, {Name: "t", Assignment: []ids{{7}}},
				{Name: "t", Assignment: []ids{{}}}, {Name: "t", Assignment: []ids{{1}, {1, 2}}},
			},
		} {
			for _, topic := range topics {
				_, err := admin.CreateTopic(t.Context(), kernel.Caller{}, topic)
				r.wantErr(err, reason)
			}
		}
		_, err := admin.CreateTopic(t.Context(), kernel.Caller{ValidateOnly: true}, sized("t", 1, 1))
		r.check(err)
		r.wantErr(admin.GrowTopic(t.Context(), kernel.Caller{}, "a_b", 2, nil), refusal.InvalidPartitions)
		r.wantErr(admin.GrowTopic(t.Context(), kernel.Caller{}, "a_b", 4, []ids{{1}}), refusal.InvalidAssignment)
		r.wantErr(admin.DeleteTopic(t.Context(), kernel.Caller{}, "t"), refusal.UnknownTopic)
	})
}

func TestTopicSettingsHaveTheirEffect(t *testing.T) {
	withCluster(t, 2, settings{"num.partitions": "3", "default.replication.factor": "2", "delete.topic.enable": "false"}, func(t *testing.T, r rig) {
		admin := r.Broker(2).Host().Admin()
		for range 2 {
			r.check(admin.AutoCreateTopic(t.Context(), kernel.Caller{}, "auto"))
		}
		r.check(admin.GrowTopic(t.Context(), kernel.Caller{}, "auto", 4, nil))
		r.Await("4 partitions of 2 replicas", func(im *metadata.Image) bool {
			topic := im.Topic("auto")
			return topic != nil && len(topic.Partitions) == 4 && len(topic.Partitions[0].ISR) == 2 && len(topic.Partitions[3].ISR) == 2
		})
		r.wantErr(admin.DeleteTopic(t.Context(), kernel.Caller{}, "auto"), refusal.DeletionDisabled)
		r.set("", "auto.create.topics.enable", "false")
		r.wantErr(admin.AutoCreateTopic(t.Context(), kernel.Caller{}, "other"), refusal.UnknownTopic)
	})
}

func TestTopicCanBeCreatedRightAfterItsDeletion(t *testing.T) {
	withCluster(t, 3, nil, func(t *testing.T, r rig) {
		for range 10 {
			r.create(ids{3, 2}, nil)
			r.produce(3, "a")
			r.wantLog(3, "a")
			r.check(r.Any().Host().Admin().DeleteTopic(t.Context(), kernel.Caller{}, orders.Topic))
		}
	})
}

func TestReplicasGoToDifferentRacks(t *testing.T) {
	withCluster(t, 0, nil, func(t *testing.T, r rig) {
		for _, rack := range []string{"east", "east", "west", "west"} {
			b := r.Add()
			b.Settings["broker.rack"] = rack
			b.Start()
		}
		r.Await("all brokers", func(im *metadata.Image) bool { return len(im.Brokers) == 4 })
		r.CreateTopic(kernel.NewTopic{Name: "t", Partitions: 12, ReplicationFactor: 2})
		for _, p := range r.Any().Host().Image().Topic("t").Partitions {
			if slices.Min(p.Replicas) > 2 || slices.Max(p.Replicas) < 3 {
				t.Errorf("%v are in one rack", p.Replicas)
			}
		}
	})
}

func TestGarbageInOneTopicLeavesTheOthersServed(t *testing.T) {
	withCluster(t, 2, nil, func(t *testing.T, r rig) {
		s := r.connect()
		defer s.Close()
		_, err := s.Commit(t.Context(), coordination.Create("/brokers/topics/garbage", []byte("{")),
			coordination.Create("/brokers/topics/no such name", []byte(`{"version":1,"partitions":{"0":[2]}}`)),
			coordination.Create("/brokers/topics/ancient", []byte(`{"version":1,"partitions":{"0":[2]}}`)))
		r.check(err)
		r.create(ids{2}, nil)
		r.Broker(1).Crash()
		pass(time.Second)
		r.produce(2, "a")
		ancient := r.Any().Host().Image().Topic("ancient")
		if ancient.Partitions[0].Leader != 2 || !strings.Contains(string(r.node("/brokers/topics/ancient").Data), ancient.ID.String()) {
			t.Fatalf("a topic from before topic ids is %+v", ancient)
		}
	})
}

func (r rig) removeByHand() {
	r.t.Helper()
	s := r.connect()
	defer s.Close()
	var ops []coordination.Op
	for _, path := range []string{"/partitions/0/state", "/partitions/0", "/partitions", ""} {
		ops = append(ops, coordination.Delete("/brokers/topics/orders"+path, coordination.AnyVersion))
	}
	_, err := s.Commit(r.t.Context(), ops...)
	r.check(err)
}

func TestLeaderThatMissedItsStopTakesNoMoreWrites(t *testing.T) {
	withCluster(t, 2, nil, func(_ *testing.T, r rig) {
		r.create(ids{2}, nil)
		r.produce(2, "a")
		leader := r.leaderOn(2)
		r.Cut(1, 2, true)
		r.removeByHand()
		r.Broker(1).Crash()
		pass(time.Second)
		r.wantErr(try(leader, "b", time.Second), refusal.NotLeader)
		if r.logBytes(2) <= 0 {
			r.t.Fatal("the log is gone")
		}
	})
}

func TestLogsOutliveATopicThatIsRemovedByHand(t *testing.T) {
	withCluster(t, 1, nil, func(t *testing.T, r rig) {
		r.create(ids{1}, nil)
		r.produce(1, "a")
		r.removeByHand()
		r.Await("the topic to go", func(im *metadata.Image) bool { return im.Topic(orders.Topic) == nil })
		r.Broker(1).Restart()
		if r.logBytes(1) <= 0 {
			t.Fatal("the log is gone")
		}
		r.create(ids{1}, nil)
		r.wantLog(1)
		if log := r.Broker(1).Log(); !strings.Contains(log, "setting aside") {
			t.Fatal(log)
		}
	})
}
