package coordinationtest

import (
	"context"
	"errors"
	"reflect"
	"time"

	co "github.com/klamm/klamm/coordination"
)

func sessionCases() []testCase {
	return []testCase{
		{"CloseEndsTheSession", func(f *fixture, s co.Session) {
			endingIsFinal(f, s, func(s co.Session) { f.must(s.Close()) })
		}},
		{"ExpiryEndsTheSession", func(f *fixture, s co.Session) {
			f.needs("Expire", f.Expire != nil)
			endingIsFinal(f, s, f.Expire)
		}},
		{"EphemeralNodeCanBeTakenOver", ephemeralCanBeTakenOver},
		{"SessionInDoubtRecovers", sessionInDoubtRecovers},
		{"CloseFreesCallsThatWaitInDoubt", closeFreesWaitingCalls},
		{"LostReplyIsAnUnknownOutcome", lostReplyIsUnknownOutcome},
		{"RestartKeepsNodesAndCounters", restartKeepsNodesAndCounters},
	}
}

func endingIsFinal(f *fixture, s co.Session, end func(co.Session)) {
	other, node, children := f.connect(), newBell(), newBell()
	f.commit(s, co.Create("/ids", nil), co.CreateEphemeral("/ids/1", nil))
	f.commit(other, co.CreateEphemeral("/ids/2", nil))
	if owner := f.get(other, "/ids/1").Owner; owner != s.ID() || owner == 0 || owner == other.ID() {
		f.Fatalf("session %d sees that session %d's node belongs to %d", other.ID(), s.ID(), owner)
	}
	f.must(other.WatchNode(f.ctx, "/ids/1", node.ring))
	f.must(other.WatchChildren(f.ctx, "/ids", children.ring))

	end(s)
	f.awaitState(s, co.Ended)
	f.awaitNews(node, "the node's end", func() bool { return !f.exists(other, "/ids/1") })
	f.awaitNews(children, "the child's end", func() bool { return len(f.children(other, "/ids")) == 1 })

	_, err := s.Commit(f.ctx, co.Create("/late", nil))
	f.wantError(err, co.ErrSessionEnded)
	_, err = s.Get(f.ctx, "/ids")
	f.wantError(err, co.ErrSessionEnded)
	_, err = s.Children(f.ctx, "/ids")
	f.wantError(err, co.ErrSessionEnded)
	f.wantError(s.WatchNode(f.ctx, "/ids", node.ring), co.ErrSessionEnded)
	f.catchUp(other)
	if f.exists(other, "/late") {
		f.Fatal("a session wrote after its end")
	}
}

func ephemeralCanBeTakenOver(f *fixture, s co.Session) {
	old := f.connect()
	f.commit(old, co.CreateEphemeral("/id", nil), co.CreateEphemeral("/kept", nil))
	f.commit(s, co.Set("/kept", nil, 0), co.Delete("/id", 0), co.CreateEphemeral("/id", nil))
	b := newBell()
	f.must(s.WatchNode(f.ctx, "/kept", b.ring))
	f.must(old.Close())
	f.awaitNews(b, "the old session's end", func() bool { return !f.exists(s, "/kept") })
	if owner := f.get(s, "/id").Owner; owner != s.ID() {
		f.Fatalf("the node belongs to %d, want %d", owner, s.ID())
	}
}

