package coordination_test

import (
	"context"
	"errors"
	"strconv"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
)

func TestFitTakesAsMuchAsValidateAllows(t *testing.T) {
	op := rapid.Custom(func(t *rapid.T) coordination.Op {
		return coordination.Create("/a", make([]byte, rapid.IntRange(0, 200).Draw(t, "bytes")))
	})
	rapid.Check(t, func(t *rapid.T) {
		limits := coordination.Limits{MaxOps: 6, MaxBytes: 600}
		guards, ops := rapid.SliceOfN(op, 0, 2).Draw(t, "guards"), rapid.SliceOf(op).Draw(t, "ops")
		n := limits.Fit(ops, guards...)
		if err := limits.Validate(append(guards, ops[:n]...)); err != nil {
			t.Fatal(err)
		}
		if n < len(ops) && !errors.Is(limits.Validate(append(guards, ops[:n+1]...)), coordination.ErrTooLarge) {
			t.Fatalf("more than %d operations fit", n)
		}
	})
}

type countingSession struct {
	coordination.Session
	commits int
}

func (s *countingSession) Commit(ctx context.Context, ops ...coordination.Op) ([]coordination.Result, error) {
	s.commits++
	return s.Session.Commit(ctx, ops...)
}

func TestEnsurePathCommitsAsRarelyAsItCan(t *testing.T) {
	tree := memory.New()
	session, err := tree.Connect(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	var paths []string
	for i := range 200 {
		paths = append(paths, "/a/b/"+strconv.Itoa(i))
	}
	tree.LoseReply(session.ID())
	for _, want := range []int{(len(paths)+2)/coordination.PortableLimits().MaxOps + 1, 0} {
		s := &countingSession{Session: session}
		if err := coordination.EnsurePath(t.Context(), s, paths...); err != nil || s.commits != want {
			t.Fatalf("got %d commits and error %v, want %d", s.commits, err, want)
		}
	}
}
