package child_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	co "github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/child/childtest"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/internal/childhost"
	"github.com/klamm/klamm/internal/childwire"
	"github.com/klamm/klamm/internal/process"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func wantError(t *testing.T, err error, text string, kinds ...error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Fatalf("got error %v, want one with %q", err, text)
	}
	for _, kind := range kinds {
		if !errors.Is(err, kind) {
			t.Fatalf("got error %v, want %v", err, kind)
		}
	}
}

func config(t testing.TB, settings map[string]string) childhost.Config {
	return childhost.Config{Path: os.Args[0], Settings: settings, Timeout: time.Minute, Logger: slog.New(slog.NewTextHandler(t.Output(), nil))}
}

func start(t testing.TB, c childhost.Config) *childhost.Backend {
	t.Helper()
	b, err := childhost.Start(t.Context(), c)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return b
}

func connect(t testing.TB, b co.Backend) co.Session {
	t.Helper()
	s, err := b.Connect(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func signal(t *testing.T, b *childhost.Backend, signal syscall.Signal) {
	t.Helper()
	pid, err := b.PID()
	must(t, err)
	must(t, process.Signal(pid, signal))
}

func awaitState(t *testing.T, s co.Session, want co.State) {
	t.Helper()
	for state, changed := s.State(); state != want; state, changed = s.State() {
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Fatalf("the session is %v, want %v", state, want)
		}
	}
}

func TestConformance(t *testing.T) {
	coordinationtest.Run(t, func(t *testing.T) coordinationtest.Store {
		b := childtest.Start(t, os.Args[0], nil)
		inflict := func(fault string, victim co.Session) {
			_, err := connect(t, b).Get(t.Context(), fmt.Sprint("/", fault, "/", victim.ID()))
			must(t, err)
		}
		return coordinationtest.Store{
			Backend:   b,
			Expire:    func(s co.Session) { inflict("expire", s) },
			LoseReply: func(s co.Session) { inflict("lose-reply", s) },
			Disconnect: func(s co.Session) func() {
				inflict("disconnect", s)
				return func() { inflict("reconnect", s) }
			},
		}
	})
}

func TestCrashLosesTheSessionAndTheOutcome(t *testing.T) {
	t.Parallel()
	b := start(t, config(t, nil))
	for range 3 {
		s, bystander := connect(t, b), connect(t, b)
		_, err := s.Commit(t.Context(), co.Create("/crash", nil))
		wantError(t, err, "panic: after the commit", co.ErrUnknownOutcome, co.ErrSessionEnded)
		awaitState(t, bystander, co.Ended)
		if _, err = s.Commit(t.Context(), co.Create("/a", nil)); !errors.Is(err, co.ErrSessionEnded) || errors.Is(err, co.ErrUnknownOutcome) {
			t.Fatalf("a commit after the end gave %v", err)
		}
	}
}

func TestFalseResultIsAnUnknownOutcomeAndCostsTheProcess(t *testing.T) {
	t.Parallel()
	b := start(t, config(t, nil))
	_, err := connect(t, b).Commit(t.Context(), co.Create("/lie", nil))
	wantError(t, err, "broke the protocol", co.ErrUnknownOutcome, co.ErrSessionEnded)
	_, err = connect(t, b).Get(t.Context(), "/lie")
	wantError(t, err, "", co.ErrNoNode) // The tree is a new process's.
}

func TestFrozenChildIsInDoubtAndRecovers(t *testing.T) {
	t.Parallel()
	c := config(t, nil)
	c.DoubtAfter = time.Second
	b := start(t, c)
	s := connect(t, b)
	signal(t, b, syscall.SIGSTOP)
	awaitState(t, s, co.InDoubt)
	brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if _, err := s.Commit(brief, co.Create("/a", nil)); !errors.Is(err, context.DeadlineExceeded) || errors.Is(err, co.ErrUnknownOutcome) {
		t.Fatalf("a commit in doubt gave %v", err)
	}
	signal(t, b, syscall.SIGCONT)
	_, err := s.Commit(t.Context(), co.Create("/a", nil))
	must(t, err)
}

func impatient(t *testing.T) *childhost.Backend {
	c := config(t, nil)
	c.Timeout = 3 * time.Second
	return start(t, c)
}

func TestChildThatStaysFrozenIsReplacedAndHangsNothing(t *testing.T) {
	t.Parallel()
	b := impatient(t)
	s := connect(t, b)
	signal(t, b, syscall.SIGSTOP)
	var callers sync.WaitGroup
	for i := range 2 * childwire.MaxCalls { // More calls than there are slots, and more bytes than the socket holds.
		callers.Go(func() {
			for err := error(nil); !errors.Is(err, co.ErrSessionEnded); {
				_, err = s.Commit(t.Context(), co.Set(fmt.Sprint("/", i), make([]byte, 10_000), 0))
			}
		})
	}
	callers.Wait()
	_, err := s.Get(t.Context(), "/")
	wantError(t, err, "silent for 3s", co.ErrSessionEnded)

	s = connect(t, b)
	signal(t, b, syscall.SIGSTOP)
	awaitState(t, s, co.InDoubt)
	must(t, s.Close())
	connect(t, b)
}

func TestCallThatHangsCostsTheProcess(t *testing.T) {
	t.Parallel()
	_, err := connect(t, impatient(t)).Get(t.Context(), "/hang")
	wantError(t, err, "left a call unanswered", co.ErrSessionEnded)
}

func TestCallsOvertakeEachOther(t *testing.T) {
	t.Parallel()
	s := connect(t, start(t, config(t, nil)))
	var group errgroup.Group
	for _, path := range []string{"/wait-at-gate", "/open-gate"} { // Neither returns before the other has begun.
		group.Go(func() error { _, err := s.Get(t.Context(), path); return err })
	}
	must(t, group.Wait())
}

func TestOversizedReplyFailsOnlyItsCall(t *testing.T) {
	t.Parallel()
	s := connect(t, start(t, config(t, nil)))
	_, err := s.Get(t.Context(), "/huge")
	wantError(t, err, "longer than 32 MiB")
	_, err = s.Get(t.Context(), "/")
	must(t, err)
}

func TestChildOutlastsTheSignalThatStopsItsBroker(t *testing.T) {
	t.Parallel()
	b := start(t, config(t, nil))
	s := connect(t, b)
	signal(t, b, syscall.SIGTERM)
	for range 100 {
		_, err := s.Commit(t.Context(), co.CreateSequential("/n", nil))
		must(t, err)
	}
}

func TestRefusalsReachTheBroker(t *testing.T) {
	t.Parallel()
	_, err := childhost.Start(t.Context(), config(t, map[string]string{"refuse": "no\nsuch setting"}))
	wantError(t, err, ".*: no such setting")
	_, err = start(t, config(t, map[string]string{"deny": "yes"})).Connect(t.Context())
	wantError(t, err, "log in", co.ErrDenied)
}

func TestLimitsAreCarriedAndNeverChange(t *testing.T) {
	t.Parallel()
	file := filepath.Join(t.TempDir(), "ops")
	c := config(t, map[string]string{"ops.file": file})
	must(t, os.WriteFile(file, []byte("5"), 0o600))
	_, err := childhost.Start(t.Context(), c)
	wantError(t, err, "must take at least")

	must(t, os.WriteFile(file, []byte("100"), 0o600))
	b := start(t, c)
	if got := b.Limits().MaxOps; got != 100 {
		t.Errorf("a commit may have %d operations", got)
	}
	s := connect(t, b)
	must(t, os.WriteFile(file, []byte("99"), 0o600))
	signal(t, b, syscall.SIGKILL)
	awaitState(t, s, co.Ended)
	_, err = b.Connect(t.Context())
	wantError(t, err, "its limits were")
	must(t, os.WriteFile(file, []byte("100"), 0o600))
	if _, err = b.Connect(t.Context()); err != nil { // A start may have been under way.
		connect(t, b)
	}
}

func BenchmarkGet(b *testing.B) {
	s := connect(b, start(b, config(b, nil)))
	b.SetParallelism(32)
	b.ResetTimer()
	b.RunParallel(func(pb *testing.PB) {
		for pb.Next() {
			if _, err := s.Get(b.Context(), "/"); err != nil {
				b.Error(err)
			}
		}
	})
}
