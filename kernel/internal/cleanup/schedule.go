package cleanup

import (
	"cmp"
	"context"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/tracks"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/storage"
)

type track = tracks.Track[schedule, pass]

// A schedule is what calls for a log's next pass, besides new records.
type schedule struct {
	signature   string
	truncations uint64
	// due is when a horizon passes, or a policy wants to look again.
	due int64
	// owed is an offset that a pass must reach, unless the log starts there or later.
	owed storage.Offset
	// Below vetted, the policies that override holds have seen the log. inSync is how the replica stood then.
	vetted storage.Offset
	inSync bool
	// awaitsISR is set when a tombstone or marker stayed only for a replica that was out of sync,
	// and more when the last pass left work for the next.
	awaitsISR, more bool
	// afterCheck is the count of retention checks that the next pass waits for, or 0.
	afterCheck int64
	// After a failure, the next try comes at retry.
	failed bool
	retry  time.Time
}

// reschedule notices a change of policies, and records that a policy which overrides holds
// would change. It reports whether a pass must reach the active segment.
func (e *Engine) reschedule(ctx context.Context, f *finding, s *schedule) (roll bool) {
	now, offsets := e.Now().UnixMilli(), f.Log.Offsets()
	switch first := s.signature == ""; {
	case s.signature != f.signature || f.overrides && s.truncations != f.Log.Truncations():
		switch *s = (schedule{signature: f.signature, truncations: f.Log.Truncations(), due: facts.Never}); {
		case f.overrides:
			s.owed, s.inSync, roll = offsets.End, f.InSync, true
		case f.custom || !first:
			s.due = now
		case f.Log.CleanedBelow() > offsets.Start:
			// Finding the horizons of an earlier run would mean reading every log at each start.
			s.due = now + deleteRetention.Get(f.values).Milliseconds()
		}
	case f.overrides && s.owed <= offsets.Start:
		// A replica that has caught up may have copied aborted or undecided records, which no policy can vet.
		if roll = f.InSync && !s.inSync || s.vetted < offsets.LastStable && !e.newPass(f).vet(ctx, s.vetted); roll {
			s.owed = offsets.End
		}
		s.vetted, s.inSync = offsets.LastStable, f.InSync
	}
	if lag := f.maxLag(); lag != config.Forever {
		segments := f.Log.Segments()
		roll = roll || now-gather.FirstWritten(segments[len(segments)-1]) > lag.Milliseconds()
	}
	return roll
}

// maxLag returns how long a record may wait for its first pass.
func (f *finding) maxLag() time.Duration {
	if f.ages {
		return min(maxLag.Get(f.values), cmp.Or(f.Log.SegmentAge(), config.Forever))
	}
	return maxLag.Get(f.values)
}

func (s *schedule) wants(p *pass) bool {
	switch {
	case s.failed:
		return !time.Now().Before(s.retry)
	case p.below <= p.offsets.Start:
		return false
	case p.now >= s.due, s.awaitsISR && p.FullISR, s.owed > 0 && p.below >= s.owed, p.overdue:
		return true
	}
	return p.dirtyRatio > minDirtyRatio.Get(p.values)
}

// finish notes a pass that succeeded.
func (s *schedule) finish(p *pass, took time.Duration) {
	if !p.more { // Records that expire one after the other get a tenth of a thread at most.
		p.due = max(p.due, p.now+10*took.Milliseconds())
	}
	s.failed, s.due, s.awaitsISR, s.more, s.vetted = false, p.due, p.awaitsISR, p.more, max(s.vetted, p.below)
	if s.afterCheck, s.owed = 0, max(s.owed, p.cleaned); s.owed <= p.below {
		s.owed = 0
	}
}
