package groups_test

import (
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
)

// A guard is an authorizer that hides one resource, and with it the cluster.
type guard struct{ hidden atomic.Pointer[string] }

func (*guard) Manifest() kernel.Manifest { return kernel.Manifest{Name: "guard"} }

func (g *guard) Open(h *kernel.Host) error {
	h.SetAuthorizer(g)
	return nil
}

func (g *guard) Allows(a kernel.Access) bool {
	hidden := g.hidden.Load()
	return hidden == nil || a.Name != *hidden && a.Resource != kernel.ClusterResource
}

func TestEveryRequestAsksTheAuthorizer(t *testing.T) {
	t.Parallel()
	var g guard
	c := startWith(t, 1, []kernel.Module{&g})
	c.createTopic("orders", 1)
	check(t, c.commit("g", "orders", 1))
	check(t, c.commit("public", "orders", 2))
	w := dial(t, c.brokers[0].Addr())
	deleteOffset := &kmsg.OffsetDeleteRequest{Group: "g", Topics: []kmsg.OffsetDeleteRequestTopic{
		{Topic: "orders", Partitions: []kmsg.OffsetDeleteRequestTopicPartition{{}}},
	}}
	wantRefusedRow := func(version int16, want *kerr.Error) {
		if got := w.fetch(version, "g", 0); !slices.Equal(got, []string{fmt.Sprint("0:-1:-1::", want.Code)}) {
			t.Errorf("v%d fetched %q", version, got)
		}
	}

	g.hidden.Store(new("g"))
	for _, code := range []int16{
		ask[*kmsg.JoinGroupResponse](w, 7, joinRequest("g")).ErrorCode,
		ask[*kmsg.SyncGroupResponse](w, 4, &kmsg.SyncGroupRequest{Group: "g"}).ErrorCode,
		ask[*kmsg.HeartbeatResponse](w, 4, &kmsg.HeartbeatRequest{Group: "g"}).ErrorCode,
		ask[*kmsg.LeaveGroupResponse](w, 4, &kmsg.LeaveGroupRequest{Group: "g"}).ErrorCode,
		w.commit(8, w.commitRequest("g", 9, "")),
		ask[*kmsg.OffsetFetchResponse](w, 7, &kmsg.OffsetFetchRequest{Group: "g"}).ErrorCode,
		ask[*kmsg.OffsetDeleteResponse](w, 0, deleteOffset).ErrorCode,
		ask[*kmsg.DescribeGroupsResponse](w, 5, &kmsg.DescribeGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode,
		ask[*kmsg.DeleteGroupsResponse](w, 2, &kmsg.DeleteGroupsRequest{Groups: []string{"g"}}).Groups[0].ErrorCode,
	} {
		w.want(code, kerr.GroupAuthorizationFailed)
	}
	wantRefusedRow(1, kerr.GroupAuthorizationFailed)
	c.awaitGroups("public")

	g.hidden.Store(new("orders"))
	w.want(w.commit(8, w.commitRequest("g", 9, "")), kerr.TopicAuthorizationFailed)
	w.want(ask[*kmsg.OffsetDeleteResponse](w, 0, deleteOffset).Topics[0].Partitions[0].ErrorCode, kerr.TopicAuthorizationFailed)
	wantRefusedRow(8, kerr.TopicAuthorizationFailed)
	c.wantCommitted("g", "orders", -1)

	g.hidden.Store(nil)
	c.wantCommitted("g", "orders", 1)
}
