// Package coordinationtest is the conformance suite of the coordination contract. The author of a
// backend calls [Run] from a test.
package coordinationtest

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination"
)

// patience bounds every wait. It must exceed the session timeout of the store under test.
const patience = time.Minute

// A Store is an empty tree under test, with the faults that can be inflicted on it. Leave out a
// fault only if the backend can't suffer it; the cases that need it then don't run.
type Store struct {
	Backend coordination.Backend
	// Expire makes the store end a session, as if its client had been silent for too long.
	Expire func(coordination.Session)
	// Disconnect cuts a session off from the store until reconnect is called.
	Disconnect func(coordination.Session) (reconnect func())
	// LoseReply lets a session's next commit reach the store, but not the reply come back.
	LoseReply func(coordination.Session)
	// Restart stops and starts whatever keeps the tree, and returns a backend on it. All sessions,
	// and the old backend, are closed before it is called.
	Restart func() coordination.Backend
}

// Run checks a backend against the contract. It calls open once for each case, and closes the
// backend afterwards.
func Run(t *testing.T, open func(*testing.T) Store) {
	var all []testCase
	for _, cases := range [][]testCase{nodeCases(), watchCases(), sessionCases(), modelCases()} {
		all = append(all, cases...)
	}
	for _, c := range all {
		t.Run(c.name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*patience)
			defer cancel()
			f := &fixture{T: t, Store: open(t), ctx: ctx}
			t.Cleanup(func() { f.must(f.Backend.Close()) })
			c.run(f, f.connect())
		})
	}
}

type testCase struct {
	name string
	run  func(*fixture, coordination.Session)
}

// A fixture wraps calls that a case expects to succeed.
type fixture struct {
	*testing.T
	Store
	ctx context.Context
}

func (f *fixture) needs(fault string, available bool) {
	if !available {
		f.Skipf("this backend can't suffer the fault %s", fault)
	}
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

func (f *fixture) wantError(err, want error) {
	f.Helper()
	if !errors.Is(err, want) {
		f.Fatalf("got error %v, want %v", err, want)
	}
}

func (f *fixture) connect() coordination.Session {
	f.Helper()
	// The session must outlive the context that opened it.
	ctx, cancel := context.WithCancel(f.ctx)
	defer cancel()
	s, err := f.Backend.Connect(ctx)
	f.must(err)
	f.Cleanup(func() { f.must(s.Close()) })
	return s
}

func (f *fixture) commit(s coordination.Session, ops ...coordination.Op) []coordination.Result {
	f.Helper()
	results, err := s.Commit(f.ctx, ops...)
	f.must(err)
	if len(results) != len(ops) {
		f.Fatalf("got %d results for %d operations", len(results), len(ops))
	}
	return results
}

func (f *fixture) wantRefusal(s coordination.Session, index int, want error, ops ...coordination.Op) {
	f.Helper()
	_, err := s.Commit(f.ctx, ops...)
	f.wantError(err, want)
	if op, ok := errors.AsType[*coordination.OpError](err); !ok || op.Index != index || op.Path != ops[index].Path {
		f.Fatalf("got error %v, want an OpError for operation %d on %q", err, index, ops[index].Path)
	}
}

func (f *fixture) get(s coordination.Session, path string) coordination.Node {
	f.Helper()
	node, err := s.Get(f.ctx, path)
	f.must(err)
	return node
}

func (f *fixture) children(s coordination.Session, path string) []string {
	f.Helper()
	names, err := s.Children(f.ctx, path)
	f.must(err)
	return names
}

func (f *fixture) exists(s coordination.Session, path string) bool {
	f.Helper()
	_, err := s.Get(f.ctx, path)
	if errors.Is(err, coordination.ErrNoNode) {
		return false
	}
	f.must(err)
	return true
}

// catchUp makes s see all that other sessions have committed, which only its own commit promises.
func (f *fixture) catchUp(s coordination.Session) {
	f.Helper()
	f.commit(s, coordination.Create("/catch-up", nil), coordination.Delete("/catch-up", 0))
}

func (f *fixture) awaitState(s coordination.Session, want coordination.State) {
	f.Helper()
	for state, changed := s.State(); state != want; state, changed = s.State() {
		select {
		case <-changed:
		case <-time.After(patience):
			f.Fatalf("the session is %v, want %v", state, want)
		}
	}
}

// A bell remembers that a watch has fired.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// awaitNews reads only when the bell rings, as a user of a watch does, until done holds.
func (f *fixture) awaitNews(b bell, what string, done func() bool) {
	f.Helper()
	for {
		select {
		case <-b:
			if done() {
				return
			}
		case <-time.After(patience):
			f.Fatalf("no watch told of %s", what)
		}
	}
}
