package brokertest

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/storage"
)

var errUnreachable = errors.New("the broker can't be reached")

// Cut has one broker's calls to another fail, or work again. It has no effect on brokers that talk over sockets.
func (c *Cluster) Cut(from, to metadata.BrokerID, cut bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.cut[[2]metadata.BrokerID{from, to}] = cut
}

// network is the module that connects brokers which have no sockets.
type network struct {
	cluster *Cluster
	from    metadata.BrokerID
	run     *run
	wrap    func(peer.Peers) peer.Peers
}

func (network) Manifest() kernel.Manifest { return kernel.Manifest{Name: "network"} }

func (n network) Open(h *kernel.Host) error {
	var peers peer.Peers = n
	if n.wrap != nil {
		peers = n.wrap(n)
	}
	h.SetPeers(peers)
	return nil
}

func (n network) Dial(to metadata.Broker) peer.Conn { return conn{n, to.ID} }

type conn struct {
	network
	to metadata.BrokerID
}

// reach returns nil if the line is down.
func (c conn) reach() *run {
	r := c.cluster.Broker(c.to).current()
	c.cluster.mu.Lock()
	defer c.cluster.mu.Unlock()
	if r == nil || r.alive.Err() != nil || c.run.alive.Err() != nil || c.cluster.cut[[2]metadata.BrokerID{c.from, c.to}] || r.Host().ID() == metadata.NoBroker {
		return nil
	}
	return r
}

// call loses the reply if the line goes down meanwhile.
func call[T any](ctx context.Context, c conn, f func(context.Context, peer.Conn) (T, error)) (lost T, err error) {
	r := c.reach()
	if r == nil {
		return lost, errUnreachable
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.alive, cancel)()
	result, err := f(ctx, r.Host().Local())
	if c.reach() != r {
		return lost, errUnreachable
	}
	return result, err
}

func (c conn) LeaderAndISR(ctx context.Context, cmd peer.LeaderAndISR) (peer.Failures, error) {
	return call(ctx, c, func(ctx context.Context, to peer.Conn) (peer.Failures, error) { return to.LeaderAndISR(ctx, cmd) })
}

func (c conn) UpdateMetadata(ctx context.Context, cmd peer.UpdateMetadata) error {
	_, err := call(ctx, c, func(ctx context.Context, to peer.Conn) (any, error) { return nil, to.UpdateMetadata(ctx, cmd) })
	return err
}

func (c conn) StopReplica(ctx context.Context, cmd peer.StopReplica) (peer.Failures, error) {
	return call(ctx, c, func(ctx context.Context, to peer.Conn) (peer.Failures, error) { return to.StopReplica(ctx, cmd) })
}

func (c conn) AlterPartition(ctx context.Context, from peer.Sender, changes []peer.ISRChange) ([]peer.ISRResult, error) {
	return call(ctx, c, func(ctx context.Context, to peer.Conn) ([]peer.ISRResult, error) {
		return to.AlterPartition(ctx, from, changes)
	})
}

func (c conn) ControlledShutdown(ctx context.Context, from peer.Sender) ([]storage.TopicPartition, error) {
	return call(ctx, c, func(ctx context.Context, to peer.Conn) ([]storage.TopicPartition, error) {
		return to.ControlledShutdown(ctx, from)
	})
}

func (c conn) AllocateProducerIDs(ctx context.Context, from peer.Sender) (peer.ProducerIDs, error) {
	return call(ctx, c, func(ctx context.Context, to peer.Conn) (peer.ProducerIDs, error) {
		return to.AllocateProducerIDs(ctx, from)
	})
}

func (c conn) ListOffset(ctx context.Context, r partition.Reader, tp storage.TopicPartition, epoch storage.LeaderEpoch, timestamp int64) (storage.Offset, error) {
	return call(ctx, c, func(ctx context.Context, to peer.Conn) (storage.Offset, error) {
		return to.ListOffset(ctx, r, tp, epoch, timestamp)
	})
}

func (c conn) NewFetchSession(r partition.Reader) partition.FetchSession {
	return &session{conn: c, reader: r, positions: map[storage.TopicPartition]partition.Position{}}
}

func (conn) Close() {}

// A session outlives the line, and the leader's runs, by starting over with all its positions.
type session struct {
	conn      conn
	reader    partition.Reader
	positions map[storage.TopicPartition]partition.Position
	remote    partition.FetchSession // nil after a failure
	at        peer.Conn
}

func (s *session) Want(p partition.Position) {
	s.positions[p.ID] = p
	if s.remote != nil {
		s.remote.Want(p)
	}
}

func (s *session) Forget(tp storage.TopicPartition) {
	delete(s.positions, tp)
	if s.remote != nil {
		s.remote.Forget(tp)
	}
}

func (s *session) Fetch(ctx context.Context, l partition.Limits) ([]partition.Fetched, error) {
	results, err := call(ctx, s.conn, func(ctx context.Context, to peer.Conn) ([]partition.Fetched, error) {
		if s.remote == nil || s.at != to {
			s.Close()
			s.remote, s.at = to.NewFetchSession(s.reader), to
			for _, tp := range slices.SortedFunc(maps.Keys(s.positions), storage.TopicPartition.Compare) {
				s.remote.Want(s.positions[tp])
			}
		}
		results, err := s.remote.Fetch(ctx, l)
		for i := range results {
			records, errRead := results[i].Records.AppendTo(nil)
			results[i].Records.Release()
			results[i].Records, err = storage.RegionOf(records), errors.Join(err, errRead)
		}
		return results, err
	})
	if err != nil {
		s.Close()
	}
	return results, err
}

func (s *session) Close() {
	if s.remote != nil {
		s.remote.Close()
		s.remote = nil
	}
}
