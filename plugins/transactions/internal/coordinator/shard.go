package coordinator

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// About what an id and a partition take beyond their names.
const (
	idOverhead        = 256
	partitionOverhead = 32
)

// A shard is the transactional ids of one partition, for one leadership. The term's lock guards its fields.
type shard struct {
	*Coordinator
	*statetopic.Term
	entries map[string]*entry
	// size is the shard's part of the coordinator's bytes.
	size int64
}

// An entry is an id's latest record.
type entry struct {
	txn.Txn
	at storage.Offset
	// receipt is what answers wait for, until durable says that one has.
	receipt partition.Receipt
	durable bool
	// ended is closed when the transaction is no longer ending.
	ended chan struct{}
}

// entry returns a copy, also for an id that has no record.
func (s *shard) entry(id string) entry {
	if e := s.entries[id]; e != nil {
		return *e
	}
	return entry{Txn: txn.Unknown(), durable: true}
}

func bytesOf(id string, t txn.Txn) (bytes int64) {
	if !t.Known() {
		return 0
	}
	for i, tp := range t.Partitions {
		if i == 0 || tp.Topic != t.Partitions[i-1].Topic {
			bytes += int64(len(tp.Topic))
		}
	}
	return bytes + int64(idOverhead+len(id)+partitionOverhead*len(t.Partitions))
}

func (s *shard) charge(bytes int64) {
	s.size += bytes
	s.bytes.Add(bytes)
}

// Load implements statetopic.Shard. It takes up the transactions that the last coordinator left ending.
func (s *shard) Load() {
	s.loader.Load(s.Term, func() error {
		entries := map[string]*entry{}
		end, err := s.loader.Replay(s.Term, func(b batch.View, r batch.Record) error {
			if b.Control() {
				return nil
			}
			switch id, t, err := txn.Decode(r.Key, r.Value); {
			case errors.Is(err, txn.ErrForeign):
				s.warn("ignoring records of an unknown type", "partition", s.Leader.ID())
			case err != nil:
				return err
			case t.Known():
				entries[id] = &entry{Txn: t, at: storage.Offset(r.Offset)}
			default:
				delete(entries, id)
			}
			return nil
		})
		if err != nil {
			return err
		}
		return s.Open(func() {
			s.entries = entries
			for id, e := range entries {
				e.receipt = upTo(end)
				s.charge(bytesOf(id, e.Txn))
				s.finishIfEnding(id, e)
			}
		})
	})
}

// upTo stands for records that nobody has waited for. They may be on this broker alone, and not on its disk.
func upTo(end storage.Offset) partition.Receipt {
	return partition.Receipt{First: end - 1, Last: end - 1, AwaitsISR: true}
}

// Close implements statetopic.Shard.
func (s *shard) Close() {
	s.Shut(func() {
		s.charge(-s.size)
		s.entries = nil
	})
}

// store appends an id's next state, and makes it the current one. After an error nothing has changed.
func (s *shard) store(id string, next txn.Txn) error {
	e := s.entry(id)
	grown := bytesOf(id, next) - bytesOf(id, e.Txn)
	if grown > 0 && !s.hasRoom(!e.Known()) {
		return kerr.CoordinatorNotAvailable
	}
	// Nothing depends on the record that completes a transaction: without it, the next coordinator repeats the
	// markers, before the producer can begin another. So it shares the sync of whatever comes next.
	completes := e.Ending()
	// An open transaction holds retention up, so ending it is a way to make room on a full disk.
	receipt, err := s.append(partition.Write{AcksAll: !completes, UseReserve: completes || next.Ending()}, txn.Key(id), next.Value())
	if err != nil {
		return err
	}
	s.charge(grown)
	e.Txn, e.at = next, receipt.First
	if completes {
		close(e.ended)
	} else {
		e.receipt, e.durable = receipt, !receipt.Pending()
	}
	s.entries[id] = &e
	s.finishIfEnding(id, &e)
	return nil
}

func (s *shard) append(w partition.Write, key, value []byte) (partition.Receipt, error) {
	w.Batch = batch.Build(batch.BuildOptions{}, batch.Record{Timestamp: s.broker.Now().UnixMilli(), Key: key, Value: value})
	receipt, err := s.Leader.Append(w)
	return receipt, s.explain(err)
}

// awaitDurable waits for the record of an entry, which is a copy.
func (s *shard) awaitDurable(ctx context.Context, id string, e entry) error {
	if e.durable {
		return nil
	}
	if err := s.Leader.Await(ctx, e.receipt); err != nil {
		return s.explain(err)
	}
	return s.Locked(func() error {
		if latest := s.entries[id]; latest != nil && latest.receipt == e.receipt {
			latest.durable = true
		}
		return nil
	})
}

// hasRoom refuses new ids at the limit. Known ones may grow up to twice that, so that a flood doesn't stop them.
func (s *shard) hasRoom(newcomer bool) bool {
	used, allowed := s.bytes.Load(), s.settings().MaxBytes
	if used < allowed || !newcomer && used/2 < allowed {
		return true
	}
	s.warn("transactions have used up their memory, so new ids are refused: lower "+expiry.Name()+", or raise "+maxBytes.Name(),
		"used", used, "allowed", allowed)
	return false
}

// explain turns the failure of a write into what a producer understands.
func (s *shard) explain(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, refusal.NotLeader), errors.Is(err, storage.ErrClosed), errors.Is(err, storage.ErrOffline), errors.Is(err, context.Canceled):
		return kerr.NotCoordinator
	case errors.Is(err, batch.ErrTooLarge), errors.Is(err, storage.ErrBatchOverSegment):
		s.warn("a transaction's partitions don't fit in one batch: raise max.message.bytes of "+txn.Topic, "err", err)
		return kerr.UnknownServerError
	default:
		s.warn("cannot store the state of transactions; clients are told to try again", "partition", s.Leader.ID(), "err", err)
		return kerr.CoordinatorNotAvailable
	}
}
