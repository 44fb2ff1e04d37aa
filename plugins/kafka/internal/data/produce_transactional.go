package data

import (
	"bytes"
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A heldWrite waits for its transaction's coordinator, as the first of a transaction in a partition may.
// The connection's next request waits too, so nothing overtakes it, and a connection holds one request's at most.
type heldWrite struct {
	transactional.Write
	records []byte
	row     *kmsg.ProduceResponseTopicPartition
}

// Exclusive implements wire.Exclusive.
func (p *produce) Exclusive() bool { return len(p.held) > 0 }

func (p *produce) appendTransactional(leader partition.Leader, b batch.View, row *kmsg.ProduceResponseTopicPartition) error {
	if p.request.transactionalID == nil {
		return api.Errorf(kerr.TransactionalIDAuthorizationFailed, "the batch is transactional, but the request has no transactional id")
	}
	id := string(p.request.transactionalID)
	if err := p.call.Authorize(api.TransactionalID(kernel.Write), id); err != nil {
		return err
	}
	gate, ok := kernel.Lookup[transactional.Gate](p.service.host)
	if !ok {
		// Nothing would ever end the transaction, so readers of committed records would stop at it for good.
		return api.Errorf(kerr.InvalidTxnState, "this build has no module for transactions")
	}
	w := transactional.Write{Leader: leader, Producer: batch.Producer{ID: b.ProducerID(), Epoch: b.ProducerEpoch(), Sequence: b.BaseSequence()}}
	if guard := gate.Admit(id, w); guard != nil {
		return p.appendTo(leader, b, guard, row)
	}
	p.held, p.heldFor = append(p.held, heldWrite{w, bytes.Clone(b), row}), id
	return nil
}

func (p *produce) appendHeld(ctx context.Context) {
	writes := make([]transactional.Write, len(p.held))
	for i, h := range p.held {
		writes[i] = h.Write
	}
	// Few clients would retry a coordinator's own errors in the answer to a write.
	dialect := transactional.Dialect{TryAgain: kerr.NotEnoughReplicas, Abortable: p.Version >= 11}
	gate, _ := kernel.Lookup[transactional.Gate](p.service.host)
	for i, verdict := range gate.Verify(ctx, p.heldFor, dialect, writes...) {
		h := p.held[i]
		if verdict.Err == nil {
			verdict.Err = p.appendTo(h.Leader, h.records, verdict.Guard, h.row)
		}
		if verdict.Err != nil {
			p.refuse(h.Leader.ID(), h.row, verdict.Err)
		}
	}
	p.held = nil
}

// warnOfOpenTransactions tells the operator of a build without transactions why some readers never get on.
func (s *service) warnOfOpenTransactions(ctx context.Context) error {
	if _, ok := kernel.Lookup[transactional.Gate](s.host); ok {
		return nil
	}
	select {
	case <-s.host.Ready():
	case <-ctx.Done():
		return nil
	}
	for _, dir := range s.host.Partitions().Dirs() {
		for tp := range dir.LogBytes {
			producers, _ := s.host.Partitions().Producers(tp) // A log that isn't served holds nobody up.
			for _, p := range producers {
				if p.TxnStart != storage.NoOffset {
					s.host.Logger().Warn("a partition has an open transaction, which this build cannot end, so cleanup and readers of "+
						"committed records stop at it: add transactions.Module to main.go", "partition", tp, "offset", p.TxnStart)
					break
				}
			}
		}
	}
	return nil
}
