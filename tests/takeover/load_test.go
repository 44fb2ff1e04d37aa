//go:build interop

package takeover

import (
	"context"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// width is the number of brokers, and of the partitions of every topic, the two internal ones included.
const width = 3

// A load keeps every partition and every coordinator busy: an idempotent producer writes "orders", groups read it,
// and transactions copy it.
type load struct {
	bootstrap string
	orders    *fixture.Load
	// names has one for each partition of the internal topics. Each names a group of readers, and a copier's transactions.
	names []string
	// progress counts acknowledged commits.
	progress map[string]*atomic.Int64
	stop     func()
}

// pace leaves the machine to the brokers.
type pace struct{}

func (pace) OnProduceRecordBuffered(*kgo.Record) { time.Sleep(5 * time.Millisecond) }

func startLoad(t *testing.T, bootstrap string) *load {
	fixture.CreateTopic(t, bootstrap, "orders", width, width)
	l := &load{bootstrap: bootstrap, progress: map[string]*atomic.Int64{}, orders: fixture.StartLoad(t, bootstrap, "orders", width, kgo.WithHooks(pace{}))}
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	l.stop = func() { cancel(); running.Wait() }
	for i := range width {
		name := fmt.Sprint("team-", i) // Java's hash of these goes up by one.
		fixture.CreateTopic(t, bootstrap, name, width, width)
		read, copied := new(atomic.Int64), new(atomic.Int64)
		l.names, l.progress["group "+name], l.progress["transactions "+name] = append(l.names, name), read, copied
		running.Go(func() { l.read(ctx, t, name, read) })
		running.Go(func() { l.copy(ctx, t, name, copied) })
	}
	t.Cleanup(l.stop)
	return l
}

func (l *load) member(group string) []kgo.Opt {
	return []kgo.Opt{
		kgo.SeedBrokers(strings.Split(l.bootstrap, ",")...), kgo.MetadataMinAge(100 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 100 * time.Millisecond }), kgo.RequestRetries(1000), kgo.RetryTimeout(fixture.Patience),
		kgo.ConsumerGroup(group), kgo.ConsumeTopics("orders"), kgo.SessionTimeout(10 * time.Second), kgo.HeartbeatInterval(time.Second),
		kgo.FetchMinBytes(1 << 20), kgo.FetchMaxWait(300 * time.Millisecond),
	}
}

// read has one member after another, each of which must begin where the group's last commit left off.
func (l *load) read(ctx context.Context, t *testing.T, group string, commits *atomic.Int64) {
	var committed, next [width]int
	for ctx.Err() == nil {
		client, err := kgo.NewClient(append(l.member(group), kgo.DisableAutoCommit())...)
		if err != nil {
			t.Error(err)
			return
		}
		for polls := 0; polls < 10 && ctx.Err() == nil; polls++ {
			records, through := client.PollFetches(ctx).Records(), committed
			for _, r := range records {
				number, _ := strconv.Atoi(string(r.Value))
				if number < committed[r.Partition] || number > next[r.Partition] {
					t.Errorf("group %s got %d from partition %d, having committed %d and read %d", group, number, r.Partition, committed[r.Partition], next[r.Partition])
					client.Close()
					return
				}
				through[r.Partition], next[r.Partition] = number+1, max(next[r.Partition], number+1)
			}
			if len(records) > 0 && client.CommitRecords(ctx, records...) == nil {
				committed = through
				commits.Add(1)
			}
		}
		client.Close()
	}
}

// copy copies "orders" to the topic of its name, aborts every fourth transaction, and starts over after any error.
func (l *load) copy(ctx context.Context, t *testing.T, name string, commits *atomic.Int64) {
	for ctx.Err() == nil {
		session, err := kgo.NewGroupTransactSession(append(l.member(name+"-copier"), kgo.TransactionalID(name), kgo.TransactionTimeout(fixture.Patience),
			kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1))...)
		if err != nil {
			t.Error(err)
			return
		}
		// That ends the last copier's transaction, whose pending offsets would hold up the first poll until it timed out.
		_, _, err = session.Client().ProducerID(ctx)
		for round := 1; err == nil && ctx.Err() == nil; round++ {
			records := session.PollFetches(ctx).Records()
			if err = session.Begin(); err != nil {
				break
			}
			var copies []*kgo.Record
			for _, r := range records {
				copies = append(copies, &kgo.Record{Topic: name, Partition: r.Partition, Value: r.Value})
			}
			written := session.ProduceSync(t.Context(), copies...).FirstErr() == nil
			var committed bool
			if committed, err = session.End(t.Context(), kgo.TransactionEndTry(written && round%4 != 0)); committed && len(records) > 0 {
				commits.Add(1)
			}
		}
		if err != nil && ctx.Err() == nil {
			t.Logf("the copier %s starts over: %v", name, err)
		}
		session.Close()
	}
}

// awaitProgress returns once every part of the load has begun something after the call, and had it acknowledged.
func (l *load) awaitProgress(t *testing.T) {
	t.Helper()
	before := map[string]int64{}
	for what, count := range l.progress {
		before[what] = count.Load()
	}
	l.orders.AwaitProgress(t)
	fixture.Eventually(t, func() error {
		for what, count := range l.progress {
			if count.Load() < before[what]+2 {
				return fmt.Errorf("the %s: no commit after the first %d", what, count.Load())
			}
		}
		return nil
	})
}

// verify ends the load. Every order must be there once, and once in each copy, and every group at the end.
func (l *load) verify(t *testing.T) {
	t.Helper()
	l.orders.Verify(t)
	ends := fixture.EndOffsets(t, l.bootstrap, "orders")
	for _, name := range l.names {
		for _, group := range []string{name, name + "-copier"} {
			fixture.Eventually(t, func() error {
				if at := fixture.Committed(t, l.bootstrap, group, "orders"); !maps.Equal(at, ends) {
					return fmt.Errorf("group %s is at %v of %v", group, at, ends)
				}
				return nil
			})
		}
	}
	l.stop()
	for _, name := range l.names {
		copied := map[int32]int64{}
		for _, r := range fixture.ReadCommitted(t, l.bootstrap, name) {
			if want := strconv.FormatInt(copied[r.Partition], 10); string(r.Value) != want {
				t.Fatalf("%s-%d has committed %s at offset %d, want %s", name, r.Partition, r.Value, r.Offset, want)
			}
			copied[r.Partition]++
		}
		if !maps.Equal(copied, ends) {
			t.Errorf("%s has %v copies of %v orders", name, copied, ends)
		}
		t.Logf("%s copied %v orders in %d transactions", name, copied, l.progress["transactions "+name].Load())
	}
}
