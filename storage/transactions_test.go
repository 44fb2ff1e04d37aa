package storage_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func TestAMarkerShowsEvenAfterItsProducerExpires(t *testing.T) {
	f := newFixture(t, small).fill(1)
	want(t, "a stranger", f.Producer(7), storage.Producer{ID: 7, Epoch: -1, LastSequence: -1, LastTimestamp: -1, CoordinatorEpoch: -1, TxnStart: -1})
	f.add(transactional(7, 0))
	wantAll(t, "the producers", f.Producers(), storage.Producer{ID: 7, LastSequence: 1, LastTimestamp: 1001, CoordinatorEpoch: -1, TxnStart: 2})
	f.add(batch.BuildMarker(7, 0, batch.Marker{CoordinatorEpoch: 3}, 2000))
	want(t, "the producer", f.Producer(7), storage.Producer{ID: 7, LastSequence: 1, LastTimestamp: 2000, CoordinatorEpoch: 3, TxnStart: -1, MarkersBelow: 5})

	f.store.ExpireProducers(time.Now().Add(time.Hour))
	wantAll(t, "the producers", f.Producers())
	want(t, "the bound of its markers", f.Producer(7).MarkersBelow, 5)
}

func TestACommittedReadListsTheAbortsOfItsRecordsAndFewOthers(t *testing.T) {
	for name, config := range map[string]storage.LogConfig{"many segments": small, "one segment": large} {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, config)
			for sequence := int32(0); sequence < 400; sequence += 2 {
				f.add(transactional(7, sequence))
				f.add(batch.BuildMarker(7, 0, batch.Marker{}, 1000))
			}
			f = f.restarted()
			for from := offset(0); from < f.Offsets().End; from++ {
				region, aborted, err := f.ReadCommitted(from, everything, 700, true)
				check(t, err)
				for _, b := range split(t, must(region.Bytes())) {
					if first := offset(b.BaseOffset()); !b.Control() && !slices.Contains(aborted, storage.AbortedTxn{ProducerID: 7, FirstOffset: first, LastOffset: first + 2}) {
						t.Fatalf("a read from %d has the batch at %d, but lists only %v", from, first, aborted)
					}
				}
				if region.Release(); len(aborted) > 7 {
					t.Fatalf("a read of three transactions from %d lists %d", from, len(aborted))
				}
			}
		})
	}
}

func TestAFloodOfProducersDisplacesTheQuietestThatHaveNoTransaction(t *testing.T) {
	f := newFixture(t, large)
	const open, busy, limit = 0, 1, 100_000
	f.add(transactional(open, 0))
	f.add(idempotent(busy, 0, 0))
	for id := range int64(limit) {
		if id == limit/2 {
			f.add(idempotent(busy, 0, 2))
		}
		f.add(batch.Build(batch.BuildOptions{Producer: &batch.Producer{ID: 2 + id}}, batch.Record{}))
	}
	want(t, "the number of producers", len(f.Producers()), 1+limit*3/4)
	want(t, "the open transaction's start", f.Producer(open).TxnStart, 0)
	want(t, "that a busy producer's retry is recognized", f.add(idempotent(busy, 0, 2)).Duplicate, true)
	want(t, "the quietest producer's epoch", f.Producer(2).Epoch, -1)
	want(t, "the warnings", strings.Count(f.logged.String(), "too many producers"), 1)
}
