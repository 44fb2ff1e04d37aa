//go:build faults

package faults

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/faults/history"
)

const (
	keysPerPartition = 12
	// maxUnanswered bounds the records that a producer has sent and not heard of.
	maxUnanswered = 1000
)

var producing = []kgo.Opt{
	kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.UnknownTopicRetries(-1), kgo.StopProducerOnDataLossDetected(),
	kgo.ProducerLinger(0), kgo.ProduceRequestTimeout(time.Second),
	kgo.ProducerBatchMaxBytes(1500), // A batch must fit the smallest segment.
}

// send writes a record that names itself to some partition. An error leaves its outcome unknown, since the client retries.
func (l *load) send(client *kgo.Client, dice *rand.Rand, producer, transaction string, done func(error)) {
	partitions := l.partitions()
	w := history.Write{Producer: producer, Transaction: transaction}
	w.Partition, w.Offset = partitions[dice.IntN(len(partitions))], history.None
	if w.Partition.Compacted {
		// Some keys are rare, so that their values and tombstones grow old.
		w.Key, w.Tombstone = fmt.Sprint("key-", dice.IntN(keysPerPartition<<(3*dice.IntN(2)))), dice.IntN(5) == 0
	}
	var index int
	l.with(func() {
		index = len(l.history.Writes)
		w.ID = fmt.Sprint(producer, "/", index)
		l.history.Writes = append(l.history.Writes, w)
	})
	client.Produce(l.ctx, encode(w.Record), func(r *kgo.Record, err error) {
		if err == nil {
			l.with(func() {
				l.history.Writes[index].Offset, l.history.Writes[index].Outcome = r.Offset, history.Acknowledged
				l.acknowledged[w.Partition] = time.Now()
			})
		}
		done(err)
	})
}

func encode(r history.Record) *kgo.Record {
	record := &kgo.Record{Topic: r.Partition.Topic, Partition: r.Partition.Index, Key: []byte(r.Key), Value: []byte(r.ID)}
	if r.Tombstone {
		record.Value, record.Headers = nil, []kgo.RecordHeader{{Key: r.ID}}
	}
	return record
}

func decode(r *kgo.Record) history.Record {
	record := history.Record{Partition: partitionOf(r.Topic, r.Partition), Offset: r.Offset, ID: string(r.Value), Key: string(r.Key)}
	if r.Value == nil && len(r.Headers) == 1 {
		record.ID, record.Tombstone = r.Headers[0].Key, true
	}
	return record
}

// producer is idempotent, and doesn't wait for answers. No fault may make one of its writes fail.
func (l *load) producer(name string, log kgo.Opt) step {
	client := l.lasting(append([]kgo.Opt{log}, producing...)...)
	return func(dice *rand.Rand) error {
		if client.BufferedProduceRecords() >= maxUnanswered {
			return errors.New("too many writes are unanswered")
		}
		for range 1 + dice.IntN(3) {
			l.with(func() { l.busy[name]++ })
			l.send(client, dice, name, "", func(err error) {
				if err != nil {
					l.raise(fmt.Errorf("a write of %s failed: %w", name, err))
				}
				l.with(func() { l.busy[name]-- })
				l.did(idempotentWrites)
			})
		}
		return nil
	}
}

// A transactionalID is used by one client after another. Each fences the last, and aborts what that left open.
type transactionalID struct {
	*load
	name    string
	timeout time.Duration

	client              *kgo.Client
	lives, transactions int
}

func (id *transactionalID) drop() {
	if id.client != nil {
		id.client.Close()
		id.client = nil
	}
}

func (id *transactionalID) renew() error {
	id.drop()
	id.lives++
	id.client = id.load.client(append([]kgo.Opt{kgo.TransactionalID(id.name), kgo.TransactionTimeout(id.timeout)}, producing...)...)
	_, _, err := id.client.ProducerID(id.ctx)
	if err != nil {
		id.drop()
	}
	return err
}

