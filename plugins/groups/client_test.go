package groups_test

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
)

const (
	offsetsTopic = "__consumer_offsets"
	patience     = time.Minute
)

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually repeats a check until it returns nil.
func eventually(t testing.TB, attempt func() error) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for err := attempt(); err != nil; err = attempt() {
		if !wake.Sleep(ctx, 10*time.Millisecond) {
			t.Fatal(err)
		}
	}
}

func (c *cluster) client(options ...kgo.Opt) *kgo.Client {
	client, err := kgo.NewClient(append([]kgo.Opt{
		kgo.SeedBrokers(c.addrs()...),
		kgo.MetadataMinAge(10 * time.Millisecond),
		kgo.RetryBackoffFn(func(int) time.Duration { return 20 * time.Millisecond }),
		kgo.RequestRetries(1000),
		kgo.RecordPartitioner(kgo.ManualPartitioner()),
	}, options...)...)
	check(c.t, err)
	c.t.Cleanup(client.CloseAllowingRebalance)
	return client
}

func (c *cluster) topic(name string) (detail kadm.TopicDetail) {
	eventually(c.t, func() error {
		topics, err := c.admin.ListTopicsWithInternal(c.t.Context(), name)
		detail = topics[name]
		return errors.Join(err, detail.Err)
	})
	return detail
}

// createTopic returns once every broker knows the topic, since a coordinator that doesn't would refuse its commits.
func (c *cluster) createTopic(name string, partitions int32) {
	_, err := c.admin.CreateTopic(c.t.Context(), partitions, int16(len(c.brokers)), nil, name)
	check(c.t, err)
	c.await("topic "+name, func(im *metadata.Image) bool { return im.Topic(name) != nil })
}

func (c *cluster) produce(topic string, partitions ...int32) {
	for _, p := range partitions {
		check(c.t, c.producer.ProduceSync(c.t.Context(), &kgo.Record{Topic: topic, Partition: p}).FirstErr())
	}
}

func (c *cluster) commit(group, topic string, offset int64) error {
	return c.admin.CommitAllOffsets(c.t.Context(), group, kadm.Offsets{topic: {0: {Topic: topic, At: offset, LeaderEpoch: -1}}})
}

// committed returns a group's offset in partition 0, or -1.
func (c *cluster) committed(group, topic string) int64 {
	c.t.Helper()
	var offsets kadm.OffsetResponses
	eventually(c.t, func() (err error) {
		if offsets, err = c.admin.FetchOffsets(c.t.Context(), group); err != nil {
			c.admin = kadm.NewClient(c.client()) // For this request, a client never forgets a coordinator that has gone.
		}
		return err
	})
	check(c.t, offsets.Error())
	if o, ok := offsets.Lookup(topic, 0); ok {
		return o.At
	}
	return -1
}

func (c *cluster) wantCommitted(group, topic string, want int64) {
	c.t.Helper()
	if got := c.committed(group, topic); got != want {
		c.t.Fatalf("group %s is at offset %d of %s, want %d", group, got, topic, want)
	}
}

func (c *cluster) awaitGroups(want ...string) {
	c.t.Helper()
	eventually(c.t, func() error {
		listed, err := c.admin.ListGroups(c.t.Context())
		if err == nil && !slices.Equal(listed.Groups(), want) {
			err = fmt.Errorf("the groups are %q, want %q", listed.Groups(), want)
		}
		return err
	})
}

func (c *cluster) setTopic(topic string, settings map[string]string) {
	outcomes, err := c.admin.AlterTopicConfigs(c.t.Context(), edits(settings), topic)
	check(c.t, err)
	check(c.t, outcomes[0].Err)
}

func (c *cluster) setDefaults(settings map[string]string) {
	outcomes, err := c.admin.AlterBrokerConfigs(c.t.Context(), edits(settings))
	check(c.t, err)
	check(c.t, outcomes[0].Err)
}

func edits(settings map[string]string) (list []kadm.AlterConfig) {
	for key, value := range settings {
		list = append(list, kadm.AlterConfig{Name: key, Value: &value})
	}
	return list
}

// A consumer is a real group member that commits what it reads, and notes all that happens to it.
type consumer struct {
	*kgo.Client
	t    testing.TB
	stop func()

	mu       sync.Mutex
	owned    map[int32]bool
	read     []int64
	revoked  int
	failures []error
}

func (c *cluster) consume(group, topic string, options ...kgo.Opt) *consumer {
	m := &consumer{t: c.t, owned: map[int32]bool{}}
	lose := func(_ context.Context, _ *kgo.Client, lost map[string][]int32) {
		m.locked(func() {
			for _, p := range lost[topic] {
				delete(m.owned, p)
				m.revoked++
			}
		})
	}
	m.Client = c.client(append(options,
		kgo.ConsumerGroup(group), kgo.ConsumeTopics(topic), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		kgo.HeartbeatInterval(100*time.Millisecond), kgo.FetchMaxWait(100*time.Millisecond),
		kgo.OnPartitionsRevoked(lose), kgo.OnPartitionsLost(lose),
		kgo.OnPartitionsAssigned(func(_ context.Context, _ *kgo.Client, gained map[string][]int32) {
			m.locked(func() {
				for _, p := range gained[topic] {
					m.owned[p] = true
				}
			})
		}),
	)...)
	ctx, cancel := context.WithCancel(c.t.Context())
	var polling sync.WaitGroup
	polling.Go(func() {
		for ctx.Err() == nil {
			m.poll(ctx)
		}
	})
	m.stop = func() {
		cancel()
		polling.Wait()
		m.Close()
	}
	c.t.Cleanup(m.stop)
	return m
}

func (m *consumer) poll(ctx context.Context) {
	defer m.AllowRebalance()
	fetches := m.PollFetches(ctx)
	err := errors.Join(fetches.Err(), m.CommitUncommittedOffsets(ctx))
	m.locked(func() {
		fetches.EachRecord(func(r *kgo.Record) { m.read = append(m.read, r.Offset) })
		if err != nil && ctx.Err() == nil {
			m.failures = append(m.failures, err)
		}
	})
}

func (m *consumer) locked(f func()) {
	m.mu.Lock()
	defer m.mu.Unlock()
	f()
}

func (m *consumer) awaitOwned(count int) (owned []int32) {
	m.t.Helper()
	eventually(m.t, func() error {
		if m.locked(func() { owned = slices.Sorted(maps.Keys(m.owned)) }); len(owned) != count {
			return fmt.Errorf("the consumer owns %v, want %d partitions", owned, count)
		}
		return nil
	})
	return owned
}

// awaitRead waits until exactly these offsets have been read and committed.
func (m *consumer) awaitRead(want ...int64) {
	m.t.Helper()
	var read []int64
	eventually(m.t, func() error {
		if m.locked(func() { read = slices.Sorted(slices.Values(m.read)) }); len(read) < len(want) {
			return fmt.Errorf("the consumer has read offsets %v, want %v", read, want)
		}
		return nil
	})
	if !slices.Equal(read, want) {
		m.t.Fatalf("the consumer has read offsets %v, want %v", read, want)
	}
}

func (m *consumer) wantUndisturbed() {
	m.t.Helper()
	m.locked(func() {
		if m.revoked > 0 || len(m.failures) > 0 {
			m.t.Errorf("the consumer lost %d partitions, and saw the errors %v", m.revoked, m.failures)
		}
	})
}
