package cleanup_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/kernel/internal/cleanup"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// clean orders a pass over a topic of one partition. With settings, it is a dry run under them.
func (r *rig) clean(topic string, pretend []string) (outcome facts.Outcome) {
	r.Helper()
	order := facts.Order{Topic: topic}
	if pretend != nil {
		config := map[string]string{}
		for _, setting := range pretend {
			key, value, _ := strings.Cut(setting, "=")
			config[key] = value
		}
		values, err := r.live.Current().Preview(sdk.Entity{Kind: sdk.TopicEntity, Name: topic}, config)
		r.check(err)
		order.Pretend = values
	}
	r.engine.Clean(r.Context(), order, func(o facts.Outcome) { outcome = o })
	return outcome
}

// scribble writes some hours of batches, compressed or not, in and out of transactions.
func (r *rig) scribble(log *storage.Log, random *rand.Rand) {
	sequences, open := map[int64]int32{}, map[int64]bool{}
	for range 80 {
		var words []string
		for range 1 + random.IntN(4) {
			word := fmt.Sprintf("%c=%d", "abcx"[random.IntN(4)], random.IntN(1000))
			words = append(words, word[:[]int{1, len(word), len(word)}[random.IntN(3)]]+[]string{"", ";ttl:3600000", ";v:1", ";v:2"}[random.IntN(4)])
		}
		options, producer := batch.BuildOptions{Codec: batch.Codec(random.IntN(3))}, random.Int64N(8)
		switch {
		case open[producer] && random.IntN(3) > 0:
			r.end(log, producer, random.IntN(2) == 0)
			open[producer] = false
			continue
		case producer < 3:
			options.Producer, options.Transactional = &batch.Producer{ID: producer, Sequence: sequences[producer]}, producer < 2
			sequences[producer], open[producer] = sequences[producer]+int32(len(words)), options.Transactional
		}
		if r.append(log, batch.Build(options, parse(strings.Join(words, ","))...)); random.IntN(8) == 0 {
			r.check(log.Roll())
			r.wait(20 * time.Minute)
		}
	}
	r.check(log.AdvanceStart(storage.Offset(random.IntN(4))))
}

func (r *rig) count(log *storage.Log) (records int64) {
	start := int64(log.Offsets().Start)
	for b, err := range log.Batches(0, log.Offsets().End) {
		r.check(err)
		for record, err := range b.Records() {
			if r.check(err); !b.Control() && record.Offset >= start {
				records++
			}
		}
	}
	return records
}

func TestDryRunChangesNothingAndTheRealPassMatchesIt(t *testing.T) {
	changes := append([][]string{
		{"cleanup.policy=delete", "retention.ms=3600000"},
		{"cleanup.policy=compact,delete", "retention.ms=7200000", "min.compaction.lag.ms=1800000"},
		{"cleanup.policy=compact", "max.compaction.lag.ms=1"},
		{"cleanup.policy=compact,until-consumed"},
		{"cleanup.policy=editor,disk-budget", "plugin.editor.redact=a", "plugin.editor.bury=b", "plugin.disk-budget.bytes=5000"},
	}, everyPolicy...)
	for _, change := range changes {
		var total facts.Amount
		for seed := range uint64(8) {
			inRig(t, func(r *rig) {
				log := r.topic("t", "cleanup.policy=")
				r.commits(log)(60, nil)
				r.scribble(log, rand.New(rand.NewPCG(seed, 0)))
				r.engine = cleanup.New(r.options) // It doesn't run, so only orders clean.
				r.wait(time.Second)
				contents, segments, records, bytes := r.contents(log), log.Segments(), r.count(log), log.Size()

				dry := r.clean("t", change)
				if r.want(log, contents); !reflect.DeepEqual(segments, log.Segments()) {
					r.Fatalf("%s, seed %d: the dry run changed the segments", change, seed)
				}
				r.check(r.alter("t", change...))
				wet := r.clean("t", nil)
				var removed facts.Amount
				for _, pass := range wet.Passes {
					removed.Add(pass.Amount)
				}
				if wet.Err != nil || !reflect.DeepEqual(dry, wet) || removed.Records != records-r.count(log) || removed.Bytes != bytes-log.Size() {
					r.Errorf("%s, seed %d: %d records and %d bytes went\ndry:  %+v\nreal: %+v", change, seed, records-r.count(log), bytes-log.Size(), dry, wet)
				}
				total.Add(removed)
			})
		}
		if total.Records == 0 {
			t.Errorf("%s never removed anything", change)
		}
	}
}

func TestOrderWaitsForAPassThatIsRunning(t *testing.T) {
	inRig(t, func(r *rig) {
		r.set(broker, "log.cleaner.threads=2")
		log, _ := r.throttled()
		if progress := r.engine.Progress("t")[0]; progress.Bytes != log.Size() || progress.Worked == 0 {
			r.Errorf("a pass over %d bytes has the progress %+v", log.Size(), progress)
		}
		if outcome := r.clean("t", nil); outcome.Err != nil || outcome.Passes[0].Records != 0 {
			r.Errorf("the second pass: %+v", outcome)
		}
		r.want(log, "a=last")
		if total := r.engine.Totals().ByKind[facts.Compaction]; total.Passes != 2 || total.Records != 100 {
			r.Errorf("the totals are %+v", total)
		}
	})
}

func TestDryRunWithAFailingPolicyLeavesTheTopicHealthy(t *testing.T) {
	wrong := sdk.Plugin{Name: "wrong", Retention: &sdk.Retention{Decide: func(_ context.Context, _ sdk.Disk, cuts []sdk.Cut) error {
		cuts[0].DeleteBefore = -1
		return nil
	}}}
	inRig(t, func(r *rig) {
		r.write(r.topic("t"), "a=1")
		r.start()
		if outcome := r.clean("t", []string{"cleanup.policy=wrong"}); outcome.Err == nil || r.engine.Health("t") != nil || r.engine.Fault("wrong") != nil {
			r.Errorf("the dry run ended with %v, and the topic's health is %v", outcome.Err, r.engine.Health("t"))
		}
		r.set("t", "cleanup.policy=wrong")
		if fault := r.engine.Fault("wrong"); fault == nil || r.engine.Fault("delete") != nil || r.engine.Totals().UnhealthyTopics != 1 {
			r.Errorf("the policy's fault is %v, and the totals are %+v", fault, r.engine.Totals())
		}
	}, wrong)
}
