package cleanup

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/health"
	"github.com/klamm/klamm/internal/cleaning/tracks"
)

// surveyLife is how long an order acts on what the retention policies said.
const surveyLife = 10 * time.Second

// surveyTopic returns the findings of the order's topic.
func (e *Engine) surveyTopic(ctx context.Context, o facts.Order) []*finding {
	b, findings := e.bind(o.Topic), e.findings(everyTopic)
	if o.Pretend != nil {
		b = e.resolve(o.Pretend)
	}
	foreign := func(f *finding) bool { return f.tp.Topic != o.Topic }
	for _, f := range findings {
		if !foreign(f) {
			f.binding = b
		}
	}
	// Any policy but Kafka's may weigh one topic against others.
	if !slices.ContainsFunc(b.retention, func(p policy) bool { return p.Name != deletePolicy }) {
		findings = slices.DeleteFunc(findings, foreign)
	}
	return slices.DeleteFunc(e.survey(ctx, findings), foreign)
}

// Inspect implements [facts.Engine].
func (e *Engine) Inspect(ctx context.Context, topic string) (replicas []facts.Replica) {
	for _, f := range e.surveyTopic(ctx, facts.Order{Topic: topic}) {
		t, interval := e.tracks.Of(f.Log), checkInterval.Get(f.values).Milliseconds()
		s, p := t.Shown(), e.newPass(f)
		r := facts.Replica{
			Log: f.Log, Now: p.Now, Config: f.facts, Err: cmp.Or(f.failed, e.Health(topic)),
			Retains: len(f.retention) > 0, Proposed: f.before, Deletable: f.deletable(), Why: f.why, Holds: f.holds,
			NextCheck: max(e.checked.Load()+interval, p.Now), CheckInterval: interval, Passes: t.Passes(),
			Compacts: len(f.compaction) > 0, CleanerOn: e.cleanerOn(), Cleanable: p.Below, DirtyRatio: p.dirtyRatio, MaxLag: f.maxLag().Milliseconds(),
			Outstanding: f.overrides,
		}
		if r.Compacts && r.CleanerOn && r.Err == nil {
			e.reschedule(ctx, f, &s) // On the copy.
			r.Wanted, r.Due = s.Wants(p.Scope, p.FullISR), s.Due
			r.Outstanding = f.overrides && (s.Unfinished(p.Start) || f.Log.HasLeftovers())
			if r.Outstanding && !s.Failed {
				e.cleanerBell.Ring() // Somebody is waiting.
			}
		}
		replicas = append(replicas, r)
	}
	return replicas
}

// Progress implements [facts.Engine].
func (e *Engine) Progress(topic string) map[int32]facts.Progress { return e.tracks.Progress(topic) }

// Clean implements [facts.Engine].
func (e *Engine) Clean(ctx context.Context, o facts.Order, report func(facts.Outcome)) {
	reported := map[int32]bool{}
	for again := true; again && ctx.Err() == nil; {
		findings := slices.DeleteFunc(e.surveyTopic(ctx, o), func(f *finding) bool { return reported[f.tp.Partition] })
		e.probe(ctx, findings)
		var failed error
		for _, f := range findings {
			failed = cmp.Or(failed, f.failed)
		}
		if o.Pretend == nil && len(findings) > 0 && ctx.Err() == nil && (failed != nil || len(reported) == 0) {
			e.health.Report(o.Topic, health.Survey, health.Outcome{Signature: findings[0].signature, Err: failed})
		}
		for surveyed := time.Now(); len(findings) > 0 && time.Since(surveyed) < surveyLife; findings = findings[1:] {
			out := facts.Outcome{Partition: findings[0].tp.Partition, BytesBefore: findings[0].Log.Size(), Err: failed}
			if reported[out.Partition] = true; failed == nil {
				out.Err = e.obey(ctx, o, findings[0], &out)
			}
			report(out)
		}
		again = len(findings) > 0
	}
}

// obey carries out an order on one replica.
func (e *Engine) obey(ctx context.Context, o facts.Order, f *finding, out *facts.Outcome) (err error) {
	dry, ill := o.Pretend != nil, e.health.Err(o.Topic, f.signature)
	if before := f.deletable(); before > f.Log.Offsets().Start && ill == nil && !e.adoptsStart(f) {
		deletion, done := gather.CountedDeletion(ctx, f.Log, before, e.Now().UnixMilli(), f.why), dry
		if dry {
			f.pretendStart = before
		} else if done, err = e.delete(ctx, f, deletion); err != nil {
			return err
		}
		if done {
			out.Passes = append(out.Passes, deletion)
		}
	}
	if len(f.compaction) == 0 || !e.cleanerOn() || dry && ill != nil {
		return ill
	}
	if err := e.compactors.Acquire(ctx); err != nil {
		return err
	}
	defer e.compactors.Release()
	t := e.tracks.Of(f.Log)
	if err := t.Take(ctx); err != nil {
		return err
	}
	defer t.Release()
	run := e.compact
	if dry {
		run, f.pretendRolled = rehearse, e.reschedule(ctx, f, new(t.Schedule)) || o.Roll
	} else {
		e.prepare(ctx, f, &t.Schedule, o.Roll)
	}
	p := e.newPass(f)
	if p.Below <= p.Start && (dry || !t.Schedule.Failed) {
		return ill
	}
	summary, err := run(ctx, p, t)
	if err == nil {
		out.Passes = append(out.Passes, summary)
	}
	return err
}

// rehearse is a pass that changes nothing.
func rehearse(ctx context.Context, p *pass, t *tracks.Track) (facts.Pass, error) {
	t.Begin(tracks.Work{Since: p.Now, Bytes: p.bytes, Worked: &p.worked})
	err := p.plan(ctx)
	if err == nil {
		err = p.Log.Rehearse(ctx, p.Start, p.rewriting(ctx))
	}
	return p.summary(), err
}
