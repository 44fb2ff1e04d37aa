package transactions_test

import (
	"fmt"
	"math"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/storage"
)

// elsewhere returns a broker that is not the coordinator.
func (c *cluster) elsewhere() *brokertest.Broker {
	return c.brokers[int(c.coordinator().ID)%len(c.brokers)]
}

func TestAWriteOutsideItsTransactionIsRefused(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	p := c.producer("id")
	for _, leader := range []*brokertest.Broker{c.coordinator(), c.elsewhere()} {
		orders, other := c.topic(fmt.Sprint("orders", leader.ID), leader.ID), c.topic(fmt.Sprint("other", leader.ID), leader.ID)
		want(t, "before the transaction", p.produce(orders, "early"), kerr.TransactionAbortable)
		p.write("v", orders)
		want(t, "beside it", p.produce(other, "astray"), kerr.TransactionAbortable)
		check(t, p.addOffsets())
		check(t, p.end(true))
		p.awaitState("CompleteCommit")
		want(t, "after it", p.produce(orders, "late"), kerr.TransactionAbortable)
		want(t, "an offset after it", p.commitOffset(orders, 1), kerr.TransactionAbortable)

		old, nobody := *p, *p
		old.version, nobody.id = 3, "nobody"
		want(t, "from an old client", old.produce(orders, "late"), kerr.InvalidTxnState)
		want(t, "an offset from an old client", old.commitOffset(orders, 1), kerr.InvalidTxnState)
		want(t, "under another id", nobody.produce(orders, "late"), kerr.InvalidProducerIDMapping)
		c.wantCommitted(orders, "v")
		c.wantCommitted(other)
		c.wantOffset(orders, -1)
	}
}

// A stall is an authorizer that holds up a broker's request to broker 1, at the moment when it is handled.
// That one is the controller, so it gets no commands.
type stall struct {
	mu               sync.Mutex
	reached, release chan struct{}
}

func (*stall) Manifest() kernel.Manifest { return kernel.Manifest{Name: "stall"} }

func (s *stall) Open(h *kernel.Host) error {
	h.SetAuthorizer(stalling{s, h})
	return nil
}

type stalling struct {
	*stall
	host *kernel.Host
}

func (s stalling) Allows(a kernel.Access) bool {
	if a.Operation == kernel.ClusterAction && s.host.ID() == 1 {
		s.mu.Lock()
		reached, release := s.reached, s.release
		s.reached = nil
		s.mu.Unlock()
		if reached != nil {
			close(reached)
			<-release
		}
	}
	return true
}

func (s *stall) next() (reached <-chan struct{}, release func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reached, s.release = make(chan struct{}), make(chan struct{})
	return s.reached, func() { close(s.release) }
}

// startUnreplicated has no follower, so brokers ask each other only about transactions.
func startUnreplicated(t *testing.T, extra ...kernel.Module) *cluster {
	return startWith(t, 2, append(build(), extra...), "transaction.state.log.replication.factor=1", "offsets.topic.replication.factor=1")
}

func TestAMarkerShutsOutTheWriteThatIsBeingVerified(t *testing.T) {
	t.Parallel()
	var s stall
	c := startUnreplicated(t, &s)
	c.topic(stateTopic, 1)
	p := c.producer("id")
	orders := c.topic("orders", c.elsewhere().ID)
	check(t, p.add(orders))

	reached, release := s.next()
	answer := send[*kmsg.ProduceResponse](c, c.dial(c.elsewhere()), 11, p.produceRequest(orders, 0, "late"))
	<-reached
	check(t, p.mark(orders, false, 0))
	release() // The coordinator says that the transaction is open.
	want(t, "the write", kerr.ErrorForCode(produceCode(answer())), kerr.InvalidTxnState)
	c.wantCommitted(orders)
}

func TestPipelinedWritesKeepTheirOrderThroughVerification(t *testing.T) {
	t.Parallel()
	c := startUnreplicated(t)
	p := c.producer("id")
	orders, conn := c.topic("orders", c.elsewhere().ID), c.dial(c.elsewhere())
	var values []string
	for range 20 {
		check(t, p.add(orders))
		var answers []func() *kmsg.ProduceResponse
		for range 30 {
			value := fmt.Sprint(len(values))
			answers = append(answers, send[*kmsg.ProduceResponse](c, conn, 11, p.produceRequest(orders, int32(len(values)), value)))
			values = append(values, value)
		}
		for _, answer := range answers {
			check(t, kerr.ErrorForCode(produceCode(answer())))
		}
		check(t, p.end(true))
	}
	c.wantCommitted(orders, values...)
}

