package groups_test

import (
	"errors"
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/rawkafka"
)

// A wire is a connection to the one broker of a cluster, whose groups are loaded and which has the topic "orders".
type wire struct {
	*rawkafka.Conn
	t       testing.TB
	topicID [16]byte
}

func dial(t testing.TB, addr string) *wire {
	conn, err := rawkafka.Dial(t.Context(), addr)
	check(t, err)
	t.Cleanup(func() { conn.Close() })
	return &wire{Conn: conn, t: t}
}

func startWire(t testing.TB, settings ...string) (*cluster, *wire) {
	c := start(t, 1, append([]string{"offsets.topic.num.partitions=1"}, settings...)...)
	c.createTopic("orders", 2)
	c.wantCommitted("g", "orders", -1)
	w := dial(t, c.addrs()[0])
	w.topicID = c.topic("orders").ID
	return c, w
}

// ask sends a request at a version, or at its newest if that is lower.
func ask[Response kmsg.Response](w *wire, version int16, req kmsg.Request) Response {
	w.t.Helper()
	req.SetVersion(min(version, req.MaxVersion()))
	resp, err := w.Do(w.t.Context(), req)
	check(w.t, err)
	return resp.(Response)
}

func (w *wire) want(code int16, want error) {
	w.t.Helper()
	if got := kerr.ErrorForCode(code); !errors.Is(got, want) {
		w.t.Errorf("got %v, want %v", got, want)
	}
}

func joinRequest(group string) *kmsg.JoinGroupRequest {
	return &kmsg.JoinGroupRequest{
		Group: group, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000, ProtocolType: "test",
		Protocols: []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: []byte("wish")}},
	}
}

func (w *wire) commitRequest(group string, offset int64, metadata string) *kmsg.OffsetCommitRequest {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Version, req.Group = 8, group
	req.Topics = []kmsg.OffsetCommitRequestTopic{{Topic: "orders", TopicID: w.topicID, Partitions: []kmsg.OffsetCommitRequestTopicPartition{
		{Offset: offset, LeaderEpoch: 4, Timestamp: -1, Metadata: &metadata},
	}}}
	return req
}

func (w *wire) commit(version int16, req *kmsg.OffsetCommitRequest) int16 {
	return ask[*kmsg.OffsetCommitResponse](w, version, req).Topics[0].Partitions[0].ErrorCode
}

// fetch spells each row as partition:offset:epoch:metadata:error.
func (w *wire) fetch(version int16, group string, partitions ...int32) (rows []string) {
	resp := ask[*kmsg.OffsetFetchResponse](w, version, &kmsg.OffsetFetchRequest{
		Group: group, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "orders", Partitions: partitions}},
		Groups: []kmsg.OffsetFetchRequestGroup{{
			Group: group, MemberEpoch: -1, Topics: []kmsg.OffsetFetchRequestGroupTopic{{Topic: "orders", TopicID: w.topicID, Partitions: partitions}},
		}},
	})
	add := func(p kmsg.OffsetFetchResponseTopicPartition) {
		rows = append(rows, fmt.Sprintf("%d:%d:%d:%s:%d", p.Partition, p.Offset, p.LeaderEpoch, *p.Metadata, p.ErrorCode))
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			add(p)
		}
	}
	for _, g := range resp.Groups {
		for _, t := range g.Topics {
			for _, p := range t.Partitions {
				add(kmsg.OffsetFetchResponseTopicPartition(p))
			}
		}
	}
	return rows
}

