//go:build interop

package console

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// markup must show as text wherever it is put.
const markup = `<img src=x onerror="console.log('ran')">`

// A scene is a cluster with topics, groups and traffic.
type scene struct {
	brokers   []*process.Broker
	consoles  []string
	bootstrap string
	client    *kgo.Client
}

func setScene(t *testing.T) *scene {
	t.Helper()
	s, connect := &scene{}, fixture.ZooKeeper(t).Addr+"/kafka"
	for id := 1; id <= 3; id++ {
		console, err := process.FreeAddr()
		fixture.Check(t, err)
		broker, err := fixture.Klamm(t).NewZooKeeperBroker(t.TempDir(), id, connect, "admin.listener="+console, "console.sample.ms=1000",
			"zookeeper.session.timeout.ms=600000", "offsets.topic.num.partitions=6", "group.initial.rebalance.delay.ms=0",
			"log.retention.check.interval.ms=2000", "log.retention.hours=240", fmt.Sprintf("broker.rack=zone-%c", 'a'+id-1))
		fixture.Check(t, err)
		fixture.Start(t, &broker.Server)
		s.brokers, s.consoles = append(s.brokers, broker), append(s.consoles, "http://"+console)
		s.bootstrap = strings.TrimPrefix(s.bootstrap+","+broker.Addr, ",")
	}
	fixture.CreateTopic(t, s.bootstrap, "orders", 6, 3, "min.insync.replicas=2")
	fixture.CreateTopic(t, s.bootstrap, "clicks", 12, 2)
	fixture.CreateTopic(t, s.bootstrap, "customers", 3, 3, "cleanup.policy=compact")
	fixture.CreateTopic(t, s.bootstrap, "scratch", 3, 1)
	fixture.CreateTopic(t, s.bootstrap, "ledger", 1, 3,
		"cleanup.policy=delete,until-consumed", "plugin.until-consumed.groups=audit", "segment.ms=3600000")
	s.client = fixture.Client(t, s.bootstrap, kgo.ProducerBatchCompression(kgo.NoCompression()))

	// The ledger has a segment for each of nine days, and the audit has read the first five.
	var audited int64
	for day := range 9 {
		var records []*kgo.Record
		for n := range 40 + day*67%150 {
			records = append(records, order("ledger", n, time.Now().Add(time.Duration(day-8)*24*time.Hour)))
		}
		if fixture.Produce(t, s.client, records...); day == 5 {
			audited = records[0].Offset
		}
	}
	fixture.Commit(t, s.bootstrap, "audit", "ledger", audited)
	fixture.Commit(t, s.bootstrap, "../"+markup, "scratch", 0)
	for _, value := range []string{markup, "\x00\x01\xfe\xffbinary", strings.Repeat("long ", 20_000), `{"note":"<b>bold</b>","tags":[],"n":[1,null]}`} {
		fixture.Produce(t, s.client, &kgo.Record{Topic: "customers", Key: []byte(markup), Value: []byte(value)})
	}
	s.startTraffic(t)
	return s
}

func order(topic string, n int, at time.Time) *kgo.Record {
	return &kgo.Record{
		Topic: topic, Timestamp: at, Key: fmt.Appendf(nil, "order-%d", 1000+n), Headers: []kgo.RecordHeader{{Key: "source", Value: []byte("shop")}},
		Value: fmt.Appendf(nil, `{"id":%d,"status":"paid","total":%.2f,"items":[{"sku":"A-%d","count":%d}],"gift":false}`,
			1000+n, 9.9+float64(n%170), n%90, 1+n%3),
	}
}

// startTraffic writes in waves until the test ends, while two groups read at a steady pace.
func (s *scene) startTraffic(t *testing.T) {
	const beat = 200 * time.Millisecond
	ctx, stop := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, reader := range []struct {
		group, topic string
		perBeat      int
	}{{"billing", "orders", 11}, {"billing", "orders", 11}, {"analytics", "clicks", 500}} {
		consumer := fixture.Client(t, s.bootstrap, kgo.ConsumerGroup(reader.group), kgo.ConsumeTopics(reader.topic), kgo.FetchMaxWait(beat),
			kgo.ClientID(reader.group+"-worker"), kgo.AutoCommitInterval(500*time.Millisecond))
		running.Go(func() {
			for wake.Sleep(ctx, beat) {
				consumer.PollRecords(ctx, reader.perBeat)
			}
		})
	}
	running.Go(func() {
		random := rand.New(rand.NewPCG(1, 2))
		for n, step := 0, 0.0; wake.Sleep(ctx, beat); step++ {
			for range int(22+12*math.Sin(step/18)+5*math.Sin(step/7)) + random.IntN(4) {
				n++
				s.client.TryProduce(ctx, order("orders", n, time.Now()), nil)
				s.client.TryProduce(ctx, order("clicks", n, time.Now()), nil)
			}
		}
	})
	t.Cleanup(func() { stop(); running.Wait() })
}
