package transactions_test

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

var seeds = flag.Int("seeds", 2, "how many seeds the fault test runs, for each size of cluster")

const (
	chaosWriters    = 4
	chaosPartitions = 3
)

// TestTransactionsAreAtomicThroughFaults has writers put each number into every partition, and into their group's
// offset, while faults come from a seed. One broker is struck at a time, as the promise of durability asks.
func TestTransactionsAreAtomicThroughFaults(t *testing.T) {
	t.Parallel()
	for _, size := range []int{1, 3} {
		for seed := range uint64(*seeds) {
			t.Run(fmt.Sprintf("size %d seed %d", size, seed), func(t *testing.T) {
				t.Parallel()
				runChaos(t, size, seed)
			})
		}
	}
}

func runChaos(t *testing.T, size int, seed uint64) {
	c := start(t, size, "transaction.state.log.num.partitions=3", "offsets.topic.num.partitions=3",
		"transaction.state.log.segment.bytes=4000", "log.cleaner.backoff.ms=20")
	c.create(kernel.NewTopic{Name: "numbers", Partitions: chaosPartitions, ReplicationFactor: int16(size), Config: pairs([]string{"segment.bytes=4000"})})

	ctx, stop := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer stop()
	writers := make([]*writer, chaosWriters)
	for i := range writers {
		writers[i] = &writer{cluster: c, id: fmt.Sprint("w", i), rand: rand.New(rand.NewPCG(seed, uint64(i+1)))}
		running.Go(func() { writers[i].run(ctx) })
	}
	progress := func() {
		for _, w := range writers {
			before := w.commits.Load()
			c.until("a commit of "+w.id, func() bool { return w.commits.Load() > before })
		}
	}
	for random, round := rand.New(rand.NewPCG(seed, 0)), 0; round < 6; round++ {
		progress()
		victim := c.brokers[random.IntN(size)]
		[]func(){victim.Crash, victim.CutPower, victim.CutPower, victim.Stop}[random.IntN(4)]()
		if size > 1 && random.IntN(2) == 0 {
			progress()
		}
		victim.Start()
		for _, b := range c.brokers {
			b.Await("full ISRs", func(im *metadata.Image) bool { return allInSync(im, size) })
		}
	}
	progress()
	stop()
	running.Wait()

	for _, w := range writers {
		_, _, err := c.client(kgo.TransactionalID(w.id)).ProducerID(c.ctx()) // This aborts what it has left open.
		check(t, err)
	}
	var partitions [chaosPartitions][]string
	for i := range partitions {
		partitions[i] = c.committed(storage.TopicPartition{Topic: "numbers", Partition: int32(i)})
	}
	for _, w := range writers {
		w.verify(partitions[:])
	}
}

func allInSync(im *metadata.Image, size int) bool {
	return len(im.Brokers) == size && !slices.ContainsFunc(im.Topics(), func(t *metadata.Topic) bool {
		return slices.ContainsFunc(t.Partitions, func(p metadata.Partition) bool { return len(p.ISR) < size })
	})
}

// A writer numbers its transactions from 0.
type writer struct {
	*cluster
	id      string
	rand    *rand.Rand
	commits atomic.Int64
	fates   []fate
}

type fate int

const (
	neverCommitted fate = iota // A commit was not asked for.
	inDoubt
	acknowledged
)

// run starts a new client whenever one fails, or is made to vanish in the middle of a transaction.
func (w *writer) run(ctx context.Context) {
	for ctx.Err() == nil {
		client := w.client(kgo.TransactionalID(w.id), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		hangUp := sync.OnceFunc(client.Close)
		stop := context.AfterFunc(ctx, hangUp) // Nothing else ends the wait for a record that is on its way.
		for ctx.Err() == nil && w.transact(ctx, client) {
		}
		stop()
		hangUp()
	}
}

func (w *writer) transact(ctx context.Context, client *kgo.Client) (alive bool) {
	ctx, cancel := context.WithTimeout(ctx, brokertest.Patience)
	defer cancel()
	n := len(w.fates)
	w.fates = append(w.fates, neverCommitted)
	var records []*kgo.Record
	for p := range int32(chaosPartitions) {
		records = append(records, &kgo.Record{Topic: "numbers", Partition: p, Value: fmt.Append(nil, w.id, "/", n)})
	}
	if client.BeginTransaction() != nil || client.ProduceSync(ctx, records...).FirstErr() != nil || w.commitOffset(ctx, client, n) != nil {
		return false
	}
	switch choice := w.rand.IntN(20); {
	case choice == 0:
		return false
	case choice < 5:
		return client.EndTransaction(ctx, kgo.TryAbort) == nil
	}
	w.fates[n] = inDoubt
	if client.EndTransaction(ctx, kgo.TryCommit) != nil {
		return false
	}
	w.fates[n] = acknowledged
	w.commits.Add(1)
	return true
}

func (w *writer) commitOffset(ctx context.Context, client *kgo.Client, n int) error {
	id, epoch, err := client.ProducerID(ctx)
	if err != nil {
		return err
	}
	added, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: w.id, ProducerID: id, ProducerEpoch: epoch, Group: w.id}).RequestWith(ctx, client)
	if err != nil || added.ErrorCode != 0 {
		return fmt.Errorf("add offsets: %+v, %w", added, err)
	}
	committed, err := (&kmsg.TxnOffsetCommitRequest{
		TransactionalID: w.id, ProducerID: id, ProducerEpoch: epoch, Group: w.id, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "numbers", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: int64(n)}}}},
	}).RequestWith(ctx, client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode)
}

func (w *writer) verify(partitions [][]string) {
	var first []int
	for i, values := range partitions {
		var numbers []int
		for _, value := range values {
			if value[:len(w.id)] == w.id {
				n, _ := strconv.Atoi(value[len(w.id)+1:])
				numbers = append(numbers, n)
			}
		}
		if i == 0 {
			first = numbers
		}
		if !slices.Equal(numbers, first) || !slices.IsSorted(numbers) || len(slices.Compact(slices.Clone(numbers))) < len(numbers) {
			w.t.Fatalf("of %s, partition 0 has %v and partition %d has %v", w.id, first, i, numbers)
		}
	}
	for n, fate := range w.fates {
		if _, read := slices.BinarySearch(first, n); read && fate == neverCommitted || !read && fate == acknowledged {
			w.t.Errorf("transaction %d of %s has the fate %d, and that it is read is %t", n, w.id, fate, read)
		}
	}
	req := &kmsg.OffsetFetchRequest{Group: w.id, RequireStable: true, Topics: []kmsg.OffsetFetchRequestTopic{{Topic: "numbers", Partitions: []int32{0}}}}
	resp, err := req.RequestWith(w.ctx(), w.client())
	check(w.t, err)
	if row := resp.Topics[0].Partitions[0]; row.ErrorCode != 0 || row.Offset != int64(first[len(first)-1]) {
		w.t.Errorf("the last commit of %s is %d, but its group has %+v", w.id, first[len(first)-1], row)
	}
}
