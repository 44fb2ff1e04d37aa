package coordinationtest

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	co "github.com/klamm/klamm/coordination"
)

func nodeCases() []testCase {
	return []testCase{
		{"NodeRecordsItsHistory", nodeRecordsItsHistory},
		{"RevisionsOrderAllCommits", revisionsOrderAllCommits},
		{"DataIsNotShared", dataIsNotShared},
		{"ChildrenAreSorted", childrenAreSorted},
		{"FailedCommitNamesItsCulpritAndChangesNothing", failedCommitChangesNothing},
		{"OperationsSeeThoseBeforeThem", operationsSeeThoseBeforeThem},
		{"SequenceNumbersOnlyRise", sequenceNumbersOnlyRise},
		{"MalformedRequestsAreRefused", malformedRequestsAreRefused},
		{"LimitsAreExact", limitsAreExact},
		{"EndedContextCommitsNothing", endedContextCommitsNothing},
		{"ConditionalWritesLoseNoUpdate", conditionalWritesLoseNoUpdate},
		{"EnsurePathSurvivesRaces", ensurePathSurvivesRaces},
	}
}

func nodeRecordsItsHistory(f *fixture, s co.Session) {
	f.commit(s, co.Create("/a", []byte("one")))
	born := f.get(s, "/a")
	if string(born.Data) != "one" || born.Version != 0 || born.Created <= 0 || born.Modified != born.Created || born.Owner != 0 {
		f.Fatalf("a new node is %+v", born)
	}
	if age := time.Since(born.CreatedAt).Abs(); age > time.Hour {
		f.Fatalf("a new node was created at %v", born.CreatedAt)
	}
	f.commit(s, co.Create("/a/child", nil))
	if now := f.get(s, "/a"); now.Version != 0 || now.Modified != born.Modified {
		f.Fatalf("a child changed its parent to %+v", now)
	}
	if got, want := f.commit(s, co.Set("/a", []byte{}, 0))[0], (co.Result{Path: "/a", Version: 1}); got != want {
		f.Fatalf("Set returned %+v, want %+v", got, want)
	}
	now := f.get(s, "/a")
	if now.Data != nil || now.Version != 1 || now.Created != born.Created || now.Modified <= born.Modified || !now.CreatedAt.Equal(born.CreatedAt) {
		f.Fatalf("Set changed %+v to %+v", born, now)
	}
}

func revisionsOrderAllCommits(f *fixture, s co.Session) {
	var last int64
	for i, s := range []co.Session{s, f.connect(), s, f.connect()} {
		other := "/other" + strconv.Itoa(i)
		f.commit(s, co.CreateEphemeral("/again", nil), co.Create(other, nil))
		again := f.get(s, "/again")
		if again.Created <= last || again.Created != f.get(s, other).Created {
			f.Fatalf("after revision %d, one commit made revisions %d and %d", last, again.Created, f.get(s, other).Created)
		}
		last = again.Created
		f.commit(s, co.Delete("/again", 0))
	}
}

func dataIsNotShared(f *fixture, s co.Session) {
	data := []byte("\x00\xffbytes")
	f.commit(s, co.Create("/a", data))
	clear(data)
	clear(f.get(s, "/a").Data)
	if got := f.get(s, "/a").Data; string(got) != "\x00\xffbytes" {
		f.Fatalf("the node holds %q", got)
	}
}

func childrenAreSorted(f *fixture, s co.Session) {
	if names := f.children(s, "/"); len(names) != 0 || !f.exists(s, "/") {
		f.Fatalf("an empty tree has %q", names)
	}
	want := []string{"...", "10", "9", "<default>", "A%20b c", "a", "a-b", "a.b", "a0", "主题"}
	f.commit(s, co.Create("/p", nil), co.Create("/p2", nil), co.Create("/p2/cousin", nil))
	for _, name := range slices.Backward(want) {
		f.commit(s, co.Create("/p/"+name, nil), co.Create("/p/"+name+"/grandchild", nil))
	}
	if got := f.children(s, "/p"); !slices.Equal(got, want) {
		f.Fatalf("got children %q, want %q", got, want)
	}
	_, err := s.Children(f.ctx, "/missing")
	f.wantError(err, co.ErrNoNode)
}

