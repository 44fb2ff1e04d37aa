package cleanup_test

import (
	"context"
	"errors"
	"runtime"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/internal/cleanup"
	"github.com/klamm/klamm/sdk"
)

func TestFailingPolicyStopsAllRemovalOnItsTopic(t *testing.T) {
	// A fault gets the answer's slots of whichever contract is being tried.
	type fault func(context.Context, *sdk.Cut, *sdk.Fate) error
	for reason, fail := range map[string]fault{
		"no good":        func(context.Context, *sdk.Cut, *sdk.Fate) error { return errors.New("no good") },
		"panic: oops":    func(context.Context, *sdk.Cut, *sdk.Fate) error { panic("oops") },
		"its goroutine":  func(context.Context, *sdk.Cut, *sdk.Fate) error { runtime.Goexit(); return nil },
		"within 10s":     func(ctx context.Context, _ *sdk.Cut, _ *sdk.Fate) error { <-ctx.Done(); return nil },
		"did not answer": func(context.Context, *sdk.Cut, *sdk.Fate) error { time.Sleep(30 * time.Minute); return nil },
		"offset":         func(_ context.Context, c *sdk.Cut, f *sdk.Fate) error { c.DeleteBefore, f.Edit = 99, 42; return nil },
		"policy bad: it ": func(_ context.Context, c *sdk.Cut, f *sdk.Fate) error {
			c.HoldFrom, f.Value = -1, make([]byte, 2<<20)
			return nil
		},
	} {
		for _, contract := range []string{"retention", "compaction"} {
			t.Run(contract+"/"+reason, func(t *testing.T) {
				var cured atomic.Bool
				answer := func(ctx context.Context, c *sdk.Cut, f *sdk.Fate) error {
					if cured.Load() {
						return nil
					}
					return fail(ctx, c, f)
				}
				bad := sdk.Plugin{Name: "bad"}
				if contract == "retention" {
					bad.Retention = &sdk.Retention{Decide: func(ctx context.Context, _ sdk.Disk, c []sdk.Cut) error { return answer(ctx, &c[0], &sdk.Fate{}) }}
				} else {
					bad.Compaction = &sdk.Compaction{Decide: func(ctx context.Context, _ sdk.Batch, f []sdk.Fate) error { return answer(ctx, &sdk.Cut{}, &f[0]) }}
				}
				inRig(t, func(r *rig) {
					log, sibling := r.topic("t", "cleanup.policy=delete,compact,bad", "retention.bytes=0"), r.partition("t", 1)
					compacted, deleted := r.topic("compacted", "cleanup.policy=compact"), r.topic("deleted", "retention.bytes=0")
					for _, log := range r.store.Logs() {
						r.write(log, "a=1 a=2 |")
					}
					r.start()
					r.wait(20 * time.Minute)
					r.want(log, "a=1 a=2")
					r.want(sibling, "a=1 a=2")
					r.want(compacted, "a=2")
					r.want(deleted, "")
					if r.engine.Health("t") == nil || !strings.Contains(r.logged.String(), reason) {
						r.Errorf("health is %v; want %q in the log", r.engine.Health("t"), reason)
					}
					cured.Store(true)
					r.wait(time.Hour)
					r.want(log, "")
					r.check(r.engine.Health("t"))
				}, bad)
			})
		}
	}
}

func TestLateFailureUndoesTheWholePassAndStopsRetention(t *testing.T) {
	choker := sdk.Plugin{Name: "choker", Compaction: &sdk.Compaction{Needs: sdk.NeedKey, Decide: each(func(_ sdk.Batch, r *sdk.Record) sdk.Fate {
		if string(r.Key) == "poison" {
			panic("choked")
		}
		return sdk.Fate{}
	})}}
	inRig(t, func(r *rig) {
		log, all := r.topic("t", "cleanup.policy=delete,compact,choker", "retention.ms=60000"), strings.Repeat("a=1,", 10_000)+"poison=1"
		r.write(log, all+" |")
		r.start()
		r.wait(10 * time.Minute)
		r.want(log, strings.ReplaceAll(all, ",", " "))
		r.set("t", "cleanup.policy=delete", "cleanup.policy.drop=choker")
		r.want(log, "")
	}, choker)
}

