package cleanup

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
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
	shown sdk.Partition
	// before is the furthest that any policy would delete, and why is its reason.
	before storage.Offset
	why    string
	hold   storage.Offset
	holds  []facts.Hold
	failed error
	// In a dry run, these stand for the deletion and the roll that a real one would have made by now.
	pretendStart  storage.Offset
	pretendRolled bool
}

// findings returns a blank one for each replica.
func everyTopic(string) bool { return true }

func (e *Engine) findings(wanted func(topic string) bool) (findings []*finding) {
	for _, r := range e.Replicas(wanted) {
		findings = append(findings, &finding{Replica: r, binding: e.bind(r.Log.ID().Topic), tp: r.Log.ID(), hold: noHold})
	}
	return findings
}

// retain deletes what the retention policies allow.
func (e *Engine) retain(ctx context.Context) {
	if e.awaited.Swap(false) {
		defer e.cleanerBell.Ring()
	}
	defer e.checks.Add(1)
	findings, present := e.findings(everyTopic), map[*storage.Log]bool{}
	for _, f := range findings {
		present[f.Log] = true
	}
	e.tracks.Keep(present)
	findings, outcomes := e.survey(ctx, findings), map[storage.TopicPartition]health.Outcome{}
	e.checked.Store(e.Now().UnixMilli())
	e.probe(ctx, findings)
	for _, f := range findings {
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
		if before <= storage.Offset(f.shown.Start) {
			continue
		}
		if e.deleters.Acquire(ctx) != nil {
			return
		}
		work.Go(func() {
			defer e.deleters.Release()
			deletion := gather.Deletion(f.Log, before, e.Now().UnixMilli(), f.why)
			if _, err := e.delete(ctx, f, deletion); err != nil && !gaveWay(ctx, err) {
				e.tracks.Of(f.Log).Add(deletion, err)
				e.Logger.Warn("retention deleted nothing, and will try again", "partition", f.tp.String(), "error", err)
			}
		})
	}
}

// probe tries the compaction policies of the topics that retention is about to delete from.
// Compaction may never have run there, and they must show that they work first.
func (e *Engine) probe(ctx context.Context, findings []*finding) {
	failing := map[string]bool{}
	for _, f := range findings {
		if f.custom && f.failed == nil && !failing[f.tp.Topic] && f.deletable() > storage.Offset(f.shown.Start) {
			f.failed = e.newPass(f).probe(ctx)
			failing[f.tp.Topic] = f.failed != nil
		}
	}
}

// survey fills in what the retention policies say, and returns the findings. It changes nothing.
func (e *Engine) survey(ctx context.Context, findings []*finding) []*finding {
	survey := gather.Survey{Calls: &e.calls, Committed: e.Committed, LogBytes: map[string]int64{}}
	for _, f := range findings {
		if f.failed = f.err; f.failed != nil || len(f.retention) == 0 {
			continue
		}
		f.shown = gather.Partition(f.Log)
		for _, p := range f.retention {
			f.shown.Topic = f.topicFor(p, f.tp.Topic)
			survey.Add(p.Plugin, f.Log, f.shown, e.health.Err(f.tp.Topic, f.signature) != nil, func(c sdk.Cut, err error) { f.take(p.Name, c, err) })
		}
	}
	for _, r := range e.Replicas(everyTopic) {
		survey.LogBytes[r.Log.Dir()] += r.Log.Size()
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
		f.holds = append(f.holds, facts.Hold{Policy: policy, From: c.HoldFrom, Reason: fmt.Sprintf("%.200s", c.Reason)})
	}
}

// deletable returns the end of the last segment that may go, or 0.
func (f *finding) deletable() (end storage.Offset) {
	if f.before <= storage.Offset(f.shown.Start) {
		return 0
	}
	limit := min(f.before, f.hold, f.Log.Offsets().LastStable)
	for _, s := range f.shown.Segments {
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

// adoptsStart reports whether the replica leaves deletion to its leader.
func (e *Engine) adoptsStart(f *finding) bool { return !f.Leader && e.Guard(f.tp.Topic) != nil }

// delete carries out a deletion, and reports whether it did.
func (e *Engine) delete(ctx context.Context, f *finding, deletion facts.Pass) (bool, error) {
	before := storage.Offset(deletion.Below)
	if e.adoptsStart(f) || !e.stands(f) || deletion.Below <= deletion.From {
		return false, nil
	}
	// Rolling comes first, so that what the guard appends lands in a segment that stays.
	if active := f.shown.Segments[len(f.shown.Segments)-1]; before > storage.Offset(active.Base) {
		if err := f.Log.Roll(); err != nil {
			return false, err
		}
	}
	if guard := e.Guard(f.tp.Topic); guard != nil {
		ctx, cancel := context.WithTimeout(ctx, guardTimeout)
		defer cancel()
		// What it appended must be as safe from a power cut as the records that it stands in for.
		if err := cmp.Or(guard(ctx, f.tp, before), f.Log.Sync()); err != nil || !e.stands(f) {
			return false, err
		}
	}
	if err := f.Log.AdvanceStart(before); err != nil {
		return false, err
	}
	e.tracks.Of(f.Log).Add(deletion, nil)
	e.Logger.Info("retention deleted the start of a log", "partition", f.tp.String(), "before", before, "reason", f.why)
	if e.Moved != nil {
		e.Moved(f.tp)
	}
	return true, nil
}
