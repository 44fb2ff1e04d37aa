package coordinator

import (
	"context"
	"errors"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// quietFailures is how long markers may fail, as they do during any failover, before that is logged.
const quietFailures = 10 * time.Second

// finishIfEnding needs the lock. Each transaction that is ending has one goroutine, which alone changes its state.
func (s *shard) finishIfEnding(id string, e *entry) {
	if e.Ending() {
		e.ended = make(chan struct{})
		decided := *e
		s.shards.Tasks.Go(func() { s.finish(id, decided) })
	}
}

// finish carries a decided transaction through. It gives up only with the leadership, and then the next one goes on.
func (s *shard) finish(id string, e entry) {
	if !s.persist(func() bool { return s.awaitDurable(s.Ctx, id, e) == nil }) {
		return
	}
	left, began := e.Partitions, time.Now()
	marked := s.persist(func() bool {
		var err error
		if left, err = s.mark(id, e.Txn, left); err != nil && time.Since(began) > quietFailures {
			s.warn("a transaction cannot end until a partition takes its marker; trying again", "transactional.id", id, "partition", left[0], "err", err)
		}
		return len(left) == 0
	})
	if marked {
		s.persist(func() bool { return s.Locked(func() error { return s.store(id, *e.Complete(s.broker.Now())) }) == nil })
	}
}

// persist tries until it succeeds, which it reports, or the leadership is over. A new image cuts a pause short.
func (s *shard) persist(try func() (done bool)) bool {
	for backoff := (wake.Backoff{}); s.Ctx.Err() == nil && !s.Deposed(); {
		seen := s.broker.Image()
		if try() {
			return true
		}
		pause, cancel := context.WithTimeout(s.Ctx, backoff.Next())
		_ = s.broker.AwaitImage(pause, func(im *metadata.Image) bool { return im != seen })
		cancel()
	}
	return false
}

// mark sends markers, and returns the partitions that still lack theirs, with the reason of the first.
//
// The coordinator's epoch is the leader's of the moment. A partition that has seen a higher one refuses the marker,
// and goes on refusing until this broker learns that it is deposed, or that its epoch has risen.
func (s *shard) mark(id string, t txn.Txn, partitions []storage.TopicPartition) (left []storage.TopicPartition, reason error) {
	marker := batch.Marker{Commit: t.State == txn.PrepareCommit, CoordinatorEpoch: int32(s.Leader.Epoch())}
	if s.Deposed() { // That epoch may be the next coordinator's.
		return partitions, kerr.NotCoordinator
	}
	for i, err := range s.sendMarkers(s.Ctx, t.Producer, marker, partitions) {
		switch tp := partitions[i]; {
		case err == nil, s.broker.Image().Partition(tp) == nil:
		case errors.Is(err, kerr.InvalidProducerEpoch):
			// A partition takes a higher epoch only with a marker, or while no transaction is open in it.
			s.warn("a partition knows a later epoch of a transaction's producer, and needs no marker", "transactional.id", id, "partition", tp)
		default:
			if left = append(left, tp); reason == nil {
				reason = err
			}
		}
	}
	return left, reason
}
