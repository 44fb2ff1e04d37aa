package transactions_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/storage"
)

func TestEveryVersionCommitsAndAbortsRecordsAndOffsetsTogether(t *testing.T) {
	t.Parallel()
	c := start(t, 3)
	for version := range int16(6) {
		a, b := c.topic(fmt.Sprint("a", version), 1, 2, 3), c.topic(fmt.Sprint("b", version), 2, 3, 1)
		p := c.stranger(fmt.Sprint("v", version))
		p.version = version
		check(t, p.init())
		for i, commit := range []bool{true, false, true, false} {
			p.write(fmt.Sprint(i), a, b)
			check(t, p.addOffsets())
			check(t, p.commitOffset(a, int64(i)))
			_, err := c.stableOffset(a)
			want(t, "the offset of an open transaction", err, kerr.UnstableOffsetCommit)
			if o := c.offsets(b); o.LastStable != o.End-1 {
				t.Fatalf("an open transaction leaves %+v", o)
			}
			check(t, p.end(commit))
			want(t, "the same outcome again", p.end(commit), nil)
			want(t, "the other outcome", p.end(!commit), kerr.InvalidTxnState)
		}
		c.wantCommitted(a, "0", "2")
		c.wantCommitted(b, "0", "2")
		c.wantOffset(a, 2)
	}
}

func TestAFencedProducerChangesNothing(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, untouched := c.topic("orders"), c.topic("untouched")
	zombie := c.producer("id")
	zombie.write("lost", orders)
	check(t, zombie.addOffsets())
	check(t, zombie.commitOffset(orders, 1))

	heir := c.stranger("id")
	heir.impatient = true // The abort takes less than a client's pause would.
	c.until("the heir", func() bool { return heir.init() == nil })
	heir.write("kept", orders, untouched)
	check(t, heir.addOffsets())
	before := []storage.Offset{c.offsets(orders).End, c.offsets(storage.TopicPartition{Topic: stateTopic}).End}

	want(t, "InitProducerId", zombie.init(), kerr.ProducerFenced)
	want(t, "AddPartitionsToTxn", zombie.add(orders), kerr.ProducerFenced)
	want(t, "AddOffsetsToTxn", zombie.addOffsets(), kerr.ProducerFenced)
	want(t, "EndTxn", zombie.end(true), kerr.ProducerFenced)
	want(t, "Produce", zombie.produce(orders, "late"), kerr.InvalidProducerEpoch)
	want(t, "Produce elsewhere", zombie.produce(untouched, "late"), kerr.InvalidProducerEpoch)
	want(t, "TxnOffsetCommit", zombie.commitOffset(orders, 2), kerr.InvalidProducerEpoch)
	zombie.version = 0
	want(t, "EndTxn v0", zombie.end(false), kerr.InvalidProducerEpoch)
	greedy := c.stranger("id")
	greedy.timeout = 15*time.Minute + time.Millisecond
	want(t, "an oversized timeout", greedy.init(), kerr.InvalidTransactionTimeout)

	if after := []storage.Offset{c.offsets(orders).End, c.offsets(storage.TopicPartition{Topic: stateTopic}).End}; !slices.Equal(before, after) {
		t.Errorf("the logs ended at %v, and now at %v", before, after)
	}
	check(t, heir.end(true))
	c.wantCommitted(orders, "kept")
	c.wantOffset(orders, -1)
}

func TestATransactionTimesOutAndItsIDExpires(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "transaction.abort.timed.out.transaction.cleanup.interval.ms=5", "transaction.max.timeout.ms=7200000",
		"transaction.remove.expired.transaction.cleanup.interval.ms=5", "transactional.id.expiration.ms=1800000")
	orders := c.topic("orders")
	slow, patient := c.producer("slow"), c.stranger("patient")
	patient.timeout = 2 * time.Hour
	check(t, patient.init())
	slow.write("late", orders)
	patient.write("in time", orders)

	c.skew.Store(int64(2 * time.Minute))
	slow.awaitState("CompleteAbort")
	want(t, "a commit after the timeout", slow.end(true), kerr.ProducerFenced)

	c.skew.Store(int64(40 * time.Minute))
	c.until("the expiry", func() bool { return slow.describe().ErrorCode == kerr.TransactionalIDNotFound.Code })
	check(t, patient.end(true))
	c.wantCommitted(orders, "in time")

	c.skew.Store(0)
	c.any().Restart()
	want(t, "an expired id", slow.add(orders), kerr.InvalidProducerIDMapping)
	old := slow.ID
	if check(t, slow.init()); slow.ID == old || slow.Epoch != 0 {
		t.Errorf("producer %d starts anew as %+v", old, slow.Producer)
	}
}

