package groups_test

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
)

func TestConsumersShareATopicAndResumeAfterARestart(t *testing.T) {
	for _, balancer := range []kgo.GroupBalancer{kgo.RangeBalancer(), kgo.CooperativeStickyBalancer()} {
		t.Run(balancer.ProtocolName(), func(t *testing.T) {
			t.Parallel()
			c := start(t, 1)
			c.createTopic("orders", 4)
			c.produce("orders", 0, 1, 2, 3)
			first := c.consume("g", "orders", kgo.Balancers(balancer))
			first.awaitRead(0, 0, 0, 0)

			second := c.consume("g", "orders", kgo.Balancers(balancer))
			if owned := append(second.awaitOwned(2), first.awaitOwned(2)...); len(slices.Compact(slices.Sorted(slices.Values(owned)))) != 4 {
				t.Fatalf("the two own %v", owned)
			}
			first.locked(func() {
				if balancer.IsCooperative() != (first.revoked == 2) {
					t.Errorf("the first gave up %d partitions", first.revoked)
				}
			})
			c.produce("orders", 0, 1, 2, 3)
			first.awaitRead(0, 0, 0, 0, 1, 1)
			second.awaitRead(1, 1)
			first.stop()
			second.awaitOwned(4)
			second.stop()

			c.brokers[0].Restart()
			c.produce("orders", 0, 1, 2, 3)
			c.consume("g", "orders", kgo.Balancers(balancer)).awaitRead(2, 2, 2, 2)
		})
	}
}

func TestStaticMemberRestartsWithoutARebalanceAndFencesItsTwin(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	c.createTopic("orders", 2)
	steady := c.consume("g", "orders", kgo.InstanceID("steady"))
	steady.awaitOwned(2)
	old := c.consume("g", "orders", kgo.InstanceID("restarting"))
	owned := old.awaitOwned(1)
	_, generation := old.GroupMetadata()

	successor := c.consume("g", "orders", kgo.InstanceID("restarting"), kgo.ClientID("successor"))
	if got := successor.awaitOwned(1); !slices.Equal(got, owned) {
		t.Errorf("the new process owns %v, and the old one owned %v", got, owned)
	}
	eventually(t, func() (err error) {
		old.locked(func() {
			if !errors.Is(errors.Join(old.failures...), kerr.FencedInstanceID) {
				err = fmt.Errorf("the old process saw only %v", old.failures)
			}
		})
		return err
	})
	if _, now := steady.GroupMetadata(); now != generation {
		t.Errorf("the generation went from %d to %d", generation, now)
	}
}

func TestOperatorListsDescribesAndDeletes(t *testing.T) {
	t.Parallel()
	c, ctx := start(t, 1), t.Context()
	c.createTopic("orders", 1)
	c.createTopic("former", 1)
	check(t, errors.Join(c.commit("busy", "former", 7), c.commit("busy", "orders", 0), c.commit("idle", "orders", 3)))
	member := c.consume("busy", "orders", kgo.ClientID("reader"))
	member.awaitOwned(1)

	stable, err := c.admin.ListGroups(ctx, "stable")
	if err != nil || !slices.Equal(stable.Groups(), []string{"busy"}) {
		t.Errorf("the stable groups are %v, %v", stable, err)
	}
	described, err := c.admin.DescribeGroups(ctx, "busy")
	check(t, err)
	if d := described["busy"]; d.State != "Stable" || len(d.Members) != 1 || d.Members[0].ClientID != "reader" ||
		d.Members[0].ClientHost != "/127.0.0.1" || !d.AssignedPartitions().Lookup("orders", 0) {
		t.Errorf("the group is %+v", d)
	}
	if err := c.commit("busy", "orders", 9); !errors.Is(err, kerr.UnknownMemberID) {
		t.Errorf("a reset under a running consumer gave %v", err)
	}

	removed, err := c.admin.DeleteOffsets(ctx, "busy", kadm.TopicsSet{"orders": {0: {}}, "former": {0: {}}})
	if err != nil || !errors.Is(removed["orders"][0], kerr.GroupSubscribedToTopic) || removed["former"][0] != nil {
		t.Errorf("deleting offsets gave %v, %v", removed, err)
	}
	deleted, _ := c.admin.DeleteGroups(ctx, "busy", "idle", "absent")
	for group, want := range map[string]error{"busy": kerr.NonEmptyGroup, "idle": nil, "absent": kerr.GroupIDNotFound} {
		if outcome, ok := deleted[group]; !ok || !errors.Is(outcome.Err, want) {
			t.Errorf("deleting %s gave %v, want %v", group, outcome.Err, want)
		}
	}

	member.stop()
	c.brokers[0].Restart()
	c.awaitGroups("busy")
	c.wantCommitted("busy", "former", -1)
	c.wantCommitted("busy", "orders", 0)
}

func TestRecreatedTopicStartsWithoutOffsets(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	c.createTopic("orders", 1)
	check(t, c.commit("g", "orders", 5))
	_, err := c.admin.DeleteTopic(t.Context(), "orders")
	check(t, err)
	eventually(t, func() error {
		_, err := c.admin.CreateTopic(t.Context(), 1, 1, nil, "orders")
		return err
	})
	c.wantCommitted("g", "orders", -1)
	c.awaitGroups()
}

func TestOffsetsExpireAfterTheRetention(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "offsets.retention.minutes=60", "offsets.retention.check.interval.ms=10")
	c.createTopic("orders", 1)
	check(t, c.commit("old", "orders", 1))
	c.skew.Add(int64(30 * time.Minute))
	check(t, c.commit("young", "orders", 2))
	c.skew.Add(int64(31 * time.Minute))
	c.awaitGroups("young")
}

func TestOffsetsTopicIsLaidOutAsSet(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "offsets.topic.num.partitions=7", "offsets.topic.segment.bytes=2000000")
	c.wantCommitted("g", "orders", -1)
	if topic := c.topic(offsetsTopic); len(topic.Partitions) != 7 || len(topic.Partitions[0].Replicas) != 1 || !topic.IsInternal {
		t.Errorf("the topic is %+v", topic)
	}
	described, err := c.admin.DescribeTopicConfigs(t.Context(), offsetsTopic)
	check(t, err)
	got := map[string]string{}
	for _, entry := range described[0].Configs {
		got[entry.Key] = entry.MaybeValue()
	}
	if got["cleanup.policy"] != "compact" || got["segment.bytes"] != "2000000" {
		t.Errorf("its config is %v", got)
	}
}
