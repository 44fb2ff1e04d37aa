package transactions_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

var state = storage.TopicPartition{Topic: stateTopic}

func TestEachAnswerSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, p := c.topic("orders"), c.stranger("id")
	for _, step := range []func() error{
		p.init,
		func() error { return p.add(orders) },
		func() error { return p.produce(orders, "kept") },
		p.addOffsets,
		func() error { return p.commitOffset(orders, 7) },
		func() error { return p.end(true) },
		func() error { return p.add(orders) },
		func() error { return p.produce(orders, "lost") },
		func() error { return p.end(false) },
	} {
		check(t, step())
		c.any().CutPower()
		c.brokers[0].Start()
	}
	c.wantCommitted(orders, "kept")
	c.wantOffset(orders, 7)
}

func TestNoMarkerIsWrittenBeforeTheOutcomeIsDurable(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	b, orders, p := c.any(), c.topic("orders"), c.producer("id")
	p.write("v", orders)
	release := b.Disk.Block(faultfs.Sync, stateTopic)
	before := c.offsets(state).End
	send[*kmsg.EndTxnResponse](c, c.dial(b), 4, p.endRequest(true))
	c.until("the outcome", func() bool { return c.offsets(state).End > before })
	p.impatient = true
	want(t, "a state that is not durable", kerr.ErrorForCode(p.describe().ErrorCode), kerr.CoordinatorNotAvailable)
	end := c.offsets(orders).End

	b.Disk.Cut()
	release()
	b.CutPower()
	b.Start()
	if end != 1 {
		t.Errorf("the partition ended at %d", end)
	}
	p.impatient = false
	check(t, p.end(false))
	c.wantCommitted(orders)
}

func TestATransactionIsNotCompleteBeforeItsMarkersAreDurable(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	b, orders, p := c.any(), c.topic("orders"), c.producer("id")
	p.write("v", orders)
	release := b.Disk.Block(faultfs.Sync, "orders")
	check(t, p.end(true))
	p.impatient = true
	err := p.add(orders)

	b.Disk.Cut()
	release()
	b.CutPower()
	b.Start()
	want(t, "the next transaction", err, kerr.ConcurrentTransactions)
	c.wantCommitted(orders, "v")
}

func TestANewCoordinatorFinishesWhatTheOldOneBegan(t *testing.T) {
	t.Parallel()
	c := start(t, 4)
	committer, aborter, writer := c.producer("committer"), c.producer("aborter"), c.producer("writer")
	old, replicas := c.coordinator(), c.any().Host().Image().Partition(state).Replicas
	away := c.brokers[slices.IndexFunc(c.brokers, func(b *brokertest.Broker) bool { return !slices.Contains(replicas, b.ID) })]
	near, far := c.topic("near"), c.topic("far", away.ID)
	for _, p := range []*producer{committer, aborter, writer} {
		p.write(p.id, near, far)
	}
	away.CutPower()
	check(t, committer.end(true))
	check(t, aborter.end(false))
	committer.awaitState("PrepareCommit")

	old.CutPower()
	away.Start()
	writer.write("more", near)
	check(t, writer.end(true))
	c.wantCommitted(far, "committer", "writer")
	c.wantCommitted(near, "committer", "writer", "more")
	committer.awaitState("CompleteCommit")
	aborter.awaitState("CompleteAbort")
}

func TestADamagedStateIsNotServedUntilItsLossIsAccepted(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	b, p := c.any(), c.producer("id")
	leader, err := b.Host().Partitions().Leader(state, storage.NoEpoch)
	check(t, err)
	_, err = leader.Append(partition.Write{Batch: batch.Build(batch.BuildOptions{}, batch.Record{Key: []byte{0, 0, 0, 1, 'x'}, Value: []byte{0, 0, 1}})})
	check(t, err)
	b.Restart()
	c.awaitLogged("transaction.state.log.load.skip.damage=true")
	p.impatient = true
	want(t, "an id of the damaged partition", p.init(), kerr.CoordinatorNotAvailable)

	_, err = kadm.NewClient(c.client()).AlterBrokerConfigs(c.ctx(), []kadm.AlterConfig{{Name: "transaction.state.log.load.skip.damage", Value: new("true")}})
	check(t, err)
	p.impatient = false
	if check(t, p.init()); p.Epoch != 1 {
		t.Errorf("the producer goes on as %+v", p.Producer)
	}
}

