package cleanup

import (
	"cmp"
	"context"
	"errors"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/health"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/storage"
)

const never = math.MaxInt64

// A cleaner chooses the logs to compact. One goroutine owns it.
type cleaner struct {
	*Engine
	schedules map[*storage.Log]*schedule
	findings  map[*storage.Log]*finding
	surveyed  time.Time
}

// A schedule is what calls for a log's next pass, besides new records. A running pass owns it.
type schedule struct {
	signature string
	// due is when a horizon passes, or a policy wants to look again.
	due int64
	// owed is an offset that a pass should have reached but could not, or 0.
	owed storage.Offset
	// awaitsISR is set when a tombstone or marker stayed only for a replica that was out of sync.
	awaitsISR bool
	// After a failure, the next try comes at retry.
	failed bool
	retry  time.Time
}

type runningPass struct {
	binding *binding
	cancel  context.CancelFunc
}

// dispatch starts a pass on each log that needs one, dirtiest first.
func (c *cleaner) dispatch(ctx context.Context, work *sync.WaitGroup) {
	var candidates []*pass
	schedules := map[*storage.Log]*schedule{}
	for _, r := range c.Replicas() {
		f := c.newFinding(r)
		c.mu.Lock()
		_, running := c.running[r.Log]
		c.mu.Unlock()
		if len(f.compaction) == 0 && !running {
			continue
		}
		s := cmp.Or(c.schedules[r.Log], &schedule{})
		if schedules[r.Log] = s; running || f.err != nil || !cleanerOn(c.Config.Current().Broker()) {
			continue
		}
		c.prepare(r.Log, f.binding, s)
		if p := c.newPass(f); s.wants(p) {
			candidates = append(candidates, p)
		}
	}
	c.schedules, c.surveyed = schedules, time.Time{}
	slices.SortStableFunc(candidates, func(a, b *pass) int { return cmp.Compare(b.dirtyRatio, a.dirtyRatio) })
	for _, next := range candidates {
		if c.compactors.Acquire(ctx) != nil {
			break
		}
		if !c.start(ctx, work, next.finding) {
			c.compactors.Release()
		}
	}
	c.findings = nil
}

// prepare notices a change of policies, and rolls the active segment if a pass must reach it.
func (c *cleaner) prepare(log *storage.Log, b *binding, s *schedule) {
	now, roll := c.Now().UnixMilli(), false
	if s.signature != b.signature {
		first := s.signature == ""
		switch *s = (schedule{signature: b.signature, due: never}); {
		case b.overrides:
			s.owed, roll = log.Offsets().End, true
		case b.custom || !first:
			s.due = now
		case log.CleanedBelow() > log.Offsets().Start:
			// Finding the horizons of an earlier run would mean reading every log at each start.
			s.due = now + deleteRetention.Get(b.values).Milliseconds()
		}
	}
	if lag := maxLag.Get(b.values); lag != config.Forever {
		segments := log.Segments()
		roll = roll || now-gather.FirstWritten(segments[len(segments)-1]) > lag.Milliseconds()
	}
	if roll {
		if err := log.Roll(); err != nil && !errors.Is(err, storage.ErrClosed) {
			c.Logger.Warn("compaction could not roll the active segment", "partition", log.ID().String(), "error", err)
		}
	}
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

// withHolds returns what the retention policies say of a candidate, or nil if it is gone.
func (c *cleaner) withHolds(ctx context.Context, candidate *finding) *finding {
	if len(candidate.retention) == 0 {
		return candidate
	}
	// A survey covers every log, so passes that start within a second share one.
	if time.Since(c.surveyed) > time.Second {
		c.findings = map[*storage.Log]*finding{}
		for _, f := range c.survey(ctx) {
			if c.findings[f.Log] = f; f.failed != nil && ctx.Err() == nil {
				c.health.Report(f.tp.Topic, health.Survey, health.Outcome{Signature: f.signature, Err: f.failed})
			}
		}
		c.surveyed = time.Now()
	}
	return c.findings[candidate.Log]
}

// start begins a pass if the log still needs one, now that its holds are known. The pass releases the slot.
func (c *cleaner) start(ctx context.Context, work *sync.WaitGroup, candidate *finding) bool {
	f, s := c.withHolds(ctx, candidate), c.schedules[candidate.Log]
	// A partition that failed may plan again while its topic is unhealthy: that is how it recovers.
	if f == nil || f.failed != nil || f.signature != s.signature || !s.failed && !c.stands(f) {
		return false
	}
	p := c.newPass(f)
	if !s.wants(p) {
		return false
	}
	ctx, cancel := context.WithCancel(ctx)
	c.mu.Lock()
	c.running[f.Log] = runningPass{f.binding, cancel}
	c.mu.Unlock()
	if !cleanerOn(c.Config.Current().Broker()) || !f.sameAs(c.bind(f.tp.Topic)) {
		cancel() // The change came before the handler could see this pass.
	}
	work.Go(func() {
		defer c.compactors.Release()
		c.compact(ctx, p, s)
		c.mu.Lock()
		delete(c.running, f.Log)
		c.mu.Unlock()
		if ctx.Err() != nil {
			c.cleanerBell.Ring() // The log was passed over while this pass wound down.
		}
		cancel()
	})
	return true
}

func (e *Engine) compact(ctx context.Context, p *pass, s *schedule) {
	began := time.Now()
	err := p.plan(ctx)
	if (err == nil || gather.BlamesPolicy(err)) && ctx.Err() == nil {
		e.health.Report(p.tp.Topic, health.Source(p.tp.Partition), health.Outcome{Signature: p.signature, Err: err})
	}
	if err == nil && !e.stands(p.finding) {
		s.failed, s.due = false, p.now
		return
	}
	var stats storage.RewriteStats
	if err == nil {
		stats, err = p.rewrite(ctx)
	}
	switch {
	case err == nil:
		s.failed, s.due, s.awaitsISR = false, p.due, p.awaitsISR
		if s.owed = max(s.owed, p.cleaned); s.owed <= p.below {
			s.owed = 0
		}
		e.Logger.Info("compacted a log", "partition", p.tp.String(), "below", p.below, "dropped", p.edits.Drops,
			"read_bytes", stats.BytesRead, "written_bytes", stats.BytesWritten, "took", time.Since(began))
	case gaveWay(ctx, err):
		s.due = p.now
	default:
		if !gather.BlamesPolicy(err) && !s.failed {
			e.Logger.Error("compaction failed, and will be tried again", "partition", p.tp.String(), "error", err)
		}
		// A log that keeps failing gets a tenth of a thread at most.
		s.failed, s.retry = true, time.Now().Add(10*time.Since(began))
	}
}

// gaveWay reports whether work stopped for something more important, and not for a fault.
func gaveWay(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, storage.ErrClosed) || errors.Is(err, storage.ErrTruncated) || errors.Is(err, storage.ErrOutOfRange)
}
