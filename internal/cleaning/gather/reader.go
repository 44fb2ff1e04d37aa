// Package gather turns a log into the facts that cleanup policies are shown, and
// checks the form of their answers. What is done about them is up to the kernel.
package gather

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/klamm/klamm/internal/cleaning/offsetset"
	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A Reader reads a log's committed records into its Chunk, at a bounded rate.
type Reader struct {
	Chunk
	// Truncations is the log's count from before anything was read.
	Truncations uint64

	log     *storage.Log
	rate    *limit.Rate
	unpaid  int
	worked  *atomic.Int64
	aborted map[int64][]storage.AbortedTxn // By producer, in order.
	// odd holds the base offsets of the batches seen that are empty or belong to a transaction.
	odd offsetset.Set
}

// NewReader returns a reader of the log's records below o.LastStable, which adds its I/O to worked.
func NewReader(log *storage.Log, o storage.Offsets, rate *limit.Rate, worked *atomic.Int64) (*Reader, error) {
	r := &Reader{Truncations: log.Truncations(), log: log, rate: rate, worked: worked, aborted: map[int64][]storage.AbortedTxn{}}
	txns, err := log.Aborted(o.Start, o.LastStable)
	for _, txn := range txns {
		r.aborted[txn.ProducerID] = append(r.aborted[txn.ProducerID], txn)
	}
	return r, err
}

// Scan reads the records in [from, below), and calls each whenever the chunk holds the next of them.
func (r *Reader) Scan(ctx context.Context, from, below storage.Offset, needs sdk.Fields, each func() error) error {
	r.begin(int64(from), needs, each)
	for b, err := range r.log.Batches(from, below) {
		if err == nil {
			err = r.Pay(ctx, len(b))
		}
		if err != nil {
			return err
		}
		if b.Transactional() || b.Control() || b.Count() == 0 {
			r.odd.Add(b.BaseOffset())
		}
		if !b.Control() && !r.Aborted(b) {
			if err := r.add(b); err != nil {
				return fmt.Errorf("at offset %d: %w", b.BaseOffset(), err)
			}
		}
	}
	if err := r.flush(); err != nil {
		return err
	}
	return r.settle(ctx)
}

// Pay counts I/O against the rate, and waits if that calls for it.
func (r *Reader) Pay(ctx context.Context, bytes int) error {
	const worthALock = 16 << 10
	if r.unpaid += bytes; r.unpaid < worthALock {
		return nil
	}
	return r.settle(ctx)
}

func (r *Reader) settle(ctx context.Context) error {
	bytes := r.unpaid
	r.unpaid = 0
	r.worked.Add(int64(bytes))
	return cmp.Or(ctx.Err(), r.rate.Wait(ctx, bytes))
}

// Aborted reports whether b belongs to an aborted transaction.
func (r *Reader) Aborted(b batch.View) bool {
	if !b.Transactional() {
		return false
	}
	txns, offset := r.aborted[b.ProducerID()], storage.Offset(b.BaseOffset())
	i, _ := slices.BinarySearchFunc(txns, offset, func(txn storage.AbortedTxn, o storage.Offset) int { return cmp.Compare(txn.LastOffset, o) })
	return i < len(txns) && txns[i].FirstOffset <= offset
}

// SawOnlyPlainData reports whether no batch that a scan met in [from, below) was
// empty or belonged to a transaction.
func (r *Reader) SawOnlyPlainData(from, below int64) bool { return r.odd.Count(from, below) == 0 }
