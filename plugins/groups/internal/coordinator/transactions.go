package coordinator

import (
	"context"
	"iter"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A transaction is what a write has to do with one.
type transaction struct {
	producerID int64
	commit     bool // of a marker
}

// A TxnCommit is records of kind SetOffset, all of one group, that count once their transaction commits.
type TxnCommit struct {
	group.Identity
	Generation int32
	Producer   batch.Producer
	Records    []record.Record
	// Verify says whether the transaction is open and includes the group's partition. It may wait.
	Verify func(partition.Leader) transactional.Verdict
}

// CommitInTransaction returns once the records are acknowledged.
func (c *Coordinator) CommitInTransaction(ctx context.Context, t TxnCommit) error {
	groupID := t.Records[0].Group
	s, err := c.with(ctx, groupID, func(*shard) error { return nil })
	if err != nil {
		return err
	}
	verdict := t.Verify(s.Leader)
	if verdict.Err != nil {
		return verdict.Err
	}
	if err := s.Locked(func() error {
		if t.Generation >= 0 && s.groups[groupID] == nil {
			return kerr.IllegalGeneration
		}
		e := s.ensure(groupID)
		defer s.dropIfBlank(e)
		if err := e.members.CheckTxnCommit(t.Identity, t.Generation); err != nil {
			return err
		}
		if err := s.admit(e, t.Records); err != nil {
			return err
		}
		return s.appendRecords(&write{entry: e, records: t.Records, transaction: &transaction{producerID: t.Producer.ID}},
			batch.BuildOptions{Producer: &t.Producer, Transactional: true}, partition.Write{Own: true, Guard: verdict.Guard})
	}); err != nil {
		return err
	}
	return s.flush(ctx)
}

// AppendMarker implements a part of [transactional.Offsets]. The transaction's commits count, or go, before the Wait returns.
func (c *Coordinator) AppendMarker(number int32, marker batch.View) (wait Wait, err error) {
	outcome, err := marker.Marker()
	if err != nil {
		return nil, err
	}
	s, err := c.shards.At(number)
	if err != nil {
		return nil, err
	}
	err = s.Locked(func() error {
		w := &write{transaction: &transaction{marker.ProducerID(), outcome.Commit}, bytes: recordOverhead}
		if err := s.appendBatch(w, partition.Write{Batch: marker, Own: true, UseReserve: true}); err != nil {
			return err
		}
		wait = s.barrier()
		return nil
	})
	return wait, err
}

// undecided yields a group's commits that wait for a marker, whether or not they are acknowledged yet.
func (s *shard) undecided(e *entry) iter.Seq2[storage.TopicPartition, committed] {
	return func(yield func(storage.TopicPartition, committed) bool) {
		for _, commits := range e.undecided {
			for tp, c := range commits {
				if !yield(tp, c) {
					return
				}
			}
		}
		if e.writing == 0 {
			return
		}
		for _, w := range s.unacknowledged {
			for i := 0; i < len(w.records) && w.entry == e && w.transaction != nil; i++ {
				if r := &w.records[i]; !yield(r.Partition, committed{r.Commit, w.receipt.First + storage.Offset(i)}) {
					return
				}
			}
		}
	}
}

// unstable returns the partitions for which a group has an undecided commit.
func (s *shard) unstable(e *entry) (partitions map[storage.TopicPartition]bool) {
	for tp := range s.undecided(e) {
		if partitions == nil {
			partitions = map[storage.TopicPartition]bool{}
		}
		partitions[tp] = true
	}
	return partitions
}
