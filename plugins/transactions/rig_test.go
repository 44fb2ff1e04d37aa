package transactions_test

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/transactions"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	stateTopic   = "__transaction_state"
	offsetsTopic = "__consumer_offsets"
)

// A cluster is brokers in this process, on fake disks. A cluster of one is standalone.
type cluster struct {
	t       *testing.T
	brokers []*brokertest.Broker
	// skew is how far the brokers' clocks are ahead.
	skew atomic.Int64
}

func build() []kernel.Module {
	return []kernel.Module{kafka.Module, groups.Module, transactions.Module}
}

// start gives each internal topic one partition, unless the settings say otherwise.
func start(t *testing.T, size int, settings ...string) *cluster {
	return startWith(t, size, build(), settings...)
}

func startWith(t *testing.T, size int, modules []kernel.Module, settings ...string) *cluster {
	c := &cluster{t: t}
	options := brokertest.Options{
		Modules: modules, FakeDisk: true,
		Settings: pairs(append([]string{"transaction.state.log.num.partitions=1", "offsets.topic.num.partitions=1"}, settings...)),
		Now:      func() time.Time { return time.Now().Add(time.Duration(c.skew.Load())) },
	}
	if size == 1 {
		c.brokers = append(c.brokers, brokertest.Start(t, options))
	} else {
		c.brokers = brokertest.StartCluster(t, size, options).Brokers
	}
	return c
}

func pairs(settings []string) map[string]string {
	m := map[string]string{}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		m[key] = value
	}
	return m
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want(t *testing.T, what string, got, wanted error) {
	t.Helper()
	if !errors.Is(got, wanted) {
		t.Fatalf("%s: got %v, want %v", what, got, wanted)
	}
}

func (c *cluster) ctx() context.Context {
	ctx, cancel := context.WithTimeout(c.t.Context(), brokertest.Patience)
	c.t.Cleanup(cancel)
	return ctx
}

func (c *cluster) until(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(brokertest.Patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			c.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (c *cluster) awaitLogged(text string) {
	c.t.Helper()
	c.until(text, func() bool {
		return slices.ContainsFunc(c.brokers, func(b *brokertest.Broker) bool { return strings.Contains(b.Log(), text) })
	})
}

func (c *cluster) any() *brokertest.Broker {
	return c.brokers[slices.IndexFunc(c.brokers, (*brokertest.Broker).Running)]
}

// create makes a topic, and returns its first partition once every broker knows of it.
func (c *cluster) create(topic kernel.NewTopic) storage.TopicPartition {
	c.t.Helper()
	c.any().CreateTopic(topic)
	tp := storage.TopicPartition{Topic: topic.Name}
	for _, b := range c.brokers {
		b.Await(topic.Name, func(im *metadata.Image) bool { return im.Partition(tp) != nil })
	}
	return tp
}

// topic has one partition, on the brokers given or else on all.
func (c *cluster) topic(name string, replicas ...metadata.BrokerID) storage.TopicPartition {
	c.t.Helper()
	wanted := kernel.NewTopic{Name: name, Partitions: 1, ReplicationFactor: int16(len(c.brokers))}
	if len(replicas) > 0 {
		wanted = kernel.NewTopic{Name: name, Partitions: -1, ReplicationFactor: -1, Assignment: [][]metadata.BrokerID{replicas}}
	}
	tp := c.create(wanted)
	c.leader(tp)
	return tp
}

// leader waits until a running broker leads the partition.
func (c *cluster) leader(tp storage.TopicPartition) (leader *brokertest.Broker) {
	c.t.Helper()
	c.until("a leader of "+tp.String(), func() bool {
		for _, leader = range c.brokers {
			if leader.Running() {
				if _, err := leader.Host().Partitions().Leader(tp, storage.NoEpoch); err == nil && leader.Host().Image().Partition(tp) != nil {
					return true
				}
			}
		}
		return false
	})
	return leader
}

func (c *cluster) coordinator() *brokertest.Broker {
	return c.leader(storage.TopicPartition{Topic: stateTopic})
}

func (c *cluster) offsets(tp storage.TopicPartition) storage.Offsets {
	leader, err := c.leader(tp).Host().Partitions().Leader(tp, storage.NoEpoch)
	check(c.t, err)
	return leader.Offsets()
}

func (c *cluster) client(options ...kgo.Opt) *kgo.Client {
	var addrs []string
	for _, b := range c.brokers {
		addrs = append(addrs, b.Addr())
	}
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(addrs...), kgo.MetadataMinAge(10 * time.Millisecond), kgo.FetchMaxWait(100 * time.Millisecond), kgo.ProducerLinger(0),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }), kgo.DisableClientMetrics(),
	}, options...)...)
	check(c.t, err)
	c.t.Cleanup(client.Close)
	return client
}

