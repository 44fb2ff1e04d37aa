package configs_test

import (
	"context"
	"errors"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/storage"
)

func (c client) set(key, value string) {
	c.t.Helper()
	wantPrefix(c.t, c.alter(false, edit(topic, "orders", kmsg.IncrementalAlterConfigOpSet, key, &value)), "ok")
}

func (c client) setOnBrokers(key, value string) {
	c.t.Helper()
	wantPrefix(c.t, c.alter(false, edit(broker, "", kmsg.IncrementalAlterConfigOpSet, key, &value)), "ok")
}

func newClient(t *testing.T, b *brokertest.Broker, opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts,
		kgo.SeedBrokers(b.Addr()), kgo.DefaultProduceTopic("orders"), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func produce(ctx context.Context, client *kgo.Client, size int) (offset int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, brokertest.Patience)
	defer cancel()
	record, err := client.ProduceSync(ctx, kgo.StringRecord(strings.Repeat("x", size))).First()
	return record.Offset, err
}

func mustProduce(t *testing.T, client *kgo.Client, size int) (offset int64) {
	t.Helper()
	offset, err := produce(t.Context(), client, size)
	if err != nil {
		t.Fatal(err)
	}
	return offset
}

func recordAt(t *testing.T, b *brokertest.Broker, offset int64) *kgo.Record {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), brokertest.Patience)
	defer cancel()
	at := kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"orders": {0: kgo.NewOffset().At(offset)}})
	fetches := newClient(t, b, at, kgo.ConsumeResetOffset(kgo.NoResetOffset())).PollRecords(ctx, 1)
	if err := fetches.Err(); err != nil {
		t.Fatal(err)
	}
	return fetches.Records()[0]
}

// traffic writes small records until the returned function is called, and fails the test if one is refused.
func traffic(t *testing.T, b *brokertest.Broker, opts ...kgo.Opt) (stop func()) {
	client := newClient(t, b, opts...)
	mustProduce(t, client, 10)
	stopping, cancel := context.WithCancel(t.Context())
	var writer sync.WaitGroup
	writer.Go(func() {
		for stopping.Err() == nil {
			if _, err := produce(context.WithoutCancel(stopping), client, 10); err != nil {
				t.Errorf("the traffic noticed: %v", err)
				return
			}
		}
	})
	return func() { cancel(); writer.Wait() }
}

// leaderAck makes a producer whose writes wait for neither replicas nor the disk.
func leaderAck() []kgo.Opt {
	return []kgo.Opt{kgo.DisableIdempotentWrite(), kgo.RequiredAcks(kgo.LeaderAck())}
}

func TestTheNextWriteObeysNewSizesAndCompression(t *testing.T) {
	b, c := start(t)
	defer traffic(t, b)()
	producer := newClient(t, b)

	plain := mustProduce(t, producer, 5000)
	c.set("max.message.bytes", "1000")
	if _, err := produce(t.Context(), producer, 5000); !errors.Is(err, kerr.MessageTooLarge) {
		t.Errorf("over the new limit: got %v", err)
	}
	c.set("max.message.bytes", "10000")

	c.set("compression.type", "zstd")
	packed := mustProduce(t, producer, 5000)
	if before, after := recordAt(t, b, plain).Attrs.CompressionType(), recordAt(t, b, packed).Attrs.CompressionType(); before != 0 || after != uint8(kgo.CodecZstd) {
		t.Errorf("the codec went from %d to %d", before, after)
	}

	c.set("compression.type", "producer")
	c.set("segment.bytes", "8000")
	for range 3 {
		mustProduce(t, producer, 5000)
	}
	if segments, _ := filepath.Glob(filepath.Join(b.Host().LogDirs()[0], "orders-0", "*.log")); len(segments) < 3 {
		t.Errorf("three records that cannot share a segment are in %q", segments)
	}
}

func TestNewFlushSettingMakesTheNextWriteDurable(t *testing.T) {
	b := brokertest.Start(t, brokertest.Options{Modules: []kernel.Module{kafka.Module}, FakeDisk: true})
	b.CreateTopic(kernel.NewTopic{Name: "orders", Partitions: 1, ReplicationFactor: 1})
	stop := traffic(t, b, leaderAck()...)
	dial(t, b).set("flush.messages", "1")
	offset := mustProduce(t, newClient(t, b, leaderAck()...), 5000)
	stop()
	b.CutPower()
	b.Start()
	if record := recordAt(t, b, offset); record.Offset != offset || len(record.Value) != 5000 {
		t.Errorf("offset %d holds %d bytes at %d", offset, len(record.Value), record.Offset)
	}
}

func TestNewMinInsyncReplicasStopsAndResumesWrites(t *testing.T) {
	cluster := brokertest.StartCluster(t, 2, brokertest.Options{Modules: []kernel.Module{kafka.Module}})
	cluster.CreateTopic(kernel.NewTopic{Name: "orders", Partitions: -1, ReplicationFactor: -1, Assignment: [][]metadata.BrokerID{{1, 2}}})
	leader := cluster.Broker(1)
	cluster.Broker(2).Stop()
	leader.Await("broker 2 leaves the ISR", func(im *metadata.Image) bool {
		return !im.Partition(storage.TopicPartition{Topic: "orders"}).InSync(2)
	})
	defer traffic(t, leader, leaderAck()...)()
	c, producer := dial(t, leader), newClient(t, leader, kgo.DisableIdempotentWrite(), kgo.RecordRetries(0))

	mustProduce(t, producer, 10)
	c.set("min.insync.replicas", "2")
	if _, err := produce(t.Context(), producer, 10); !errors.Is(err, kerr.NotEnoughReplicas) {
		t.Errorf("with one of two replicas: got %v", err)
	}
	c.set("min.insync.replicas", "1")
	mustProduce(t, producer, 10)
}

func TestTrafficOutlastsPoolsOfAnySize(t *testing.T) {
	b, c := start(t)
	defer traffic(t, b)()
	producer := newClient(t, b)
	for _, size := range []string{"1", "500", "1"} {
		for _, key := range []string{"num.io.threads", "num.network.threads", "background.threads", "log.cleaner.threads"} {
			c.setOnBrokers(key, size)
			recordAt(t, b, mustProduce(t, producer, 10))
		}
	}
}

func TestNewConnectionLimitHoldsNewcomersAndSparesTraffic(t *testing.T) {
	b, c := start(t)
	defer traffic(t, b)()
	c.setOnBrokers("max.connections", "1")

	newcomer, answered := dial(t, b), make(chan error, 1)
	go func() {
		_, err := newcomer.conn.Do(t.Context(), &kmsg.ApiVersionsRequest{})
		answered <- err
	}()
	for range 100 {
		c.value("retention.ms")
	}
	if len(answered) > 0 {
		t.Fatalf("a connection beyond the limit did not wait: %v", <-answered)
	}
	c.setOnBrokers("max.connections", "100")
	if err := <-answered; err != nil {
		t.Error(err)
	}
}

func TestNewLogLevelActsOnTheNextMessage(t *testing.T) {
	b, c := start(t)
	defer traffic(t, b)()
	for _, step := range []struct {
		level string
		lines int
	}{{"WARN", 0}, {"INFO", 1}, {"ERROR", 0}} {
		c.setOnBrokers("log.level", step.level)
		before := strings.Count(b.Log(), "config changed")
		c.set("retention.ms", "3600000")
		if got := strings.Count(b.Log(), "config changed") - before; got != step.lines {
			t.Errorf("at %s, a change was logged %d times", step.level, got)
		}
	}
}
