package cleanup

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/health"
	"github.com/klamm/klamm/internal/cleaning/tracks"
	"github.com/klamm/klamm/storage"
)

// A cleaner chooses the logs to compact. One goroutine owns it.
type cleaner struct {
	*Engine
	held     map[*storage.Log]*finding
	surveyed time.Time
}

// dispatch starts a pass on each log that needs one, dirtiest first.
func (c *cleaner) dispatch(ctx context.Context, work *sync.WaitGroup) {
	var candidates []*pass
	compacts := func(b *binding) bool { return len(b.compaction) > 0 && b.err == nil && c.cleanerOn() }
	for _, f := range c.findings(func(topic string) bool { return compacts(c.bind(topic)) }) {
		if t := c.tracks.Of(f.Log); compacts(f.binding) && t.TryTake() { // The config may have changed in between.
			c.prepare(ctx, f, &t.Schedule, false)
			if p := c.newPass(f); t.Schedule.Wants(p.Scope, p.FullISR) {
				candidates = append(candidates, p)
			}
			t.Release()
		}
	}
	slices.SortStableFunc(candidates, func(a, b *pass) int { return cmp.Compare(b.dirtyRatio, a.dirtyRatio) })
	for _, next := range candidates {
		if c.compactors.Acquire(ctx) != nil {
			break
		}
		if !c.start(ctx, work, next.finding) {
			c.compactors.Release()
		}
	}
	c.held, c.surveyed = nil, time.Time{}
}

// prepare brings the schedule up to date, and rolls the active segment if a pass must reach it.
func (e *Engine) prepare(ctx context.Context, f *finding, s *tracks.Schedule, roll bool) {
	if !e.reschedule(ctx, f, s) && !roll {
		return
	}
	if err := f.Log.Roll(); err != nil && !errors.Is(err, storage.ErrClosed) {
		e.Logger.Warn("compaction could not roll the active segment", "partition", f.tp.String(), "error", err)
	}
}

// withHolds returns what the retention policies say of a candidate, or nil if it is gone.
func (c *cleaner) withHolds(ctx context.Context, candidate *finding) *finding {
	if len(candidate.retention) == 0 {
		return candidate
	}
	// A survey covers every log, so passes that start within a second share one.
	if time.Since(c.surveyed) > time.Second {
		c.held = map[*storage.Log]*finding{}
		for _, f := range c.survey(ctx, c.findings(everyTopic)) {
			if c.held[f.Log] = f; f.failed != nil && ctx.Err() == nil {
				c.health.Report(f.tp.Topic, health.Survey, health.Outcome{Signature: f.signature, Err: f.failed})
			}
		}
		c.surveyed = time.Now()
	}
	return c.held[candidate.Log]
}

// start begins a pass if the log still needs one, now that its holds are known. The pass releases the slot.
func (c *cleaner) start(ctx context.Context, work *sync.WaitGroup, candidate *finding) bool {
	f, t := c.withHolds(ctx, candidate), c.tracks.Of(candidate.Log)
	if f == nil || f.failed != nil || !t.TryTake() {
		return false
	}
	// A partition that failed may plan again while its topic is unhealthy: that is how it recovers.
	s, p := &t.Schedule, c.newPass(f)
	wanted := f.signature == s.Signature && (s.Failed || c.stands(f)) && s.Wants(p.Scope, p.FullISR)
	if !wanted || c.standsBack(p, s) {
		t.Release()
		return false
	}
	work.Go(func() {
		defer c.compactors.Release()
		_, err := c.compact(ctx, p, t)
		if t.Release(); errors.Is(err, errOutdated) {
			c.cleanerBell.Ring() // The log was passed over while this pass wound down.
		}
	})
	return true
}

// standsBack gives retention a whole check's lead, so that a pass neither reads nor merges what is about to go.
func (c *cleaner) standsBack(p *pass, s *tracks.Schedule) bool {
	if s.Failed || p.deletable() <= p.Start || c.adoptsStart(p.finding) {
		return false
	}
	// The check that is running may have begun under an older config.
	if s.AfterCheck = cmp.Or(s.AfterCheck, c.checks.Load()+2); c.checks.Load() >= s.AfterCheck {
		return false
	}
	c.awaited.Store(true)
	c.retentionBell.Ring()
	return true
}

var errOutdated = errors.New("the pass was stopped by a change of config")

// compact runs a pass. The caller has the track's turn.
func (e *Engine) compact(parent context.Context, p *pass, t *tracks.Track) (facts.Pass, error) {
	ctx, cancel := context.WithCancel(parent)
	defer cancel()
	recheck := func() {
		if !e.cleanerOn() || !p.sameAs(e.bind(p.tp.Topic)) {
			cancel()
		}
	}
	t.Begin(tracks.Work{Since: p.Now, Bytes: p.bytes, Worked: &p.worked, Recheck: recheck})
	recheck() // The change may have come before the handler could see this pass.

	s, began := &t.Schedule, time.Now()
	err := p.plan(ctx)
	if (err == nil || gather.BlamesPolicy(err)) && ctx.Err() == nil {
		e.health.Report(p.tp.Topic, health.Source(p.tp.Partition), health.Outcome{Signature: p.signature, Err: err})
	}
	if err == nil && !e.stands(p.finding) {
		s.Failed, s.Due = false, p.Now
		return facts.Pass{}, cmp.Or(e.Health(p.tp.Topic), errOutdated)
	}
	var stats storage.RewriteStats
	if err == nil {
		stats, err = p.Log.Rewrite(ctx, p.rewriting(ctx))
	}
	switch {
	case err == nil:
		s.Finish(p.Scope, p.left, time.Since(began))
		e.Logger.Info("compacted a log", "partition", p.tp.String(), "below", p.Below, "dropped", p.edits.Removed.Records,
			"read_bytes", stats.BytesRead, "written_bytes", stats.BytesWritten, "took", time.Since(began))
	case gaveWay(ctx, err):
		if s.Due = p.Now; ctx.Err() != nil {
			err = cmp.Or(context.Cause(parent), errOutdated)
		}
		return facts.Pass{}, err
	default:
		if !gather.BlamesPolicy(err) && !s.Failed {
			e.Logger.Error("compaction failed, and will be tried again", "partition", p.tp.String(), "error", err)
		}
		s.Fail(time.Since(began))
	}
	return t.Add(p.summary(), err), err
}

func (e *Engine) cleanerOn() bool { return cleanerOn(e.Config.Current().Broker()) }

// gaveWay reports whether work stopped for something more important, and not for a fault.
func gaveWay(ctx context.Context, err error) bool {
	return ctx.Err() != nil || errors.Is(err, storage.ErrClosed) || errors.Is(err, storage.ErrTruncated) || errors.Is(err, storage.ErrOutOfRange)
}
