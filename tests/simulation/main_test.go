// Package simulation runs whole clusters of the real kernel on a fake clock, network, store and disks, under faults
// that come from a seed. docs/simulation.md says what is simulated and what is checked.
package simulation

import (
	"context"
	"flag"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"runtime/pprof"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
)

var (
	seeds     = flag.Int("seeds", 0, "how many seeds to run; by default 30, or one with -seed")
	threads   = flag.Int("threads", 1, "how many threads a simulation has; more give other interleavings")
	firstSeed = flag.Uint64("seed", 0, "the first seed; by default 1")
)

// stuckAfter bounds one seed in real time. The fake clock stands still while a goroutine spins or waits for a mutex.
const stuckAfter = 5 * time.Minute

func TestFaultsBreakNoPromise(t *testing.T) {
	count := *seeds
	switch {
	case count > 0:
	case *firstSeed > 0:
		count = 1
	default:
		count = 30
	}
	totals, failures := map[string]int{}, 0
	for i := range uint64(count) {
		w := simulate(t, max(*firstSeed, 1)+i, bug{})
		for what, n := range w.tally {
			totals[what] += n
		}
		if w.violation == nil {
			continue
		}
		t.Error(w.report(t))
		if failures++; failures == 10 {
			t.FailNow()
		}
	}
	for _, what := range slices.Sorted(maps.Keys(totals)) {
		t.Logf("%9d %s", totals[what], what)
	}
}

// simulate returns the world that a seed has left, with its first violation if there was one.
func simulate(t *testing.T, seed uint64, b bug) (w *world) {
	t.Helper()
	watchdog := time.AfterFunc(stuckAfter, func() {
		debug.SetTraceback("all")
		panic(fmt.Sprintf("seed %d is stuck", seed))
	})
	defer watchdog.Stop()
	// One thread and few collections halve the cost of a seed.
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(*threads))
	defer debug.SetGCPercent(debug.SetGCPercent(1000))
	t.Setenv("GODEBUG", "tracebacklabels=1") // The traceback of a broker that panics then shows the seed.
	pprof.Do(t.Context(), pprof.Labels("seed", strconv.FormatUint(seed, 10)), func(context.Context) {
		synctest.Test(t, func(t *testing.T) {
			w = newWorld(t, seed, b)
			w.live()
		})
	})
	for _, term := range w.journal.terms {
		w.tally["events of controllers replayed"] += len(term)
		if err := replay(w.journal.newState, term, nil); err != nil {
			w.violate(inexactReplay, "%v", err)
		}
	}
	return w
}

// report keeps the story and the controllers' journal of a failed run in files.
func (w *world) report(t *testing.T) string {
	t.Helper()
	dir, err := os.MkdirTemp("", fmt.Sprintf("klamm-seed-%d-", w.seed)) //nolint:usetesting // It must outlast the test.
	check(t, err)
	lines := w.story
	for _, n := range w.nodes {
		for line := range strings.Lines(n.Log()) {
			if strings.Contains(line, faultfs.ErrPowerCut.Error()) { // The broker was dead by then.
				continue
			}
			stamp, rest, _ := strings.Cut(strings.TrimSpace(line), " ")
			at, err := time.Parse(time.RFC3339, strings.TrimPrefix(stamp, "time="))
			check(t, err)
			lines = append(lines, entry{at, fmt.Sprintf("    broker %d logs %s", n.ID, rest)})
		}
	}
	slices.SortStableFunc(lines, func(a, b entry) int { return a.at.Truncate(time.Millisecond).Compare(b.at.Truncate(time.Millisecond)) })
	var text strings.Builder
	for _, line := range lines {
		fmt.Fprintf(&text, "%s %s\n", line.at.UTC().Format("04:05.000"), line.text)
	}
	check(t, os.WriteFile(filepath.Join(dir, "story"), []byte(text.String()), 0o644))
	check(t, w.journal.save(filepath.Join(dir, "journal")))
	return fmt.Sprintf("seed %[1]d: %[2]s\nwhat happened: %[3]s/story\nthe same faults again: go test ./tests/simulation -run Faults -seed %[1]d -count 20\n"+
		"the controllers' part, exactly: go test ./tests/simulation -run Replays -v -journal %[3]s/journal", w.seed, w.violation, dir)
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
