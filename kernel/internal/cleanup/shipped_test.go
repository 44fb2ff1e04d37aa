package cleanup_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func erasing(key string) string {
	return fmt.Sprintf("plugin.erase.keys=%x", sha256.Sum256([]byte(key)))
}

// everyPolicy has the config of a topic for each shipped policy that sees records, and for them together.
var everyPolicy = [][]string{
	{"cleanup.policy=compact"},
	{"cleanup.policy=keep-last", "plugin.keep-last.count=1"},
	{"cleanup.policy=highest-version"},
	{"cleanup.policy=ttl"},
	{"cleanup.policy=erase", erasing("x")},
	{"cleanup.policy=compact,highest-version,ttl,erase", erasing("x")},
}

// spyOnAll swaps in versions of the compaction policies that fail the test when they see a value with the prefix.
func (r *rig) spyOnAll(prefix string) {
	look := func(b sdk.Batch) {
		for _, record := range b.Records {
			if strings.HasPrefix(string(record.Value), prefix) {
				r.Errorf("a policy saw %s=%s", record.Key, record.Value)
			}
		}
	}
	for _, p := range policies {
		if inner := p.Compaction; inner != nil {
			p.Compaction = new(*inner)
			p.Compaction.Needs |= sdk.NeedKey | sdk.NeedValue
			p.Compaction.Decide = func(ctx context.Context, b sdk.Batch, fates []sdk.Fate) error {
				look(b)
				return inner.Decide(ctx, b, fates)
			}
			if inner.Rank != nil {
				p.Compaction.Rank = func(ctx context.Context, b sdk.Batch, ranks []int64) error { look(b); return inner.Rank(ctx, b, ranks) }
			}
			r.check(r.live.ForKernel(sealed.Mark{}).SetPlugin(p.Name, &p))
		}
	}
}

func TestNoPolicySeesOrIsMisledByWhatIsNotCommitted(t *testing.T) {
	for _, config := range everyPolicy {
		inRig(t, func(r *rig) {
			r.spyOnAll("void")
			log := r.topic("t", append(config, eager, "max.compaction.lag.ms=60000")...)
			r.transact(log, 1, 0, "a=good;v:1")
			r.end(log, 1, true)
			r.transact(log, 2, 0, "a=void-aborted;v:9,a;v:9")
			r.end(log, 2, false)
			r.transact(log, 3, 0, "a=void-aborted-later;v:9")
			r.write(log, "|")
			r.transact(log, 4, 0, "a=void-open;v:9")
			r.end(log, 3, false) // Its marker lies beyond the last stable offset.
			r.write(log, "|")
			r.start()
			r.clean("t", nil)
			r.wait(time.Hour)
			r.want(log, "a=good marker marker a=void-open marker")

			// A verdict that is not yet replicated can still be undone by a new leader.
			_, err := log.Append(batch.BuildMarker(4, 0, batch.Marker{Commit: true}, time.Now().UnixMilli()), 0)
			r.check(err)
			r.write(log, "|")
			r.clean("t", nil)
			r.wait(time.Hour)
			r.want(log, "a=good marker marker a=void-open marker marker")
		})
	}
}

func TestMarkerOutlivesItsDataAndWaitsForEveryReplica(t *testing.T) {
	for _, config := range everyPolicy {
		for _, follower := range []bool{false, true} {
			inRig(t, func(r *rig) {
				log := r.topic("t", append(config, eager, "delete.retention.ms=60000")...)
				r.transact(log, 1, 0, "kept=1")
				r.transact(log, 2, 0, "b=aborted")
				r.write(log, "|")
				r.end(log, 1, true)
				r.end(log, 2, false)
				r.write(log, "last=1 |")
				r.store.ExpireProducers(time.Now().Add(time.Hour))
				r.follower.Store(follower)
				r.shortISR.Store(true)
				r.start()
				r.wait(time.Hour)
				r.want(log, "kept=1 marker marker last=1")
				r.shortISR.Store(false)
				r.wait(time.Hour)
				r.want(log, "kept=1 marker last=1")
			})
		}
	}
}

func TestNoRetentionPolicyDeletesAnOpenTransaction(t *testing.T) {
	for _, config := range [][]string{
		{"cleanup.policy=delete", "retention.ms=0"},
		{"cleanup.policy=disk-budget", "plugin.disk-budget.bytes=1"},
		{"cleanup.policy=until-consumed", "plugin.until-consumed.free=true"},
	} {
		inRig(t, func(r *rig) {
			log := r.topic("t", config...)
			r.commits(log)(99, nil)
			r.write(log, "a=1 |")
			r.transact(log, 1, 0, "b=open")
			r.write(log, "| c=1 |")
			r.start()
			r.wait(time.Hour)
			r.want(log, "b=open c=1")
			r.end(log, 1, false)
			r.wait(time.Hour)
			r.want(log, "")
		})
	}
}

func TestTTLExpiresRecordsOfAQuietLog(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=ttl")
		log.Configure(storage.LogConfig{SegmentAge: 3 * time.Hour})
		r.write(log, "a=1;ttl:3600000 b=1 c=1 d=1 |")
		r.start()
		r.write(log, "e=1;ttl:1000 | f=1;ttl:1000") // Too little to make the log dirty, and in the active segment.
		r.wait(59 * time.Minute)
		r.want(log, "a=1 b=1 c=1 d=1 e=1 f=1")
		r.start()
		r.wait(2 * time.Minute)
		r.want(log, "b=1 c=1 d=1 f=1")
		r.wait(2 * time.Hour)
		r.want(log, "b=1 c=1 d=1")
	})
}

