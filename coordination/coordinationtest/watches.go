package coordinationtest

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	co "github.com/klamm/klamm/coordination"
)

func watchCases() []testCase {
	return []testCase{
		{"NodeWatchLastsThroughEveryChange", nodeWatchLasts},
		{"ChildrenWatchLastsThroughEveryChange", childrenWatchLasts},
		{"LastOfManyChangesIsNoticed", lastChangeIsNoticed},
		{"WatchesOfOneNodeEndSeparately", watchesEndSeparately},
		{"EachOfManyWatchesFires", eachOfManyWatchesFires},
	}
}

func nodeWatchLasts(f *fixture, s co.Session) {
	other, b := f.connect(), newBell()
	f.must(s.WatchNode(f.ctx, "/parent/a", b.ring))
	for _, writer := range []co.Session{other, s} {
		f.commit(writer, co.Create("/parent", nil), co.Create("/parent/a", nil))
		f.awaitNews(b, "the creation", func() bool { return f.exists(s, "/parent/a") })
		for version := range int32(3) {
			f.commit(writer, co.Set("/parent/a", nil, version))
			f.awaitNews(b, "a set", func() bool { return f.get(s, "/parent/a").Version == version+1 })
		}
		f.commit(writer, co.Delete("/parent/a", co.AnyVersion), co.Create("/parent/a", []byte("new")))
		f.awaitNews(b, "the replacement", func() bool { return f.get(s, "/parent/a").Data != nil })
		f.commit(writer, co.Delete("/parent/a", 0), co.Delete("/parent", 0))
		f.awaitNews(b, "the deletion", func() bool { return !f.exists(s, "/parent/a") })
	}
}

func childrenWatchLasts(f *fixture, s co.Session) {
	other, b := f.connect(), newBell()
	f.must(s.WatchChildren(f.ctx, "/p", b.ring))
	await := func(want ...string) {
		f.Helper()
		f.awaitNews(b, "the new children", func() bool { return slices.Equal(f.children(s, "/p"), want) })
	}
	for _, writer := range []co.Session{other, s} {
		f.commit(writer, co.Create("/p", nil))
		f.awaitNews(b, "the creation", func() bool { return f.exists(s, "/p") })
		f.commit(writer, co.Create("/p/a", nil))
		await("a")
		f.commit(writer, co.CreateEphemeral("/p/b", nil))
		await("a", "b")
		f.commit(writer, co.Delete("/p/a", 0), co.Delete("/p/b", 0))
		await()
		f.commit(writer, co.Delete("/p", 0))
		f.awaitNews(b, "the deletion", func() bool { return !f.exists(s, "/p") })
	}
}

func lastChangeIsNoticed(f *fixture, s co.Session) {
	const changes = 100
	other, node, children := f.connect(), newBell(), newBell()
	f.commit(s, co.Create("/a", nil))
	f.must(s.WatchNode(f.ctx, "/a", node.ring))
	f.must(s.WatchChildren(f.ctx, "/a", children.ring))
	var group errgroup.Group
	for range changes {
		group.Go(func() error {
			_, err := other.Commit(f.ctx, co.Set("/a", nil, co.AnyVersion), co.CreateSequential("/a/n", nil))
			return err
		})
	}
	defer func() { f.must(group.Wait()) }()
	f.awaitNews(node, "the last set", func() bool { return f.get(s, "/a").Version == changes })
	f.awaitNews(children, "the last child", func() bool { return len(f.children(s, "/a")) == changes })
}

func watchesEndSeparately(f *fixture, s co.Session) {
	const quietChanges = 10
	f.commit(s, co.Create("/a", nil))
	ctx, cancel := context.WithCancel(f.ctx)
	var late atomic.Int32
	f.must(s.WatchNode(ctx, "/a", func() { late.Add(1) }))
	b := newBell()
	f.must(s.WatchNode(f.ctx, "/a", b.ring))
	cancel()
	// A watch may fire for a while after it ends, so wait for a run of changes that it sits out.
	for version, quiet := int32(0), 0; quiet < quietChanges; version++ {
		before := late.Load()
		f.commit(s, co.Set("/a", nil, version))
		f.awaitNews(b, "a set", func() bool { return f.get(s, "/a").Version == version+1 })
		if quiet++; late.Load() != before {
			quiet = 0
		}
	}
}

func eachOfManyWatchesFires(f *fixture, s co.Session) {
	const watches = 2000
	var mu sync.Mutex
	fired, b := make(map[int]bool), newBell()
	var ops []co.Op
	var group errgroup.Group
	group.SetLimit(32)
	for i := range watches {
		path := "/n" + strconv.Itoa(i)
		ops = append(ops, co.Create(path, nil))
		group.Go(func() error {
			return s.WatchNode(f.ctx, path, func() {
				mu.Lock()
				defer mu.Unlock()
				fired[i] = true
				b.ring()
			})
		})
	}
	f.must(group.Wait())
	other := f.connect()
	for chunk := range slices.Chunk(ops, f.Backend.Limits().MaxOps) {
		f.commit(other, chunk...)
	}
	f.awaitNews(b, "every creation", func() bool {
		mu.Lock()
		defer mu.Unlock()
		return len(fired) == watches
	})
}
