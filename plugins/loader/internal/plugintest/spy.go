package plugintest

import (
	"context"
	"sync"

	"github.com/klamm/klamm/sdk"
)

// A spy notes a plugin's answers on their way to the engine.
type spy struct {
	mu sync.Mutex
	answers
	applied map[sdk.Entity]int
}

// answers are the latest about one topic.
type answers struct {
	topic    string
	cut      sdk.Cut
	fates    map[int64]fate // By offset. Those that are Keep are left out.
	revisit  int64
	verdicts []sdk.Verdict
}

type fate struct {
	edit      sdk.Edit
	outranked int64
}

// watch forgets the answers so far, and notes those about a topic from now on.
func (s *spy) watch(topic string) {
	s.note(func() { s.answers = answers{topic: topic, fates: map[int64]fate{}} })
}

// take returns the answers, and stops noting them.
func (s *spy) take() (a answers) {
	s.note(func() { a, s.answers = s.answers, answers{} })
	return a
}

func (s *spy) timesTold(e sdk.Entity) (n int) {
	s.note(func() { n = s.applied[e] })
	return n
}

func (s *spy) note(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *spy) wrap(p sdk.Plugin) sdk.Plugin {
	s.applied = map[sdk.Entity]int{}
	if inner := p.Retention; inner != nil && inner.Decide != nil {
		p.Retention = new(*inner)
		p.Retention.Decide = func(ctx context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
			defer s.note(func() { s.noteCuts(disk, cuts) })
			return inner.Decide(ctx, disk, cuts)
		}
	}
	if inner := p.Compaction; inner != nil && inner.Decide != nil {
		p.Compaction = new(*inner)
		p.Compaction.Decide = func(ctx context.Context, b sdk.Batch, fates []sdk.Fate) error {
			defer s.note(func() { s.noteFates(b, fates) })
			return inner.Decide(ctx, b, fates)
		}
	}
	if p.Config != nil {
		p.Config = s.wrapHandler(*p.Config)
	}
	return p
}

func (s *spy) noteCuts(disk sdk.Disk, cuts []sdk.Cut) {
	for i, p := range disk.Partitions {
		if p.Topic.Name == s.topic && p.Index == 0 {
			s.cut = cuts[i]
		}
	}
}

func (s *spy) noteFates(b sdk.Batch, fates []sdk.Fate) {
	if b.Topic.Name != s.topic {
		return
	}
	for i, f := range fates {
		if r := &b.Records[i]; f.Edit != sdk.Keep {
			s.fates[r.Offset] = fate{f.Edit, r.Outranked}
		}
		if f.Revisit > b.Now && (s.revisit == 0 || f.Revisit < s.revisit) {
			s.revisit = f.Revisit
		}
	}
}

func (s *spy) wrapHandler(inner sdk.ConfigHandler) *sdk.ConfigHandler {
	wrapped := inner
	if inner.Review != nil {
		wrapped.Review = func(ctx context.Context, c sdk.Change) (sdk.Verdict, error) {
			v, err := inner.Review(ctx, c)
			s.note(func() { s.verdicts = append(s.verdicts, v) })
			return v, err
		}
	}
	if inner.Apply != nil {
		wrapped.Apply = func(ctx context.Context, c sdk.EntityConfig) error {
			err := inner.Apply(ctx, c)
			if err == nil {
				s.note(func() { s.applied[c.Entity]++ })
			}
			return err
		}
	}
	return &wrapped
}
