package tree

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/klamm/klamm/coordination"
)

// A Condition is what has befallen a session. The zero value is a healthy one.
type Condition struct {
	Expired     bool // Its ephemeral nodes are gone. This can't be taken back.
	Unreachable bool // It is in doubt.
	Frozen      bool // It is told nothing.
	LoseReply   bool // Its next commit reports an unknown outcome.
}

// A subject is what a watch looks at: a node, or its list of children.
type subject struct {
	path     string
	children bool
}

type watch struct {
	notify func()
	stop   func() bool
	due    bool
}

// A Session implements [coordination.Session].
type Session struct {
	tree *Tree
	id   coordination.SessionID

	condition Condition
	altered   chan struct{}      // Closed when the condition changes.
	state     coordination.State // The condition as the session's user knows it.
	changed   chan struct{}      // Closed when the state changes.
	watches   map[subject][]*watch
	due       []*watch
}

func newSession(t *Tree, id coordination.SessionID) *Session {
	return &Session{
		tree:    t,
		id:      id,
		altered: make(chan struct{}),
		changed: make(chan struct{}),
		watches: make(map[subject][]*watch),
	}
}

// ID implements [coordination.Session].
func (s *Session) ID() coordination.SessionID { return s.id }

// Get implements [coordination.Session].
func (s *Session) Get(ctx context.Context, path string) (coordination.Node, error) {
	return read(ctx, s, path, (*node).export)
}

// Children implements [coordination.Session].
func (s *Session) Children(ctx context.Context, path string) ([]string, error) {
	return read(ctx, s, path, func(n *node) []string { return slices.Sorted(maps.Keys(n.children)) })
}

func read[T any](ctx context.Context, s *Session, path string, view func(*node) T) (zero T, err error) {
	if err := coordination.ValidatePath(path); err != nil {
		return zero, err
	}
	if err := s.lock(ctx); err != nil {
		return zero, err
	}
	defer s.tree.mu.Unlock()
	n, err := s.tree.nodes.find(path, coordination.AnyVersion)
	if err != nil {
		return zero, fmt.Errorf("read %q: %w", path, err)
	}
	return view(n), nil
}

// Commit implements [coordination.Session].
func (s *Session) Commit(ctx context.Context, ops ...coordination.Op) ([]coordination.Result, error) {
	if err := s.tree.Limits.Validate(ops); err != nil {
		return nil, err
	}
	if err := s.lock(ctx); err != nil {
		return nil, err
	}
	defer s.tree.unlockAndNotify()
	results, err := s.tree.commit(s.id, ops)
	if s.condition.LoseReply {
		s.condition.LoseReply = false
		return nil, coordination.ErrUnknownOutcome
	}
	return results, err
}

// WatchNode implements [coordination.Session].
func (s *Session) WatchNode(ctx context.Context, path string, notify func()) error {
	return s.watch(ctx, subject{path: path}, notify)
}

// WatchChildren implements [coordination.Session].
func (s *Session) WatchChildren(ctx context.Context, path string, notify func()) error {
	return s.watch(ctx, subject{path: path, children: true}, notify)
}

func (s *Session) watch(ctx context.Context, subject subject, notify func()) error {
	if err := coordination.ValidatePath(subject.path); err != nil {
		return err
	}
	if err := s.lock(ctx); err != nil {
		return err
	}
	defer s.tree.mu.Unlock()
	w := &watch{notify: notify}
	s.watches[subject] = append(s.watches[subject], w)
	w.stop = context.AfterFunc(ctx, func() {
		s.tree.mu.Lock()
		defer s.tree.mu.Unlock()
		if rest := slices.DeleteFunc(s.watches[subject], func(other *watch) bool { return other == w }); len(rest) > 0 {
			s.watches[subject] = rest
		} else {
			delete(s.watches, subject)
		}
	})
	return nil
}

// State implements [coordination.Session].
func (s *Session) State() (coordination.State, <-chan struct{}) {
	s.tree.mu.Lock()
	defer s.tree.mu.Unlock()
	return s.state, s.changed
}

// Close implements [coordination.Session].
func (s *Session) Close() error {
	s.tree.Alter(s.id, func(c *Condition) { *c = Condition{Expired: true} })
	return nil
}

// lock waits until the session can reach the tree. It holds the tree's lock unless it fails.
func (s *Session) lock(ctx context.Context) error {
	for ctx.Err() == nil {
		s.tree.mu.Lock()
		if s.state == coordination.Ended {
			s.tree.mu.Unlock()
			return coordination.ErrSessionEnded
		}
		if !s.condition.Unreachable && !s.condition.Expired {
			return nil
		}
		altered := s.altered
		s.tree.mu.Unlock()
		select {
		case <-altered:
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// publishState lets the session's user know of a new condition.
func (s *Session) publishState() {
	close(s.altered)
	s.altered = make(chan struct{})

	state := coordination.Connected
	switch {
	case s.condition.Frozen:
		return
	case s.condition.Expired:
		state = coordination.Ended
		s.forget()
	case s.condition.Unreachable:
		state = coordination.InDoubt
	}
	if state != s.state {
		close(s.changed)
		s.state, s.changed = state, make(chan struct{})
	}
}

func (s *Session) forget() {
	for _, watches := range s.watches {
		for _, w := range watches {
			w.stop()
		}
	}
	s.watches, s.due = nil, nil
	delete(s.tree.sessions, s.id)
}
