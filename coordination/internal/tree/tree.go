// Package tree is the in-process tree behind the memory and embedded backends. It starts no
// goroutine and no timer.
package tree

import (
	"context"
	"fmt"
	"maps"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/coordination"
)

// A Write stores the lasting node at Path, or removes it if Record is nil.
type Write struct {
	Path   string
	Record *Record
}

// A Journal makes a commit durable before anybody sees it. If it fails, the commit is taken back.
type Journal func(revision int64, writes []Write) error

// A Tree holds nodes and the sessions on them.
type Tree struct {
	// Limits start as the portable ones. Change them only before the first session.
	Limits  coordination.Limits
	journal Journal

	mu          sync.Mutex // Guards what follows, and all that changes in every Session.
	nodes       nodes
	revision    int64
	sessions    map[coordination.SessionID]*Session
	lastSession coordination.SessionID
}

// New returns a tree that holds only the root, and keeps nothing.
func New() *Tree {
	return &Tree{Limits: coordination.PortableLimits(), nodes: nodes{"/": {}}, sessions: make(map[coordination.SessionID]*Session)}
}

// Restore returns the tree that a journal kept. Parents must come before their children.
func Restore(revision int64, kept []Write, journal Journal) (*Tree, error) {
	t := New()
	t.revision, t.journal = revision, journal
	for _, w := range kept {
		if w.Path == "/" {
			t.nodes["/"].Record = *w.Record
			continue
		}
		if _, ok := t.nodes[path.Dir(w.Path)]; !ok {
			return nil, fmt.Errorf("node %q has no parent", w.Path)
		}
		t.nodes.insert(w.Path, &node{Record: *w.Record})
	}
	return t, nil
}

// Connect opens a session.
func (t *Tree) Connect(ctx context.Context) (coordination.Session, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.lastSession++
	s := newSession(t, t.lastSession)
	t.sessions[s.id] = s
	return s, nil
}

// Sessions returns the sessions that have not been told of their end, oldest first.
func (t *Tree) Sessions() []coordination.SessionID {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Sorted(maps.Keys(t.sessions))
}

// Alter changes the condition of a session. It does nothing if the session has ended.
func (t *Tree) Alter(id coordination.SessionID, alter func(*Condition)) {
	t.mu.Lock()
	defer t.unlockAndNotify()
	s, ok := t.sessions[id]
	if !ok {
		return
	}
	wasExpired := s.condition.Expired
	alter(&s.condition)
	if s.condition.Expired && !wasExpired {
		t.removeEphemerals(id)
	}
	s.publishState()
}

func (t *Tree) commit(session coordination.SessionID, ops []coordination.Op) ([]coordination.Result, error) {
	c := change{nodes: t.nodes, revision: t.revision + 1, nowMs: time.Now().UnixMilli(), session: session}
	results := make([]coordination.Result, len(ops))
	for i, op := range ops {
		var err error
		if results[i], err = c.apply(op); err != nil {
			c.rollBack()
			return nil, &coordination.OpError{Index: i, Path: op.Path, Err: err}
		}
	}
	if len(c.undo) == 0 {
		return results, nil
	}
	// A commit of ephemeral nodes alone is journalled too: its revision must not come again.
	if t.journal != nil {
		if err := t.journal(c.revision, c.writes()); err != nil {
			c.rollBack()
			return nil, err
		}
	}
	t.revision = c.revision
	t.markStale(c.stale)
	return results, nil
}

func (t *Tree) removeEphemerals(owner coordination.SessionID) {
	c := change{nodes: t.nodes}
	for p, n := range t.nodes {
		if n.Owner == owner {
			t.nodes.remove(p)
			c.cameOrWent(p, n)
		}
	}
	t.markStale(c.stale)
}

func (t *Tree) markStale(subjects []subject) {
	for _, s := range t.sessions {
		for _, subject := range subjects {
			for _, w := range s.watches[subject] {
				if !w.due {
					w.due = true
					s.due = append(s.due, w)
				}
			}
		}
	}
}

// unlockAndNotify releases the lock, then tells every session that can hear what it is due.
func (t *Tree) unlockAndNotify() {
	var due []*watch
	for _, s := range t.sessions {
		if !s.condition.Unreachable && !s.condition.Frozen {
			due = append(due, s.due...)
			s.due = nil
		}
	}
	for _, w := range due {
		w.due = false
	}
	t.mu.Unlock()
	for _, w := range due {
		w.notify()
	}
}
