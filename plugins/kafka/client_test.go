package kafka_test

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// guard is a module with an authorizer that a test can change, and a coordinator for groups.
type guard struct {
	denies atomic.Pointer[func(kernel.Access) bool]
}

func (*guard) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "guard", Needs: []string{"kafka"}}
}

func (g *guard) Open(h *kernel.Host) error {
	h.SetAuthorizer(g)
	h.OwnTopic(kernel.OwnedTopic{
		Name: "__consumer_offsets", Layout: func() (int32, int16) { return 1, 1 }, Config: func() map[string]string { return nil },
	})
	table, _ := kernel.Lookup[*api.Table](h)
	table.SetCoordinator(api.GroupKey, api.Coordinator{Topic: "__consumer_offsets", Partition: func(string, int32) int32 { return 0 }})
	return nil
}

func (g *guard) Allows(a kernel.Access) bool {
	denies := g.denies.Load()
	return denies == nil || !(*denies)(a)
}

func (g *guard) deny(f func(kernel.Access) bool) { g.denies.Store(&f) }

// A client is a raw connection to a broker under test.
type client struct {
	*brokertest.Broker
	*guard
	t    testing.TB
	conn *rawkafka.Conn
}

func pairs(settings []string) map[string]string {
	m := map[string]string{}
	for _, s := range settings {
		key, value, _ := strings.Cut(s, "=")
		m[key] = value
	}
	return m
}

func start(t testing.TB, settings ...string) *client {
	t.Helper()
	g := &guard{}
	c := connect(t, brokertest.Start(t, brokertest.Options{Modules: []kernel.Module{kafka.Module, g}, Settings: pairs(settings)}))
	c.guard = g
	return c
}

func connect(t testing.TB, b *brokertest.Broker) *client {
	t.Helper()
	conn, err := rawkafka.Dial(t.Context(), b.Addr())
	must(t, err)
	must(t, conn.SetDeadline(time.Now().Add(brokertest.Patience)))
	t.Cleanup(func() { _ = conn.Close() })
	return &client{Broker: b, t: t, conn: conn}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func want[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func patient(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func ask[Response kmsg.Response](c *client, req kmsg.Request) Response {
	c.t.Helper()
	resp, err := c.conn.Do(c.t.Context(), req)
	must(c.t, err)
	return resp.(Response)
}

func (c *client) kgo(opts ...kgo.Opt) *kgo.Client {
	c.t.Helper()
	cl, err := kgo.NewClient(append(opts, kgo.SeedBrokers(c.Addr()), kgo.MetadataMinAge(10*time.Millisecond))...)
	must(c.t, err)
	c.t.Cleanup(cl.Close)
	return cl
}

func (c *client) kadm() *kadm.Client { return kadm.NewClient(c.kgo()) }

func (c *client) topic(name string, partitions int32, config ...string) {
	c.t.Helper()
	c.CreateTopic(kernel.NewTopic{Name: name, Partitions: partitions, ReplicationFactor: 1, Config: pairs(config)})
}

func (c *client) idOf(topic string) (id storage.TopicID) {
	if t := c.Host().Image().Topic(topic); t != nil {
		return t.ID
	}
	return storage.TopicID{9}
}

func batchOf(values ...string) []byte { return build(batch.BuildOptions{}, time.Now(), values...) }

func build(o batch.BuildOptions, at time.Time, values ...string) []byte {
	var records []batch.Record
	for _, v := range values {
		records = append(records, batch.Record{Timestamp: at.UnixMilli(), Value: []byte(v)})
	}
	return batch.Build(o, records...)
}

func (c *client) produceRequest(topic string, partition int32, records []byte) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: topic, TopicID: c.idOf(topic), Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: partition, Records: records}},
	}}}
}

func (c *client) produced(req *kmsg.ProduceRequest) kmsg.ProduceResponseTopicPartition {
	c.t.Helper()
	return ask[*kmsg.ProduceResponse](c, req).Topics[0].Partitions[0]
}

func (c *client) write(topic string, partition int32, values ...string) {
	c.t.Helper()
	want(c.t, "produce", c.produced(c.produceRequest(topic, partition, batchOf(values...))).ErrorCode, 0)
}

// fetchRequest reads from the offset in each of the partitions, without a wait or a session.
func (c *client) fetchRequest(topic string, offset int64, partitions ...int32) *kmsg.FetchRequest {
	req := kmsg.NewPtrFetchRequest()
	req.Version, req.MinBytes = 12, 1
	t := kmsg.FetchRequestTopic{Topic: topic, TopicID: c.idOf(topic)}
	for _, number := range partitions {
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition, p.FetchOffset, p.PartitionMaxBytes = number, offset, 1<<20
		t.Partitions = append(t.Partitions, p)
	}
	req.Topics = append(req.Topics, t)
	return req
}

func (c *client) fetched(req *kmsg.FetchRequest) kmsg.FetchResponseTopicPartition {
	c.t.Helper()
	return ask[*kmsg.FetchResponse](c, req).Topics[0].Partitions[0]
}

func (c *client) listOffset(version int16, topic string, timestamp int64) kmsg.ListOffsetsResponseTopicPartition {
	c.t.Helper()
	return ask[*kmsg.ListOffsetsResponse](c, &kmsg.ListOffsetsRequest{Version: version, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{{
		Topic: topic, Partitions: []kmsg.ListOffsetsRequestTopicPartition{{CurrentLeaderEpoch: -1, Timestamp: timestamp}},
	}}}).Topics[0].Partitions[0]
}

func (c *client) metadata(version int16, create bool, topic string) kmsg.MetadataResponseTopic {
	c.t.Helper()
	return ask[*kmsg.MetadataResponse](c, &kmsg.MetadataRequest{
		Version: version, AllowAutoTopicCreation: create, Topics: []kmsg.MetadataRequestTopic{{Topic: &topic}},
	}).Topics[0]
}

func (c *client) table() *api.Table {
	table, _ := kernel.Lookup[*api.Table](c.Host())
	return table
}

func (c *client) versions(key kmsg.Key) (all []int16) {
	for e, v := c.table().Entry(key), int16(0); v <= e.Max; v++ {
		all = append(all, v)
	}
	return slices.Clip(all[c.table().Entry(key).Min:])
}
