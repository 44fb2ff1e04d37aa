package cleanup

import (
	"cmp"
	"context"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/tracks"
	"github.com/klamm/klamm/kernel/config"
)

// reschedule notices a change of policies, and records that a policy which overrides holds
// would change. It reports whether a pass must reach the active segment.
func (e *Engine) reschedule(ctx context.Context, f *finding, s *tracks.Schedule) (roll bool) {
	now, offsets := e.Now().UnixMilli(), f.Log.Offsets()
	switch first := s.Signature == ""; {
	case s.Signature != f.signature || f.overrides && s.Truncations != f.Log.Truncations():
		switch *s = (tracks.Schedule{Signature: f.signature, Truncations: f.Log.Truncations(), Due: facts.Never}); {
		case f.overrides:
			s.Owed, s.InSync, roll = offsets.End, f.InSync, true
		case f.custom || !first:
			s.Due = now
		case f.Log.CleanedBelow() > offsets.Start:
			// Finding the horizons of an earlier run would mean reading every log at each start.
			s.Due = now + deleteRetention.Get(f.values).Milliseconds()
		}
	case f.overrides && s.Owed <= offsets.Start:
		// A replica that has caught up may have copied aborted or undecided records, which no policy can vet.
		if roll = f.InSync && !s.InSync || s.Vetted < offsets.LastStable && !e.newPass(f).vet(ctx, s.Vetted); roll {
			s.Owed = offsets.End
		}
		s.Vetted, s.InSync = offsets.LastStable, f.InSync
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
