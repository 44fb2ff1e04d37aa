package coordinator

import (
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// load replays the log, and keeps trying for as long as the leadership lasts.
func (s *shard) load() {
	tried := sync.OnceFunc(func() { close(s.tried) })
	defer tried()
	var backoff wake.Backoff
	for {
		err := s.loadOnce()
		if err == nil || s.deposed() || s.ctx.Err() != nil {
			return
		}
		s.mu.Lock()
		if s.ctx.Err() == nil {
			s.unavailable = kerr.CoordinatorNotAvailable
		}
		s.mu.Unlock()
		tried()

		damaged := errors.Is(err, storage.ErrDamaged)
		if damaged {
			s.broker.Logger().Error("groups are unavailable because their offsets cannot all be read: move the partition's "+
				"leadership to an intact replica, or accept the loss by setting "+skipDamage.Name()+"=true", "partition", s.id, "err", err)
		} else {
			s.warn("cannot load groups; trying again", "partition", s.id, "err", err)
		}
		for wake.Sleep(s.ctx, backoff.Next()) && damaged && !s.settings().SkipDamage {
			// Reading again would only find the same damage.
		}
	}
}

func (s *shard) loadOnce() error {
	started, span := time.Now(), s.leader.Offsets()
	r := replay{shard: s, ledger: newLedger(&s.bytes)}
	defer r.ledger.release()
	if span.Start < span.End {
		if err := r.read(span.Start, span.End); err != nil {
			return err
		}
		// An image from before the election may lack topics that have offsets here, which would pass for deleted.
		epoch := s.leader.Epoch()
		if err := s.broker.AwaitImage(s.ctx, func(im *metadata.Image) bool {
			p := im.Partition(s.id)
			return p != nil && p.LeaderEpoch >= epoch
		}); err != nil {
			return err
		}
		s.broker.Logger().Debug("loaded groups", "partition", s.id, "groups", len(r.ledger.groups), "took", time.Since(started))
	}
	if r.foreign > 0 {
		s.warn("ignoring records of Kafka's consumer, share and streams group protocols; offsets are kept", "partition", s.id, "records", r.foreign)
	}
	if err := s.open(&r.ledger, span.End); err != nil {
		return err
	}
	_ = s.followTopics() // If it cannot write now, it is called again.
	return nil
}

// open takes over the ledger and starts to serve.
func (s *shard) open(l *ledger, end storage.Offset) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if err := s.ctx.Err(); err != nil {
		return err
	}
	s.ledger, *l = *l, ledger{}
	s.loadedBelow, s.unavailable = end, nil
	now := s.broker.Now()
	for _, e := range s.groups {
		if e.membership != nil {
			e.members = group.Restore(now, e.membership)
			s.settle(e)
		}
	}
	return nil
}

// A replay is one reading of a shard's log.
type replay struct {
	shard   *shard
	ledger  ledger
	foreign int
}

// read goes up to the log's end, not its watermark: the previous leader may have acknowledged all of it.
func (r *replay) read(from, below storage.Offset) error {
	if err := r.shard.loads.Acquire(r.shard.ctx); err != nil {
		return err
	}
	defer r.shard.loads.Release()
	for from < below {
		err := r.readIntact(from, below)
		damage, ok := errors.AsType[*storage.Damage](err)
		if !ok {
			return err
		}
		if err := r.skip(err); err != nil {
			return err
		}
		from = max(from+1, damage.Below)
	}
	return nil
}

func (r *replay) readIntact(from, below storage.Offset) error {
	for b, err := range r.shard.leader.Batches(from, below) {
		if err == nil {
			err = r.shard.ctx.Err()
		}
		if err == nil {
			err = r.readBatch(b)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (r *replay) readBatch(b batch.View) error {
	if err := b.Verify(); err != nil {
		return r.unreadable(b.BaseOffset(), err)
	}
	if b.Control() && b.Count() > 0 {
		marker, err := b.Marker()
		if err != nil {
			return r.unreadable(b.BaseOffset(), err)
		}
		r.ledger.decide(b.ProducerID(), marker.Commit)
		return nil
	}
	for raw, err := range b.Records() {
		if err != nil {
			return r.unreadable(b.BaseOffset(), err)
		}
		if err := r.readRecord(b, raw); err != nil {
			return err
		}
	}
	return nil
}

func (r *replay) readRecord(b batch.View, raw batch.Record) error {
	rec, err := record.Decode(raw.Key, raw.Value)
	switch at := storage.Offset(raw.Offset); {
	case err != nil:
		return r.unreadable(raw.Offset, err)
	case rec.Kind == record.Foreign:
		r.foreign++
	case rec.Kind == record.SetOffset && b.Transactional():
		r.ledger.hold(b.ProducerID(), r.ledger.ensure(rec.Group), &rec, at)
	default:
		e := r.ledger.ensure(rec.Group)
		r.ledger.enter(e, &rec, at)
		r.ledger.dropIfBlank(e)
	}
	return nil
}

func (r *replay) unreadable(offset int64, cause error) error {
	return r.skip(fmt.Errorf("%w at offset %d: %w", storage.ErrDamaged, offset, cause))
}

// skip returns nil if the operator has accepted the loss of what is damaged.
func (r *replay) skip(damage error) error {
	if !r.shard.settings().SkipDamage {
		return damage
	}
	r.shard.broker.Logger().Error("skipping commits that cannot be read, as "+skipDamage.Name()+" allows", "partition", r.shard.id, "err", damage)
	return nil
}
