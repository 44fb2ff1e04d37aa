package coordinator

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

const day = 24 * time.Hour

func TestOffsetsOutliveTheirMembersByTheRetention(t *testing.T) {
	run(t, func(r *rig) {
		r.commit("tool", 0, 1)
		r.commit("members", 0, 2)
		generation := r.form("members", "orders")
		for range 8 * day / (20 * time.Minute) {
			time.Sleep(20 * time.Minute)
			r.want(r.Heartbeat(r.t.Context(), "members", member, generation), nil)
		}
		r.wantGroups("members")

		time.Sleep(6 * day)
		r.elect() // A new coordinator doesn't start the week again.
		r.wantOffsets("members", at{0: 2})
		time.Sleep(day + time.Hour)
		r.wantGroups()
		r.elect()
		r.wantGroups()
	})
}

func TestExpiryDoesNotUndoACommitOnItsWay(t *testing.T) {
	run(t, func(r *rig) {
		r.commit("g", 0, 1)
		time.Sleep(7*day - time.Second)
		r.stall()
		outcome := r.send(r.commitRecord("g", orders(0), 2))
		time.Sleep(2 * time.Second)
		r.resume()
		r.want(<-outcome, nil)
		r.wantOffsets("g", at{0: 2})
	})
}

func TestLargestRetentionMeansNever(t *testing.T) {
	live, err := config.NewLive(config.FromMap(map[string]string{retention.Name(): fmt.Sprint(math.MaxInt32)}), config.Options{Keys: Keys()})
	if err != nil {
		t.Fatal(err)
	}
	settings := SettingsFrom(live.Current().Broker())
	run(t, func(r *rig) {
		r.change(func() { r.settings = settings })
		r.commit("g", 0, 1)
		time.Sleep(30 * day)
		r.wantOffsets("g", at{0: 1})
	})
}

func TestOffsetsGoWithTheirTopic(t *testing.T) {
	for name, story := range map[string]func(*rig){
		"deleted":              func(r *rig) { r.dropTopic("orders") },
		"recreated at once":    func(r *rig) { r.putTopic("orders", 2) },
		"deleted while away":   func(r *rig) { r.depose(); r.dropTopic("orders"); r.elect() },
		"recreated while away": func(r *rig) { r.depose(); r.putTopic("orders", 2); r.elect() },
		"with a commit on its way": func(r *rig) {
			r.stall()
			r.send(r.commitRecord("g", orders(1), 6))
			r.putTopic("orders", 2)
			r.resume()
		},
		"committed without a topic id": func(r *rig) {
			old := r.commitRecord("g", orders(0), 5)
			old.Commit.TopicID = storage.TopicID{}
			r.seed(batch.BuildOptions{}, old)
			r.elect()
			r.wantOffsets("g", at{0: 5})
			r.putTopic("orders", 2)
		},
		"while writes fail": func(r *rig) {
			r.change(func() { r.refusing = storage.ErrDiskFull })
			r.putTopic("orders", 2)
			r.wantOffsets("g", at{})
			r.change(func() { r.refusing = nil })
			time.Sleep(11 * time.Minute)
		},
	} {
		t.Run(name, func(t *testing.T) {
			run(t, func(r *rig) {
				r.putTopic("kept", 3)
				r.want(<-r.send(r.commitRecord("bystander", storage.TopicPartition{Topic: "kept"}, 4)), nil)
				r.commit("g", 0, 5)
				story(r)
				r.wantGroups("bystander")

				r.putTopic("orders", 1) // Only tombstones keep the offsets away now.
				r.elect()
				r.wantOffsets("g", at{})
				r.wantOffsets("bystander", at{0: 4})
			})
		})
	}
}

func (r *rig) preserve(before storage.Offset) <-chan error {
	return background(func() error { return r.Preserve(r.t.Context(), offsetsPartition, before) })
}

