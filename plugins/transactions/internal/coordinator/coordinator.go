// Package coordinator drives the transactions of the __transaction_state partitions that a broker leads.
//
// Each partition is a shard, which holds what its log says up to the very end. An event is decided and appended under
// the shard's lock. Its answer, like a marker, waits outside the lock until the id's latest record is durable.
// So a write that is slow or in doubt needs no state of its own: a retry finds it, and waits for it again.
// Errors are Kafka's, from package kerr.
package coordinator

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

const (
	// requestWait bounds all that one request waits for.
	requestWait = 5 * time.Second
	// endWait is how long a request waits for the markers of the previous transaction, which mostly take
	// a millisecond, before it is told CONCURRENT_TRANSACTIONS and its client backs off for twenty or more.
	endWait = time.Second
)

// A Broker is what a coordinator needs of a kernel.Host.
type Broker interface {
	statetopic.Broker
	NextProducerID(ctx context.Context) (int64, error)
}

// SendMarkers makes one attempt to end a transaction in its partitions. It returns an error for each, or nil where
// the marker is durable.
type SendMarkers func(ctx context.Context, p txn.Producer, m batch.Marker, partitions []storage.TopicPartition) []error

// A Coordinator serves the transactional ids of one broker. Its methods are safe for concurrent use.
type Coordinator struct {
	broker      Broker
	settings    func() Settings
	sendMarkers SendMarkers
	loader      *statetopic.Loader
	shards      statetopic.Shards[*shard]
	warner      statetopic.Warner
	// bytes estimates the memory of all shards.
	bytes atomic.Int64
}

// New returns a coordinator without shards. It calls settings on the path of requests.
func New(broker Broker, settings func() Settings, send SendMarkers) *Coordinator {
	loader := statetopic.NewLoader(broker, "transactions", skipDamage.Name(), func() bool { return settings().SkipDamage })
	return &Coordinator{broker: broker, settings: settings, sendMarkers: send, loader: loader}
}

// Elected starts to load a partition's transactions. It does not block.
func (c *Coordinator) Elected(leader partition.Leader) {
	c.shards.Start(leader.ID().Partition, &shard{Coordinator: c, Term: statetopic.NewTerm(leader)})
}

func (c *Coordinator) shardOf(id string) (*shard, error) {
	if id == "" || len(id) > txn.MaxIDBytes {
		return nil, kerr.InvalidRequest
	}
	return c.shards.Of(c.broker.Image().Topic(txn.Topic), id)
}

// Init returns the id's new producer: see [txn.Txn.Init].
func (c *Coordinator) Init(ctx context.Context, id string, claim txn.Producer, timeout time.Duration) (txn.Producer, error) {
	if id != "" && (timeout <= 0 || timeout > c.settings().MaxTimeout) {
		return txn.Nobody, kerr.InvalidTransactionTimeout
	}
	ctx, cancel := context.WithTimeout(ctx, requestWait)
	defer cancel()
	for unused := int64(txn.NoID); ; {
		t, err := c.apply(ctx, id, func(t txn.Txn, now time.Time) (*txn.Txn, error) { return t.Init(now, claim, timeout, unused) })
		if err == nil {
			return t.Producer, nil
		}
		if !errors.Is(err, txn.ErrNeedsID) {
			return txn.Nobody, err
		}
		if unused, err = c.broker.NextProducerID(ctx); err != nil {
			return txn.Nobody, kerr.CoordinatorLoadInProgress
		}
	}
}

// Add puts partitions into a transaction: see [txn.Txn.Add].
func (c *Coordinator) Add(ctx context.Context, id string, p txn.Producer, partitions []storage.TopicPartition) error {
	_, err := c.apply(ctx, id, func(t txn.Txn, now time.Time) (*txn.Txn, error) { return t.Add(now, p, partitions) })
	return err
}

// End returns once the outcome is durable. The markers follow.
func (c *Coordinator) End(ctx context.Context, id string, p txn.Producer, commit bool) error {
	_, err := c.apply(ctx, id, func(t txn.Txn, now time.Time) (*txn.Txn, error) { return t.End(now, p, commit) })
	return err
}

// Lookup returns an id's state once that is durable. It may be [txn.Unknown].
func (c *Coordinator) Lookup(ctx context.Context, id string) (txn.Txn, error) {
	return c.apply(ctx, id, func(txn.Txn, time.Time) (*txn.Txn, error) { return nil, nil })
}

// Peek is Lookup for a caller that cannot wait. Where that would wait or fail, Peek returns [txn.Unknown].
func (c *Coordinator) Peek(id string) txn.Txn {
	t := txn.Unknown()
	if s, err := c.shardOf(id); err == nil {
		_ = s.Locked(func() error {
			if e := s.entries[id]; e != nil && e.durable {
				t = e.Txn
			}
			return nil
		})
	}
	return t
}

// List returns the states of the broker's ids. It fails rather than leave out those of a shard that isn't loaded.
func (c *Coordinator) List(ctx context.Context, wanted func(txn.Txn) bool) (map[string]txn.Txn, error) {
	ctx, cancel := context.WithTimeout(ctx, statetopic.LoadWait)
	defer cancel()
	states := map[string]txn.Txn{}
	for _, s := range c.shards.All() {
		s.AwaitLoad(ctx)
		err := s.Locked(func() error {
			for id, e := range s.entries {
				if wanted(e.Txn) {
					states[id] = e.Txn
				}
			}
			return nil
		})
		if err != nil && !errors.Is(err, kerr.NotCoordinator) {
			return nil, err
		}
	}
	return states, nil
}

// An event is a method of [txn.Txn], with its arguments.
type event func(t txn.Txn, now time.Time) (next *txn.Txn, answer error)

// apply returns an event's answer, and the state after it, once that is durable.
func (c *Coordinator) apply(ctx context.Context, id string, happen event) (txn.Txn, error) {
	s, err := c.shardOf(id)
	if err != nil {
		return txn.Unknown(), err
	}
	ctx, cancel := context.WithTimeout(ctx, requestWait)
	defer cancel()
	s.AwaitLoad(ctx)
	for {
		var e entry
		var answer error
		err := s.Locked(func() (err error) {
			var next *txn.Txn
			if next, answer = happen(s.entry(id).Txn, c.broker.Now()); next != nil {
				err = s.store(id, *next)
			}
			e = s.entry(id)
			return err
		})
		if err == nil {
			err = s.awaitDurable(ctx, id, e)
		}
		if err != nil {
			return txn.Unknown(), err
		}
		if !errors.Is(answer, kerr.ConcurrentTransactions) {
			return e.Txn, answer
		}
		select {
		case <-e.ended:
		case <-s.Leader.Done():
		case <-time.After(endWait):
			return e.Txn, answer
		case <-ctx.Done():
			return e.Txn, answer
		}
	}
}

func (c *Coordinator) warn(message string, args ...any) {
	c.warner.Warn(c.broker.Logger(), message, args...)
}
