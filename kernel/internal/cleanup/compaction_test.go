package cleanup_test

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

const eager = "min.cleanable.dirty.ratio=0"

func (r *rig) transact(log *storage.Log, producer int64, sequence int32, word string) {
	r.Helper()
	r.append(log, batch.Build(batch.BuildOptions{Transactional: true, Producer: &batch.Producer{ID: producer, Sequence: sequence}}, parse(word)...))
}

func (r *rig) end(log *storage.Log, producer int64, commit bool) {
	r.Helper()
	r.append(log, batch.BuildMarker(producer, 0, batch.Marker{Commit: commit}, time.Now().UnixMilli()))
}

func TestCompactKeepsTheLatestAndSparesTheActiveSegment(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t")
		r.write(log, "a=1,b=1,=keyless | a=2 c=1,c=2 | a=3 a=4")
		r.start()
		r.set("t", "cleanup.policy=compact")
		r.want(log, "b=1 a=2 c=2 a=3 a=4")
		if o := log.Offsets(); o.Start != 0 || o.End != 8 || len(log.Segments()) != 2 {
			r.Errorf("offsets %+v, segments %+v", o, log.Segments())
		}
		r.set("t", "cleanup.policy=compact,delete", "retention.ms=1")
		r.want(log, "")
	})
}

func TestDirtyRatioAndBackoffStartAPass(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact")
		r.write(log, "a=1 b=1 c=1 |")
		r.start()
		r.write(log, "a=2 |")
		r.wait(time.Hour)
		r.want(log, "a=1 b=1 c=1 a=2")
		r.set("t", "min.cleanable.dirty.ratio=0.2")
		r.want(log, "b=1 c=1 a=2")

		r.set(broker, "log.cleaner.backoff.ms=600000")
		r.write(log, "b=2 |")
		r.wait(9 * time.Minute)
		r.want(log, "b=1 c=1 a=2 b=2")
		r.wait(2 * time.Minute)
		r.want(log, "c=1 a=2 b=2")
	})
}

func TestCompactionLags(t *testing.T) {
	inRig(t, func(r *rig) {
		slow := r.topic("slow", "cleanup.policy=compact", "min.compaction.lag.ms=3600000")
		prompt := r.topic("prompt", "cleanup.policy=compact", "max.compaction.lag.ms=3600000", "min.cleanable.dirty.ratio=1")
		r.write(slow, "a=1 a=2 |")
		r.write(prompt, "a=1 a=2")
		r.start()
		r.wait(59 * time.Minute)
		r.want(slow, "a=1 a=2")
		r.want(prompt, "a=1 a=2")
		r.wait(2 * time.Minute)
		r.want(slow, "a=2")
		r.want(prompt, "a=2")
	})
}

func TestTombstoneStaysForItsRetentionAndForEveryReplica(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact", "delete.retention.ms=3600000")
		r.write(log, "a=1 b=1 a |")
		r.wait(24 * time.Hour) // The time counts from the first pass.
		r.start()
		r.wait(59 * time.Minute)
		r.want(log, "b=1 a")
		r.shortISR.Store(true)
		r.wait(time.Hour)
		r.want(log, "b=1 a")
		r.shortISR.Store(false)
		r.wait(time.Minute)
		r.want(log, "b=1")
		last := int64(-1)
		for b, err := range log.Batches(0, 3) {
			r.check(err)
			last = b.LastOffset()
		}
		if last != 2 {
			r.Errorf("the last batch ends at %d, so a reader never reaches the end", last)
		}
	})
}

func TestTombstoneGoesAfterARestartWithNothingWritten(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write(r.topic("t", "cleanup.policy=compact", "delete.retention.ms=3600000"), "a=1 b=1 a |")
		r.start()
		r.stop()
		r.check(r.store.Close())
		r.open(r.disk)
		r.start()
		r.want(r.store.Logs()[0], "b=1 a")
		r.wait(61 * time.Minute)
		r.want(r.store.Logs()[0], "b=1")
	})
}

func TestTransactionsUnderCompaction(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact", "delete.retention.ms=600000", eager)
		r.transact(log, 1, 0, "a=committed")
		r.transact(log, 2, 0, "a=aborted")
		r.end(log, 1, true)
		r.end(log, 2, false)
		r.write(log, "|")
		r.transact(log, 3, 0, "a=open")
		r.write(log, "b=1 b=2 |")
		r.start()
		r.wait(time.Hour)
		// The second marker stays for the empty batch that keeps its producer's sequence.
		r.want(log, "a=committed marker marker a=open b=1 b=2")

		r.end(log, 3, true)
		r.store.ExpireProducers(time.Now().Add(time.Hour))
		r.shortISR.Store(true)
		r.write(log, "|")
		r.wait(time.Hour)
		r.want(log, "marker marker a=open b=2 marker")
		r.shortISR.Store(false)
		r.wait(time.Minute)
		r.want(log, "a=open b=2 marker")
		if aborted, err := log.Aborted(0, log.Offsets().End); err != nil || len(aborted) != 0 {
			r.Errorf("still listed as aborted: %v, %v", aborted, err)
		}
	})
}

