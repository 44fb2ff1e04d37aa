package coordinator

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func (r *rig) seedTransaction(producerID int64, p int32, offset storage.Offset) {
	r.seed(batch.BuildOptions{Producer: &batch.Producer{ID: producerID}, Transactional: true}, r.commitRecord("g", orders(p), offset))
}

func (r *rig) seedMarker(producerID int64, commit bool) {
	r.set(func() { r.put(batch.BuildMarker(producerID, 0, batch.Marker{Commit: commit}, 0)) })
}

func TestTransactionalCommitsCountOnceCommitted(t *testing.T) {
	run(t, func(r *rig) {
		for p := range int32(4) {
			r.commit("g", p, 1)
			r.seedTransaction(int64(p), p, 2)
		}
		r.seed(batch.BuildOptions{Codec: batch.Zstd}, r.commitRecord("g", orders(3), 3))
		r.seedMarker(0, true)
		r.seedMarker(1, false)
		r.seedMarker(3, true)
		r.set(func() { r.put(batch.BuildMarker(9, 0, batch.Marker{}, 0).Emptied(nil)) })
		r.elect()
		r.wantOffsets("g", at{0: 2, 1: 1, 2: 1, 3: 3})

		positions, _ := r.Fetch(r.t.Context(), "g", []storage.TopicPartition{orders(1), orders(2)}, true)
		r.want(positions[0].Err, nil)
		r.want(positions[1].Err, kerr.UnstableOffsetCommit)

		r.seedMarker(2, true)
		r.elect()
		r.wantOffsets("g", at{0: 2, 1: 1, 2: 2, 3: 3})
	})
}

func TestDeletedGroupIsNotRevivedByAMarker(t *testing.T) {
	run(t, func(r *rig) {
		r.seedTransaction(7, 0, 2)
		r.elect()
		r.delete("g")
		r.wantGroups()
		r.seedMarker(7, true)
		r.elect()
		r.wantGroups()
	})
}

func TestRecordsOfOtherGroupProtocolsAreReportedAndLeftAlone(t *testing.T) {
	run(t, func(r *rig) {
		r.commit("g", 0, 1)
		r.set(func() {
			r.put(batch.Build(batch.BuildOptions{}, batch.Record{Key: []byte{0, 3, 0, 1, 'g'}, Value: []byte{0, 0}}))
		})
		r.elect()
		r.wantOffsets("g", at{0: 1})
		r.wantLogged("records=1")
	})
}

func TestDamageStopsAShardUntilTheLossIsAccepted(t *testing.T) {
	for name, harm := range map[string]func(*rig){
		"reported by the log": func(r *rig) { r.damage = &storage.Damage{File: "0.log", From: 1, Below: 2} },
		"a flipped byte":      func(r *rig) { r.batches[1][batch.HeaderSize+9] ^= 1 },
		"a malformed value": func(r *rig) {
			rec := r.commitRecord("g", orders(0), 2)
			r.batches[1] = batch.Build(batch.BuildOptions{}, batch.Record{Key: rec.AppendKey(nil), Value: []byte{0, 3, 1}})
			r.batches[1].Stamp(1, 0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				r.commit("g", 0, 1)
				r.commit("g", 0, 2)
				r.commit("g", 1, 3)
				r.set(func() { harm(r) })
				r.elect()
				time.Sleep(time.Minute)
				_, err := r.Fetch(r.t.Context(), "g", nil, false)
				r.want(err, kerr.CoordinatorNotAvailable)
				_, err = r.List(r.t.Context())
				r.want(err, kerr.CoordinatorNotAvailable)
				r.want(r.Preserve(r.t.Context(), offsetsPartition, 3), kerr.CoordinatorNotAvailable)
				r.wantLogged("offsets.load.skip.damage=true")

				r.change(func() { r.settings.SkipDamage = true })
				time.Sleep(2 * time.Second)
				r.wantOffsets("g", at{0: 1, 1: 3})
				r.wantLogged("skipping records")
			})
		})
	}
}

func TestRequestsWaitBrieflyForALoad(t *testing.T) {
	run(t, func(r *rig) {
		generation := r.form("g")
		r.commit("tool", 0, 1)
		r.electQuietly()
		r.want(<-r.send(r.commitRecord("tool", orders(0), 2)), kerr.CoordinatorLoadInProgress)
		_, err := r.Fetch(r.t.Context(), "tool", nil, false)
		r.want(err, kerr.CoordinatorLoadInProgress)
		r.want(r.Heartbeat(r.t.Context(), "g", member, generation), nil)

		synced := background(func() group.Synced {
			return r.Sync(r.t.Context(), "g", group.Sync{Identity: member, Generation: generation})
		})
		wantWaiting(r, synced)
		r.announce()
		r.want((<-synced).Err, nil)
	})
}

func TestImageFromBeforeTheElectionDeletesNoOffsets(t *testing.T) {
	run(t, func(r *rig) {
		r.depose()
		r.seed(batch.BuildOptions{}, record.Record{Kind: record.SetOffset, Group: "g", Partition: storage.TopicPartition{Topic: "new"},
			Commit: record.Commit{Offset: 5, TopicID: storage.TopicID{9}, ExpireMillis: record.NoExpiry}})
		r.electQuietly()
		r.putTopic("new", 9)
		r.announce()
		r.wantOffsets("g", at{0: 5})
	})
}
