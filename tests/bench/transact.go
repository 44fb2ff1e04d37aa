package main

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	transactionPartitions = 6
	// transactionRecords each go to a partition of their own.
	transactionRecords = 2
)

// transact has each of so many producers commit small transactions, one after the other. They are whole clients,
// which speak the newest transaction protocol that a broker offers. They retry at once: by default a single refusal
// would cost seconds, and the figure would be the client's.
func transact(producers int) load {
	return func(ctx context.Context, t *trial) (round, error) {
		tp, err := t.createTopic(ctx, transactionPartitions)
		if err != nil {
			return round{}, err
		}
		all, clients := make([]*transactor, producers), make([]client, producers)
		for i := range all {
			client, err := kgo.NewClient(kgo.SeedBrokers(tp.anyAddr()), kgo.TransactionalID(fmt.Sprint(tp.name, "-", i)), kgo.DefaultProduceTopic(tp.name),
				kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(kgo.NoCompression()),
				kgo.MetadataMinAge(10*time.Millisecond), kgo.RetryBackoffFn(func(int) time.Duration { return time.Millisecond }))
			if err != nil {
				return round{}, err
			}
			defer client.Close()
			p := &transactor{Client: client, first: int32(i * transactionRecords)}
			if err := p.commit(ctx); err != nil { // This one waits for the state topic, and opens the connections.
				return round{}, err
			}
			all[i], clients[i] = p, func(more func() bool) (err error) {
				for err == nil && more() {
					err = p.commit(ctx)
				}
				return err
			}
		}
		r, err := t.drive(clients, math.MaxInt64)
		if err != nil {
			return r, err
		}
		r.unit = "transaction"
		if err := tp.verifyCommitted(ctx, all); err != nil {
			return r, err
		}
		return r, tp.remove(ctx)
	}
}

type transactor struct {
	*kgo.Client
	first     int32
	committed int
}

func (p *transactor) commit(ctx context.Context) error {
	if err := p.BeginTransaction(); err != nil {
		return err
	}
	var records [transactionRecords]*kgo.Record
	for i := range records {
		records[i] = &kgo.Record{Partition: (p.first + int32(i)) % transactionPartitions, Value: make([]byte, 100)}
	}
	if err := p.ProduceSync(ctx, records[:]...).FirstErr(); err != nil {
		return err
	}
	p.committed++
	return p.EndTransaction(ctx, kgo.TryCommit)
}

// verifyCommitted reads the committed records and their markers back, and fails unless each producer has its own.
func (tp *topic) verifyCommitted(ctx context.Context, producers []*transactor) error {
	missing := map[int64]int{}
	for _, p := range producers {
		id, _, err := p.ProducerID(ctx)
		if err != nil {
			return err
		}
		missing[id] = 2 * transactionRecords * p.committed
	}
	reader, err := kgo.NewClient(kgo.SeedBrokers(tp.anyAddr()), kgo.ConsumeTopics(tp.name), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords())
	if err != nil {
		return err
	}
	defer reader.Close()
	for len(missing) > 0 {
		fetches := reader.PollFetches(ctx)
		if err := fetches.Err(); err != nil {
			return fmt.Errorf("read back %d producers' transactions: %w", len(missing), err)
		}
		for record := range fetches.RecordsAll() {
			switch missing[record.ProducerID]--; {
			case missing[record.ProducerID] < 0:
				return fmt.Errorf("producer %d has more records than it committed", record.ProducerID)
			case missing[record.ProducerID] == 0:
				delete(missing, record.ProducerID)
			}
		}
	}
	return nil
}
