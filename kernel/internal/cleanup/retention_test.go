package cleanup_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/klamm/klamm/kernel/internal/cleanup"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func TestRetentionByAgeEmptiesEvenAQuietLog(t *testing.T) {
	inRig(t, func(r *rig) {
		var moved atomic.Int32
		r.options.Moved = func(storage.TopicPartition) { moved.Add(1) }
		log, forever := r.topic("t"), r.topic("forever", "retention.ms=-1")
		r.set(broker, "log.retention.hours=2")
		r.write(forever, "a=1 |")
		r.write(log, "a=1 | b=2")
		r.start()
		r.wait(time.Hour)
		r.write(log, "c=3")
		r.want(log, "a=1 b=2 c=3")
		r.wait(time.Hour + 6*time.Minute)
		r.want(log, "b=2 c=3")
		r.wait(time.Hour)
		r.want(log, "")
		r.want(forever, "a=1")
		if o := log.Offsets(); o.Start != 3 || o.End != 3 || moved.Load() != 2 {
			r.Errorf("offsets are %+v after %d moves", o, moved.Load())
		}
	})
}

func TestRetentionBySizeKeepsAtLeastThatMuch(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t")
		r.write(log, "a=1 | b=2 | c=3 | d=4")
		segment := log.Size() / 4
		r.start()
		r.set("t", fmt.Sprint("retention.bytes=", 2*segment+1))
		r.want(log, "b=2 c=3 d=4")
		r.set("t", fmt.Sprint("retention.bytes=", 2*segment))
		r.want(log, "c=3 d=4")
	})
}

func TestCheckIntervalPacesRetention(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "retention.ms=1")
		r.start()
		r.wait(time.Minute)
		r.write(log, "a=1")
		r.wait(4 * time.Minute)
		r.want(log, "a=1")
		r.set(broker, "log.retention.check.interval.ms=1000")
		r.write(log, "b=2")
		r.want(log, "b=2")
		r.wait(1100 * time.Millisecond)
		r.want(log, "")
	})
}

func TestSegmentWithoutTimestampsAgesFromItsLastWrite(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "retention.ms=3600000")
		r.append(log, batch.Build(batch.BuildOptions{}, batch.Record{Timestamp: -1, Key: []byte("a")}))
		r.start()
		r.wait(50 * time.Minute)
		r.want(log, "a")
		r.wait(20 * time.Minute)
		r.want(log, "")
	})
}

func TestRetentionStaysBelowWatermarkAndOpenTransactions(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "retention.ms=0")
		r.write(log, "a=1 | b=2 |")
		r.transact(log, 7, 0, "c=3")
		r.write(log, "| d=4")
		log.SetHighWatermark(1)
		r.start()
		r.wait(10 * time.Minute)
		r.want(log, "b=2 c=3 d=4")
		log.SetHighWatermark(4)
		r.wait(10 * time.Minute)
		r.want(log, "c=3 d=4")
	})
}

func TestGuardIsAskedFirstAndOnlyOnTheLeader(t *testing.T) {
	inRig(t, func(r *rig) {
		log := r.topic("t", "retention.ms=60000")
		var willing atomic.Bool
		r.options.Guard = func(string) cleanup.Guard {
			return func(_ context.Context, _ storage.TopicPartition, before storage.Offset) error {
				if !willing.Load() || before != 2 || log.Offsets().Start != 0 {
					return errors.New("not yet")
				}
				r.write(log, "a=again")
				return nil
			}
		}
		r.write(log, "a=1 | b=2")
		r.start()
		r.wait(10 * time.Minute)
		r.want(log, "a=1 b=2")
		r.follower.Store(true)
		willing.Store(true)
		r.wait(10 * time.Minute)
		r.want(log, "a=1 b=2")
		r.follower.Store(false)
		r.set("t", "retention.ms=60001")
		r.want(log, "a=again")
		if segments := log.Segments(); len(segments) != 1 || segments[0].Base != 2 {
			r.Errorf("the old segments remain: %+v", segments)
		}
	})
}

func TestBackgroundThreadsBoundRetention(t *testing.T) {
	inRig(t, func(r *rig) {
		var busy atomic.Int32
		r.options.Guard = func(string) cleanup.Guard {
			return func(ctx context.Context, _ storage.TopicPartition, _ storage.Offset) error {
				busy.Add(1)
				<-ctx.Done()
				return ctx.Err()
			}
		}
		r.set(broker, "background.threads=2", "log.retention.bytes=0")
		for i := range int32(9) {
			r.write(r.partition("t", i), "a=1 |")
		}
		r.start()
		for _, want := range []int32{2, 7} {
			if r.set(broker, fmt.Sprint("background.threads=", want)); busy.Load() != want {
				r.Errorf("%d deletions at once, want %d", busy.Load(), want)
			}
		}
	})
}

// commits stands in for the groups' coordinators. An offset below 0 is none.
func (r *rig) commits(log *storage.Log) (commit func(storage.Offset, error)) {
	var mu sync.Mutex
	offset, err := storage.NoOffset, error(nil)
	r.options.Committed = func(context.Context, string) (map[storage.TopicPartition]storage.Offset, error) {
		mu.Lock()
		defer mu.Unlock()
		if offset < 0 {
			return nil, err
		}
		return map[storage.TopicPartition]storage.Offset{log.ID(): offset}, err
	}
	return func(o storage.Offset, e error) {
		mu.Lock()
		offset, err = o, e
		mu.Unlock()
		r.wait(6 * time.Minute)
	}
}

func TestHoldBindsDeleteAndUnknownOffsetsHold(t *testing.T) {
	var states []sdk.CommitState
	spy := untilConsumed
	spy.Name, spy.Retention = "spy", &sdk.Retention{GroupsSetting: "groups", Decide: func(_ context.Context, disk sdk.Disk, _ []sdk.Cut) error {
		states = slices.Compact(append(states, disk.Partitions[0].Commits[0].State))
		return nil
	}}
	inRig(t, func(r *rig) {
		log := r.topic("t", "cleanup.policy=delete,until-consumed,spy", "retention.ms=0")
		commit := r.commits(log)
		r.write(log, "a=1 | b=2 c=3 | d=4")
		r.start()
		commit(-1, nil)
		commit(4, errors.New("the coordinator is loading"))
		r.want(log, "a=1 b=2 c=3 d=4")
		commit(2, nil)
		r.want(log, "b=2 c=3 d=4")
		commit(99, nil)
		r.want(log, "")
	}, spy)
	if want := []sdk.CommitState{sdk.NotCommitted, sdk.CommitUnknown, sdk.Committed}; !slices.Equal(states, want) {
		t.Errorf("the policy saw the states %v, want %v", states, want)
	}
}

func TestPolicySeesAWholeDisk(t *testing.T) {
	inRig(t, func(r *rig) {
		r.disk.SetCapacity(1 << 20)
		r.set(broker, "log.cleanup.policy=disk-budget", "plugin.disk-budget.bytes=250000")
		logs, big := []*storage.Log{r.topic("x"), r.topic("y")}, strings.Repeat("v", 100_000)
		for i, key := range []string{"a", "b", "c", "d"} {
			r.write(logs[i%2], key+"="+big+" |")
			r.wait(time.Second)
		}
		r.start()
		r.want(logs[0], "c="+big)
		r.want(logs[1], "d="+big)
	})
}