// committed waits until a partition has no open transaction, and returns the values that a reader of committed records gets.
func (c *cluster) committed(tp storage.TopicPartition) (values []string) {
	c.t.Helper()
	var o storage.Offsets
	c.until("the end of the transactions in "+tp.String(), func() bool { o = c.offsets(tp); return o.LastStable == o.End })
	client := c.client(kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{tp.Topic: {tp.Partition: kgo.NewOffset().AtStart()}}))
	defer client.Close()
	for ctx, next := c.ctx(), int64(o.Start); next < int64(o.End); {
		fetches := client.PollFetches(ctx)
		check(c.t, fetches.Err())
		fetches.EachRecord(func(r *kgo.Record) {
			if next = r.Offset + 1; !r.Attrs.IsControl() {
				values = append(values, string(r.Value))
			}
		})
	}
	return values
}

func (c *cluster) wantCommitted(tp storage.TopicPartition, values ...string) {
	c.t.Helper()
	if got := c.committed(tp); !slices.Equal(got, values) {
		c.t.Fatalf("%s has %q, want %q", tp, got, values)
	}
}

func (c *cluster) dial(b *brokertest.Broker) *rawkafka.Conn {
	conn, err := rawkafka.Dial(c.ctx(), b.Addr())
	check(c.t, err)
	c.t.Cleanup(func() { conn.Close() })
	return conn
}

// send makes a request, and returns what waits for its answer.
func send[Response kmsg.Response](c *cluster, conn *rawkafka.Conn, version int16, req kmsg.Request) func() Response {
	req.SetVersion(version)
	check(c.t, conn.Send(c.ctx(), req))
	return func() Response {
		c.t.Helper()
		resp := req.ResponseKind()
		check(c.t, conn.Receive(c.ctx(), resp))
		return resp.(Response)
	}
}

func ask[Response kmsg.Response](c *cluster, b *brokertest.Broker, version int16, req kmsg.Request) Response {
	c.t.Helper()
	conn := c.dial(b)
	defer conn.Close()
	return send[Response](c, conn, version, req)()
}

// A producer makes each request by hand. A copy is a second client with the same identity.
type producer struct {
	*cluster
	id string
	batch.Producer
	sequences map[storage.TopicPartition]int32
	// version caps the versions of its requests.
	version int16
	timeout time.Duration
	// impatient has the errors returned that a client would retry.
	impatient bool
}

// stranger has found its coordinator, but has no producer id.
func (c *cluster) stranger(id string) *producer {
	c.t.Helper()
	c.until("a coordinator", func() bool {
		return ask[*kmsg.FindCoordinatorResponse](c, c.any(), 1, &kmsg.FindCoordinatorRequest{CoordinatorKey: id, CoordinatorType: 1}).ErrorCode == 0
	})
	return &producer{cluster: c, id: id, Producer: batch.Producer{ID: -1, Epoch: -1}, version: 99, timeout: time.Minute}
}

func (c *cluster) producer(id string) *producer {
	c.t.Helper()
	p := c.stranger(id)
	check(c.t, p.init())
	return p
}

func (p *producer) retry(try func() int16) (err error) {
	p.t.Helper()
	p.until("an answer that is final", func() bool {
		err = kerr.ErrorForCode(try())
		return p.impatient || !slices.ContainsFunc([]error{
			kerr.NotCoordinator, kerr.CoordinatorLoadInProgress, kerr.CoordinatorNotAvailable, kerr.ConcurrentTransactions, kerr.NotEnoughReplicas,
		}, func(retriable error) bool { return errors.Is(err, retriable) })
	})
	return err
}

func (p *producer) init() error {
	return p.retry(func() int16 {
		resp := ask[*kmsg.InitProducerIDResponse](p.cluster, p.coordinator(), min(p.version, 5), &kmsg.InitProducerIDRequest{
			TransactionalID: &p.id, TransactionTimeoutMillis: int32(p.timeout.Milliseconds()), ProducerID: p.ID, ProducerEpoch: p.Epoch,
		})
		if resp.ErrorCode == 0 {
			p.ID, p.Epoch, p.sequences = resp.ProducerID, resp.ProducerEpoch, map[storage.TopicPartition]int32{}
		}
		return resp.ErrorCode
	})
}

// add returns the error of the first partition.
func (p *producer) add(partitions ...storage.TopicPartition) error {
	req := &kmsg.AddPartitionsToTxnRequest{TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch}
	for _, tp := range partitions {
		req.Topics = append(req.Topics, kmsg.AddPartitionsToTxnRequestTopic{Topic: tp.Topic, Partitions: []int32{tp.Partition}})
	}
	return p.retry(func() int16 {
		return ask[*kmsg.AddPartitionsToTxnResponse](p.cluster, p.coordinator(), min(p.version, 3), req).Topics[0].Partitions[0].ErrorCode
	})
}