func TestRetentionOnTheStateTopicForgetsNoID(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "log.retention.check.interval.ms=10", "log.initial.task.delay.ms=0", "transaction.state.log.segment.bytes=1024")
	orders, quiet, busy := c.topic("orders"), c.producer("quiet"), c.producer("busy")
	quiet.write("v", orders)
	latest := c.offsets(state).End
	for range 40 {
		check(t, busy.init())
	}
	altered, err := kadm.NewClient(c.client()).AlterTopicConfigs(c.ctx(),
		[]kadm.AlterConfig{{Name: "cleanup.policy", Value: new("delete")}, {Name: "retention.bytes", Value: new("1500")}}, stateTopic)
	check(t, err)
	check(t, altered[0].Err)
	c.until("a deletion", func() bool { return c.offsets(state).Start >= latest })
	c.any().CutPower()
	c.brokers[0].Start()
	check(t, quiet.end(true))
	c.wantCommitted(orders, "v")
}

func TestABuildWithoutTheModuleLeavesAnOpenTransactionOpen(t *testing.T) {
	t.Parallel()
	c := start(t, 1, "log.retention.check.interval.ms=10", "log.initial.task.delay.ms=0")
	full := c.any()
	orders := c.create(kernel.NewTopic{Name: "orders", Partitions: 1, ReplicationFactor: 1, Config: pairs([]string{"retention.ms=3600000"})})
	p := c.producer("id")
	p.write("old", orders)
	check(t, p.end(true))
	p.write("open", orders)
	check(t, p.addOffsets())
	check(t, p.commitOffset(orders, 1))
	full.Stop()

	bare := brokertest.New(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, groups.Module}, Settings: full.Settings})
	bare.Disk, c.brokers[0] = full.Disk, bare
	bare.Settings["listeners"] = "PLAINTEXT://" + bare.Addr()
	bare.Start()
	c.awaitLogged("add transactions.Module to main.go")
	for _, key := range ask[*kmsg.ApiVersionsResponse](c, bare, 0, &kmsg.ApiVersionsRequest{}).ApiKeys {
		if slices.Contains([]int16{24, 25, 26, 27, 28, 61, 65, 66}, key.ApiKey) {
			t.Errorf("it advertises %s", kmsg.NameForKey(key.ApiKey))
		}
	}
	want(t, "a transactional write", p.produce(orders, "more"), kerr.InvalidTxnState)
	for i := range 3 {
		check(t, c.client().ProduceSync(c.ctx(), &kgo.Record{Topic: orders.Topic, Value: fmt.Append(nil, i)}).FirstErr())
	}
	if o := c.offsets(orders); o.LastStable != 2 || o.End != 6 {
		t.Errorf("the partition has %+v", o)
	}
	_, err := c.stableOffset(orders)
	want(t, "the open transaction's offset", err, kerr.UnstableOffsetCommit)

	// Retention that has emptied a topic without transactions has been past this one too.
	plain := c.create(kernel.NewTopic{Name: "plain", Partitions: 1, ReplicationFactor: 1, Config: pairs([]string{"retention.ms=1"})})
	client := c.client()
	_, err = kadm.NewClient(client).AlterTopicConfigs(c.ctx(), []kadm.AlterConfig{{Name: "retention.ms", Value: new("1")}}, orders.Topic)
	check(t, err)
	for round := range storage.Offset(2) {
		check(t, client.ProduceSync(c.ctx(), &kgo.Record{Topic: plain.Topic}).FirstErr())
		c.until("retention", func() bool { return c.offsets(plain).Start > round })
	}
	if o := c.offsets(orders); o.Start > 2 || o.LastStable != 2 {
		t.Errorf("retention has left %+v", o)
	}
}

func TestAnOpenTransactionEndsOnAFullDisk(t *testing.T) {
	t.Parallel()
	c := start(t, 1)
	orders, p := c.topic("orders"), c.producer("id")
	p.write("v", orders)
	check(t, p.addOffsets())
	check(t, p.commitOffset(orders, 1))
	c.any().Disk.SetCapacity(1 << 20)
	c.skew.Store(int64(time.Second)) // The free space is looked up again.
	values, large := []string{"v"}, strings.Repeat("v", 10_000)
	for p.produce(orders, large) == nil {
		values = append(values, large)
	}
	newcomer := c.stranger("newcomer")
	newcomer.impatient = true
	want(t, "a new id", newcomer.init(), kerr.CoordinatorNotAvailable)
	check(t, p.end(true))
	c.wantCommitted(orders, values...)
	c.wantOffset(orders, 1)
}
