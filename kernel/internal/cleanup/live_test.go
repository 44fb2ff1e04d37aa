package cleanup_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

// A live test changes a whole broker's config with a Kafka client, while that client writes.
type live struct {
	*testing.T
	broker *brokertest.Broker
	client *kgo.Client
	admin  *kadm.Client
	acked  atomic.Int64
	// skew is how far the broker's clock is ahead of the producer's.
	skew atomic.Int64
}

const liveKeys = 10

func startLive(t *testing.T, settings map[string]string, modules ...kernel.Module) *live {
	t.Parallel()
	all := map[string]string{"log.segment.bytes": "1000", "log.retention.check.interval.ms": "20", "log.cleaner.backoff.ms": "20"}
	maps.Copy(all, settings)
	l := &live{T: t}
	l.broker = brokertest.Start(t, brokertest.Options{
		Modules: append(modules, kafka.Module), Settings: all, FakeDisk: true,
		Now: func() time.Time { return time.Now().Add(time.Duration(l.skew.Load())) },
	})
	l.client = l.dial(kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0))
	l.admin = kadm.NewClient(l.client)
	return l
}

func (l *live) dial(opts ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(l.broker.Addr()), kgo.MetadataMinAge(10*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 10 * time.Millisecond }), kgo.FetchMaxWait(50*time.Millisecond))...)
	if err != nil {
		l.Fatal(err)
	}
	l.Cleanup(client.Close)
	return client
}

// traffic makes a topic and writes to it until the test ends, which fails if any write does.
// A record's value is its offset, and its key that modulo liveKeys.
func (l *live) traffic(topic string, partitions int32, config map[string]string) {
	l.broker.CreateTopic(kernel.NewTopic{Name: topic, Partitions: partitions, ReplicationFactor: 1, Config: config})
	var writing sync.WaitGroup
	l.Cleanup(writing.Wait)
	writing.Go(func() {
		for n, tick := int64(0), time.Tick(time.Millisecond); l.Context().Err() == nil; n++ {
			for p := range partitions {
				r := &kgo.Record{Topic: topic, Partition: p, Key: fmt.Append(nil, n%liveKeys), Value: fmt.Append(nil, n)}
				if err := l.client.ProduceSync(l.Context(), r).FirstErr(); l.Context().Err() == nil && (err != nil || r.Offset != n) {
					l.Errorf("record %d went to offset %d: %v", n, r.Offset, err)
					return
				}
			}
			l.acked.Store(n + 1)
			<-tick
		}
	})
}

func (l *live) alter(topic string, settings ...string) error {
	var edits []kadm.AlterConfig
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		edits = append(edits, kadm.AlterConfig{Name: key, Value: &value})
	}
	var (
		responses kadm.AlterConfigsResponses
		err       error
	)
	if topic == broker {
		responses, err = l.admin.AlterBrokerConfigs(l.Context(), edits)
	} else {
		responses, err = l.admin.AlterTopicConfigs(l.Context(), edits, topic)
	}
	for _, response := range responses {
		err = errors.Join(err, response.Err)
	}
	return err
}

func (l *live) set(topic string, settings ...string) {
	l.Helper()
	if err := l.alter(topic, settings...); err != nil {
		l.Fatal(err)
	}
}

func (l *live) eventually(what string, done func() bool) {
	l.Helper()
	for tick, timeout := time.Tick(5*time.Millisecond), time.After(brokertest.Patience); !done(); {
		select {
		case <-tick:
		case <-timeout:
			l.Fatalf("still waiting for %s", what)
		}
	}
}

// more returns the log's end as it was, once many segments have been written since.
func (l *live) more() (end int64) {
	l.Helper()
	end = l.acked.Load()
	l.eventually("more writes", func() bool { return l.acked.Load() >= end+100 })
	return end
}

func (l *live) start() int64 {
	offsets, err := l.admin.ListStartOffsets(l.Context(), "t")
	if o, ok := offsets.Lookup("t", 0); err == nil && ok && o.Err == nil {
		return o.Offset
	}
	return -1
}

// count consumes partition 0, and returns how many of its records lie in [from, below).
func (l *live) count(from, below int64) (n int64) {
	l.Helper()
	consumer := l.dial(kgo.ConsumePartitions(map[string]map[int32]kgo.Offset{"t": {0: kgo.NewOffset().AtStart()}}))
	defer consumer.Close()
	ctx, cancel := context.WithTimeout(l.Context(), brokertest.Patience)
	defer cancel()
	for {
		fetches := consumer.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			l.Fatal(err)
		}
		for _, r := range fetches.Records() {
			switch {
			case string(r.Value) != strconv.FormatInt(r.Offset, 10):
				l.Fatalf("offset %d has the value %s", r.Offset, r.Value)
			case r.Offset >= below:
				return n
			case r.Offset >= from:
				n++
			}
		}
	}
}

// wantAllKept fails unless new records stay, while many more are written behind them.
func (l *live) wantAllKept() {
	l.Helper()
	from, below := l.more(), l.more()
	if kept := l.count(from, below); kept != below-from {
		l.Fatalf("%d of %d records are left", kept, below-from)
	}
}

func (l *live) wantCompacted() {
	l.Helper()
	below := l.more()
	l.eventually("compaction", func() bool { return l.count(0, below) == 0 })
}

func (l *live) wantDeleted() {
	l.Helper()
	below := l.more()
	l.eventually("retention", func() bool { return l.start() >= below })
}

// alsoAfterRestart checks an effect twice.
func (l *live) alsoAfterRestart(check func()) {
	l.Helper()
	check()
	l.broker.Restart()
	check()
}

