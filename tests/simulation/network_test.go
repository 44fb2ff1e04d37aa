package simulation

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/storage"
)

// Mean times.
const (
	latency      = 12 * time.Millisecond
	flakyLatency = 100 * time.Millisecond
	callTimeout  = 300 * time.Millisecond
	lateness     = time.Second
)

var errNoAnswer = errors.New("the simulated network gives no answer")

// network delays, drops and reorders what one run says to the other brokers.
type network struct {
	w      *world
	from   *run
	direct peer.Peers
}

func (n network) Dial(to metadata.Broker) peer.Conn {
	return &conn{network: n, Conn: direct{n.direct.Dial(to)}, to: n.w.node(to.ID)}
}

// direct is a line without faults.
type direct struct{ peer.Conn }

type conn struct {
	network
	peer.Conn
	to *node
	// commands counts those sent.
	commands atomic.Int64
}

func (c *conn) flaky() bool { return c.from.node.flaky.Load()+c.to.flaky.Load() > 0 }

// travel carries one message. One that is lost costs the caller a timeout.
func (c *conn) travel(ctx context.Context, from, to *node) error {
	mean, lost := latency, to.cutFrom[from.ID].Load() > 0
	if c.flaky() {
		mean, lost = flakyLatency, lost || c.w.noise.oneIn(6)
	}
	if lost {
		mean = callTimeout
	}
	if !wake.Sleep(ctx, c.w.noise.about(mean)) || lost {
		return errors.Join(errNoAnswer, context.Cause(ctx))
	}
	return nil
}

// exchange sends a request and brings its reply. Either may be lost.
func exchange[T any](ctx context.Context, c *conn, call func(context.Context, peer.Conn) (T, error)) (lost T, err error) {
	if err := c.travel(ctx, c.from.node, c.to); err != nil {
		return lost, err
	}
	receiver := c.to.run.Load()
	if !c.from.alive() || !receiver.alive() {
		return lost, errNoAnswer
	}
	reply, refusal := call(ctx, c.Conn)
	if !receiver.alive() {
		return lost, errNoAnswer
	}
	if err := c.travel(ctx, c.to, c.from.node); err != nil {
		return lost, err
	}
	return reply, refusal
}

// request is an exchange whose request may also arrive long after its sender has given up on it, or has died.
// It does so only if stillDue.
func request[T any](ctx context.Context, c *conn, stillDue func() bool, call func(context.Context, peer.Conn) (T, error)) (lost T, err error) {
	receiver := c.to.run.Load()
	if !c.flaky() || !c.w.noise.oneIn(4) || !c.from.alive() {
		return exchange(ctx, c, call)
	}
	c.w.tasks.Go(func() {
		if wake.Sleep(c.w.ctx, c.w.noise.about(lateness)) && receiver.ready() && stillDue() {
			_, _ = call(receiver.life, receiver.host.Local()) // Nobody awaits the reply.
		}
	})
	wake.Sleep(ctx, c.w.noise.about(callTimeout))
	return lost, errNoAnswer
}

func always() bool { return true }

// command keeps the order of one controller's commands to one registration: a late one is dropped once the next is
// sent. Kafka's requests have no field by which a broker could tell. Those of other terms and registrations mix freely.
func command[T any](ctx context.Context, c *conn, f *peer.Fence, call func(context.Context, peer.Conn) (T, error)) (T, error) {
	if c.w.bug.fence != nil {
		c.w.bug.fence(f)
	}
	number := c.commands.Add(1)
	return request(ctx, c, func() bool { return c.commands.Load() == number }, call)
}

func (c *conn) LeaderAndISR(ctx context.Context, cmd peer.LeaderAndISR) (peer.Failures, error) {
	return command(ctx, c, &cmd.Fence, func(ctx context.Context, to peer.Conn) (peer.Failures, error) { return to.LeaderAndISR(ctx, cmd) })
}

func (c *conn) UpdateMetadata(ctx context.Context, cmd peer.UpdateMetadata) error {
	_, err := command(ctx, c, &cmd.Fence, func(ctx context.Context, to peer.Conn) (any, error) { return nil, to.UpdateMetadata(ctx, cmd) })
	return err
}

func (c *conn) StopReplica(ctx context.Context, cmd peer.StopReplica) (peer.Failures, error) {
	return command(ctx, c, &cmd.Fence, func(ctx context.Context, to peer.Conn) (peer.Failures, error) { return to.StopReplica(ctx, cmd) })
}

func (c *conn) AlterPartition(ctx context.Context, from peer.Sender, changes []peer.ISRChange) ([]peer.ISRResult, error) {
	return request(ctx, c, always, func(ctx context.Context, to peer.Conn) ([]peer.ISRResult, error) {
		return to.AlterPartition(ctx, from, changes)
	})
}

func (c *conn) ControlledShutdown(ctx context.Context, from peer.Sender) ([]storage.TopicPartition, error) {
	return request(ctx, c, always, func(ctx context.Context, to peer.Conn) ([]storage.TopicPartition, error) {
		return to.ControlledShutdown(ctx, from)
	})
}

func (c *conn) AllocateProducerIDs(ctx context.Context, from peer.Sender) (peer.ProducerIDs, error) {
	return request(ctx, c, always, func(ctx context.Context, to peer.Conn) (peer.ProducerIDs, error) {
		return to.AllocateProducerIDs(ctx, from)
	})
}

func (c *conn) ListOffset(ctx context.Context, r partition.Reader, tp storage.TopicPartition, epoch storage.LeaderEpoch, timestamp int64) (storage.Offset, error) {
	return exchange(ctx, c, func(ctx context.Context, to peer.Conn) (storage.Offset, error) {
		return to.ListOffset(ctx, r, tp, epoch, timestamp)
	})
}

func (c *conn) NewFetchSession(r partition.Reader) partition.FetchSession {
	return &fetchSession{FetchSession: c.Conn.NewFetchSession(r), conn: c, reader: r}
}

type fetchSession struct {
	partition.FetchSession
	conn   *conn
	reader partition.Reader
	moved  []partition.Position // Since the last fetch.
}

func (s *fetchSession) Want(p partition.Position) {
	if lie := s.conn.w.bug.position; lie != nil {
		lie(&p)
	}
	s.moved = append(s.moved, p)
	s.FetchSession.Want(p)
}

func (s *fetchSession) Fetch(ctx context.Context, l partition.Limits) ([]partition.Fetched, error) {
	moved := s.moved
	s.moved = nil
	results, err := request(ctx, s.conn, always, func(ctx context.Context, to peer.Conn) ([]partition.Fetched, error) {
		if _, timely := to.(direct); timely {
			return s.FetchSession.Fetch(ctx, l)
		}
		_ = fetchOnce(ctx, to.NewFetchSession(s.reader), moved...) // It is late, and nobody awaits the reply.
		return nil, nil
	})
	if err != nil {
		s.Close() // The next fetch starts over with all its positions.
	}
	return results, err
}

// fetchOnce returns the first partition's error, and none of the records.
func fetchOnce(ctx context.Context, s partition.FetchSession, positions ...partition.Position) error {
	defer s.Close()
	for _, p := range positions {
		s.Want(p)
	}
	results, err := s.Fetch(ctx, partition.Limits{})
	for _, result := range results {
		result.Records.Release()
	}
	if len(results) > 0 {
		return results[0].Err
	}
	return err
}