func TestASecondBatchDoesNotOvertakeAFirstThatMustTryAgain(t *testing.T) {
	t.Parallel()
	c := startUnreplicated(t)
	p := c.producer("id")
	coordinator := c.coordinator()
	orders := c.topic("orders", c.elsewhere().ID)
	earlier := c.producer("earlier") // In an empty log, any producer has to start at 0.
	earlier.write("0", orders)
	check(t, earlier.end(true))
	check(t, p.add(orders))

	coordinator.Stop()
	p.impatient = true
	want(t, "without a coordinator", p.produce(orders, "1"), kerr.NotEnoughReplicas)
	coordinator.Start()
	p.impatient, p.sequences[orders] = false, 1
	want(t, "the second batch", p.produce(orders, "2"), kerr.OutOfOrderSequenceNumber)
	p.sequences[orders] = 0
	check(t, p.produce(orders, "1"))
	check(t, p.produce(orders, "2"))
	check(t, p.end(true))
	c.wantCommitted(orders, "0", "1", "2")
}

func TestALaterCoordinatorFencesMarkersAndVerifications(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, p := c.topic("orders"), c.producer("id")
	check(t, p.add(orders))
	check(t, p.addOffsets())
	for _, tp := range []storage.TopicPartition{orders, {Topic: offsetsTopic}} {
		c.until("a marker", func() bool { return p.mark(tp, false, 7) == nil })
		want(t, "an earlier coordinator's marker", p.mark(tp, true, 6), kerr.TransactionCoordinatorFenced)
	}
	p.impatient = true
	want(t, "a write that an earlier coordinator takes for open", p.produce(orders, "v"), kerr.NotEnoughReplicas)
}

// tell changes a standalone broker's image and leaves its replicas alone, as if the controller's other commands were on their way.
func (c *cluster) tell(d metadata.Delta) {
	c.t.Helper()
	host := c.any().Host()
	d.Controller, d.Brokers = host.ID(), host.Image().Brokers
	check(c.t, host.Local().UpdateMetadata(c.ctx(), peer.UpdateMetadata{Fence: peer.Fence{ControllerEpoch: 1, BrokerEpoch: math.MaxInt64}, Delta: d}))
}

func TestACoordinatorThatTheImageHasReplacedVouchesForNothing(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, p := c.topic("orders"), c.producer("id")
	check(t, p.add(orders))
	topic := c.any().Host().Image().Topic(stateTopic)
	moved := metadata.PartitionState{ID: state, TopicID: topic.ID, Partition: topic.Partitions[0]}
	moved.Leader, moved.LeaderEpoch = 2, 7
	c.tell(metadata.Delta{Partitions: []metadata.PartitionState{moved}})
	check(t, p.mark(orders, false, 7))

	p.impatient = true
	want(t, "a write after the new coordinator's marker", p.produce(orders, "late"), kerr.NotEnoughReplicas)
	c.wantCommitted(orders)
}

// Its marker would be skipped, although a topic of that name may already exist again.
func TestACoordinatorDoesNotVouchForAPartitionThatItTakesForDeleted(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, p := c.topic("orders"), c.producer("id")
	check(t, p.add(orders))
	c.tell(metadata.Delta{Deleted: []storage.TopicPartition{orders}})
	answer := ask[*kmsg.ProduceResponse](c, c.any(), 11, p.produceRequest(orders, 0, "v"))
	want(t, "the write", kerr.ErrorForCode(produceCode(answer)), kerr.NotEnoughReplicas)
}

func TestWithoutVerificationALateWriteHangsUntilAnOperatorAbortsIt(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "transaction.partition.verification.enable=false")
	orders, p := c.topic("orders"), c.producer("id")
	check(t, p.produce(orders, "late"))
	resp := ask[*kmsg.DescribeProducersResponse](c, c.any(), 0, &kmsg.DescribeProducersRequest{
		Topics: []kmsg.DescribeProducersRequestTopic{{Topic: orders.Topic, Partitions: []int32{0, 0}}},
	})
	if rows := resp.Topics[0].Partitions; len(rows) != 1 || rows[0].ActiveProducers[0].CurrentTxnStartOffset != 0 {
		t.Fatalf("the producers are %+v", rows)
	}
	check(t, p.mark(orders, false, -1))
	c.wantCommitted(orders)
}

func TestAnOffsetIsUnstableBeforeItsCommitIsAcknowledged(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, p := c.topic("orders"), c.producer("id")
	check(t, p.addOffsets())
	c.wantOffset(orders, -1)
	release := c.any().Disk.Block(faultfs.Sync, offsetsTopic)
	committed := make(chan error)
	go func() { committed <- p.commitOffset(orders, 1) }()
	c.until("the append", func() bool { return c.offsets(storage.TopicPartition{Topic: offsetsTopic}).End > 0 })
	_, err := c.stableOffset(orders)
	release()
	check(t, <-committed)
	want(t, "the offset", err, kerr.UnstableOffsetCommit)
}
