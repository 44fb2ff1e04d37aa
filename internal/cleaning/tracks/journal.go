package tracks

import (
	"slices"
	"sync"

	"github.com/klamm/klamm/internal/cleaning/facts"
)

const maxPasses = 8

// A journal is part of each track.
type journal struct {
	totals *totals
	mu     sync.Mutex
	passes []facts.Pass
}

// totals are shared by a set's journals.
type totals struct {
	mu     sync.Mutex
	byKind map[string]facts.Total
}

func (t *totals) add(p facts.Pass) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.byKind == nil {
		t.byKind = map[string]facts.Total{}
	}
	total := t.byKind[p.Kind]
	if total.Passes++; p.Error != "" {
		total.Failed++
	}
	total.Add(p.Amount)
	t.byKind[p.Kind] = total
}

// Totals sums up all passes by kind, those of forgotten logs included.
func (s *Set) Totals() map[string]facts.Total {
	s.totals.mu.Lock()
	defer s.totals.mu.Unlock()
	return map[string]facts.Total{facts.Retention: s.totals.byKind[facts.Retention], facts.Compaction: s.totals.byKind[facts.Compaction]}
}

// Add notes a pass, which failed unless err is nil, and returns it as noted. A pass that
// removed nothing takes the place of one like it, so that it crowds out none that did.
func (j *journal) Add(p facts.Pass, err error) facts.Pass {
	if err != nil {
		p.Amount, p.Error = facts.Amount{}, err.Error()
	}
	j.totals.add(p)
	j.mu.Lock()
	defer j.mu.Unlock()
	older := j.passes
	if len(older) > 0 && p.Amount == (facts.Amount{}) && older[0].Amount == p.Amount && older[0].Kind == p.Kind {
		older = older[1:]
	}
	j.passes = slices.Concat([]facts.Pass{p}, older[:min(len(older), maxPasses-1)])
	return p
}

// Passes returns the newest first. The slice must not be changed.
func (j *journal) Passes() []facts.Pass {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.passes
}
