package storage_test

import (
	"math"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func idempotent(id int64, epoch int16, sequence int32) batch.View {
	return batch.Build(batch.BuildOptions{Producer: &batch.Producer{ID: id, Epoch: epoch, Sequence: sequence}}, records(2, 1000)...)
}

func transactional(id int64, sequence int32) batch.View {
	return batch.Build(batch.BuildOptions{Producer: &batch.Producer{ID: id, Sequence: sequence}, Transactional: true}, records(2, 1000)...)
}

func (f *fixture) wantRefused(b batch.View, target error) {
	f.t.Helper()
	appended, err := f.Append(b, 0)
	wantError(f.t, err, target)
	want(f.t, "the offset of a refused batch", appended.First, storage.NoOffset)
}

func TestAnyOfTheLastFiveBatchesIsRecognized(t *testing.T) {
	for name, restart := range restarts {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, small)
			for sequence := int32(0); sequence < 12; sequence += 2 {
				f.add(idempotent(7, 1, sequence))
			}
			f = restart(f).fill(20)
			check(t, f.AdvanceStart(everything))
			f = restart(f)
			for sequence := int32(2); sequence < 12; sequence += 2 {
				first := offset(sequence)
				want(t, "the answer", f.add(idempotent(7, 1, sequence)), storage.Appended{First: first, Last: first + 1, MaxTimestamp: 1001, Duplicate: true})
			}
			f.wantRefused(idempotent(7, 1, 0), storage.ErrOutOfOrderSequence)
			f.wantRefused(idempotent(7, 1, 13), storage.ErrOutOfOrderSequence)
			f.wantRefused(idempotent(7, 2, 12), storage.ErrOutOfOrderSequence)
			f.wantRefused(idempotent(7, 0, 12), storage.ErrStaleProducerEpoch)
			want(t, "the next batch's offset", f.add(idempotent(7, 1, 12)).First, 52)
			want(t, "a new epoch's offset", f.add(idempotent(7, 2, 0)).First, 54)
		})
	}
}

func TestOnlyAnEmptyPartitionInsistsOnSequenceZero(t *testing.T) {
	f := newFixture(t, small)
	f.wantRefused(idempotent(7, 0, 2), storage.ErrOutOfOrderSequence)
	f.fill(1).add(idempotent(7, 0, math.MaxInt32-1))
	want(t, "the offset after the sequence has wrapped", f.add(idempotent(7, 0, 0)).First, 4)
}

func TestProducersExpireByTheClockUnlessInATransaction(t *testing.T) {
	f := newFixture(t, small)
	f.add(idempotent(1, 0, 0))
	f.add(transactional(2, 0))
	f.store.ExpireProducers(time.Now().Add(-time.Hour))
	want(t, "a producer of old records is remembered", f.add(idempotent(1, 0, 0)).Duplicate, true)
	f.store.ExpireProducers(time.Now().Add(time.Hour))
	want(t, "an idle producer is remembered", f.add(idempotent(1, 0, 0)).Duplicate, false)
	want(t, "a producer in a transaction is remembered", f.add(transactional(2, 0)).Duplicate, true)
}

func TestTruncatedAbortIsForgotten(t *testing.T) {
	for _, written := range []bool{false, true} { // Whether the .txnindex has reached the disk.
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t, large)
			f.add(transactional(1, 0))
			f = f.restarted()
			f.add(batch.BuildMarker(1, 0, batch.Marker{}, 0))
			if written {
				f = f.restarted()
			}
			check(t, f.TruncateTo(2))
			f.disk.Fail(faultfs.Write, ".txnindex", syscall.ENOSPC) // The sealed segment stays unsettled.
			check(t, f.Roll())
			f = f.killed()
			f.add(batch.BuildMarker(1, 0, batch.Marker{Commit: true}, 0))
			wantAll(t, "the aborted transactions", must(f.Aborted(0, everything)))
		})
	}
}

func TestTransactionIsUnstableUntilItsMarkerIsReplicated(t *testing.T) {
	f := newFixture(t, small).fill(1)
	f.add(transactional(1, 0))
	f.add(transactional(2, 0))
	f.wantRefused(idempotent(1, 0, 2), storage.ErrInvalidTxnState)
	f.add(batch.BuildMarker(1, 0, batch.Marker{CoordinatorEpoch: 5}, 0))
	f.wantRefused(batch.BuildMarker(1, 0, batch.Marker{CoordinatorEpoch: 4}, 0), storage.ErrCoordinatorFenced)
	f.add(batch.BuildMarker(2, 1, batch.Marker{Commit: true}, 0))
	f.wantRefused(transactional(2, 2), storage.ErrStaleProducerEpoch)
	for watermark, stable := range []offset{0, 1, 2, 2, 2, 2, 2, 4, 8} {
		f.SetHighWatermark(offset(watermark))
		want(t, "the last stable offset", f.Offsets().LastStable, stable)
	}
	wantAll(t, "the aborted transactions", must(f.restarted().Aborted(0, 3)), storage.AbortedTxn{ProducerID: 1, FirstOffset: 2, LastOffset: 6})
}
