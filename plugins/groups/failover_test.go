package groups_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/faultfs"
)

func TestGroupFollowsItsCoordinatorWithoutARebalance(t *testing.T) {
	t.Parallel()
	c := start(t, 3, "offsets.topic.num.partitions=1")
	c.createTopic("orders", 1)
	member := c.consume("g", "orders")
	member.awaitOwned(1)
	id, _ := member.GroupMetadata()

	// A real client may join again of its own accord, so one that doesn't shows that nothing makes it.
	first, _ := c.coordinator()
	w := dial(t, first.Addr())
	steady := ask[*kmsg.JoinGroupResponse](w, 3, joinRequest("steady")).MemberID
	w.want(ask[*kmsg.SyncGroupResponse](w, 3, &kmsg.SyncGroupRequest{Group: "steady", Generation: 1, MemberID: steady}).ErrorCode, nil)
	if replicas := c.topic(offsetsTopic).Partitions[0].Replicas; len(replicas) != 3 {
		t.Fatalf("the offsets topic is on brokers %v", replicas)
	}

	var read []int64
	for round, end := range []func(*brokertest.Broker){(*brokertest.Broker).Crash, (*brokertest.Broker).Stop, (*brokertest.Broker).CutPower} {
		old, _ := c.coordinator()
		check(t, c.commit("tool", "orders", int64(round)))
		end(old)
		c.wantCommitted("tool", "orders", int64(round))
		c.produce("orders", 0)
		read = append(read, int64(round))
		member.awaitRead(read...)
		c.wantCommitted("g", "orders", int64(round)+1)
		old.Start()
		next, _ := c.coordinator()
		w = dial(t, next.Addr())
		w.want(ask[*kmsg.HeartbeatResponse](w, 3, &kmsg.HeartbeatRequest{Group: "steady", Generation: 1, MemberID: steady}).ErrorCode, nil)
	}
	if now, _ := member.GroupMetadata(); now != id {
		t.Errorf("member %s became %s", id, now)
	}
}

func TestCommitWhoseCoordinatorIsDeposedIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	c := start(t, 3, "offsets.topic.num.partitions=1", "offsets.commit.timeout.ms=60000")
	c.createTopic("orders", 1)
	check(t, c.commit("g", "orders", 1))
	old, log := c.coordinator()
	next, slow := c.brokers[old.ID%3], c.brokers[(old.ID+1)%3]

	// One follower's disk stalls, so the commit is in the old coordinator's log but can't be acknowledged.
	release := slow.Disk.Block(faultfs.Write, offsetsTopic+"-0/0")
	defer release()
	w := dial(t, old.Addr())
	check(t, w.Send(t.Context(), w.commitRequest("g", 2, "")))
	eventually(t, func() error {
		if end := log.Offsets().End; end != 2 {
			return fmt.Errorf("the offsets log ends at %d", end)
		}
		return nil
	})
	c.wantCommitted("g", "orders", 1)

	var order kadm.AlterPartitionAssignmentsReq
	order.Assign(offsetsTopic, 0, []int32{int32(next.ID), int32(old.ID), int32(slow.ID)})
	_, err := c.admin.AlterPartitionAssignments(t.Context(), order)
	check(t, err)
	_, err = c.admin.ElectLeaders(t.Context(), kadm.ElectPreferredReplica, kadm.TopicsSet{offsetsTopic: {0: {}}})
	check(t, err)
	resp := &kmsg.OffsetCommitResponse{Version: 8}
	check(t, w.Receive(t.Context(), resp))
	w.want(resp.Topics[0].Partitions[0].ErrorCode, kerr.NotCoordinator)

	release()
	check(t, c.commit("g", "orders", 3))
	c.wantCommitted("g", "orders", 3)
}

func TestSmallClusterIsToldWhichSettingHoldsItsGroupsUp(t *testing.T) {
	t.Parallel()
	c := start(t, 2)
	c.createTopic("orders", 1)
	w := dial(t, c.brokers[0].Addr())
	w.want(ask[*kmsg.FindCoordinatorResponse](w, 3, &kmsg.FindCoordinatorRequest{CoordinatorKey: "g"}).ErrorCode, kerr.CoordinatorNotAvailable)
	if !strings.Contains(c.brokers[0].Log(), "lower offsets.topic.replication.factor") {
		t.Error("the log doesn't name the setting")
	}

	c.setDefaults(map[string]string{"offsets.topic.replication.factor": "2"})
	check(t, c.commit("g", "orders", 1))
	if replicas := c.topic(offsetsTopic).Partitions[0].Replicas; len(replicas) != 2 {
		t.Errorf("the offsets topic is on brokers %v", replicas)
	}
}

func TestAcknowledgedCommitSurvivesAPowerLoss(t *testing.T) {
	t.Parallel()
	c, w := startWire(t)
	w.want(w.commit(8, w.commitRequest("g", 7, "")), nil)
	c.brokers[0].CutPower()
	c.brokers[0].Start()
	c.wantCommitted("g", "orders", 7)
}

func TestDamagedOffsetsAreNotServedUntilTheLossIsAccepted(t *testing.T) {
	t.Parallel()
	c, w := startWire(t)
	for _, group := range []string{"before", "hit", "after"} {
		w.want(w.commit(8, w.commitRequest(group, 7, "")), nil)
	}
	b := c.brokers[0]
	b.Stop()
	segment, err := b.Disk.OpenFile(filepath.Join(b.Settings["log.dirs"], offsetsLog.String(), "00000000000000000000.log"), os.O_RDWR)
	check(t, err)
	content := make([]byte, 1000)
	n, _ := segment.ReadAt(content, 0)
	_, err = segment.WriteAt([]byte("H"), int64(strings.Index(string(content[:n]), "hit")))
	check(t, errors.Join(err, segment.Close()))
	b.Start()

	w = dial(t, b.Addr())
	eventually(t, func() error {
		code := ask[*kmsg.OffsetFetchResponse](w, 7, &kmsg.OffsetFetchRequest{Group: "hit"}).ErrorCode
		if code == 0 {
			t.Fatal("a group was served from a damaged log")
		}
		if code != kerr.CoordinatorNotAvailable.Code || !strings.Contains(b.Log(), "offsets.load.skip.damage=true") {
			return fmt.Errorf("the answer is error %d", code)
		}
		return nil
	})

	c.admin = kadm.NewClient(c.client())
	c.setDefaults(map[string]string{"offsets.load.skip.damage": "true"})
	for group, want := range map[string]int64{"before": 7, "hit": -1, "after": 7} {
		c.wantCommitted(group, "orders", want)
	}
}