func TestEveryVersionServesAGroupsWholeLife(t *testing.T) {
	t.Parallel()
	_, w := startWire(t)
	for v := range int16(11) {
		group := fmt.Sprint("v", v)
		join := joinRequest(group)
		joined := ask[*kmsg.JoinGroupResponse](w, v, join)
		if v >= 4 {
			w.want(joined.ErrorCode, kerr.MemberIDRequired)
			join.MemberID = joined.MemberID
			joined = ask[*kmsg.JoinGroupResponse](w, v, join)
		}
		id := joined.MemberID
		if joined.ErrorCode != 0 || joined.Generation != 1 || joined.LeaderID != id || string(joined.Members[0].ProtocolMetadata) != "wish" {
			t.Fatalf("v%d joined %+v", v, joined)
		}
		synced := ask[*kmsg.SyncGroupResponse](w, v, &kmsg.SyncGroupRequest{
			Group: group, Generation: 1, MemberID: id, ProtocolType: new("test"), Protocol: new("range"),
			GroupAssignment: []kmsg.SyncGroupRequestGroupAssignment{{MemberID: id, MemberAssignment: []byte("share")}},
		})
		if string(synced.MemberAssignment) != "share" {
			t.Fatalf("v%d synced %+v", v, synced)
		}
		w.want(ask[*kmsg.HeartbeatResponse](w, v, &kmsg.HeartbeatRequest{Group: group, Generation: 1, MemberID: id}).ErrorCode, nil)

		commit, want := w.commitRequest(group, 42, "note"), []string{"0:42:-1:note:0", "1:-1:-1::0"}
		commit.Generation, commit.MemberID = 1, id
		w.want(w.commit(max(v, 1), commit), nil)
		if v >= 6 {
			want[0] = "0:42:4:note:0"
		}
		if got := w.fetch(max(v, 1), group, 0, 1, 0); !slices.Equal(got, want) {
			t.Errorf("v%d fetched %q, want %q", v, got, want)
		}

		if listed := ask[*kmsg.ListGroupsResponse](w, v, &kmsg.ListGroupsRequest{TypesFilter: []string{"Classic"}}); len(listed.Groups) != 1 {
			t.Errorf("v%d listed %+v", v, listed)
		}
		described := ask[*kmsg.DescribeGroupsResponse](w, v, &kmsg.DescribeGroupsRequest{Groups: []string{group, "absent", group}}).Groups
		if len(described) != 2 || string(described[0].Members[0].MemberAssignment) != "share" || described[1].State != "Dead" ||
			(described[1].ErrorCode == kerr.GroupIDNotFound.Code) != (v >= 6) {
			t.Errorf("v%d described %+v", v, described)
		}
		leave := &kmsg.LeaveGroupRequest{Group: group, MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}}
		w.want(ask[*kmsg.LeaveGroupResponse](w, v, leave).ErrorCode, nil)
		w.want(ask[*kmsg.DeleteGroupsResponse](w, v, &kmsg.DeleteGroupsRequest{Groups: []string{group}}).Groups[0].ErrorCode, nil)
	}
}

func TestBadJoinsAreRefusedAndLeaveNoGroup(t *testing.T) {
	t.Parallel()
	c, w := startWire(t)
	long := strings.Repeat("x", 1<<15)
	type join = *kmsg.JoinGroupRequest
	for _, bad := range []struct {
		spoil func(join)
		want  error
	}{
		{func(r join) { r.Group = "" }, kerr.InvalidGroupID},
		{func(r join) { r.Group = long }, kerr.InvalidGroupID},
		{func(r join) { r.SessionTimeoutMillis = 5999 }, kerr.InvalidSessionTimeout},
		{func(r join) { r.SessionTimeoutMillis = 1_800_001 }, kerr.InvalidSessionTimeout},
		{func(r join) { r.MemberID = "stranger" }, kerr.UnknownMemberID},
		{func(r join) { r.ProtocolType = "" }, kerr.InconsistentGroupProtocol},
		{func(r join) { r.Protocols = nil }, kerr.InconsistentGroupProtocol},
		{func(r join) { r.Protocols = slices.Repeat(r.Protocols, 65) }, kerr.InconsistentGroupProtocol},
		{func(r join) { r.InstanceID = &long }, kerr.InvalidRequest},
		{func(r join) { r.Protocols[0].Name = long }, kerr.InvalidRequest},
	} {
		req := joinRequest("g")
		bad.spoil(req)
		resp := ask[*kmsg.JoinGroupResponse](w, 7, req)
		if w.want(resp.ErrorCode, bad.want); resp.Generation != -1 {
			t.Errorf("a refusal has generation %d", resp.Generation)
		}
	}
	c.awaitGroups()
}

func TestBadCommitsAreRefusedRowByRow(t *testing.T) {
	t.Parallel()
	_, w := startWire(t)
	w.want(w.commit(8, w.commitRequest("g", 1, strings.Repeat("m", 4096))), nil)
	w.want(w.commit(8, w.commitRequest("g", 2, strings.Repeat("m", 4097))), kerr.OffsetMetadataTooLarge)

	mixed := w.commitRequest("g", 3, "")
	mixed.Topics[0].Partitions = append(mixed.Topics[0].Partitions, kmsg.OffsetCommitRequestTopicPartition{Partition: 2})
	mixed.Topics = append(mixed.Topics, kmsg.OffsetCommitRequestTopic{Topic: "absent", TopicID: [16]byte{1}, Partitions: mixed.Topics[0].Partitions})
	for version, unknownTopic := range map[int16]error{8: kerr.UnknownTopicOrPartition, 10: kerr.UnknownTopicID} {
		topics := ask[*kmsg.OffsetCommitResponse](w, version, mixed).Topics
		w.want(topics[0].Partitions[0].ErrorCode, nil)
		w.want(topics[0].Partitions[1].ErrorCode, kerr.UnknownTopicOrPartition)
		w.want(topics[1].Partitions[0].ErrorCode, unknownTopic)
	}

	ghost := w.commitRequest("absent", 4, "")
	ghost.Generation = 1
	w.want(w.commit(8, ghost), kerr.IllegalGeneration)
	w.want(w.commit(9, ghost), kerr.GroupIDNotFound)

	// Each record repeats the group's id, so this small request would be a huge batch.
	huge := w.commitRequest(strings.Repeat("g", 30_000), 5, "")
	huge.Topics[0].Partitions = slices.Repeat(huge.Topics[0].Partitions, 50_000)
	w.want(w.commit(8, huge), kerr.InvalidCommitOffsetSize)

	if got := w.fetch(8, "g", 0); !slices.Equal(got, []string{"0:3:4::0"}) {
		t.Errorf("the group is at %q", got)
	}
}