func sessionInDoubtRecovers(f *fixture, s co.Session) {
	f.needs("Disconnect", f.Disconnect != nil)
	other, set, created, child, later := f.connect(), newBell(), newBell(), newBell(), newBell()
	f.commit(s, co.CreateEphemeral("/mine", nil), co.Create("/a", nil), co.Create("/later", nil))
	f.must(errors.Join(s.WatchNode(f.ctx, "/a", set.ring), s.WatchNode(f.ctx, "/b", created.ring),
		s.WatchChildren(f.ctx, "/a", child.ring), s.WatchNode(f.ctx, "/later", later.ring)))

	reconnect := f.Disconnect(s)
	f.awaitState(s, co.InDoubt)
	f.commit(other, co.Set("/a", nil, 0), co.Create("/b", nil), co.Create("/a/child", nil))
	brief, cancel := context.WithTimeout(f.ctx, 10*time.Millisecond)
	defer cancel()
	_, err := s.Commit(brief, co.Create("/abandoned", nil))
	f.wantError(err, context.DeadlineExceeded)
	mayHaveApplied := errors.Is(err, co.ErrUnknownOutcome)
	waiting := make(chan error, 1)
	go func() { _, err := s.Commit(f.ctx, co.Create("/patient", nil)); waiting <- err }()

	reconnect()
	f.must(<-waiting)
	f.awaitState(s, co.Connected)
	f.awaitNews(set, "a set made in doubt", func() bool { return f.get(s, "/a").Version == 1 })
	f.awaitNews(created, "a creation made in doubt", func() bool { return f.exists(s, "/b") })
	f.awaitNews(child, "a child made in doubt", func() bool { return len(f.children(s, "/a")) == 1 })
	f.commit(other, co.Set("/later", nil, 0))
	f.awaitNews(later, "a set after the recovery", func() bool { return f.get(s, "/later").Version == 1 })
	if f.get(s, "/mine").Owner != s.ID() || f.exists(s, "/abandoned") && !mayHaveApplied {
		f.Fatalf("the recovered session sees %q", f.children(s, "/"))
	}
}

func closeFreesWaitingCalls(f *fixture, s co.Session) {
	f.needs("Disconnect", f.Disconnect != nil)
	f.Disconnect(s)
	f.awaitState(s, co.InDoubt)
	waiting := make(chan error, 1)
	go func() { _, err := s.Get(f.ctx, "/"); waiting <- err }()
	f.must(s.Close())
	f.wantError(<-waiting, co.ErrSessionEnded)
}

func lostReplyIsUnknownOutcome(f *fixture, s co.Session) {
	f.needs("LoseReply", f.LoseReply != nil)
	f.LoseReply(s)
	_, err := s.Commit(f.ctx, co.CreateEphemeral("/mine", nil), co.CreateSequential("/once", nil))
	f.wantError(err, co.ErrUnknownOutcome)
	f.wantRefusal(s, 0, co.ErrNodeExists, co.CreateEphemeral("/mine", nil))
	if names := f.children(s, "/"); len(names) != 2 || f.get(s, "/mine").Owner != s.ID() {
		f.Fatalf("the commit left %q", names)
	}
}

func restartKeepsNodesAndCounters(f *fixture, s co.Session) {
	f.needs("Restart", f.Restart != nil)
	f.commit(s, co.Create("/a", nil), co.Set("/a", []byte("kept"), 0), co.Create("/gone", nil), co.Create("/replaced", nil))
	sequential := f.commit(s, co.CreateSequential("/a/n", nil), co.CreateSequential("/n", nil))
	f.commit(s, co.Delete(sequential[0].Path, 0), co.Delete(sequential[1].Path, 0), co.Delete("/gone", 0),
		co.Delete("/replaced", 0), co.CreateEphemeral("/replaced", nil))
	f.commit(s, co.CreateEphemeral("/id", nil))
	before, epoch := f.get(s, "/a"), f.get(s, "/id").Created
	f.must(errors.Join(s.Close(), f.Backend.Close()))

	f.Backend = f.Restart()
	s = f.connect()
	if after, names := f.get(s, "/a"), f.children(s, "/"); !reflect.DeepEqual(after, before) || len(names) != 1 {
		f.Fatalf("the restart left %q, and changed %+v to %+v", names, before, after)
	}
	next := f.commit(s, co.CreateSequential("/a/n", nil), co.CreateSequential("/n", nil), co.CreateEphemeral("/id", nil))
	if now := f.get(s, "/id").Created; now <= epoch || next[0].Path <= sequential[0].Path || next[1].Path <= sequential[1].Path {
		f.Fatalf("after revision %d and %v came revision %d and %v", epoch, sequential, now, next)
	}
}
