package storage_test

import (
	"slices"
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
