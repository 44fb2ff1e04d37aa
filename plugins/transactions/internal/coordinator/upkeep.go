package coordinator

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
)

// Run aborts the transactions that time out, forgets the ids that expire, and frees the shards whose leadership is
// over. When ctx ends, it stops the coordinator.
func (c *Coordinator) Run(ctx context.Context) error {
	defer c.shards.Stop()
	var chores sync.WaitGroup
	defer chores.Wait()
	chores.Go(func() { c.every(ctx, c.settings().TimeoutCheckInterval, (*shard).timeOut) })
	chores.Go(func() { c.every(ctx, c.settings().ExpiryCheckInterval, (*shard).expire) })

	var seen *metadata.Image
	for ctx.Err() == nil && c.broker.AwaitImage(ctx, func(im *metadata.Image) bool { return im != seen }) == nil {
		seen = c.broker.Image()
		c.shards.Prune()
	}
	return nil
}

// every does a chore on each id. One that fails, for a reason that the write has logged, is done again next time.
func (c *Coordinator) every(ctx context.Context, interval time.Duration, chore func(*shard, string, *entry) error) {
	for wake.Sleep(ctx, interval) {
		c.shards.Prune()
		for _, s := range c.shards.All() {
			_ = s.each(func(id string, e *entry) error { return chore(s, id, e) })
		}
	}
}

// each visits every id, and returns the first error. It takes the lock for a few at a time, so that requests get their turn.
func (s *shard) each(visit func(string, *entry) error) (first error) {
	var ids []string
	if err := s.Locked(func() error { ids = slices.Collect(maps.Keys(s.entries)); return nil }); err != nil {
		return err
	}
	for few := range slices.Chunk(ids, 128) {
		if err := s.Locked(func() error {
			for _, id := range few {
				if e := s.entries[id]; e != nil {
					if err := visit(id, e); first == nil {
						first = err
					}
				}
			}
			return nil
		}); err != nil {
			return err
		}
	}
	return first
}

func (s *shard) timeOut(id string, e *entry) error {
	next := e.TimeOut(s.broker.Now())
	if next == nil {
		return nil
	}
	err := s.store(id, *next)
	if err == nil {
		s.broker.Logger().Info("aborting a transaction that has timed out", "transactional.id", id, "timeout", e.Timeout)
	}
	return err
}

func (s *shard) expire(id string, e *entry) error {
	if !e.Expired(s.broker.Now(), s.settings().Expiry) {
		return nil
	}
	_, err := s.append(partition.Write{AcksAll: true}, txn.Key(id), nil)
	if err == nil {
		s.charge(-bytesOf(id, e.Txn))
		delete(s.entries, id)
	}
	return err
}

// Preserve returns nil once no id depends on a partition's records below an offset. It appends the latest ones again.
func (c *Coordinator) Preserve(ctx context.Context, tp storage.TopicPartition, before storage.Offset) error {
	s, err := c.shards.At(tp.Partition)
	if err == nil {
		s.AwaitLoad(ctx)
		err = s.each(func(id string, e *entry) error {
			if e.at >= before {
				return nil
			}
			receipt, err := s.append(partition.Write{AcksAll: true, UseReserve: true}, txn.Key(id), e.Value())
			if err == nil {
				e.at = receipt.First
			}
			return err
		})
	}
	if err == nil {
		// Unlike an answer, a deletion can't be left to a second copy that a power cut may take as well.
		all := upTo(s.Leader.Offsets().End)
		all.AwaitsSync = true
		err = s.Leader.Await(ctx, all)
	}
	if err != nil {
		return fmt.Errorf("carry over the transactional ids below offset %d of %s: %w", before, tp, err)
	}
	return nil
}
