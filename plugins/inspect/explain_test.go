package inspect_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/sdk"
)

const day = 24 * time.Hour

// wantSegments checks the reasons of the segments of the first partition's leader.
func (r *rig) wantSegments(topic, want string) {
	r.Helper()
	var codes []string
	for _, s := range r.explain(topic).Partitions[0].Replicas[0].Segments {
		codes = append(codes, string(s.Code))
	}
	if got := strings.Join(codes, " "); got != want {
		r.Errorf("the segments of %s are there for %q, want %q", topic, got, want)
	}
}

func TestExplainSaysWhyRetentionKeepsData(t *testing.T) {
	r := start(t, 1, map[string]string{"log.message.timestamp.after.max.ms": "9223372036854775807"}, manual)
	r.topic("t", 1, 1, "segment.ms=9223372036854775807")
	r.says("explain --topic t", "empty: the log is empty", "none since")
	for _, age := range []time.Duration{8 * day, day} {
		r.write("t", 0, age, "a=1 b=2")
		r.roll("t")
	}
	r.write("t", 0, 0, "c=3")
	r.wantSegments("t", "due retained active")
	r.says("explain --topic t", "deletes offsets 0-1 (delete: older than retention.ms)", "within retention.ms (7d)", "active segment (offset 4)")
	r.says("run --topic t", "Removed 2 records, 140 B from t.")
	r.says("explain --topic t", "in 5d 23h", "retention.ms is over for offsets 2-3", "retention deleted offsets 0-1: 2 records, 140 B")

	r.write("t", 0, -400*day, "d=4")
	r.roll("t")
	r.write("t", 0, 8*day, "e=5")
	r.wantSegments("t", "retained future-timestamp future-timestamp")
	r.says("explain --topic t", "segment at offset 4 is dated", "1y 34d ahead")
	r.check(r.alter("t", "retention.ms=-1"))
	r.says("explain --topic t", "both -1", "nothing at a time that can be foreseen")
	r.check(r.alter("t", "cleanup.policy="))
	r.wantSegments("t", "no-policy no-policy no-policy")

	r.refuses("explain", "--topic is missing")
	r.refuses("explain --topic nope", `there is no topic "nope"`)
	r.refuses("explain --topic t --partition 1", "has the partitions 0 to 0")
}

func TestExplainSaysWhyCompactionKeepsData(t *testing.T) {
	r := start(t, 1, nil, manual)
	r.topic("t", 1, 1, "cleanup.policy=compact")
	r.write("t", 0, 2*time.Hour, "a=1 a=2 b=1 c=1 d=1 e")
	r.wantSegments("t", "active")
	r.says("run --topic t", "Removed 0 records", "cleanup explain")
	r.roll("t")
	r.wantSegments("t", "due empty")
	r.says("run --topic t", "Removed 1 record")
	r.write("t", 0, 0, "b=2")
	r.roll("t")
	r.wantSegments("t", "compacted dirty-ratio empty")
	r.says("explain --topic t", "more than min.cleanable.dirty.ratio (0.5)", "in 23h 59m", "tombstones", "compaction of offsets 0-5 removed 1 record")
	r.check(r.alter("t", "min.compaction.lag.ms=3600000"))
	r.wantSegments("t", "compacted compaction-lag empty")
	r.says("explain --topic t", "in 59m", "min.compaction.lag.ms is over for offset 6")

	off := config.Change{Entity: sdk.Entity{Kind: sdk.BrokerEntity}, Edits: []config.Edit{{Key: "log.cleaner.enable", Value: "false"}}}
	r.check(r.Any().Host().Config().Alter(r.Context(), off))
	r.wantSegments("t", "cleaner-off cleaner-off empty")
	if _, warned, _ := r.try("preview", "--topic", "t", "--config", "min.compaction.lag.ms=0"); !strings.Contains(warned, "cleaner is off") {
		t.Errorf("a preview with the cleaner off warns: %q", warned)
	}
}

