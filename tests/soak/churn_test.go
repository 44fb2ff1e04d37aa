//go:build faults

package soak

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

const (
	cycleEvery = 400 * time.Millisecond
	// standing outlives the cycles, so that what they leave in its partitions doesn't go with a deletion.
	standing = "standing"
)

// A churn makes and drops a topic, two groups, a transactional id and some twenty connections in each cycle. No name returns.
type churn struct {
	addrs  []string
	admin  *kadm.Client
	cycles int
}

func newChurn(t *testing.T, bootstrap string) *churn {
	fixture.CreateTopic(t, bootstrap, standing, 3, 3)
	return &churn{addrs: strings.Split(bootstrap, ","), admin: fixture.Admin(t, bootstrap)}
}

func (c *churn) runFor(t *testing.T, period time.Duration) {
	pace := time.NewTicker(cycleEvery)
	defer pace.Stop()
	for end := time.Now().Add(period); time.Now().Before(end); <-pace.C {
		c.cycles++
		ctx, cancel := context.WithTimeout(t.Context(), fixture.Patience)
		err := c.cycle(ctx, fmt.Sprint("cycle-", c.cycles))
		cancel()
		if err != nil {
			t.Fatalf("cycle %d: %v", c.cycles, err)
		}
	}
}

func (c *churn) cycle(ctx context.Context, name string) error {
	policy := []string{"delete", "compact"}[c.cycles%2]
	if _, err := c.admin.CreateTopic(ctx, 2, 3, map[string]*string{"cleanup.policy": &policy}, name); err != nil {
		return err
	}
	for _, step := range []func(context.Context, string) error{c.write, c.read, c.hangUp} {
		if err := step(ctx, name); err != nil {
			return err
		}
	}
	_, err := c.admin.DeleteTopic(ctx, name)
	return err
}

func (c *churn) client(name string, options ...kgo.Opt) (*kgo.Client, error) {
	return kgo.NewClient(append(options, kgo.SeedBrokers(c.addrs...), kgo.ClientID(name), kgo.MetadataMinAge(20*time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }), kgo.RequestRetries(5000), kgo.RetryTimeout(fixture.Patience))...)
}

// write commits one transaction and aborts another.
func (c *churn) write(ctx context.Context, name string) error {
	producer, err := c.client(name, kgo.TransactionalID(name), kgo.TransactionTimeout(fixture.Patience), kgo.UnknownTopicRetries(-1), kgo.ProducerLinger(0))
	if err != nil {
		return err
	}
	defer producer.Close()
	for _, outcome := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort} {
		if err := producer.BeginTransaction(); err != nil {
			return err
		}
		written := producer.ProduceSync(ctx, &kgo.Record{Topic: name, Key: []byte(name)}, &kgo.Record{Topic: standing, Key: []byte(name)})
		if err := errors.Join(written.FirstErr(), producer.EndTransaction(ctx, outcome)); err != nil {
			return err
		}
	}
	return nil
}

// read has one group that is deleted, and one that goes with the topic of its only offset.
func (c *churn) read(ctx context.Context, name string) error {
	consumer, err := c.client(name, kgo.ConsumerGroup(name), kgo.ConsumeTopics(name), kgo.DisableAutoCommit(), kgo.FetchIsolationLevel(kgo.ReadCommitted()))
	if err != nil {
		return err
	}
	err = errors.Join(consumer.PollFetches(ctx).Err(), consumer.CommitUncommittedOffsets(ctx))
	consumer.Close()
	if err != nil {
		return err
	}
	var offsets kadm.Offsets
	offsets.AddOffset(name, 0, 1, -1)
	if err := c.admin.CommitAllOffsets(ctx, name+"-left", offsets); err != nil {
		return err
	}
	_, err = c.admin.DeleteGroup(ctx, name)
	return err
}

// hangUp leaves each broker three times: in silence, in the middle of a request, and with a fetch that would wait for an hour.
func (c *churn) hangUp(ctx context.Context, name string) error {
	partition := kmsg.NewFetchRequestTopicPartition()
	partition.PartitionMaxBytes = 1
	fetch := kmsg.NewPtrFetchRequest()
	fetch.Version, fetch.MaxWaitMillis, fetch.MinBytes = 12, int32(time.Hour.Milliseconds()), 1<<20
	fetch.Topics = []kmsg.FetchRequestTopic{{Topic: standing, Partitions: []kmsg.FetchRequestTopicPartition{partition}}}
	request := kmsg.NewRequestFormatter(kmsg.FormatterClientID(name)).AppendRequest(nil, fetch, 1)
	for _, addr := range c.addrs {
		for _, sent := range [][]byte{nil, request[:len(request)/2], request} {
			conn, err := new(net.Dialer).DialContext(ctx, "tcp", addr)
			if err != nil {
				return err
			}
			_, err = conn.Write(sent)
			if err := errors.Join(err, conn.Close()); err != nil {
				return err
			}
		}
	}
	return nil
}

// awaitRest waits until all that the cycles made is gone.
func (c *churn) awaitRest(t *testing.T) {
	ctx := fixture.Context(t)
	fixture.Eventually(t, func() error {
		topics, topicsErr := c.admin.ListTopics(ctx)
		groups, groupsErr := c.admin.ListGroups(ctx)
		ids, idsErr := c.admin.ListTransactions(ctx, nil, nil)
		if err := errors.Join(topicsErr, groupsErr, idsErr); err != nil {
			return err
		}
		if len(topics) > 1 || len(groups) > 0 || len(ids) > 0 {
			return fmt.Errorf("topics %v, groups %v and transactional ids %v remain", topics.Names(), groups.Groups(), ids.TransactionalIDs())
		}
		return nil
	})
}