func TestAbortStaysListedWhenItsMarkerIsBeyondThePass(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact")
		r.write(log, "a=1")
		r.transact(log, 1, 0, "a=aborted")
		r.write(log, "|")
		r.transact(log, 1, 1, "b=aborted")
		r.end(log, 1, false)
		r.start()
		r.want(log, "a=1 b=aborted marker")
		if aborted, err := log.Aborted(2, 3); err != nil || len(aborted) != 1 {
			r.Errorf("aborted: %v, %v", aborted, err)
		}
	})
}

func TestRetryIsStillADuplicateAfterItsBatchIsCompactedAway(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact")
		sent := func() batch.View {
			return batch.Build(batch.BuildOptions{Producer: &batch.Producer{ID: 5}}, parse("a=1,a=2")...)
		}
		r.append(log, sent())
		r.write(log, "a=3 |")
		r.start()
		r.want(log, "a=3")
		follower := r.partition("copy", 0) // It learns of the producer from the log alone.
		for b, err := range log.Batches(0, 3) {
			r.check(err)
			r.check(follower.Replicate(b))
		}
		if got, err := follower.Append(sent(), 0); err != nil || !got.Duplicate {
			r.Errorf("the retry gave %+v, %v", got, err)
		}
	})
}

func TestStandingsAreExactWithFarMoreKeysThanFit(t *testing.T) {
	const keys = 10_000
	var reads [2]int64
	for i, budget := range []int{128 << 20, 64 << 10} {
		inRig(t, func(r *rig) {
			r.set(broker, fmt.Sprint("log.cleaner.dedupe.buffer.size=", budget))
			log := r.topic("t", "cleanup.policy=keep-last")
			var want []string
			for version := range 4 {
				var words []string
				for key := range keys {
					words = append(words, fmt.Sprintf("%d=%d", key, version))
				}
				if r.write(log, strings.Join(words, ",")+" |"); version >= 2 {
					want = append(want, words...)
				}
			}
			r.start()
			reads[i] = r.disk.Counts().ReadBytes
			r.want(log, strings.Join(want, " "))
		})
	}
	if reads[1] < 5*reads[0] {
		t.Errorf("read %d bytes with room for all keys and %d with little, so the budget had no effect", reads[0], reads[1])
	}
}

func TestDroppedWinnerTakesItsLosersAlong(t *testing.T) {
	inRig(t, func(r *rig) {
		table, events := r.topic("table", "cleanup.policy=keep-last,ttl"), r.topic("events", "cleanup.policy=ttl")
		for _, log := range []*storage.Log{table, events} {
			r.write(log, "a=old b=1 | a=new;ttl:3600000 |")
		}
		r.start()
		r.wait(59 * time.Minute)
		r.want(table, "a=old b=1 a=new")
		r.wait(2 * time.Minute)
		r.want(table, "b=1")
		r.want(events, "a=old b=1")
	})
}

func TestRankBeatsArrival(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact,highest-version", "delete.retention.ms=0", eager)
		r.write(log, "a=nine;v:9 a=two;v:2 b=first;v:-1 | b=second;v:-1 c;v:5 c=early;v:1 | c=late;v:3")
		r.start()
		r.wait(time.Hour)
		r.want(log, "a=nine b=second c c=late") // Without its tombstone, c would come back.
		r.write(log, "|")
		r.wait(time.Minute)
		r.want(log, "a=nine b=second")
	})
}

func TestPolicyMayOnlyRank(t *testing.T) {
	ranker := sdk.Plugin{Name: "ranker", Settings: highestVersion.Settings, Compaction: &sdk.Compaction{Needs: sdk.NeedHeaders, Rank: highestVersion.Compaction.Rank}}
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact,ranker")
		r.write(log, "a=two;v:2 a=one;v:1 |")
		r.start()
		r.want(log, "a=two")
	}, ranker)
}

