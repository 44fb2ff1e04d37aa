package statetopic

import (
	"errors"
	"fmt"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// concurrentLoads bounds the shards of one coordinator that read their logs at once.
const concurrentLoads = 4

// A Loader reads the logs of one coordinator's shards.
type Loader struct {
	broker     Broker
	users      string
	skipKey    string
	skipDamage func() bool
	slots      *limit.Slots
	warner     Warner
}

// NewLoader takes, for the log, what depends on the topic, and the key by which an operator accepts the loss of
// what is damaged. skipDamage reads that key.
func NewLoader(broker Broker, users, skipKey string, skipDamage func() bool) *Loader {
	return &Loader{broker: broker, users: users, skipKey: skipKey, skipDamage: skipDamage, slots: limit.NewSlots(concurrentLoads)}
}

// Load calls attempt, which replays the log and opens the term, until it succeeds or the term ends.
func (l *Loader) Load(t *Term, attempt func() error) {
	tried := sync.OnceFunc(func() { close(t.tried) })
	defer tried()
	var backoff wake.Backoff
	for {
		err := attempt()
		if err == nil || t.Deposed() || t.Ctx.Err() != nil {
			return
		}
		t.mu.Lock()
		if t.Ctx.Err() == nil {
			t.unavailable = kerr.CoordinatorNotAvailable
		}
		t.mu.Unlock()
		tried()

		damaged := errors.Is(err, storage.ErrDamaged)
		if damaged {
			l.broker.Logger().Error(l.users+" are unavailable because their records cannot all be read: move the partition's "+
				"leadership to an intact replica, or accept the loss by setting "+l.skipKey+"=true", "partition", t.Leader.ID(), "err", err)
		} else {
			l.warner.Warn(l.broker.Logger(), "cannot load "+l.users+"; trying again", "partition", t.Leader.ID(), "err", err)
		}
		for wake.Sleep(t.Ctx, backoff.Next()) && damaged && !l.skipDamage() {
			// Reading again would only find the same damage.
		}
	}
}

// A Visitor is shown a record, markers included, and its batch. An error says that the record is damaged.
type Visitor func(batch.View, batch.Record) error

// Replay reads up to the log's end, which it returns, and not only to its watermark: the previous leader may have
// acknowledged all of it. Afterwards the broker's image has every topic that the records name, unless it is deleted.
func (l *Loader) Replay(t *Term, visit Visitor) (end storage.Offset, err error) {
	span := t.Leader.Offsets()
	if span.Start >= span.End {
		return span.End, nil
	}
	if err := (replay{l, t, visit}).read(span.Start, span.End); err != nil {
		return 0, err
	}
	id, epoch := t.Leader.ID(), t.Leader.Epoch()
	return span.End, l.broker.AwaitImage(t.Ctx, func(im *metadata.Image) bool {
		p := im.Partition(id)
		return p != nil && p.LeaderEpoch >= epoch
	})
}

type replay struct {
	*Loader
	term  *Term
	visit Visitor
}

func (r replay) read(from, below storage.Offset) error {
	if err := r.slots.Acquire(r.term.Ctx); err != nil {
		return err
	}
	defer r.slots.Release()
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

func (r replay) readIntact(from, below storage.Offset) error {
	for b, err := range r.term.Leader.Batches(from, below) {
		if err == nil {
			err = r.term.Ctx.Err()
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

func (r replay) readBatch(b batch.View) error {
	if err := b.Verify(); err != nil {
		return r.unreadable(b.BaseOffset(), err)
	}
	for record, err := range b.Records() {
		if err != nil {
			return r.unreadable(b.BaseOffset(), err)
		}
		if err := r.visit(b, record); err != nil {
			if err := r.unreadable(record.Offset, err); err != nil {
				return err
			}
		}
	}
	return nil
}

func (r replay) unreadable(offset int64, cause error) error {
	return r.skip(fmt.Errorf("%w at offset %d: %w", storage.ErrDamaged, offset, cause))
}

// skip returns nil if the operator has accepted the loss of what is damaged.
func (r replay) skip(damage error) error {
	if !r.skipDamage() {
		return damage
	}
	r.broker.Logger().Error("skipping records that cannot be read, as "+r.skipKey+" allows", "partition", r.term.Leader.ID(), "err", damage)
	return nil
}