// fill begins a transaction, and gives it some records and an offset that no other will overwrite.
func (id *transactionalID) fill(dice *rand.Rand) (transaction string, err error) {
	if id.client == nil {
		if err := id.renew(); err != nil {
			return "", err
		}
	}
	id.transactions++
	transaction = fmt.Sprint(id.name, "#", id.transactions)
	id.decide(transaction, history.Failed)
	if err := id.client.BeginTransaction(); err != nil {
		return "", err
	}
	answers := make(chan error, 1+dice.IntN(4))
	for range cap(answers) {
		id.send(id.client, dice, fmt.Sprint(id.name, ".", id.lives), transaction, func(err error) { answers <- err })
	}
	for range cap(answers) {
		select {
		case answer := <-answers:
			err = errors.Join(err, answer)
		case <-id.ctx.Done():
			return "", id.ctx.Err()
		}
	}
	if err != nil {
		return "", err
	}
	s, offset := id.freshSlot(id.name, id.transactions), int64(id.transactions)
	return transaction, id.commit(transaction, map[slot]int64{s: offset}, func() error { return id.sendOffset(s, offset) })
}

func (id *transactionalID) sendOffset(s slot, offset int64) error {
	producer, epoch, err := id.client.ProducerID(id.ctx)
	if err != nil {
		return err
	}
	added, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: id.name, ProducerID: producer, ProducerEpoch: epoch, Group: s.group}).RequestWith(id.ctx, id.client)
	if err == nil {
		err = kerr.ErrorForCode(added.ErrorCode)
	}
	if err != nil {
		return err
	}
	partition := kmsg.NewTxnOffsetCommitRequestTopicPartition()
	partition.Partition, partition.Offset = s.partition.Index, offset
	request := kmsg.NewPtrTxnOffsetCommitRequest()
	request.TransactionalID, request.ProducerID, request.ProducerEpoch, request.Group = id.name, producer, epoch, s.group
	request.Topics = []kmsg.TxnOffsetCommitRequestTopic{{Topic: s.partition.Topic, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{partition}}}
	stored, err := request.RequestWith(id.ctx, id.client)
	if err != nil {
		return err
	}
	return kerr.ErrorForCode(stored.Topics[0].Partitions[0].ErrorCode)
}

func (l *load) decide(transaction string, outcome history.Outcome) {
	l.with(func() { l.history.Transactions[transaction] = outcome })
}

// transactor commits most of its transactions, aborts some, and crashes in a few. Their timeout is never reached.
func (l *load) transactor(name string) step {
	id := &transactionalID{load: l, name: name, timeout: 10 * time.Minute}
	l.closers = append(l.closers, id.drop)
	transact := func(dice *rand.Rand) error {
		transaction, err := id.fill(dice)
		switch roll := dice.IntN(20); {
		case err != nil:
			return err
		case roll == 0:
			return id.renew()
		case roll < 5:
			l.did(aborts)
			return id.client.EndTransaction(l.ctx, kgo.TryAbort)
		}
		l.decide(transaction, history.Unknown)
		if err := id.client.EndTransaction(l.ctx, kgo.TryCommit); err != nil {
			return err
		}
		l.decide(transaction, history.Acknowledged)
		l.did(commits)
		return nil
	}
	return func(dice *rand.Rand) error {
		err := transact(dice)
		if err != nil {
			l.noteRefusal(name, err)
			for id.renew() != nil && l.ctx.Err() == nil {
				time.Sleep(maxPause)
			}
		}
		return err
	}
}

// deserter leaves each transaction to its timeout, under an id that nobody takes up until it is long over.
func (l *load) deserter(name string) step {
	const ids = 8
	var turns [ids]*transactionalID
	for i := range turns {
		turns[i] = &transactionalID{load: l, name: fmt.Sprint(name, "-", i), timeout: *session / 5}
	}
	turn := 0
	return func(dice *rand.Rand) error {
		id := turns[turn%ids]
		turn++
		defer id.drop()
		_, err := id.fill(dice)
		// On a slow machine the timeout comes before the transaction is filled.
		if err != nil && !errors.Is(err, kerr.ProducerFenced) && !errors.Is(err, kerr.InvalidProducerEpoch) {
			return err
		}
		l.did(desertions)
		return nil
	}
}

// noteRefusal raises the errors that would mean that a coordinator or a leader has forgotten a producer.
func (l *load) noteRefusal(name string, err error) {
	if *trace {
		fmt.Println(time.Now().Format("15:04:05.000"), l.addrs[0], name, err)
	}
	for _, forgotten := range []error{kerr.OutOfOrderSequenceNumber, kerr.UnknownProducerID, kerr.InvalidProducerIDMapping} {
		if errors.Is(err, forgotten) {
			l.raise(fmt.Errorf("%s was told: %w", name, err))
		}
	}
}
