package transactions_test

import (
	"slices"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// A guard is an authorizer that denies some rights.
type guard struct{ denied atomic.Pointer[[]api.Need] }

func (*guard) Manifest() kernel.Manifest { return kernel.Manifest{Name: "guard"} }

func (g *guard) Open(h *kernel.Host) error {
	g.deny()
	h.SetAuthorizer(g)
	return nil
}

func (g *guard) deny(needs ...api.Need) { g.denied.Store(&needs) }

func (g *guard) Allows(a kernel.Access) bool {
	return !slices.Contains(*g.denied.Load(), api.Need{Operation: a.Operation, Resource: a.Resource})
}

func TestEachRequestNeedsTheRightsThatKafkaAsksFor(t *testing.T) {
	t.Parallel()
	var g guard
	c := startWith(t, 1, append(build(), &g))
	b, orders, p := c.any(), c.topic("orders"), c.producer("id")
	p.write("v", orders)
	check(t, p.addOffsets())

	g.deny(api.TransactionalID(kernel.Write))
	for _, err := range []error{p.init(), p.add(orders), p.produce(orders, "x"), p.addOffsets(), p.commitOffset(orders, 1), p.end(false)} {
		want(t, "without Write on the id", err, kerr.TransactionalIDAuthorizationFailed)
	}
	g.deny(api.Group(kernel.Read))
	want(t, "AddOffsetsToTxn", p.addOffsets(), kerr.GroupAuthorizationFailed)
	want(t, "TxnOffsetCommit", p.commitOffset(orders, 1), kerr.GroupAuthorizationFailed)
	g.deny(api.Topic(kernel.Write))
	want(t, "AddPartitionsToTxn", p.add(orders), kerr.TopicAuthorizationFailed)

	g.deny(api.Topic(kernel.Read), api.Topic(kernel.Describe))
	want(t, "TxnOffsetCommit", p.commitOffset(orders, 1), kerr.TopicAuthorizationFailed)
	producers := ask[*kmsg.DescribeProducersResponse](c, b, 0, &kmsg.DescribeProducersRequest{
		Topics: []kmsg.DescribeProducersRequestTopic{{Topic: orders.Topic, Partitions: []int32{0}}},
	})
	want(t, "DescribeProducers", kerr.ErrorForCode(producers.Topics[0].Partitions[0].ErrorCode), kerr.TopicAuthorizationFailed)
	if described := p.describe(); described.State != "Ongoing" || len(described.Topics) > 0 {
		t.Errorf("without Describe on its topics, the transaction is %+v", described)
	}

	g.deny(api.TransactionalID(kernel.Describe))
	want(t, "DescribeTransactions", kerr.ErrorForCode(p.describe().ErrorCode), kerr.TransactionalIDAuthorizationFailed)
	if listed := ask[*kmsg.ListTransactionsResponse](c, b, 0, &kmsg.ListTransactionsRequest{}); len(listed.TransactionStates) > 0 {
		t.Errorf("without Describe, the list is %+v", listed)
	}

	bystander, clusterAction, alter := *p, api.Cluster(kernel.ClusterAction), api.Cluster(kernel.Alter)
	bystander.ID++
	g.deny(alter)
	want(t, "a broker's marker", bystander.mark(orders, false, 0), nil)
	g.deny(clusterAction)
	want(t, "an operator's marker", bystander.mark(orders, false, 0), nil)
	want(t, "a verification", kerr.ErrorForCode(ask[*kmsg.AddPartitionsToTxnResponse](c, b, 4, &kmsg.AddPartitionsToTxnRequest{}).ErrorCode), kerr.ClusterAuthorizationFailed)
	g.deny(clusterAction, alter)
	want(t, "anyone's marker", p.mark(orders, false, 0), kerr.ClusterAuthorizationFailed)

	check(t, p.end(true)) // A broker needs no rights to itself.
	c.wantCommitted(orders, "v")
	c.wantOffset(orders, -1)
}
