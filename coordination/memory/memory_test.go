package memory_test

import (
	"errors"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/coordination/memory"
)

func TestConformance(t *testing.T) {
	coordinationtest.Run(t, func(*testing.T) coordinationtest.Store {
		tree := memory.New()
		return coordinationtest.Store{
			Backend:   tree,
			Expire:    func(s coordination.Session) { tree.Expire(s.ID()) },
			LoseReply: func(s coordination.Session) { tree.LoseReply(s.ID()) },
			Disconnect: func(s coordination.Session) func() {
				tree.Disconnect(s.ID())
				return func() { tree.Reconnect(s.ID()) }
			},
			// One broker's Close must leave a shared tree to the others.
			Restart: func() coordination.Backend { return tree },
		}
	})
}

func TestFrozenSessionHearsNothingUntilItThaws(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tree, ctx := memory.New(), t.Context()
		s, err := tree.Connect(ctx)
		if err != nil {
			t.Fatal(err)
		}
		notified := 0
		if err := s.WatchNode(ctx, "/a", func() { notified++ }); err != nil {
			t.Fatal(err)
		}
		tree.Freeze(s.ID())
		if _, err := s.Commit(ctx, coordination.CreateEphemeral("/a", nil)); err != nil || notified != 0 {
			t.Fatalf("a frozen session's commit gave %v and %d notifications", err, notified)
		}
		if tree.Thaw(s.ID()); notified != 1 {
			t.Fatalf("thawing gave %d notifications", notified)
		}

		tree.Freeze(s.ID())
		tree.Expire(s.ID())
		late := make(chan error, 1)
		go func() { _, err := s.Commit(ctx, coordination.Create("/late", nil)); late <- err }()
		synctest.Wait()
		if state, _ := s.State(); state != coordination.Connected || len(late) != 0 {
			t.Fatalf("a frozen session learned of its expiry: it is %v", state)
		}
		if got := tree.Sessions(); !slices.Equal(got, []coordination.SessionID{s.ID()}) {
			t.Fatalf("the sessions are %v", got)
		}
		tree.Thaw(s.ID())
		if err := <-late; !errors.Is(err, coordination.ErrSessionEnded) || len(tree.Sessions()) != 0 {
			t.Fatalf("after thawing, the commit gave %v and the sessions are %v", err, tree.Sessions())
		}
	})
}
