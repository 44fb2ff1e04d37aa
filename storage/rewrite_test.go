package storage_test

import (
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/vfs"
)

func dropAll(b batch.View, mustStay bool) (batch.View, error) {
	if mustStay {
		return b.Emptied(nil), nil
	}
	return nil, nil
}

func (f *fixture) rewrite(filter func(batch.View, bool) (batch.View, error)) (storage.RewriteStats, error) {
	return f.Rewrite(f.t.Context(), storage.RewriteOptions{Below: everything, Filter: filter})
}

func TestRewriteKeepsWhatProducersAndReadersNeed(t *testing.T) {
	f := newFixture(t, small)
	f.add(idempotent(1, 0, 0))
	f.add(idempotent(1, 0, 2))
	f.fill(23)
	modified := f.Segments()[1].Modified
	stats := must(f.rewrite(dropAll))
	want(t, "the stats", stats, storage.RewriteStats{Segments: 2, BytesRead: int64(18 * batchBytes), BytesWritten: 3 * batch.HeaderSize})
	must(f.rewrite(dropAll))

	f = f.restarted()
	wantAll(t, "the segments", f.segmentBases(), 0, 36)
	want(t, "the time of the merged segment", f.Segments()[0].Modified, modified)
	want(t, "the cleaner offset", f.CleanedBelow(), 36)
	f.wantBatches(0, append([]offset{0, 2, 34}, evens(36, 50)...)...)
	want(t, "segments replaced by a round that changes nothing", must(f.rewrite(dropAll)).Segments, 0)
	wantAll(t, "the leftovers", names(t, f.disk, logDir, ".cleaned"))
}

func TestReplicaFilledFromACompactedLogKnowsWhereEachEpochEnds(t *testing.T) {
	leader, replica := newFixture(t, large), newFixture(t, large)
	for _, epoch := range []storage.LeaderEpoch{1, 1, 1, 3, 3, 3, 4, 4} {
		must(leader.Append(plain(2, 1), epoch))
	}
	leader.SetHighWatermark(everything)
	check(t, leader.Roll())
	must(leader.rewrite(dropAll))
	leader.wantBatches(0, 0, 6, 12, 14)

	check(t, replica.Replicate(must(read(leader.Log, 0, everything, 1<<20))))
	for epoch := range storage.LeaderEpoch(5) {
		want(t, "the end of an epoch", replica.EpochEnd(epoch), leader.EpochEnd(epoch))
	}
}

func TestReplicaFilledFromACompactedLogRecognisesEveryRetry(t *testing.T) {
	const batches, inFlight = 9, 5
	leader := newFixture(t, large)
	for i := range int32(batches) {
		leader.add(idempotent(1, 0, 2*i))
	}
	check(t, leader.fill(1).Roll())
	must(leader.rewrite(func(b batch.View, mustStay bool) (batch.View, error) {
		return dropAll(b, mustStay || b.BaseOffset() == 0)
	}))

	for copied := int32(batches - inFlight); copied <= batches; copied++ {
		replica := newFixture(t, large)
		check(t, replica.Replicate(must(read(leader.Log, 0, offset(2*copied), 1<<20))))
		for i := int32(batches - inFlight); i < batches; i++ {
			retried := replica.add(idempotent(1, 0, 2*i))
			want(t, "the offset of a retry", retried.First, offset(2*i))
			want(t, "whether the replica had it", retried.Duplicate, i < copied)
		}
	}
	leader.wantBatches(0, append([]offset{0}, evens(6, 20)...)...)
}

func TestRewriteStopsAtAnOpenTransactionAndKeepsLaterAborts(t *testing.T) {
	f := newFixture(t, large)
	f.add(transactional(1, 0))
	f.add(batch.BuildMarker(1, 0, batch.Marker{}, 0))
	f.fill(1).add(transactional(2, 0))
	f.add(transactional(3, 0))
	f.add(batch.BuildMarker(3, 0, batch.Marker{}, 0))
	check(t, f.fill(1).Roll())
	must(f.rewrite(dropAll))
	f = f.killed()
	f.wantBatches(0, 0, 3, 5, 7, 9, 10)
	wantAll(t, "the aborted transactions", must(f.Aborted(0, everything)), storage.AbortedTxn{ProducerID: 3, FirstOffset: 7, LastOffset: 9})
}

