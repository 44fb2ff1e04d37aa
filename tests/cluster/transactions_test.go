//go:build interop

package cluster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func (b backend) startForTransactions(t *testing.T) *cluster {
	return b.start(t, "transaction.state.log.num.partitions=6", "min.insync.replicas=2")
}

// rounds is how often a test kills each kind of thing.
func rounds() int32 {
	if testing.Short() {
		return 1
	}
	return 3
}

// crash kills a broker, and brings it back once the others have shown that they go on without it.
func (c *cluster) crash(t *testing.T, id int32, awaitProgress func()) {
	t.Helper()
	c.brokers[id].Kill()
	awaitProgress()
	fixture.Check(t, c.brokers[id].Start(fixture.Context(t)))
	c.awaitHealth(t)
}

// A follower reads a topic's committed records as they come.
type follower struct {
	client  *kgo.Client
	records []*kgo.Record
}

func follow(t *testing.T, c *cluster, topic string) *follower {
	return &follower{client: fixture.Client(t, c.Bootstrap, kgo.ConsumeTopics(topic), kgo.FetchIsolationLevel(kgo.ReadCommitted()))}
}

// await reads until it has so many records.
func (f *follower) await(t *testing.T, count int) {
	t.Helper()
	for ctx := fixture.Context(t); len(f.records) < count; {
		fetches := f.client.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			t.Fatalf("after %d of %d records: %v", len(f.records), count, err)
		}
		f.records = append(f.records, fetches.Records()...)
	}
}

func TestStreamsCountsExactlyOnceThroughCrashes(t *testing.T) {
	t.Parallel()
	onBackends(t, func(t *testing.T, b backend) {
		c := b.startForTransactions(t)
		fixture.CreateTopic(t, c.Bootstrap, "clicks", 3, 3)
		fixture.CreateTopic(t, c.Bootstrap, "counts", 3, 3)
		clicks := startClicking(t, c)
		app := fixture.Launch(t, c.Kafka, "../interop/testdata/clients/CountInWindows.java", c.Bootstrap, t.TempDir())
		counts := follow(t, c, "counts")
		catchUp := func() { counts.await(t, clicks.total()+20) }

		for round := range rounds() {
			catchUp()
			c.crash(t, after(round), catchUp)
			catchUp()
			c.killInATransaction(t, app, "counts")
			fixture.Check(t, app.Launch())
			c.crash(t, after(round+1), catchUp)
		}
		clicks.stop()
		counts.await(t, clicks.total())

		// Each count must rise by one at every step, which a lost, repeated or uncommitted update would break.
		got := map[string]int{}
		for _, record := range fixture.ReadCommitted(t, c.Bootstrap, "counts") {
			key := string(record.Key)
			if got[key]++; string(record.Value) != strconv.Itoa(got[key]) {
				t.Fatalf("step %d of %s says %s", got[key], key, record.Value)
			}
		}
		if !maps.Equal(got, clicks.counts) {
			t.Errorf("the counts are %v, want %v", got, clicks.counts)
		}
		t.Logf("%d clicks; %d updates were aborted", clicks.total(), len(fixture.ReadAll(t, c.Bootstrap, "counts"))-clicks.total())
	})
}

// killInATransaction kills a program at a moment when it has undecided records in a topic.
func (c *cluster) killInATransaction(t *testing.T, program *process.Server, topic string) {
	t.Helper()
	admin := fixture.Admin(t, c.Bootstrap)
	fixture.Eventually(t, func() error {
		fixture.Check(t, program.Freeze())
		ends, endErr := admin.ListEndOffsets(fixture.Context(t), topic)
		stable, stableErr := admin.ListCommittedOffsets(fixture.Context(t), topic)
		for number, end := range ends[topic] {
			if s := stable[topic][number]; errors.Join(endErr, stableErr, end.Err, s.Err) == nil && s.Offset < end.Offset {
				return nil
			}
		}
		return errors.Join(errors.New("no transaction is open"), endErr, stableErr, program.Thaw())
	})
	program.Kill()
}

// A clicker writes clicks until it is stopped, and counts them as the application should.
type clicker struct {
	stop   func()
	mu     sync.Mutex
	counts map[string]int
}

func startClicking(t *testing.T, c *cluster) *clicker {
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	k := &clicker{counts: map[string]int{}, stop: func() { cancel(); running.Wait() }}
	client, random, start := fixture.Client(t, c.Bootstrap), rand.New(rand.NewPCG(1, 2)), time.Now().Add(-time.Minute)
	t.Cleanup(k.stop)
	running.Go(func() {
		for wake.Sleep(ctx, 5*time.Millisecond) {
			page, at := fmt.Sprint("page", random.IntN(10)), start.Add(time.Duration(random.IntN(60))*time.Second)
			record := &kgo.Record{Topic: "clicks", Key: fmt.Append(nil, "user", random.IntN(100)), Value: []byte(page), Timestamp: at}
			if err := client.ProduceSync(t.Context(), record).FirstErr(); err != nil {
				t.Errorf("write a click: %v", err)
				return
			}
			k.mu.Lock()
			k.counts[fmt.Sprint(page, "@", at.UnixMilli()/10_000*10_000)]++
			k.mu.Unlock()
		}
	})
	return k
}

func (k *clicker) total() (total int) {
	k.mu.Lock()
	defer k.mu.Unlock()
	for _, count := range k.counts {
		total += count
	}
	return total
}