func TestPipelinedCommitsAreStoredInOrder(t *testing.T) {
	t.Parallel()
	c, w := startWire(t)
	const commits = 200
	for offset := range int64(commits) {
		check(t, w.Send(t.Context(), w.commitRequest("g", offset+1, "")))
	}
	for range commits {
		resp := &kmsg.OffsetCommitResponse{Version: 8}
		check(t, w.Receive(t.Context(), resp))
		w.want(resp.Topics[0].Partitions[0].ErrorCode, nil)
	}
	c.wantCommitted("g", "orders", commits)
	c.brokers[0].Restart()
	c.wantCommitted("g", "orders", commits)
}

func TestOldClientsOwnRetentionIsKept(t *testing.T) {
	t.Parallel()
	c, w := startWire(t, "offsets.retention.check.interval.ms=10")
	for group, retention := range map[string]int64{"default": -1, "forever": 1<<63 - 1, "short": 1} {
		req := w.commitRequest(group, 1, "")
		req.RetentionTimeMillis = retention
		w.want(w.commit(2, req), nil)
	}
	c.awaitGroups("default", "forever")
}

func TestSettingsApplyWithoutARestart(t *testing.T) {
	t.Parallel()
	c, w := startWire(t)
	c.setDefaults(map[string]string{
		"group.min.session.timeout.ms": "10", "group.max.session.timeout.ms": "100000", "group.max.size": "2",
		"group.initial.rebalance.delay.ms": "3600000", "offset.metadata.max.bytes": "3",
	})
	w.want(w.commit(8, w.commitRequest("tool", 1, "four")), kerr.OffsetMetadataTooLarge)
	for timeout, want := range map[int32]error{10: kerr.MemberIDRequired, 100_001: kerr.InvalidSessionTimeout} {
		req := joinRequest("sessions")
		req.SessionTimeoutMillis = timeout
		w.want(ask[*kmsg.JoinGroupResponse](w, 7, req).ErrorCode, want)
	}

	for range 2 {
		check(t, dial(t, c.addrs()[0]).Send(t.Context(), joinRequest("g")))
	}
	eventually(t, func() error {
		g := ask[*kmsg.DescribeGroupsResponse](w, 5, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).Groups[0]
		if len(g.Members) < 2 {
			return fmt.Errorf("the group is %+v", g)
		}
		return nil
	})
	w.want(ask[*kmsg.JoinGroupResponse](w, 7, joinRequest("g")).ErrorCode, kerr.GroupMaxSizeReached)

	hasty := joinRequest("hasty")
	check(t, w.Send(t.Context(), hasty))
	other := dial(t, c.addrs()[0])
	eventually(t, func() error {
		g := ask[*kmsg.DescribeGroupsResponse](other, 5, &kmsg.DescribeGroupsRequest{Groups: []string{"hasty"}}).Groups[0]
		if g.State != "PreparingRebalance" {
			return fmt.Errorf("a group of one that should wait for more is %s", g.State)
		}
		return nil
	})
}

// BenchmarkCommit has 100 groups commit at once, each on its own connection.
func BenchmarkCommit(b *testing.B) {
	c, _ := startWire(b, "offsets.topic.num.partitions=50")
	groups := make(chan string, 100)
	for i := range cap(groups) {
		check(b, c.commit(fmt.Sprint("g", i), "orders", 0))
		groups <- fmt.Sprint("g", i)
	}
	b.ReportAllocs()
	b.SetParallelism(max(1, cap(groups)/runtime.GOMAXPROCS(0)))
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		w := dial(b, c.addrs()[0])
		for req := w.commitRequest(<-groups, 1, ""); pb.Next(); {
			w.want(w.commit(8, req), nil)
		}
	})
}
