package capacity

import (
	"testing"
	"time"
)

func TestTrimComesOnceAfterEachBurst(t *testing.T) {
	const mib = 1 << 20
	var trims trimmer
	var now usage
	for _, step := range []struct {
		name            string
		cpu             time.Duration
		allocated, live uint64
		want            bool
	}{
		{"during a burst", time.Second, 500 * mib, 100 * mib, false},
		{"after it", time.Millisecond, 0, 100 * mib, true},
		{"still at rest", time.Millisecond, 0, 100 * mib, false},
		{"with little garbage beside a large heap", time.Millisecond, 40 * mib, 100 * mib, false},
		{"once that has added up", time.Millisecond, 10 * mib, 100 * mib, true},
		{"with little garbage beside a small heap", time.Millisecond, 3 * mib, mib, false},
	} {
		now = usage{now.cpu + step.cpu, now.allocated + step.allocated, step.live}
		if got := trims.due(now); got != step.want {
			t.Errorf("%s: due is %t", step.name, got)
		}
	}
}

var garbage []byte

func TestMeasureSeesWork(t *testing.T) {
	before := measure()
	garbage = make([]byte, minGarbage)
	if after := measure(); after.cpu <= 0 || after.allocated < before.allocated+uint64(len(garbage)) {
		t.Errorf("it went from %+v to %+v", before, after)
	}
}