func TestLiveRetention(t *testing.T) {
	l := startLive(t, nil)
	l.traffic("t", 1, nil)
	l.wantAllKept()
	l.set(broker, "log.retention.bytes=2000")
	l.alsoAfterRestart(l.wantDeleted)
	l.set("t", "retention.bytes=-1")
	l.alsoAfterRestart(l.wantAllKept)
	l.set("t", "retention.ms=50")
	l.alsoAfterRestart(l.wantDeleted)
}

func TestLiveRetentionInHours(t *testing.T) {
	l := startLive(t, map[string]string{"log.retention.ms": "-1"})
	l.skew.Store(int64(2 * time.Hour))
	l.traffic("t", 1, nil)
	l.wantAllKept()
	l.set(broker, "log.retention.hours=1")
	l.alsoAfterRestart(l.wantDeleted)
	l.set(broker, "log.retention.hours=3")
	l.alsoAfterRestart(l.wantAllKept)
}

func TestLiveCleanupPolicy(t *testing.T) {
	l := startLive(t, map[string]string{"log.cleaner.min.cleanable.ratio": "0"})
	l.traffic("t", 1, nil)
	keyless := func() error {
		return l.dial().ProduceSync(l.Context(), &kgo.Record{Topic: "t", Value: []byte("no key")}).FirstErr()
	}
	l.wantAllKept()
	if err := l.alter("t", "cleanup.policy=compcat"); !errors.Is(err, kerr.InvalidConfig) {
		t.Errorf("a misspelt policy gave %v", err)
	}
	l.set("t", "cleanup.policy=compact", "retention.ms=50")
	l.alsoAfterRestart(func() {
		l.wantCompacted()
		if err := keyless(); !errors.Is(err, kerr.InvalidRecord) || l.start() != 0 {
			t.Errorf("a record with no key gave %v, and the log starts at %d", err, l.start())
		}
	})
	l.set("t", "cleanup.policy=delete", "retention.ms=-1")
	l.alsoAfterRestart(l.wantAllKept)
	l.set("t", "retention.ms=50")
	l.wantDeleted()
}

func TestLiveCleanerSwitches(t *testing.T) {
	for off, on := range map[string]string{
		"log.cleaner.enable=false":              "log.cleaner.enable=true",
		"log.cleaner.threads=0":                 "log.cleaner.threads=4",
		"log.cleaner.io.max.bytes.per.second=1": "log.cleaner.io.max.bytes.per.second=1e9",
	} {
		t.Run(off, func(t *testing.T) {
			l := startLive(t, map[string]string{"log.cleaner.min.cleanable.ratio": "0"})
			l.traffic("t", 1, map[string]string{"cleanup.policy": "compact"})
			l.wantCompacted()
			l.set(broker, off)
			l.alsoAfterRestart(l.wantAllKept)
			l.set(broker, on)
			l.alsoAfterRestart(l.wantCompacted)
		})
	}
}

// A turnstile keeps each caller for a while, and notes the most that were inside at once.
type turnstile struct {
	sync.Mutex
	inside, peak int
}

func (s *turnstile) move(by int) (peak int) {
	s.Lock()
	defer s.Unlock()
	s.inside += by
	s.peak = max(s.peak, s.inside)
	return s.peak
}

func (s *turnstile) forget() {
	s.Lock()
	defer s.Unlock()
	s.peak = 0
}

func (s *turnstile) enter(ctx context.Context) error {
	s.move(1)
	defer s.move(-1)
	select {
	case <-time.After(200 * time.Millisecond):
	case <-ctx.Done():
	}
	return ctx.Err()
}

// guardModule owns the topic t, and holds up each deletion from it.
type guardModule struct{ *turnstile }

func (guardModule) Manifest() kernel.Manifest { return kernel.Manifest{Name: "guard"} }

func (m guardModule) Open(h *kernel.Host) error {
	h.OwnTopic(kernel.OwnedTopic{
		Name:         "t",
		Layout:       func() (int32, int16) { return 6, 1 },
		Config:       func() map[string]string { return nil },
		BeforeDelete: func(ctx context.Context, _ storage.TopicPartition, _ storage.Offset) error { return m.enter(ctx) },
	})
	return nil
}

func TestLiveThreadCounts(t *testing.T) {
	var passes, deletions turnstile
	slow := sdk.Plugin{Name: "slow", Compaction: &sdk.Compaction{Decide: func(ctx context.Context, _ sdk.Batch, _ []sdk.Fate) error { return passes.enter(ctx) }}}
	for key, c := range map[string]struct {
		module   kernel.Module
		counter  *turnstile
		settings []string
	}{
		"log.cleaner.threads": {kernel.Plugin(slow), &passes, []string{"cleanup.policy=slow", eager}},
		"background.threads":  {guardModule{&deletions}, &deletions, []string{"retention.bytes=0"}},
	} {
		t.Run(key, func(t *testing.T) {
			l := startLive(t, map[string]string{key: "1"}, c.module)
			want := func(n int) {
				c.counter.forget()
				l.eventually(fmt.Sprint(n, " at once"), func() bool { return c.counter.move(0) >= n })
				if l.more(); c.counter.move(0) > n {
					t.Fatalf("%d at once, want %d", c.counter.move(0), n)
				}
			}
			l.traffic("t", 6, nil)
			l.more()
			l.set("t", c.settings...)
			want(1)
			l.set(broker, key+"=4")
			l.alsoAfterRestart(func() { want(4) })
		})
	}
}