func TestPartitionsAreAddedAllOrNone(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, p := c.topic("orders"), c.producer("id")
	absent := storage.TopicPartition{Topic: "orders", Partition: 1}
	want(t, "beside an absent one", p.add(orders, absent), kerr.OperationNotAttempted)
	want(t, "an absent one", p.add(absent, orders), kerr.UnknownTopicOrPartition)
	want(t, "an internal one", p.add(storage.TopicPartition{Topic: stateTopic}), kerr.TopicAuthorizationFailed)
	want(t, "an end with none", p.end(true), kerr.InvalidTxnState)

	p.id = strings.Repeat("x", 1<<15)
	want(t, "an id that no record can hold", p.init(), kerr.InvalidRequest)
}

func TestATransactionEndsWithoutItsDeletedTopic(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, doomed, p := c.topic("orders"), c.topic("doomed"), c.producer("id")
	p.write("v", orders, doomed)
	_, err := kadm.NewClient(c.client()).DeleteTopic(c.ctx(), doomed.Topic)
	check(t, err)
	check(t, p.end(true))
	p.awaitState("CompleteCommit")
	c.wantCommitted(orders, "v")
}

func TestListingsShowWhatTheirFiltersAskFor(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, idle, busy := c.topic("orders"), c.producer("idle"), c.producer("busy")
	busy.write("v", orders)
	for wanted, filter := range map[string]func(*kmsg.ListTransactionsRequest){
		"[busy:Ongoing idle:Empty] []": func(*kmsg.ListTransactionsRequest) {},
		"[busy:Ongoing] [ongoing]":     func(r *kmsg.ListTransactionsRequest) { r.StateFilters = []string{"Ongoing", "ongoing", "Dead"} },
		"[idle:Empty] []":              func(r *kmsg.ListTransactionsRequest) { r.ProducerIDFilters = []int64{idle.ID} },
		"[] [x]": func(r *kmsg.ListTransactionsRequest) {
			r.StateFilters, r.DurationFilterMillis = []string{"Ongoing", "x"}, 3_600_000
		},
		"[busy:Ongoing] []": func(r *kmsg.ListTransactionsRequest) { r.TransactionalIDPattern = new("b|b.*y|dl") },
	} {
		req := kmsg.NewPtrListTransactionsRequest()
		filter(req)
		resp := ask[*kmsg.ListTransactionsResponse](c, c.any(), 2, req)
		var rows []string
		for _, row := range resp.TransactionStates {
			rows = append(rows, row.TransactionalID+":"+row.TransactionState)
		}
		if got := fmt.Sprint(rows, resp.UnknownStateFilters); got != wanted {
			t.Errorf("%+v lists %s, want %s", req, got, wanted)
		}
	}
}

func TestNewIDsAreRefusedWhenMemoryIsUsedUp(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "transaction.coordinator.max.bytes=500")
	orders, first := c.topic("orders"), c.producer("first")
	c.producer("second")
	third := c.stranger("third")
	third.impatient = true
	want(t, "one too many", third.init(), kerr.CoordinatorNotAvailable)
	c.awaitLogged("transaction.coordinator.max.bytes")
	first.write("v", orders)
	check(t, first.end(true))
	c.wantCommitted(orders, "v")
}

func TestTheStateTopicIsCreatedAsSet(t *testing.T) {
	t.Parallel()
	c := start(t, 3, "transaction.state.log.num.partitions=7", "transaction.state.log.replication.factor=2",
		"transaction.state.log.min.isr=1", "transaction.state.log.segment.bytes=2000000")
	c.stranger("id")
	if p := c.any().Host().Image().Topic(stateTopic).Partitions; len(p) != 7 || len(p[0].Replicas) != 2 {
		t.Errorf("its partitions are %+v", p)
	}
	admin, wanted := kadm.NewClient(c.client()), pairs([]string{"cleanup.policy=compact", "min.insync.replicas=1", "segment.bytes=2000000"})
	c.until(fmt.Sprint(wanted), func() bool {
		described, err := admin.DescribeTopicConfigs(c.ctx(), stateTopic)
		check(t, err)
		matches := slices.DeleteFunc(described[0].Configs, func(c kadm.Config) bool { return c.Value == nil || *c.Value != wanted[c.Key] || *c.Value == "" })
		return len(matches) == len(wanted)
	})
}

func TestMarkersPassTheRulesThatRecordsMustKeep(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	strict := c.create(kernel.NewTopic{Name: "strict", Partitions: 1, ReplicationFactor: 1, Config: pairs([]string{"max.message.bytes=75", "cleanup.policy=compact"})})
	p := c.producer("id")
	p.write("v", strict)
	check(t, p.end(true))
	c.wantCommitted(strict, "v")
}

func TestTheExampleOfTheREADMEAllowsAnHour(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("README.md")
	check(t, err)
	_, example, _ := strings.Cut(string(readme), "```properties")
	example, _, _ = strings.Cut(example, "```")
	p := start(t, 1, strings.Fields(example)...).stranger("flink")
	p.timeout = time.Hour
	check(t, p.init())
}
