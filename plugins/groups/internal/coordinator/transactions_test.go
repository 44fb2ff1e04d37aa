package coordinator

import (
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func (r *rig) sendInTransaction(producerID int64, p int32, offset storage.Offset) <-chan error {
	return background(func() error {
		return r.CommitInTransaction(r.t.Context(), TxnCommit{
			Generation: -1, Producer: batch.Producer{ID: producerID}, Records: []record.Record{r.commitRecord("g", orders(p), offset)},
			Verify: func(partition.Leader) transactional.Verdict { return transactional.Verdict{} },
		})
	})
}

func (r *rig) sendMarker(producerID int64, commit bool) <-chan error {
	wait, err := r.AppendMarker(0, batch.BuildMarker(producerID, 0, batch.Marker{Commit: commit}, 0))
	r.want(err, nil)
	return background(func() error { return wait(r.t.Context()) })
}

func TestWritesThatWaitTogetherAddUpAsTheirReplayDoes(t *testing.T) {
	run(t, func(r *rig) {
		r.commit("g", 0, 1)
		r.stall()
		outcomes := []<-chan error{
			r.sendInTransaction(7, 0, 2), r.sendInTransaction(7, 1, 2), r.sendInTransaction(7, 2, 2),
			r.send(r.commitRecord("g", orders(1), 3)),
			background(func() error {
				_, err := r.DeleteOffsets(r.t.Context(), "g", []storage.TopicPartition{orders(2)})
				return err
			}),
			r.sendMarker(7, true), r.sendInTransaction(7, 0, 4), r.sendMarker(7, false),
		}
		r.wantOffsets("g", at{0: 1})
		positions, _ := r.Fetch(r.t.Context(), "g", []storage.TopicPartition{orders(0)}, true)
		r.want(positions[0].Err, kerr.UnstableOffsetCommit)

		r.resume()
		for _, outcome := range outcomes {
			r.want(<-outcome, nil)
		}
		r.wantOffsets("g", at{0: 2, 1: 3})
		live := r.bytes.Load()
		r.elect()
		r.wantOffsets("g", at{0: 2, 1: 3})
		if replayed := r.bytes.Load(); live != replayed {
			r.t.Errorf("the groups took %d bytes, and take %d after a replay", live, replayed)
		}
	})
}

func TestAFetchOfStableOffsetsWaitsBrieflyForTheMarker(t *testing.T) {
	run(t, func(r *rig) {
		fetch := func(p int32, stable bool) <-chan Position {
			return background(func() Position {
				positions, err := r.Fetch(r.t.Context(), "g", []storage.TopicPartition{orders(p)}, stable)
				if err != nil {
					return NoPosition(orders(p), err)
				}
				return positions[0]
			})
		}
		r.want(<-r.sendInTransaction(7, 0, 2), nil)
		r.want(<-r.sendInTransaction(8, 1, 3), nil)
		if len(fetch(0, false)) == 0 || len(fetch(2, true)) == 0 {
			r.t.Error("a fetch waits for a transaction that cannot change its answer")
		}

		ending, open := fetch(0, true), fetch(1, true)
		wantWaiting(r, ending)
		r.want(<-r.sendMarker(7, true), nil)
		if p := <-ending; p.Err != nil || p.Offset != 2 {
			r.t.Errorf("after the marker, the answer is %+v", p)
		}
		wantWaiting(r, open)
		r.want((<-open).Err, kerr.UnstableOffsetCommit)

		open = fetch(1, true)
		r.depose()
		r.want((<-open).Err, kerr.NotCoordinator)
	})
}

func TestAnOldCommitIsNotCarriedPastOneThatIsUndecided(t *testing.T) {
	run(t, func(r *rig) {
		r.commit("g", 0, 1)
		r.stall()
		sent := r.sendInTransaction(7, 0, 2)
		preserved := background(func() error { return r.Preserve(r.t.Context(), offsetsPartition, 1) })
		r.resume()
		if r.want(<-sent, nil); <-preserved == nil {
			r.t.Error("retention may delete the commit that an abort would fall back to")
		}
		r.want(<-r.sendMarker(7, true), nil)
		r.wantOffsets("g", at{0: 2})
	})
}