func TestExplainNamesAPolicyThatIsDown(t *testing.T) {
	r := start(t, 1, nil, kernel.Plugin(sdk.Plugin{Name: "broken", Retention: &sdk.Retention{
		Decide: func(context.Context, sdk.Disk, []sdk.Cut) error { return errors.New("out of\x1b[2J luck") },
	}}))
	r.topic("t", 1, 1, "cleanup.policy=delete,broken")
	r.write("t", 0, 8*day, "a=1")
	r.says("explain --topic t", `policy-down: nothing is removed from the topic on this broker: policy broken: out of\x1b[2J luck`)
	r.refuses("run --topic t", "it failed on 1 of 1 replica; partition 0 on broker 1: policy broken")
	r.refuses("preview --topic t", "policy broken")
	r.says("preview --topic t --config cleanup.policy=delete --config cleanup.policy.drop=broken", "Would remove 1 record")
	r.wantSegments("t", "policy-down")
}

func TestExplainStaysShortForAThousandPartitions(t *testing.T) {
	r := start(t, 1, nil)
	r.topic("wide", 1000, 1)
	r.write("wide", 777, 0, "a=1")
	r.says("explain --topic wide", "active, in partition 777", "empty, in partitions 0-776, 778-999", "and 976 more")
	for _, command := range []string{"explain", "preview", "run"} {
		if out := r.run(command, "--topic", "wide"); strings.Count(out, "\n") > 50 {
			t.Errorf("%s prints:\n%s", command, out)
		}
	}
	if e := r.explain("wide"); len(e.Partitions) != 1000 || e.Partitions[777].Replicas[0].Segments != nil {
		t.Errorf("the JSON has %d partitions, or lists their segments", len(e.Partitions))
	}
	r.says("explain --topic wide --partition 777", "Segments of partition 777 on broker 1")
}

func (r *rig) commit(group, topic string, offset int64) {
	r.Helper()
	var offsets kadm.Offsets
	offsets.AddOffset(topic, 0, offset, -1)
	r.check(kadm.NewClient(r.client()).CommitAllOffsets(r.Context(), group, offsets))
}

// wantHolds waits until each replica that answers is held from an offset, for a reason with the phrase.
func (r *rig) wantHolds(topic string, from int64, phrase string) {
	r.Helper()
	r.eventually("holds with "+phrase, func() bool {
		return !slices.ContainsFunc(r.explain(topic).Partitions[0].Replicas, func(replica report.Replica) bool {
			return r.Broker(metadata.BrokerID(replica.Broker)).Running() &&
				(len(replica.Holds) != 1 || replica.Holds[0].From != from || !strings.Contains(replica.Holds[0].Reason, phrase))
		})
	})
}

func TestEveryReplicaHoldsByOffsetsFromWhereverTheCoordinatorIs(t *testing.T) {
	r := start(t, 3, nil, manual)
	create := func() {
		r.topic("t", 1, 3, "cleanup.policy=delete,until-consumed", "plugin.until-consumed.groups=billing")
		for range 3 {
			r.write("t", 0, 8*day, "a=1 b=2")
			r.roll("t")
		}
	}
	create()
	r.wantHolds("t", 0, "billing has committed nothing")
	r.commit("billing", "t", 3)
	r.wantHolds("t", 3, "billing")
	r.says("explain --topic t", "held, in partition 0", "until-consumed holds the log from offset 3 on", "follower")
	r.says("run --topic t", "Removed 2 records")

	r.check(r.Any().Host().Admin().DeleteTopic(r.Context(), kernel.Caller{Principal: kernel.Anonymous}, "t"))
	r.Await("the deletion", func(im *metadata.Image) bool { return im.Topic("t") == nil })
	create()
	r.wantHolds("t", 0, "billing has committed nothing")

	r.commit("billing", "t", 6)
	r.Broker(r.Any().Host().Image().Topic(record.Topic).Partitions[statetopic.PartitionOf("billing", 3)].Leader).Stop()
	r.wantHolds("t", 0, "billing is unknown")
	r.says("explain --topic t", "unreachable, in partition 0")
	if out, _, err := r.try("run", "--topic", "t"); err == nil || !strings.Contains(out, "Removed 0 records") {
		t.Errorf("a run without the coordinator, and without one replica: %v\n%s", err, out)
	}
}
