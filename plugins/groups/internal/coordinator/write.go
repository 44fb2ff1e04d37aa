package coordinator

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

const (
	// maxUnacknowledgedBytes bounds a shard's writes that wait for a sync or a follower, and so any one batch.
	maxUnacknowledgedBytes = 32 << 20
	// recordOverhead is about what a waiting record takes beyond its encoding.
	recordOverhead = 160
	// maxBatchRecords bounds the batches of appendEach.
	maxBatchRecords = 1024
)

// errTooLarge is also what a client is told of a commit that doesn't fit in a batch.
var errTooLarge = kerr.InvalidCommitOffsetSize

// space says where on a nearly full disk a write may go.
type space bool

const (
	ordinarySpace space = false
	// reserveSpace is for writes that let old segments go.
	reserveSpace space = true
)

// A write is one batch between its append and its acknowledgement: records of one group, or a marker.
type write struct {
	entry   *entry // nil for a marker
	records []record.Record
	// transaction is nil unless the batch is in one, or ends one.
	transaction *transaction
	receipt     partition.Receipt
	bytes       int
	// waiters are told the outcome under the lock, at the deadline if not before.
	waiters  []func(error)
	deadline time.Time
}

func (w *write) answer(err error) {
	waiters := w.waiters
	w.waiters = nil
	for _, tell := range waiters {
		tell(err)
	}
}

// append puts the records in the log as one batch. Use onAcknowledged to learn what becomes of them.
func (s *shard) append(e *entry, records []record.Record, in space) error {
	return s.appendRecords(&write{entry: e, records: records}, batch.BuildOptions{}, partition.Write{UseReserve: in == reserveSpace})
}

func (s *shard) appendRecords(w *write, options batch.BuildOptions, how partition.Write) error {
	encoded, size := encode(w.records, s.broker.Now())
	if encoded == nil {
		return errTooLarge
	}
	options.Codec = s.settings().Codec
	w.bytes, how.Batch = size, batch.Build(options, encoded...)
	return s.appendBatch(w, how)
}

func (s *shard) appendBatch(w *write, how partition.Write) (err error) {
	if s.unacknowledgedBytes+w.bytes > maxUnacknowledgedBytes {
		return s.explain(errors.New("too many earlier writes are waiting to be replicated or synced"))
	}
	how.AcksAll = true
	if w.receipt, err = s.Leader.Append(how); err != nil {
		return s.explain(err)
	}

	w.deadline = time.Now().Add(s.settings().WriteTimeout)
	if len(s.unacknowledged) == 0 {
		if !w.receipt.Pending() {
			s.enterAll(w)
			return nil
		}
		s.shards.Tasks.Go(func() { s.acknowledge(w) })
	}
	s.unacknowledged = append(s.unacknowledged, w)
	s.unacknowledgedBytes += w.bytes
	if w.entry != nil {
		w.entry.writing++
	}
	return nil
}

// encode returns the records and the memory that they take while they wait, or nil if that is too much.
func encode(records []record.Record, now time.Time) (encoded []batch.Record, size int) {
	encoded = make([]batch.Record, len(records))
	buf := make([]byte, 0, min(len(records), maxBatchRecords)*128)
	for i := range records {
		key := records[i].AppendKey(buf)
		value := records[i].AppendValue(key[len(key):])
		encoded[i] = batch.Record{Timestamp: now.UnixMilli(), Key: key, Value: value}
		if buf = key[len(key):]; value != nil {
			buf = value[len(value):]
		}
		if size += recordOverhead + len(key) + len(value); size > maxUnacknowledgedBytes {
			return nil, 0
		}
	}
	return encoded, size
}

// appendEach appends records that need not share a batch, in as many as the topic's limits call for.
func (s *shard) appendEach(e *entry, records []record.Record, in space) error {
	for size := maxBatchRecords; len(records) > 0; {
		n := min(size, len(records))
		switch err := s.append(e, records[:n], in); {
		case errors.Is(err, errTooLarge) && n > 1:
			size = n / 2
		case err != nil:
			return err
		default:
			records = records[n:]
		}
	}
	return nil
}

// onAcknowledged calls tell, under the lock, once all that has been appended is acknowledged and applied.
// After an error, that may still happen. If the shard closes first, tell is not called.
func (s *shard) onAcknowledged(tell func(error)) {
	if len(s.unacknowledged) == 0 {
		tell(nil)
		return
	}
	last := s.unacknowledged[len(s.unacknowledged)-1]
	last.waiters = append(last.waiters, tell)
}

// A Wait blocks until a change is acknowledged. After an error the change may or may not take effect.
type Wait func(context.Context) error

