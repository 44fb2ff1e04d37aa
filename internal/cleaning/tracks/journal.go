package tracks

import (
	"slices"
	"sync"

	"github.com/klamm/klamm/internal/cleaning/facts"
)

const maxPasses = 8

// A Journal remembers a log's latest passes. The zero value is empty, and it is safe for concurrent use.
type Journal struct {
	mu     sync.Mutex
	passes []facts.Pass
}

// Add notes a pass, which failed unless err is nil, and returns it as noted. A pass that
// removed nothing takes the place of one like it, so that it crowds out none that did.
func (j *Journal) Add(p facts.Pass, err error) facts.Pass {
	if err != nil {
		p.Amount, p.Error = facts.Amount{}, err.Error()
	}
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
func (j *Journal) Passes() []facts.Pass {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.passes
}
