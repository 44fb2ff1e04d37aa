// Package childtest runs a backend's executable as a broker does, for the conformance suite in package coordinationtest.
package childtest

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/internal/childhost"
	"github.com/klamm/klamm/internal/process"
)

// Start returns the backend that one process of the executable serves, given those settings. What the process logs goes to
// the test's output, and it ends with the test at the latest.
func Start(t testing.TB, executable string, settings map[string]string) coordination.Backend {
	t.Helper()
	b, err := start(t.Context(), t, executable, settings, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = b.Close() })
	return b
}

func start(ctx context.Context, t testing.TB, executable string, settings map[string]string, doubtAfter time.Duration) (*childhost.Backend, error) {
	return childhost.Start(ctx, childhost.Config{
		Path: executable, Settings: settings, Timeout: childhost.DefaultTimeout, DoubtAfter: doubtAfter,
		Logger: slog.New(slog.NewTextHandler(t.Output(), nil)),
	})
}

// Store returns a store for [coordinationtest.Run] in which each session has a process of its own, as each broker has.
// So the settings must name an empty tree that processes share.
//
// It has the faults that any child can suffer: Expire kills a session's process, Disconnect freezes it for 2 to 3 seconds, and Restart
// starts new ones. The store's session timeout must therefore be between 5 seconds and a minute. Add or replace faults as you like.
func Store(t testing.TB, executable string, settings map[string]string) coordinationtest.Store {
	t.Helper()
	first := Start(t, executable, settings)
	f := &fleet{t: t, executable: executable, settings: settings, limits: first.Limits(), processes: map[coordination.Session]*childhost.Backend{}}
	_ = first.Close()
	t.Cleanup(func() { _ = f.Close() })
	return coordinationtest.Store{
		Backend: f,
		Expire:  func(s coordination.Session) { f.signal(s, syscall.SIGKILL) },
		Disconnect: func(s coordination.Session) func() {
			f.signal(s, syscall.SIGSTOP)
			return func() { f.signal(s, syscall.SIGCONT) }
		},
		Restart: func() coordination.Backend { return f },
	}
}

// A fleet starts a process for each session.
type fleet struct {
	t          testing.TB
	executable string
	settings   map[string]string
	limits     coordination.Limits

	mu        sync.Mutex
	processes map[coordination.Session]*childhost.Backend
}

func (f *fleet) Connect(ctx context.Context) (coordination.Session, error) {
	b, err := start(ctx, f.t, f.executable, f.settings, 2*time.Second)
	if err != nil {
		return nil, err
	}
	s, err := b.Connect(ctx)
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.processes[s] = b
	return s, nil
}

func (f *fleet) Limits() coordination.Limits { return f.limits }

func (f *fleet) Close() (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range f.processes {
		err = errors.Join(err, b.Close())
	}
	clear(f.processes)
	return err
}

func (f *fleet) signal(s coordination.Session, signal syscall.Signal) {
	f.mu.Lock()
	defer f.mu.Unlock()
	pid, err := f.processes[s].PID()
	if err == nil {
		err = process.Signal(pid, signal)
	}
	if err != nil {
		f.t.Fatalf("signal the process of session %d: %v", s.ID(), err)
	}
}
