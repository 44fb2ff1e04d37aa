package storage_test

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/klamm/klamm/internal/faultfs"
)

var modelSeeds = flag.Uint64("seeds", 40, "how many histories the model test runs")

func TestPowerCutAtEveryWrite(t *testing.T) {
	var (
		appends = slices.Repeat([]step{(*world).append}, 6)
		prelude = slices.Concat(appends, appends, []step{(*world).restart}, appends, []step{(*world).sync, (*world).checkpoint}, appends)
	)
	for name, steps := range map[string][]step{
		"append":   slices.Concat(appends, []step{(*world).sync, (*world).replicate, (*world).checkpoint}),
		"roll":     {(*world).roll, (*world).append, (*world).roll, (*world).append, (*world).sync},
		"truncate": {(*world).truncate, (*world).append, (*world).append, (*world).sync},
		"reset":    {(*world).reset, (*world).append},
		"delete":   {(*world).advanceStart, (*world).advanceStart},
		"compact":  {(*world).compact, (*world).compact},
		"restart":  {(*world).restart, (*world).append},
	} {
		t.Run(name, func(t *testing.T) {
			for seed := range uint64(2) {
				for writes, cut := 0, true; cut && !t.Failed(); writes++ {
					synctest.Test(t, func(t *testing.T) {
						defer logOnFailure(t, "seed %d, cut after %d writes", seed, writes)
						w := newWorld(t, seed)
						w.run(prelude...)
						w.disk.CutAfter(writes)
						w.run(steps...)
						cut = w.disk.IsCut()
						w.crash(true)
						w.verify()
						w.run((*world).append, (*world).restart)
						w.verify()
					})
				}
			}
		})
	}
}

func logOnFailure(t *testing.T, format string, args ...any) {
	if t.Failed() {
		t.Logf(format, args...)
	}
}

func TestRandomHistoriesMatchTheModel(t *testing.T) {
	steps := slices.Concat(slices.Repeat([]step{(*world).append}, 14), []step{
		(*world).replicate, (*world).replicate, (*world).roll, (*world).sync, (*world).sync, (*world).checkpoint,
		(*world).checkpoint, (*world).truncate, (*world).advanceStart, (*world).compact, (*world).restart,
	})
	steps = append(slices.Repeat(steps, 3), (*world).reset)
	for seed := range *modelSeeds {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				w := newWorld(t, seed)
				for range 15 {
					w.disk.CutAfter(w.random.IntN(150))
					release := func() {}
					if w.random.IntN(4) == 0 { // Sealed segments stay unsynced.
						release = w.disk.Block(faultfs.Sync, ".log")
						w.run(slices.Repeat([]step{(*world).append}, 12)...)
						w.disk.Cut()
					}
					release()
					for !w.disk.IsCut() {
						w.run(steps[w.random.IntN(len(steps))])
					}
					w.crash(w.random.IntN(3) > 0)
					w.verify()
				}
			})
		})
	}
}