// barrier is onAcknowledged for a caller that waits outside the lock. It returns nil if there is nothing to wait for.
func (s *shard) barrier() Wait {
	if len(s.unacknowledged) == 0 {
		return nil
	}
	outcome := make(chan error, 1)
	s.onAcknowledged(func(err error) { outcome <- err })
	return func(ctx context.Context) error {
		failure, err := await(ctx, s, outcome)
		if err != nil {
			return err
		}
		return failure
	}
}

// flush waits until all that has been appended is acknowledged.
func (s *shard) flush(ctx context.Context) error {
	var wait Wait
	if err := s.Locked(func() error { wait = s.barrier(); return nil }); err != nil || wait == nil {
		return err
	}
	return wait(ctx)
}

// acknowledge applies the writes from w on in the log's order, and returns when none is left. One sync or one fetch
// by the followers covers all that was appended before it, so it seldom waits twice in a row.
//
// A write that has been answered with an error is still in the log, where the next coordinator would find it.
// So it keeps its place, and is applied if it is acknowledged after all.
func (s *shard) acknowledge(w *write) {
	var backoff wake.Backoff
	for deadline := w.deadline; w != nil; {
		ctx, cancel := context.WithDeadline(s.Ctx, deadline)
		err := s.Leader.Await(ctx, w.receipt)
		cancel()
		if s.Locked(func() error { w = s.resolve(err); deadline = s.nextDeadline(); return nil }) != nil {
			return
		}
		if err != nil && !errors.Is(err, context.DeadlineExceeded) {
			wake.Sleep(s.Ctx, backoff.Next())
		}
	}
}

// resolve acts on the outcome of waiting for the oldest write, and returns the one to wait for next, if any.
func (s *shard) resolve(err error) *write {
	oldest := s.unacknowledged[0]
	if err != nil {
		timedOut, answer, now := errors.Is(err, context.DeadlineExceeded), s.explain(err), time.Now()
		for _, w := range slices.Clone(s.unacknowledged) {
			if !timedOut || !now.Before(w.deadline) {
				w.answer(answer)
			}
		}
		return oldest
	}

	s.unacknowledged[0] = nil
	s.unacknowledged = s.unacknowledged[1:]
	s.unacknowledgedBytes -= oldest.bytes
	// This is read before the waiters run. If they append to an empty queue, that starts another goroutine.
	var next *write
	if len(s.unacknowledged) > 0 {
		next = s.unacknowledged[0]
	}
	s.enterAll(oldest)
	if e := oldest.entry; e != nil {
		e.writing--
		defer s.dropIfBlank(e)
	}
	oldest.answer(nil)
	return next
}

// nextDeadline is when the first of the waiters, or of any that may yet come, must be answered.
func (s *shard) nextDeadline() time.Time {
	for _, w := range s.unacknowledged {
		if len(w.waiters) > 0 {
			return w.deadline
		}
	}
	return time.Now().Add(s.settings().WriteTimeout)
}

func (s *shard) enterAll(w *write) {
	if w.entry == nil {
		s.decide(w.transaction.producerID, w.transaction.commit)
	}
	for i := range w.records {
		if at := w.receipt.First + storage.Offset(i); w.transaction != nil {
			s.hold(w.transaction.producerID, w.entry, &w.records[i], at)
		} else {
			s.enter(w.entry, &w.records[i], at)
		}
	}
}

// written returns a group's records, but for undecided ones, as they will be once its writes are acknowledged. Whatever deletes or
// repeats a record decides by this, or it could undo a commit that is on its way. The result is only for reading.
func (s *shard) written(e *entry) stored {
	view := e.stored
	if e.writing == 0 {
		return view
	}
	view.offsets = maps.Clone(view.offsets)
	for _, w := range s.unacknowledged {
		for i := 0; i < len(w.records) && w.entry == e && w.transaction == nil; i++ {
			view.apply(&w.records[i], w.receipt.First+storage.Offset(i))
		}
	}
	return view
}

// explain turns the failure of a write into what a group's client understands.
func (s *shard) explain(err error) error {
	switch {
	case errors.Is(err, refusal.NotLeader), errors.Is(err, storage.ErrClosed), errors.Is(err, storage.ErrOffline):
		return kerr.NotCoordinator
	case errors.Is(err, batch.ErrTooLarge), errors.Is(err, storage.ErrBatchOverSegment):
		return errTooLarge
	case errors.Is(err, storage.ErrStaleProducerEpoch), errors.Is(err, storage.ErrCoordinatorFenced), errors.Is(err, kerr.InvalidTxnState):
		return err
	default:
		s.warn("cannot store offsets or groups; clients are told to try again", "partition", s.id, "err", err)
		return kerr.CoordinatorNotAvailable
	}
}