func failedCommitChangesNothing(f *fixture, s co.Session) {
	f.commit(s, co.Create("/a", []byte("old")), co.Create("/b", nil), co.Create("/b/c", nil),
		co.Create("/d", nil), co.CreateEphemeral("/e", nil))
	before := f.get(s, "/a")
	for _, c := range []struct {
		op   co.Op
		want error
	}{
		{co.Create("/b", nil), co.ErrNodeExists},
		{co.CreateEphemeral("/e", nil), co.ErrNodeExists},
		{co.Create("/missing/c", nil), co.ErrNoNode},
		{co.CreateSequential("/missing/c", nil), co.ErrNoNode},
		{co.Create("/e/c", nil), co.ErrInvalid},
		{co.Set("/missing", nil, co.AnyVersion), co.ErrNoNode},
		{co.Set("/b", nil, 1), co.ErrBadVersion},
		{co.Delete("/missing", co.AnyVersion), co.ErrNoNode},
		{co.Delete("/b/c", 1), co.ErrBadVersion},
		{co.Delete("/b", 0), co.ErrNotEmpty},
		{co.Check("/missing", co.AnyVersion), co.ErrNoNode},
		{co.Check("/b", 1), co.ErrBadVersion},
	} {
		f.wantRefusal(s, 0, c.want, c.op)
		f.wantRefusal(s, 3, c.want,
			co.Set("/a", []byte("new"), 0), co.Create("/new", nil), co.Delete("/d", 0), c.op, co.Check("/a", 9))
	}
	after := f.get(s, "/a")
	if names := f.children(s, "/"); string(after.Data) != "old" || after.Version != 0 || after.Modified != before.Modified ||
		!slices.Equal(names, []string{"a", "b", "d", "e"}) {
		f.Fatalf("failed commits left %q, and /a as %+v", names, after)
	}
}

func operationsSeeThoseBeforeThem(f *fixture, s co.Session) {
	f.commit(s)
	results := f.commit(s,
		co.Create("/a", nil), co.Create("/a/b", nil), co.Set("/a/b", nil, 0), co.Check("/a/b", 1), co.Set("/a/b", nil, 1),
		co.Delete("/a/b", 2), co.Delete("/a", 0), co.Create("/a", []byte("again")), co.Check("/a", co.AnyVersion))
	if node := f.get(s, "/a"); results[3].Version != 0 || results[4].Version != 2 || string(node.Data) != "again" || f.exists(s, "/a/b") {
		f.Fatalf("got results %+v and node %+v", results, node)
	}
}

func sequenceNumbersOnlyRise(f *fixture, s co.Session) {
	f.commit(s, co.Create("/q", nil))
	name, last := regexp.MustCompile(`^/q/change_\d{10}$`), ""
	for range 3 {
		for _, result := range f.commit(s, co.CreateSequential("/q/change_", []byte("x")), co.CreateSequential("/q/change_", []byte("x"))) {
			if !name.MatchString(result.Path) || result.Path <= last || string(f.get(s, result.Path).Data) != "x" {
				f.Fatalf("after %q came %q", last, result.Path)
			}
			last = result.Path
			f.commit(s, co.Delete(last, 0))
		}
	}
}