func TestDiskBudgetCountsTopicsThatLackIt(t *testing.T) {
	inRig(t, func(r *rig) {
		big := strings.Repeat("v", 100_000)
		bound, free := r.topic("bound", "cleanup.policy=disk-budget", "plugin.disk-budget.bytes=350000"), r.topic("free")
		r.write(free, "a="+big+" | b="+big)
		r.write(bound, "c="+big+" | d="+big)
		r.start()
		r.want(free, "a="+big+" b="+big)
		r.want(bound, "d="+big)
	})
}

func TestDiskBudgetFreesOtherSegmentsForThoseThatMustStay(t *testing.T) {
	fail := errors.New("broken")
	plugins := []sdk.Plugin{
		{Name: "bad-retention", Retention: &sdk.Retention{Decide: func(context.Context, sdk.Disk, []sdk.Cut) error { return fail }}},
		{Name: "bad-compaction", Compaction: &sdk.Compaction{Decide: func(context.Context, sdk.Batch, []sdk.Fate) error { return fail }}},
	}
	for _, obstacle := range []string{"until-consumed", "bad-retention", "bad-compaction", "transaction"} {
		inRig(t, func(r *rig) {
			r.set(broker, "log.cleanup.policy=disk-budget", "plugin.disk-budget.bytes=350000")
			older, newer, big := r.topic("older"), r.topic("newer"), strings.Repeat("v", 100_000)
			if obstacle == "transaction" {
				r.transact(older, 1, 0, "a="+big)
			} else {
				r.set("older", "cleanup.policy=disk-budget,"+obstacle)
				r.write(older, "a="+big)
			}
			r.write(older, "| b="+big+" |")
			r.wait(time.Second)
			r.write(newer, "c="+big+" | d="+big+" |")
			r.start()
			r.wait(time.Hour)
			r.want(older, "a="+big+" b="+big)
			r.want(newer, "d="+big)
		}, plugins...)
	}
}

func TestDiskBudgetCountsWhatIsBeingRemovedAsFree(t *testing.T) {
	inRig(t, func(r *rig) {
		r.disk.SetCapacity(1_000_000)
		log := r.topic("t", "cleanup.policy=disk-budget", "plugin.disk-budget.percent=35")
		r.write(log, strings.Repeat("k="+strings.Repeat("v", 100_000)+" | ", 5))
		defer r.disk.Block(faultfs.Write, "00000000000000000000.log")()
		r.start()
		if start, further := log.Offsets().Start, r.engine.Inspect(r.Context(), "t")[0].Proposed; start != 2 || further != 0 {
			r.Errorf("the log starts at %d, and a second survey would delete before %d, want 2 and 0", start, further)
		}
	})
}

func TestEraseRedactsAWinnerThatCannotBeDroppedYet(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=highest-version,ttl,until-consumed,erase", fmt.Sprintf("plugin.erase.redact=%x:gone", sha256.Sum256([]byte("x"))))
		r.set("t", "plugin.until-consumed.groups=g", "plugin.highest-version.header=ttl")
		r.write(log, "x=secret;ttl:1 | x=late |")
		r.commits(log)(1, nil) // The expired winner waits for its loser, which is held.
		r.start()
		r.wait(time.Hour)
		r.want(log, "x=gone x=gone")
	})
}

func TestEraseFindsWhatAReplicaCopiesLater(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=erase", erasing("x"))
		outstanding := func(want bool) {
			r.Helper()
			if got := r.engine.Inspect(r.Context(), "t")[0].Outstanding; got != want {
				r.Fatalf("outstanding is %t with %s", got, r.contents(log))
			}
		}
		r.shortISR.Store(true)
		r.start()
		r.write(log, "a=1 x=1")
		outstanding(true)
		r.wait(time.Second)
		outstanding(false)
		r.transact(log, 1, 0, "x=aborted")
		r.end(log, 1, false)
		r.shortISR.Store(false)
		outstanding(true)
		r.wait(time.Second)
		r.want(log, "a=1 marker")

		segments := len(log.Segments())
		r.write(log, "b=1")
		r.wait(time.Hour)
		if outstanding(false); len(log.Segments()) != segments || log.Segments()[segments-1].Bytes == 0 {
			r.Error("a record of another key closed the active segment")
		}
	})
}

func TestPassKeepsToOneVersionOfAPluginThatIsSwapped(t *testing.T) {
	var closed atomic.Bool
	version := func(name string) *sdk.Plugin {
		stamp := each(func(sdk.Batch, *sdk.Record) sdk.Fate { return sdk.Fate{Edit: sdk.Replace, Value: []byte(name)} })
		return &sdk.Plugin{Name: "stamp", Version: name, Compaction: &sdk.Compaction{Decide: func(ctx context.Context, b sdk.Batch, fates []sdk.Fate) error {
			if time.Sleep(time.Second); name == "old" && closed.Load() {
				return errors.New("the runtime is closed")
			}
			return stamp(ctx, b, fates)
		}}}
	}
	inRig(t, func(r *rig) {
		const records = 10_000 // Three calls.
		log := r.topic("t", "cleanup.policy=stamp")
		r.write(log, strings.Repeat("k=0,", records-1)+"k=0 |")
		r.start()
		r.wait(1500 * time.Millisecond)
		r.check(r.live.ForKernel(sealed.Mark{}).SetPlugin("stamp", version("new")))
		closed.Store(true)
		var seen []string
		for range 20 {
			r.wait(500 * time.Millisecond)
			r.check(r.engine.Health("t"))
			seen = slices.Compact(append(seen, strings.Join(slices.Compact(strings.Fields(r.contents(log))), " ")))
		}
		if !slices.Equal(seen, []string{"k=0", "k=new"}) {
			r.Errorf("the log went through %q", seen)
		}
	}, *version("old"))
}