func (p *producer) produceRequest(tp storage.TopicPartition, sequence int32, value string) *kmsg.ProduceRequest {
	options := batch.BuildOptions{Transactional: true, Producer: &batch.Producer{ID: p.ID, Epoch: p.Epoch, Sequence: sequence}}
	records := batch.Build(options, batch.Record{Timestamp: time.Now().UnixMilli(), Key: []byte("key"), Value: []byte(value)})
	return &kmsg.ProduceRequest{TransactionID: &p.id, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: tp.Topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: tp.Partition, Records: records}}},
	}}
}

func produceCode(resp *kmsg.ProduceResponse) int16 { return resp.Topics[0].Partitions[0].ErrorCode }

func (p *producer) produce(tp storage.TopicPartition, value string) error {
	err := p.retry(func() int16 {
		return produceCode(ask[*kmsg.ProduceResponse](p.cluster, p.leader(tp), min(p.version+3, 11), p.produceRequest(tp, p.sequences[tp], value)))
	})
	if err == nil {
		p.sequences[tp]++
	}
	return err
}

// write puts a value into each partition, as a client does.
func (p *producer) write(value string, partitions ...storage.TopicPartition) {
	p.t.Helper()
	check(p.t, p.add(partitions...))
	for _, tp := range partitions {
		check(p.t, p.produce(tp, value))
	}
}

func (p *producer) addOffsets() error {
	req := &kmsg.AddOffsetsToTxnRequest{TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: "g"}
	return p.retry(func() int16 {
		return ask[*kmsg.AddOffsetsToTxnResponse](p.cluster, p.coordinator(), min(p.version, 4), req).ErrorCode
	})
}

// commitOffset is for the group "g".
func (p *producer) commitOffset(tp storage.TopicPartition, offset int64) error {
	req := &kmsg.TxnOffsetCommitRequest{
		TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch, Group: "g", Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: tp.Topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Partition: tp.Partition, Offset: offset}}}},
	}
	return p.retry(func() int16 {
		return ask[*kmsg.TxnOffsetCommitResponse](p.cluster, p.groupCoordinator(), min(p.version, 4), req).Topics[0].Partitions[0].ErrorCode
	})
}

func (c *cluster) groupCoordinator() *brokertest.Broker {
	return c.leader(storage.TopicPartition{Topic: offsetsTopic})
}

// stableOffset returns the commit of the group "g".
func (c *cluster) stableOffset(tp storage.TopicPartition) (int64, error) {
	resp := ask[*kmsg.OffsetFetchResponse](c, c.groupCoordinator(), 7, &kmsg.OffsetFetchRequest{
		Group: "g", RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: tp.Topic, Partitions: []int32{tp.Partition}}},
	})
	if resp.ErrorCode != 0 {
		return -1, kerr.ErrorForCode(resp.ErrorCode)
	}
	row := resp.Topics[0].Partitions[0]
	return row.Offset, kerr.ErrorForCode(cmp.Or(resp.ErrorCode, row.ErrorCode))
}

func (c *cluster) wantOffset(tp storage.TopicPartition, wanted int64) {
	c.t.Helper()
	var got int64
	c.until("a stable offset", func() (ok bool) { offset, err := c.stableOffset(tp); got = offset; return err == nil })
	if got != wanted {
		c.t.Fatalf("the group is at %d, want %d", got, wanted)
	}
}

func (p *producer) endRequest(commit bool) *kmsg.EndTxnRequest {
	return &kmsg.EndTxnRequest{TransactionalID: p.id, ProducerID: p.ID, ProducerEpoch: p.Epoch, Commit: commit}
}

func (p *producer) end(commit bool) error {
	return p.retry(func() int16 {
		return ask[*kmsg.EndTxnResponse](p.cluster, p.coordinator(), min(p.version, 4), p.endRequest(commit)).ErrorCode
	})
}

func (p *producer) describe() (state kmsg.DescribeTransactionsResponseTransactionState) {
	_ = p.retry(func() int16 {
		req := &kmsg.DescribeTransactionsRequest{TransactionalIDs: []string{p.id}}
		state = ask[*kmsg.DescribeTransactionsResponse](p.cluster, p.coordinator(), 0, req).TransactionStates[0]
		return state.ErrorCode
	})
	return state
}

func (p *producer) awaitState(state string) {
	p.t.Helper()
	p.until(state, func() bool { return p.describe().State == state })
}

// mark writes a marker as a coordinator or an operator does.
func (p *producer) mark(tp storage.TopicPartition, commit bool, coordinatorEpoch int32) error {
	resp := ask[*kmsg.WriteTxnMarkersResponse](p.cluster, p.leader(tp), min(p.version, 1), &kmsg.WriteTxnMarkersRequest{Markers: []kmsg.WriteTxnMarkersRequestMarker{{
		ProducerID: p.ID, ProducerEpoch: p.Epoch, Committed: commit, CoordinatorEpoch: coordinatorEpoch,
		Topics: []kmsg.WriteTxnMarkersRequestMarkerTopic{{Topic: tp.Topic, Partitions: []int32{tp.Partition}}},
	}}})
	return kerr.ErrorForCode(resp.Markers[0].Topics[0].Partitions[0].ErrorCode)
}