func malformedRequestsAreRefused(f *fixture, s co.Session) {
	for _, path := range []string{"", "a", "/a/", "//a", "/a/../b", "/.", "/a\x00", "/a\n", "/\xff", "/😀"} {
		_, err := s.Get(f.ctx, path)
		f.wantError(err, co.ErrInvalid)
		_, err = s.Children(f.ctx, path)
		f.wantError(err, co.ErrInvalid)
		f.wantError(s.WatchNode(f.ctx, path, func() {}), co.ErrInvalid)
		f.wantError(s.WatchChildren(f.ctx, path, func() {}), co.ErrInvalid)
		f.wantRefusal(s, 1, co.ErrInvalid, co.Create("/a", nil), co.Create(path, nil))
	}
	f.wantRefusal(s, 0, co.ErrInvalid, co.Delete("/", co.AnyVersion))
	f.wantRefusal(s, 0, co.ErrInvalid, co.Op{Path: "/a"})
	f.commit(s, co.Create("/a", nil))
}

func limitsAreExact(f *fixture, s co.Session) {
	limits, least := f.Backend.Limits(), co.PortableLimits()
	if limits.MaxOps < least.MaxOps || limits.MaxBytes < least.MaxBytes {
		f.Fatalf("the limits %+v are below %+v", limits, least)
	}
	ops, room := make([]co.Op, limits.MaxOps), limits.MaxBytes
	for i := range ops {
		ops[i] = co.Create("/n"+strconv.Itoa(i), nil)
		room -= limits.Size(ops[i])
	}
	_, changed := s.State()
	_, err := s.Commit(f.ctx, slices.Concat(ops, []co.Op{co.Check("/n0", 0)})...)
	f.wantError(err, co.ErrTooLarge)
	ops[0].Data = bytes.Repeat([]byte{7}, room+1)
	_, err = s.Commit(f.ctx, ops...)
	f.wantError(err, co.ErrTooLarge)

	ops[0].Data = ops[0].Data[:room]
	f.commit(s, ops...)
	if !bytes.Equal(f.get(s, "/n0").Data, ops[0].Data) {
		f.Fatal("the largest commit came back changed")
	}
	select {
	case <-changed:
		f.Fatal("a large commit disturbed the session")
	default:
	}
}

func endedContextCommitsNothing(f *fixture, s co.Session) {
	ctx, cancel := context.WithCancel(f.ctx)
	cancel()
	_, err := s.Commit(ctx, co.Create("/a", nil))
	f.wantError(err, context.Canceled)
	f.catchUp(s)
	if errors.Is(err, co.ErrUnknownOutcome) || f.exists(s, "/a") {
		f.Fatalf("the commit was sent: %v", err)
	}
}

func conditionalWritesLoseNoUpdate(f *fixture, s co.Session) {
	const writers, each = 6, 10
	f.commit(s, co.Create("/count", nil))
	sessions := []co.Session{s, f.connect()}
	f.catchUp(sessions[1])
	var group errgroup.Group
	for i := range writers {
		group.Go(func() error {
			s := sessions[i%len(sessions)]
			for done := 0; done < each; {
				node, err := s.Get(f.ctx, "/count")
				if err != nil {
					return err
				}
				if _, err = s.Commit(f.ctx, co.Set("/count", append(node.Data, 'x'), node.Version)); err == nil {
					done++
				} else if !errors.Is(err, co.ErrBadVersion) {
					return err
				}
			}
			return nil
		})
	}
	f.must(group.Wait())
	f.catchUp(s)
	if got := len(f.get(s, "/count").Data); got != writers*each {
		f.Fatalf("%d of %d updates survived", got, writers*each)
	}
}

func ensurePathSurvivesRaces(f *fixture, s co.Session) {
	var paths []string
	for i := range 200 {
		paths = append(paths, fmt.Sprintf("/brokers/topics/t%d/partitions", i))
	}
	var group errgroup.Group
	for _, s := range []co.Session{s, f.connect(), f.connect()} {
		group.Go(func() error { return co.EnsurePath(f.ctx, s, paths...) })
	}
	f.must(group.Wait())
	nodes, err := co.GetAll(f.ctx, s, append(paths, "/missing"))
	f.must(err)
	if len(nodes) != len(paths) {
		f.Fatalf("found %d of %d nodes", len(nodes), len(paths))
	}
}