func TestMissingPolicyStopsAllRemovalButNotItsOwn(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=delete,compact,ttl")
		r.write(log, "a=1 a=2 |")
		if err := r.options.Config.ForKernel(sealed.Mark{}).SetPlugin("ttl", nil); err != nil {
			t.Fatal(err)
		}
		r.start()
		r.set("t", "retention.ms=0")
		r.wait(time.Hour)
		r.want(log, "a=1 a=2")
		if err := r.engine.Health("t"); err == nil || !strings.Contains(err.Error(), `no cleanup policy named ttl`) {
			r.Errorf("health is %v", err)
		}
		r.set("t", "cleanup.policy=delete", "cleanup.policy.drop=ttl")
		r.want(log, "")
	})
}

func TestInternalTopicNeverInheritsACustomPolicy(t *testing.T) {
	inRig(t, func(r *rig) {
		r.set(broker, "log.cleanup.policy=editor", "plugin.editor.drop=a")
		offsets, other := r.topic("__consumer_offsets"), r.topic("other")
		r.write(offsets, "a=1 |")
		r.write(other, "a=1 |")
		r.start()
		r.want(offsets, "a=1")
		r.want(other, "")
	})
}

func TestChangesAreReviewed(t *testing.T) {
	rival := highestVersion
	rival.Name = "rival"
	inRig(t, func(r *rig) {
		r.topic("t")
		r.topic("__consumer_offsets")
		r.start()
		for _, step := range []struct{ topic, settings, refusal string }{
			{"t", "cleanup.policy=compcat", `for configuration cleanup.policy: this broker has no cleanup policy named compcat; did you mean compact?`},
			{broker, "log.cleanup.policy=compcat", "for configuration log.cleanup.policy"},
			{"t", "cleanup.policy=highest-version,rival", "both rank"},
			{"__consumer_offsets", "cleanup.policy=compact,ttl", "internal topic"},
			{"__consumer_offsets", "cleanup.policy=delete", ""},
			{"t", "min.compaction.lag.ms=10 max.compaction.lag.ms=5", "min.compaction.lag.ms (10) > max.compaction.lag.ms (5)"},
			{"t", "cleanup.policy=compact,ttl,erase", ""},
			{"t", "cleanup.policy=delete", "set cleanup.policy.drop=ttl,erase in the same change"},
			{"t", "cleanup.policy=delete cleanup.policy.drop=ttl", "cleanup.policy.drop=ttl,erase"},
			{"t", "cleanup.policy=ttl cleanup.policy.drop=erase", ""},
			{"t", "cleanup.policy=ttl,erase", ""},
			{"t", "cleanup.policy=ttl", "cleanup.policy.drop=erase"}, // The earlier confirmation was not stored.
			{"t", "cleanup.policy= cleanup.policy.drop=erase,ttl", ""},
		} {
			err := r.alter(step.topic, strings.Fields(step.settings)...)
			if (err == nil) != (step.refusal == "") || err != nil && !strings.Contains(err.Error(), step.refusal) {
				r.Errorf("%s: got %v, want %q", step.settings, err, step.refusal)
			}
		}
	}, rival)
}

func TestCompactingWhileTheCleanerIsOffWarns(t *testing.T) {
	inRig(t, func(r *rig) {
		r.topic("t")
		r.start()
		for _, c := range []config.Change{
			{Entity: sdk.Entity{Kind: sdk.BrokerEntity}, Edits: []config.Edit{{Key: "log.cleaner.enable", Value: "false"}}},
			{Entity: sdk.Entity{Kind: sdk.TopicEntity, Name: "t"}, Edits: []config.Edit{{Key: "cleanup.policy", Value: "compact"}}},
		} {
			var warnings string
			c.Warn = func(warning string) { warnings += warning }
			if r.check(r.live.Alter(r.Context(), c)); !strings.Contains(warnings, "log.cleaner.enable=true") {
				r.Errorf("%v: the warnings are %q", c.Edits, warnings)
			}
		}
	})
}

func TestStaticPolicyIsCheckedAndClassified(t *testing.T) {
	for policy, want := range map[string]struct{ valid, compacted, deletes bool }{
		"delete": {true, false, true}, "compact": {true, true, false}, "compact, delete": {true, true, true}, "": {true, false, true}, "compcat": {false, false, true},
	} {
		live, err := config.NewLive(config.FromMap(map[string]string{"log.cleanup.policy": policy}), config.Options{Keys: cleanup.Keys, Plugins: policies})
		if err != nil {
			t.Fatal(err)
		}
		err, topic := cleanup.New(cleanup.Options{Config: live}).Check(), live.Current().Topic("t")
		if (err == nil) != want.valid || cleanup.Compacted(topic) != want.compacted || cleanup.Deletes(topic) != want.deletes {
			t.Errorf("%q: error %v, compacted %t, deletes %t", policy, err, cleanup.Compacted(topic), cleanup.Deletes(topic))
		}
	}
}