func TestRewriteHoldsTheFilterToItsRules(t *testing.T) {
	for name, filter := range map[string]func(batch.View, bool) (batch.View, error){
		"drops what must stay": func(batch.View, bool) (batch.View, error) { return nil, nil },
		"moves a batch":        func(b batch.View, _ bool) (batch.View, error) { return at(1, b), nil },
		"cuts a batch short":   func(b batch.View, _ bool) (batch.View, error) { return b[:100], nil },
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, small).fill(12)
			_, err := f.rewrite(filter)
			wantError(t, err, storage.ErrBadBatch)
			f.wantBatches(0, evens(0, 24)...)
		})
	}
}

func TestRewriteGivesWay(t *testing.T) {
	for name, c := range map[string]struct {
		interrupt func(*fixture) error
		err       error
		left      []offset
	}{
		"to truncation": {func(f *fixture) error { return f.TruncateTo(20) }, storage.ErrTruncated, evens(0, 20)},
		"to retention":  {func(f *fixture) error { return f.AdvanceStart(18) }, storage.ErrTruncated, evens(18, 50)},
		"to deletion": {func(f *fixture) error {
			err := f.store.Delete(orders)
			must(must(f.store.Create(orders, ordersID, small)).Append(plain(2, 0), 0))
			return err
		}, storage.ErrClosed, evens(0, 2)},
	} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, small).fill(25)
			interrupt := sync.OnceValue(func() error { return c.interrupt(f) })
			_, err := f.rewrite(func(batch.View, bool) (batch.View, error) { return nil, interrupt() })
			wantError(t, err, c.err)
			f.killed().wantBatches(c.left[0], c.left...)
		})
	}
}

func TestRewriteLeavesADamagedSegmentAlone(t *testing.T) {
	disk := stopped(t)["clean"]
	flip(t, disk, file(18, ".log"), 100, 1)
	before := must(vfs.ReadFile(disk, file(18, ".log")))
	f := openFixture(t, disk, small)
	for range 2 { // First it finds the damage, then it knows.
		_, err := f.rewrite(dropAll)
		wantError(t, err, storage.ErrDamaged)
		wantAll(t, "the file's bytes", must(vfs.ReadFile(disk, file(18, ".log"))), before...)
	}
}

func TestReadersMissNothingWhileTheLogIsRewrittenAndScanned(t *testing.T) {
	const end = 600
	f := newFixture(t, small)
	survives := func(base offset) bool { return base%8 == 0 }
	var workers sync.WaitGroup
	background := func(work func() error) {
		workers.Go(func() {
			for f.Offsets().End < end {
				if err := work(); err != nil {
					t.Error(err)
					return
				}
			}
		})
	}
	background(func() error { return errors.Join(f.Sync(), f.store.Checkpoint(), f.store.Scan(t.Context(), nil)) })
	background(func() error {
		_, err := f.rewrite(func(b batch.View, mustStay bool) (batch.View, error) {
			if mustStay || survives(offset(b.BaseOffset())) {
				return b, nil
			}
			return nil, nil
		})
		if errors.Is(err, storage.ErrTruncated) { // The scan has rebuilt an index.
			return nil
		}
		return err
	})
	defer workers.Wait()
	for f.Offsets().End < end {
		batches, err := f.fill(3).consume(0)
		lost := func(base offset) bool { return !survives(base) }
		if got := slices.DeleteFunc(bases(batches), lost); err != nil || !slices.Equal(got, slices.DeleteFunc(evens(0, f.Offsets().End), lost)) {
			t.Errorf("read %v, %v", got, err)
		}
	}
}