func TestTheCopierCopiesExactlyOnceThroughAbortsAndCrashes(t *testing.T) {
	t.Parallel()
	onBackends(t, func(t *testing.T, b backend) {
		c := b.startForTransactions(t)
		fixture.CreateTopic(t, c.Bootstrap, "input", 2, 3)
		fixture.CreateTopic(t, c.Bootstrap, "output", 2, 3)
		each := 600 * int(rounds())
		var want []string
		var copiers []*process.Server
		for i, version := range []realkafka.Version{realkafka.V4, realkafka.V3} {
			want = append(want, fixture.ProduceNumbers(t, c.Bootstrap, "input", int32(i), i*each, (i+1)*each)...)
			copiers = append(copiers, fixture.Launch(t, fixture.Kafka(t, version), "org.apache.kafka.tools.TransactionalMessageCopier",
				"--broker-list", c.Bootstrap, "--input-topic", "input", "--input-partition", fmt.Sprint(i), "--output-topic", "output",
				"--consumer-group", "copiers", "--transactional-id", fmt.Sprint("copier", i), "--transaction-size", "10", "--enable-random-aborts"))
		}
		output := follow(t, c, "output")
		progress := func() { output.await(t, min(len(output.records)+50, len(want))) }
		for round := range rounds() {
			progress()
			copiers[round%2].Kill()
			// A copier asks for its position before it fences its predecessor, so it would wait for that one's timeout.
			fixture.Eventually(t, func() error {
				fencer := fixture.Client(t, c.Bootstrap, kgo.TransactionalID(fmt.Sprint("copier", round%2)))
				defer fencer.Close()
				_, _, err := fencer.ProducerID(fixture.Context(t))
				return err
			})
			fixture.Check(t, copiers[round%2].Launch())
			c.crash(t, after(round), progress)
		}
		for len(output.records) < len(want) {
			progress()
		}
		for _, copier := range copiers {
			fixture.Check(t, copier.Wait(fixture.Context(t)))
		}

		got := fixture.Values(fixture.ReadCommitted(t, c.Bootstrap, "output"))
		slices.Sort(got)
		if slices.Sort(want); !slices.Equal(got, want) {
			t.Errorf("%d records were copied, of which %d differ; want %d", len(got), len(slices.Compact(got)), len(want))
		}
		if all := fixture.ReadAll(t, c.Bootstrap, "output"); len(all) <= len(want) {
			t.Errorf("none of the %d records was aborted", len(all))
		}
		c.awaitEqualReplicas(t, "output")
	})
}

// Each coordinator loads the other's records, ends its open transaction with markers on both brokers, and verifies
// the writes that the other broker takes.
func TestTransactionsSpanKafkaAndKlamm(t *testing.T) {
	t.Parallel()
	connect := fixture.ZooKeeper(t).Addr + "/kafka"
	settings := []string{
		"transaction.state.log.num.partitions=1", "transaction.state.log.replication.factor=2", "transaction.state.log.min.isr=1",
		"auto.leader.rebalance.enable=false",
	}
	kafka, err := fixture.Kafka(t, realkafka.V3).NewZooKeeperBroker(t.TempDir(), 1, connect, settings...)
	fixture.Check(t, err)
	fixture.Start(t, &kafka.Server)
	klamm, err := fixture.Klamm(t).NewZooKeeperBroker(t.TempDir(), 2, connect, settings...)
	fixture.Check(t, err)
	fixture.Start(t, &klamm.Server)
	c := &cluster{Tools: fixture.Tools{Bootstrap: kafka.Addr}, brokers: map[int32]*process.Broker{1: kafka, 2: klamm}}
	c.awaitHealth(t)
	fixture.CreateTopic(t, c.Bootstrap, "orders", 2, 1)
	if p := partitions(c.awaitHealth(t), "orders"); p[0].Leader == p[1].Leader {
		t.Fatalf("one broker leads both of %+v", p)
	}

	client := fixture.Client(t, c.Bootstrap, kgo.TransactionalID("id"), kgo.TransactionTimeout(5*time.Minute), kgo.RecordPartitioner(kgo.ManualPartitioner()))
	begin := func(value string) {
		fixture.Check(t, client.BeginTransaction())
		fixture.Produce(t, client, &kgo.Record{Topic: "orders", Value: []byte(value)}, &kgo.Record{Topic: "orders", Partition: 1, Value: []byte(value)})
	}
	var want []string
	for _, coordinator := range []int32{1, 2, 1} {
		value := fmt.Sprint("ended by ", coordinator)
		begin(value)
		c.lead(t, "__transaction_state", coordinator, 3-coordinator)
		fixture.Check(t, client.EndTransaction(fixture.Context(t), kgo.TryCommit))
		begin("aborted")
		fixture.Check(t, client.EndTransaction(fixture.Context(t), kgo.TryAbort))
		want = append(want, value, value)
	}
	got := fixture.Values(fixture.ReadCommitted(t, c.Bootstrap, "orders"))
	slices.Sort(got)
	if slices.Sort(want); !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

// lead gives a topic's first partition to the first of the replicas.
func (c *cluster) lead(t *testing.T, topic string, replicas ...int32) {
	t.Helper()
	admin := fixture.Admin(t, c.Bootstrap)
	_, err := admin.AlterPartitionAssignments(fixture.Context(t), kadm.AlterPartitionAssignmentsReq{topic: {0: replicas}})
	fixture.Check(t, err)
	fixture.Eventually(t, func() error {
		_, err := admin.ElectLeaders(fixture.Context(t), kadm.ElectPreferredReplica, kadm.TopicsSet{topic: {0: {}}})
		if p := partitions(c.awaitHealth(t), topic)[0]; err == nil && p.Leader != replicas[0] {
			return fmt.Errorf("%s has %+v", topic, p)
		}
		return err
	})
}