func TestLiveRecordsSurviveTheCutUnchanged(t *testing.T) {
	run(t, func(r *rig) {
		r.commit("stopped", 0, 1)
		r.commit("deleted", 0, 2)
		r.delete("deleted")
		time.Sleep(6 * day)
		generation := r.form("quiet", "orders")
		before := r.end()
		r.commit("busy", 0, 3)

		r.change(func() { r.refusing = storage.ErrDiskFull })
		r.stall()
		preserved := r.preserve(before)
		wantWaiting(r, preserved)
		r.resume()
		r.want(<-preserved, nil)
		r.want(<-r.preserve(before), nil)
		if r.end() != before+3 {
			t.Fatalf("%d records were appended for one commit and one group", r.end()-before-1)
		}

		r.cut(before)
		r.change(func() { r.refusing = nil })
		r.elect()
		r.wantGroups("busy", "quiet", "stopped")
		r.wantOffsets("stopped", at{0: 1})
		r.want(r.Heartbeat(r.t.Context(), "quiet", member, generation), nil)
		time.Sleep(day + time.Hour)
		r.wantGroups("busy") // Being appended again doesn't make a commit younger.
	})
}

func TestOldCommitNeverOvertakesANewerOne(t *testing.T) {
	run(t, func(r *rig) {
		r.commit("g", 0, 1)
		before := r.end()
		r.stall()
		r.send(r.commitRecord("g", orders(0), 2))
		preserved := r.preserve(before)
		wantWaiting(r, preserved) // The newer commit could still be lost.
		r.resume()
		r.want(<-preserved, nil)
		r.wantOffsets("g", at{0: 2})
		r.cut(before)
		r.elect()
		r.wantOffsets("g", at{0: 2})
	})
}

func TestNothingIsCutOnUncertainGround(t *testing.T) {
	for cause, story := range map[string]func(*rig){
		"open transaction":          func(r *rig) { r.seedTransaction(7, 0, 2); r.elect() },
		"not replicated yet":        func(r *rig) { r.stall(); r.send(r.commitRecord("g", orders(0), 2)); r.elect() },
		kerr.NotCoordinator.Message: (*rig).depose,
		"COORDINATOR_NOT_AVAILABLE": (*rig).stall,
		"LOAD_IN_PROGRESS":          (*rig).electQuietly,
	} {
		run(t, func(r *rig) {
			r.commit("g", 0, 1)
			story(r)
			if err := <-r.preserve(1); err == nil || !strings.Contains(err.Error(), cause) {
				t.Errorf("got %v, want %q", err, cause)
			}
		})
	}
}

func TestGroupLargerThanABatchOrTheQueueIsCarriedOverAndDeleted(t *testing.T) {
	run(t, func(r *rig) {
		want := at{}
		for p := range int32(maxUnacknowledgedBytes/30_000 + 100) {
			large := r.commitRecord("g", orders(p), 7)
			large.Commit.Metadata = strings.Repeat("m", 30_000)
			r.seed(batch.BuildOptions{}, large)
			want[p] = 7
		}
		r.elect()
		before := r.end()
		r.want(<-r.preserve(before), nil)
		r.cut(before)
		r.elect()
		r.wantOffsets("g", want)

		r.change(func() { r.maxBatchBytes = 1000 })
		r.delete("g")
		r.elect()
		r.wantGroups()
	})
}

func TestSubscribedOffsetsCannotBeDeleted(t *testing.T) {
	run(t, func(r *rig) {
		r.putTopic("former", 2)
		former := storage.TopicPartition{Topic: "former", Partition: 1}
		r.want(<-r.send(r.commitRecord("g", orders(0), 1), r.commitRecord("g", former, 2)), nil)
		r.form("g", "orders")
		outcomes, err := r.DeleteOffsets(r.t.Context(), "g", []storage.TopicPartition{orders(0), former})
		r.want(err, nil)
		r.want(outcomes[0], kerr.GroupSubscribedToTopic)
		r.want(outcomes[1], nil)
		r.wantOffsets("g", at{0: 1})
	})
}

func TestRecordsAreCompressedAsAsked(t *testing.T) {
	run(t, func(r *rig) {
		r.change(func() { r.settings.Codec = batch.LZ4 })
		_, err := r.Commit(group.Identity{}, -1, []record.Record{r.commitRecord("g", orders(0), 1)})
		r.want(err, nil)
		synctest.Wait()
		if codec := r.batches[0].Codec(); codec != batch.LZ4 {
			t.Errorf("the batch has codec %v", codec)
		}
	})
}
