package coordinator

import (
	"time"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// Load implements statetopic.Shard.
func (s *shard) Load() { s.loader.Load(s.Term, s.loadOnce) }

func (s *shard) loadOnce() error {
	started, r := time.Now(), replay{ledger: newLedger(&s.bytes)}
	defer r.release()
	end, err := s.loader.Replay(s.Term, r.read)
	if err != nil {
		return err
	}
	if len(r.groups) > 0 {
		s.broker.Logger().Debug("loaded groups", "partition", s.id, "groups", len(r.groups), "took", time.Since(started))
	}
	if r.foreign > 0 {
		s.warn("ignoring records of Kafka's consumer, share and streams group protocols; offsets are kept", "partition", s.id, "records", r.foreign)
	}
	if err := s.Open(func() { s.adopt(&r.ledger, end) }); err != nil {
		return err
	}
	_ = s.followTopics() // If it cannot write now, it is called again.
	return nil
}

// adopt takes over the ledger, and starts the members' sessions.
func (s *shard) adopt(l *ledger, end storage.Offset) {
	s.ledger, *l = *l, ledger{}
	s.loadedBelow = end
	now := s.broker.Now()
	for _, e := range s.groups {
		if e.membership != nil {
			e.members = group.Restore(now, e.membership)
			s.settle(e)
		}
	}
}

// A replay is one reading of a shard's log.
type replay struct {
	ledger
	foreign int
}

func (r *replay) read(b batch.View, raw batch.Record) error {
	if b.Control() {
		marker, err := b.Marker()
		if err == nil {
			r.decide(b.ProducerID(), marker.Commit)
		}
		return err
	}
	rec, err := record.Decode(raw.Key, raw.Value)
	switch at := storage.Offset(raw.Offset); {
	case err != nil:
		return err
	case rec.Kind == record.Foreign:
		r.foreign++
	case rec.Kind == record.SetOffset && b.Transactional():
		r.hold(b.ProducerID(), r.ensure(rec.Group), &rec, at)
	default:
		e := r.ensure(rec.Group)
		r.enter(e, &rec, at)
		r.dropIfBlank(e)
	}
	return nil
}
