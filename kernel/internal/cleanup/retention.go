package cleanup

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/health"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

const (
	noHold       = storage.Offset(math.MaxInt64)
	guardTimeout = 30 * time.Second
)

// A finding is what the retention policies said about one replica.
type finding struct {
	Replica
	*binding
	tp    storage.TopicPartition
	facts sdk.Partition
	// before is the furthest that any policy would delete, and why is its reason.
	before storage.Offset
	why    string
	hold   storage.Offset
	failed error
}

func (e *Engine) newFinding(r Replica) *finding {
	return &finding{Replica: r, binding: e.bind(r.Log.ID().Topic), tp: r.Log.ID(), hold: noHold}
}

// retain deletes what the retention policies allow.
func (e *Engine) retain(ctx context.Context) {
	findings, failing := e.survey(ctx), map[string]bool{}
	outcomes := map[storage.TopicPartition]health.Outcome{}
	for _, f := range findings {
		// Compaction may never have run on the topic. Its policies must show that they work first.
		if f.custom && f.failed == nil && !failing[f.tp.Topic] && f.deletable() > storage.Offset(f.facts.Start) {
			f.failed = e.newPass(f).probe(ctx)
			failing[f.tp.Topic] = f.failed != nil
		}
		outcomes[f.tp] = health.Outcome{Signature: f.signature, Err: f.failed}
	}
	if ctx.Err() != nil {
		return
	}
	e.health.ReportSurvey(outcomes)

	var work sync.WaitGroup
	defer work.Wait()
	for _, f := range findings {
		before := f.deletable()
		if before <= storage.Offset(f.facts.Start) {
			continue
		}
		if e.deleters.Acquire(ctx) != nil {
			return
		}
		work.Go(func() {
			defer e.deleters.Release()
			if err := e.delete(ctx, f, before); err != nil && !gaveWay(ctx, err) {
				e.Logger.Warn("retention deleted nothing, and will try again", "partition", f.tp.String(), "error", err)
			}
		})
	}
}

// survey asks every replica's retention policies about it. It changes nothing.
func (e *Engine) survey(ctx context.Context) (findings []*finding) {
	survey := gather.Survey{Calls: &e.calls, Committed: e.Committed}
	for _, r := range e.Replicas() {
		f := e.newFinding(r)
		findings = append(findings, f)
		if f.failed = f.err; f.failed != nil || len(f.retention) == 0 {
			continue
		}
		f.facts = gather.Partition(r.Log)
		for _, p := range f.retention {
			f.facts.Topic = f.topicFor(p, f.tp.Topic)
			survey.Add(p.Plugin, r.Log.Dir(), f.facts, func(c sdk.Cut, err error) { f.take(p.Name, c, err) })
		}
	}
	survey.Run(ctx, e.Now().UnixMilli(), e.Dirs())
	return findings
}

func (f *finding) take(policy string, c sdk.Cut, err error) {
	f.failed = cmp.Or(f.failed, err)
	if before := storage.Offset(c.DeleteBefore); before > f.before {
		f.before, f.why = before, fmt.Sprintf("%s: %.200s", policy, c.Reason)
	}
	if c.Hold {
		f.hold = min(f.hold, storage.Offset(c.HoldFrom))
	}
}

// deletable returns the end of the last segment that may go, or 0.
func (f *finding) deletable() (end storage.Offset) {
	if f.before <= storage.Offset(f.facts.Start) {
		return 0
	}
	limit := min(f.before, f.hold, f.Log.Offsets().LastStable)
	for _, s := range f.facts.Segments {
		if storage.Offset(s.End) <= limit {
			end = storage.Offset(s.End)
		}
	}
	return end
}

// stands reports whether the kernel may still act on a finding.
func (e *Engine) stands(f *finding) bool {
	return cmp.Or(f.failed, e.Health(f.tp.Topic)) == nil && f.sameAs(e.bind(f.tp.Topic))
}

func (e *Engine) delete(ctx context.Context, f *finding, before storage.Offset) error {
	guard := e.Guard(f.tp.Topic)
	if guard != nil && !f.Leader || !e.stands(f) {
		return nil
	}
	// Rolling comes first, so that what the guard appends lands in a segment that stays.
	if active := f.facts.Segments[len(f.facts.Segments)-1]; before > storage.Offset(active.Base) {
		if err := f.Log.Roll(); err != nil {
			return err
		}
	}
	if guard != nil {
		ctx, cancel := context.WithTimeout(ctx, guardTimeout)
		defer cancel()
		// What it appended must be as safe from a power cut as the records that it stands in for.
		if err := cmp.Or(guard(ctx, f.tp, before), f.Log.Sync()); err != nil || !e.stands(f) {
			return err
		}
	}
	if err := f.Log.AdvanceStart(before); err != nil {
		return err
	}
	e.Logger.Info("retention deleted the start of a log", "partition", f.tp.String(), "before", before, "reason", f.why)
	if e.Moved != nil {
		e.Moved(f.tp)
	}
	return nil
}
