//go:build faults

package faults

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/faults/history"
)

const pollWait = 100 * time.Millisecond

// A slot is a group's offset in a partition, or with no group, the setting that a load counts up.
type slot struct {
	group     string
	partition history.Partition
}

func (s slot) String() string { return fmt.Sprintf("group %q in %v", s.group, s.partition) }

// freshSlot returns an owner's nth. A commit that is lost would go unseen if the next one replaced it.
func (l *load) freshSlot(owner string, n int) slot {
	partitions := l.partitions()
	return slot{fmt.Sprint(owner, "-", n/len(partitions)), partitions[n%len(partitions)]}
}

// commit records an attempt to set some slots.
func (l *load) commit(transaction string, values map[slot]int64, attempt func() error) error {
	var began int64
	l.with(func() {
		l.clock++
		began = l.clock
	})
	err := attempt()
	l.with(func() {
		l.clock++
		for s, value := range values {
			commit := history.Commit{Slot: s.String(), Value: value, Transaction: transaction, Began: began, Ended: l.clock}
			if err == nil {
				commit.Outcome = history.Acknowledged
			}
			l.slots[s], l.history.Commits = true, append(l.history.Commits, commit)
		}
	})
	return err
}

// reading are the options of a client that reads all committed records, and never skips or goes back by itself.
func (l *load) reading() []kgo.Opt {
	return []kgo.Opt{
		kgo.ConsumeTopics(l.topics()...), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(250 * time.Millisecond),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
	}
}

// poll records what a reader gets. A log that ends before what was read from it fails the test.
func (l *load) poll(client *kgo.Client, reader func() string) (records []*kgo.Record, err error) {
	ctx, cancel := context.WithTimeout(l.ctx, pollWait)
	defer cancel()
	fetches := client.PollFetches(ctx)
	fetches.EachError(func(topic string, partition int32, fetchErr error) {
		err = fmt.Errorf("%s in %s-%d: %w", reader(), topic, partition, fetchErr)
		if _, lost := errors.AsType[*kgo.ErrDataLoss](err); lost || errors.Is(err, kerr.OffsetOutOfRange) || errors.Is(err, kerr.CorruptMessage) {
			l.raise(err)
		}
	})
	if records = fetches.Records(); len(records) == 0 {
		return nil, errors.Join(errIdle, err)
	}
	l.with(func() {
		for _, r := range records {
			l.history.Polls[reader()] = append(l.history.Polls[reader()], decode(r))
		}
		l.tally[polls] += len(records)
	})
	return records, nil
}

func (l *load) reader(name string) step {
	client := l.lasting(l.reading()...)
	return func(*rand.Rand) error {
		_, err := l.poll(client, func() string { return name })
		return err
	}
}

// member commits what it has polled before it lets its group rebalance. Each assignment counts as another reader.
func (l *load) member(name string) step {
	group := "members-" + l.name
	var assignments atomic.Int64
	client := l.lasting(append(l.reading(),
		kgo.ConsumerGroup(group), kgo.Balancers(kgo.RoundRobinBalancer()), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.SessionTimeout(*session*2), kgo.RebalanceTimeout(*session*2), kgo.HeartbeatInterval(*session/4),
		kgo.OnOffsetsFetched(func(context.Context, *kgo.Client, *kmsg.OffsetFetchResponse) error {
			assignments.Add(1)
			return nil
		}),
	)...)
	return func(dice *rand.Rand) error {
		defer client.AllowRebalance()
		records, err := l.poll(client, func() string { return fmt.Sprint(name, ".", assignments.Load()) })
		if err != nil {
			return err
		}
		offsets := map[slot]int64{}
		for _, r := range records {
			offsets[slot{group, partitionOf(r.Topic, r.Partition)}] = r.Offset + 1
		}
		if err := l.commit("", offsets, func() error { return client.CommitRecords(l.ctx, records...) }); err != nil {
			return err
		}
		l.did(groupCommits)
		if dice.IntN(50) == 0 {
			client.ForceRebalance()
		}
		return nil
	}
}

// committer sets each of its slots twice, and then leaves it.
func (l *load) committer(name string) step {
	admin, count := kadm.NewClient(l.lasting()), 0
	return func(*rand.Rand) error {
		count++
		s := l.freshSlot(name, count/2)
		var offsets kadm.Offsets
		offsets.AddOffset(s.partition.Topic, s.partition.Index, int64(count), -1)
		err := l.commit("", map[slot]int64{s: int64(count)}, func() error { return admin.CommitAllOffsets(l.ctx, s.group, offsets) })
		if err == nil {
			l.did(lastingCommits)
		}
		return err
	}
}
