package cleanup

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/cleaning/gather"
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
	for _, f := range findings {
		// Compaction may never have run on the topic. Its policies must show that they work first.
		if f.custom && f.failed == nil && !failing[f.tp.Topic] && f.deletable() > storage.Offset(f.facts.Start) {
			f.failed = e.newPass(f).probe(ctx)
			failing[f.tp.Topic] = f.failed != nil
		}
	}
	if ctx.Err() != nil {
		return
	}
	e.reportSurvey(findings)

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

// survey asks every retention policy about its partitions, a disk at a time.
func (e *Engine) survey(ctx context.Context) []*finding {
	type question struct{ policy, dir string }
	var findings []*finding
	questions := map[question][]*finding{}
	for _, r := range e.Replicas() {
		f := e.newFinding(r)
		findings = append(findings, f)
		if f.failed = f.err; f.failed == nil && len(f.retention) > 0 {
			f.facts = gather.Partition(r.Log)
			for _, p := range f.retention {
				q := question{p.Name, r.Log.Dir()}
				questions[q] = append(questions[q], f)
			}
		}
	}
	dirs, groups := e.Dirs(), gather.Groups{Fetch: e.Committed}
	for q, about := range questions {
		disk := sdk.Disk{Now: e.Now().UnixMilli()}
		i := slices.IndexFunc(dirs, func(d storage.Dir) bool { return d.Path == q.dir })
		if i < 0 || dirs[i].Err != nil {
			for _, f := range about {
				f.hold = 0 // The folder is offline.
			}
			continue
		}
		disk.TotalBytes, disk.FreeBytes = dirs[i].TotalBytes, dirs[i].FreeBytes
		slices.SortFunc(about, func(a, b *finding) int { return a.tp.Compare(b.tp) })
		for _, f := range about {
			p := f.retention[slices.IndexFunc(f.retention, func(p policy) bool { return p.Name == q.policy })]
			facts := f.facts
			facts.Topic = f.topicFor(p, f.tp.Topic)
			facts.Commits = groups.Commits(ctx, p.settings.List(p.Retention.GroupsSetting), facts)
			disk.Partitions = append(disk.Partitions, facts)
		}
		gather.Cuts(ctx, &e.calls, e.policies[q.policy], q.dir, disk, func(i int, c sdk.Cut, err error) { about[i].take(q.policy, c, err) })
	}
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

// reportSurvey records each topic's first failure, and forgets the faults of replicas that are gone.
func (e *Engine) reportSurvey(findings []*finding) {
	worst, here := map[string]*finding{}, map[storage.TopicPartition]bool{}
	for _, f := range findings {
		if here[f.tp] = true; worst[f.tp.Topic] == nil || worst[f.tp.Topic].failed == nil {
			worst[f.tp.Topic] = f
		}
	}
	for topic, f := range worst {
		e.report(topic, f.binding, surveySource, f.failed)
	}
	e.mu.Lock()
	defer e.mu.Unlock()
	maps.DeleteFunc(e.faults, func(topic string, faults map[source]fault) bool {
		maps.DeleteFunc(faults, func(s source, f fault) bool {
			return worst[topic] == nil || f.signature != worst[topic].signature ||
				s != surveySource && !here[storage.TopicPartition{Topic: topic, Partition: int32(s)}]
		})
		return len(faults) == 0
	})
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
		if err := guard(ctx, f.tp, before); err != nil || !e.stands(f) {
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