func TestWinnerOutlivesALoserThatCameLater(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=highest-version", "delete.retention.ms=60000", eager)
		log.Configure(storage.LogConfig{SegmentBytes: 100}) // No two segments merge.
		r.write(log, "a;v:9 |")
		r.start()
		r.stop()
		r.wait(time.Hour)
		r.write(log, "a=old;v:1 |")
		r.disk.Fail(faultfs.Write, "01.log.cleaned", syscall.ENOSPC) // Every pass ends after the first segment.
		r.start()
		r.wait(time.Hour)
		r.want(log, "a a=old")
	})
}

func TestDeletedRecordOutranksNothing(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=highest-version")
		r.write(log, "a=gone;v:9,a=live;v:1 |")
		r.check(log.AdvanceStart(1))
		r.start()
		if got := r.contents(log); !strings.HasSuffix(got, "a=live") {
			r.Errorf("the log holds %q", got)
		}
	})
}

func TestHoldBindsCompactionUnlessOverridden(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact,until-consumed", "delete.retention.ms=3600000", eager)
		commit := r.commits(log)
		r.write(log, "a=1 a=2 x=1 | b=1 b=2 x=2 y=1 z=1 | x=3")
		r.start()
		commit(-1, nil)
		r.want(log, "a=1 a=2 x=1 b=1 b=2 x=2 y=1 z=1 x=3")
		commit(3, nil)
		r.want(log, "a=2 x=1 b=1 b=2 x=2 y=1 z=1 x=3")
		r.set("t", "cleanup.policy=compact,until-consumed,editor", "plugin.editor.drop=x", "plugin.editor.redact=y", "plugin.editor.bury=z")
		r.wait(time.Minute)
		r.want(log, "a=2 b=1 b=2 y=xxx z")
		commit(9, nil)
		r.want(log, "a=2 b=2 y=xxx z")
		r.wait(time.Hour)
		r.want(log, "a=2 b=2 y=xxx")
	})
}

func TestNewTombstoneGetsItsOwnHorizon(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact", "delete.retention.ms=3600000")
		r.write(log, "a,b=1 |")
		r.start()
		r.wait(2 * time.Hour)
		r.set("t", "cleanup.policy=compact,editor", "plugin.editor.bury=b")
		r.start() // Another pass.
		r.wait(59 * time.Minute)
		r.want(log, "b")
		r.wait(2 * time.Minute)
		r.want(log, "")
	})
}

func TestEditsBeyondTheBudgetAreMadeByLaterPasses(t *testing.T) {
	inRig(t, func(r *rig) {
		r.set(broker, "log.cleaner.dedupe.buffer.size=1")
		log := r.topic("t", "cleanup.policy=editor", "plugin.editor.redact=a")
		r.write(log, "a=secret"+strings.Repeat(",a=secret", 2999))
		r.start()
		if !strings.Contains(r.contents(log), "secret") {
			r.Error("all the edits fit in one pass")
		}
		r.wait(2 * time.Minute)
		r.want(log, "a=xxx"+strings.Repeat(" a=xxx", 2999))
	})
}

func TestPolicySeesOnlyWhatItAskedFor(t *testing.T) {
	var saw string
	spy := sdk.Plugin{Name: "spy", Compaction: &sdk.Compaction{Needs: sdk.NeedValue, Decide: each(func(b sdk.Batch, r *sdk.Record) sdk.Fate {
		saw += fmt.Sprintf("%s %s %d %q %q %d %d; ", b.Topic.Name, b.Topic.Config["retention.ms"], r.Offset, r.Key, r.Value, len(r.Headers), r.Outranked)
		return sdk.Fate{}
	})}}
	inRig(t, func(r *rig) {
		r.write(r.topic("t", "cleanup.policy=compact,ttl,spy", "retention.ms=77"), "a=1;h:1 a=2 |")
		r.start()
	}, spy)
	if want := `t 77 0 "" "1" 0 0; t 77 1 "" "2" 0 0; `; saw != want {
		t.Errorf("saw  %s\nwant %s", saw, want)
	}
}

func TestCleanerCanBeTurnedOffAndOn(t *testing.T) {
	for off, on := range map[string]string{"log.cleaner.enable=false": "log.cleaner.enable=true", "log.cleaner.threads=0": "log.cleaner.threads=1"} {
		inRig(t, func(r *rig) {
			r.set(broker, off)
			log := r.topic("t", "cleanup.policy=compact")
			r.write(log, "a=1 a=2 |")
			r.start()
			r.wait(time.Hour)
			r.want(log, "a=1 a=2")
			if logged := r.logged.String(); strings.Count(logged, "__consumer_offsets") != 1 || !strings.Contains(logged, "log.cleaner.enable=true") {
				r.Error("want one warning at the start, with the cure")
			}
			r.set(broker, on)
			r.want(log, "a=2")
		})
	}
}

