// Package courier carries markers and verifications to other brokers, as Kafka 3.9's requests.
//
// An errand leaves at once unless its broker has many requests on their way. Those that gather meanwhile share the next.
package courier

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

const (
	// maxInFlight is how many requests of one kind a broker is sent at once. One is not enough: it may wait for a slow partition.
	maxInFlight = 4
	// maxRequestBytes bounds a request, unless its only errand is larger.
	maxRequestBytes = 256 << 10
	// requestTimeout lies well above what the other end may wait, so that a request is seldom given up while it can still act.
	requestTimeout = 30 * time.Second
	// patience is how long a request waits before it also ends with its broker's registration.
	patience = time.Second
)

var errUnanswered = errors.New("the broker's answer leaves the partition out")

// A Link is what a courier needs of an api.Link.
type Link interface {
	Send(ctx context.Context, to metadata.BrokerID, req kmsg.Request) (kmsg.Response, error)
}

// AwaitImage is that method of a kernel.Host.
type AwaitImage func(ctx context.Context, done func(*metadata.Image) bool) error

// A Courier is safe for concurrent use. Its queues hold one errand for each caller that waits.
type Courier struct {
	link       Link
	awaitImage AwaitImage
	ctx        context.Context
	cancel     context.CancelFunc
	tasks      sync.WaitGroup

	mu    sync.Mutex
	lanes map[route]*lane
}

type route struct {
	to  metadata.BrokerID
	api kmsg.Key
}

type lane struct {
	queue    []*Errand
	inFlight int
}

// An Errand is one transaction's part of a request.
type Errand struct {
	ctx             context.Context
	transactionalID string       // of a verification
	marker          batch.Marker // of a marker
	producer        txn.Producer
	partitions      []storage.TopicPartition

	done chan struct{}
	// err is for the partitions that have no outcome of their own.
	err      error
	outcomes map[storage.TopicPartition]error
}

// New returns a courier, which must be closed.
func New(link Link, awaitImage AwaitImage) *Courier {
	c := &Courier{link: link, awaitImage: awaitImage, lanes: map[route]*lane{}}
	c.ctx, c.cancel = context.WithCancel(context.Background())
	return c
}

// Close fails the errands on their way, and all later ones.
func (c *Courier) Close() {
	c.mu.Lock()
	c.cancel()
	c.mu.Unlock()
	c.tasks.Wait()
}

// Mark has a broker end a transaction in partitions that it leads. It does not block. If ctx ends first, nothing is sent.
func (c *Courier) Mark(ctx context.Context, to metadata.BrokerID, p txn.Producer, m batch.Marker, partitions []storage.TopicPartition) *Errand {
	return c.post(route{to, kmsg.WriteTxnMarkers}, &Errand{ctx: ctx, producer: p, marker: m, partitions: partitions})
}

// Verify asks a coordinator whether a transaction is open and includes the partitions. It does not block.
func (c *Courier) Verify(ctx context.Context, to metadata.BrokerID, id string, p txn.Producer, partitions []storage.TopicPartition) *Errand {
	return c.post(route{to, kmsg.AddPartitionsToTxn}, &Errand{ctx: ctx, transactionalID: id, producer: p, partitions: partitions})
}

// Outcome waits for one partition's answer, or for the end of the errand's context.
func (e *Errand) Outcome(tp storage.TopicPartition) error {
	select {
	case <-e.done:
	case <-e.ctx.Done():
		return context.Cause(e.ctx)
	}
	if err, answered := e.outcomes[tp]; answered {
		return err
	}
	return e.err
}

func (c *Courier) post(r route, e *Errand) *Errand {
	e.done, e.outcomes = make(chan struct{}), map[storage.TopicPartition]error{}
	c.mu.Lock()
	defer c.mu.Unlock()
	if e.err = c.ctx.Err(); e.err != nil {
		close(e.done)
		return e
	}
	l := c.lanes[r]
	if l == nil {
		l = &lane{}
		c.lanes[r] = l
	}
	l.queue = append(l.queue, e)
	if l.inFlight < maxInFlight {
		l.inFlight++
		c.tasks.Go(func() {
			for errands := c.take(l); len(errands) > 0; errands = c.take(l) {
				c.deliver(r, errands)
			}
		})
	}
	return e
}

// take returns the errands of the next request. With none, the caller no longer counts as in flight.
func (c *Courier) take(l *lane) (errands []*Errand) {
	c.mu.Lock()
	defer c.mu.Unlock()
	bytes, taken := 0, map[errandKey]bool{}
	l.queue = slices.DeleteFunc(l.queue, func(e *Errand) bool {
		if e.ctx.Err() != nil {
			return true
		}
		if taken[e.key()] || len(errands) > 0 && bytes+e.bytes() > maxRequestBytes {
			return false
		}
		errands, bytes, taken[e.key()] = append(errands, e), bytes+e.bytes(), true
		return true
	})
	if len(errands) == 0 {
		l.inFlight--
	}
	return errands
}

// errandKey is how an answer names its errand, so a request may have each only once.
type errandKey struct {
	transactionalID string
	producerID      int64
}

func (e *Errand) key() errandKey {
	if e.transactionalID != "" {
		return errandKey{transactionalID: e.transactionalID}
	}
	return errandKey{producerID: e.producer.ID}
}

// bytes is at least what the errand takes in a request.
func (e *Errand) bytes() int {
	bytes := 32 + len(e.transactionalID)
	for _, tp := range e.partitions {
		bytes += 16 + len(tp.Topic)
	}
	return bytes
}

func (c *Courier) deliver(r route, errands []*Errand) {
	ctx, cancel := context.WithTimeout(c.ctx, requestTimeout)
	defer cancel()
	// A frozen broker keeps its sockets open, while others take over its partitions.
	defer time.AfterFunc(patience, func() {
		_ = c.awaitImage(ctx, func(im *metadata.Image) bool { _, live := im.Broker(r.to); return !live })
		cancel()
	}).Stop()
	exchange := c.sendVerifications
	if r.api == kmsg.WriteTxnMarkers {
		exchange = c.sendMarkers
	}
	byKey := make(map[errandKey]*Errand, len(errands))
	for _, e := range errands {
		byKey[e.key()] = e
	}
	err := exchange(ctx, r.to, errands, func(key errandKey, tp storage.TopicPartition, outcome error) {
		if e := byKey[key]; e != nil {
			e.outcomes[tp] = outcome
		}
	})
	if err == nil {
		err = errUnanswered
	}
	for _, e := range errands {
		e.err = err
		close(e.done)
	}
}