func TestCleanerThreadsBoundPasses(t *testing.T) {
	var busy atomic.Int32
	slow := sdk.Plugin{Name: "slow", Compaction: &sdk.Compaction{Decide: func(ctx context.Context, _ sdk.Batch, _ []sdk.Fate) error {
		busy.Add(1)
		defer busy.Add(-1)
		<-ctx.Done()
		return nil
	}}}
	inRig(t, func(r *rig) {
		r.set(broker, "log.cleanup.policy=slow")
		for i := range int32(9) {
			r.write(r.partition("t", i), "a=1 |")
		}
		r.start()
		for _, want := range []int32{1, 6, 0} {
			if r.set(broker, fmt.Sprint("log.cleaner.threads=", want)); busy.Load() != want {
				r.Errorf("%d passes at once, want %d", busy.Load(), want)
			}
		}
		r.check(r.engine.Health("t"))
	}, slow)
}

func TestPolicyThatReplacesUnseenValuesChangesEachOnlyOnce(t *testing.T) {
	blanker := sdk.Plugin{Name: "blanker", Compaction: &sdk.Compaction{Needs: sdk.NeedStanding, Decide: each(func(b sdk.Batch, r *sdk.Record) sdk.Fate {
		if r.Outranked > 0 {
			return sdk.Fate{Edit: sdk.Replace, Value: []byte("old"), Revisit: b.Now + time.Minute.Milliseconds()}
		}
		return sdk.Fate{}
	})}}
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=blanker")
		r.write(log, "a=1 b=old a=2 b=3 |")
		r.start()
		r.wait(10 * time.Minute)
		r.want(log, "a=old b=old a=2 b=3")
		logged := r.logged.String()
		if passes, idle := strings.Count(logged, "compacted a log"), strings.Count(logged, " read_bytes=0 "); passes < 3 || idle != passes-1 {
			r.Errorf("%d of %d passes rewrote nothing, want all but the first", idle, passes)
		}
	}, blanker)
}

// throttled starts a pass that takes three and a half minutes.
func (r *rig) throttled() (log *storage.Log, all string) {
	r.set(broker, "log.cleaner.io.max.bytes.per.second=1000")
	log, all = r.topic("t", "cleanup.policy=compact"), strings.Repeat("a="+strings.Repeat("v", 1000)+" ", 100)+"a=last"
	r.write(log, all+" |")
	r.start()
	r.wait(time.Minute)
	r.want(log, all)
	return log, all
}

func TestThroughputBoundsAPassThatIsRunning(t *testing.T) {
	inRig(t, func(r *rig) {
		log, all := r.throttled()
		r.wait(2 * time.Minute)
		r.want(log, all)
		r.set(broker, "log.cleaner.io.max.bytes.per.second=1e9")
		r.want(log, "a=last")
	})
}

func TestChangeOfPolicyStopsAPassThatIsRunning(t *testing.T) {
	inRig(t, func(r *rig) {
		log, all := r.throttled()
		r.set("t", "cleanup.policy=delete")
		r.wait(time.Hour)
		r.want(log, all)
	})
}

func TestPlanIsNotAppliedToALogThatWasTruncated(t *testing.T) {
	var truncate func()
	last := sdk.Plugin{Name: "last", Compaction: &sdk.Compaction{Decide: func(context.Context, sdk.Batch, []sdk.Fate) error {
		truncate()
		truncate = func() {}
		return nil
	}}}
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact,last")
		r.write(log, "a=1 a=2 |")
		truncate = func() {
			r.check(log.TruncateTo(1))
			r.write(log, "b=1 |")
		}
		r.start()
		r.wait(time.Minute)
		r.want(log, "a=1 b=1")
	}, last)
}

func TestPassIsTriedAgainAfterTheDiskWasFull(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=compact")
		r.write(log, "a=1 a=2 |")
		heal := r.disk.Fail(faultfs.Write, ".cleaned", syscall.ENOSPC)
		r.start()
		r.wait(time.Minute)
		r.want(log, "a=1 a=2")
		heal()
		r.wait(time.Minute)
		r.want(log, "a=2")
	})
}

func TestIdleEngineTouchesNoFile(t *testing.T) {
	inRig(t, func(r *rig) {
		r.write(r.topic("t", "cleanup.policy=compact,delete"), "a=1 a=2 | a=3")
		r.start()
		before := r.disk.Counts()
		if r.wait(24 * time.Hour); r.disk.Counts() != before {
			r.Errorf("the disk's use went from %+v to %+v", before, r.disk.Counts())
		}
	})
}
