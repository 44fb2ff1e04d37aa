package controller

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
	"golang.org/x/sync/errgroup"
)

// maxWatchCalls bounds how many watches are being set at once.
const maxWatchCalls = 64

// news collects the paths that watches say to read again.
type news struct {
	bell wake.Bell
	// unwatch ends the watch on a topic's node. Only the term's goroutine uses it.
	unwatch map[string]context.CancelFunc

	mu    sync.Mutex
	stale map[string]bool
}

func newNews() *news {
	return &news{bell: wake.NewBell(), unwatch: map[string]context.CancelFunc{}, stale: map[string]bool{}}
}

func (n *news) about(path string) func() {
	return func() {
		n.mu.Lock()
		n.stale[path] = true
		n.mu.Unlock()
		n.bell.Ring()
	}
}

func (n *news) take() map[string]bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	stale := n.stale
	n.stale = map[string]bool{}
	return stale
}

// load builds the state from the tree. It is the same reading as after any change, with everything stale.
func (t *term) load(ctx context.Context) error {
	for _, path := range []string{znode.Brokers, znode.Topics, znode.Deletions, znode.DiskEvents} {
		if err := t.tree.WatchChildren(ctx, path, t.news.about(path)); err != nil {
			return err
		}
		t.news.about(path)()
	}
	block, err := t.tree.Get(ctx, znode.ProducerBlock)
	if err != nil {
		return err
	}
	next, err := znode.DecodeProducerBlock(block.Data)
	if err != nil {
		return err
	}
	t.state.ProducerBlockRead(next, block.Version)
	return t.catchUp(ctx)
}

func (t *term) catchUp(ctx context.Context) error {
	stale := t.news.take()
	if stale[znode.Brokers] {
		if err := t.readBrokers(ctx); err != nil {
			return err
		}
	}
	if stale[znode.DiskEvents] {
		if err := t.readDiskEvents(ctx); err != nil {
			return err
		}
	}
	var names []string
	for path := range stale {
		if name, ok := strings.CutPrefix(path, znode.Topics+"/"); ok {
			names = append(names, name)
		}
	}
	if len(names) == 0 && !stale[znode.Topics] && !stale[znode.Deletions] {
		return nil
	}
	return t.readTopics(ctx, names)
}

func (t *term) readBrokers(ctx context.Context) error {
	nodes, err := znode.GetChildren(ctx, t.tree, znode.Brokers)
	if err != nil {
		return err
	}
	welcomed, err := t.tree.Children(ctx, znode.Welcomes)
	if err != nil {
		return err
	}
	var registered []znode.Registration
	for path, node := range nodes {
		var r znode.Registration
		id, err := strconv.ParseInt(strings.TrimPrefix(path, znode.Brokers+"/"), 10, 32)
		if err == nil {
			r, err = znode.DecodeRegistration(metadata.BrokerID(id), node)
		}
		if err != nil {
			t.Logger.Error("ignoring a registration that can't be read", "path", path, "error", err)
			continue
		}
		r.Welcomed = slices.Contains(welcomed, strconv.FormatInt(int64(r.Epoch), 10))
		registered = append(registered, r)
	}
	t.state.BrokersChanged(registered)
	return nil
}

func (t *term) readDiskEvents(ctx context.Context) error {
	nodes, err := znode.GetChildren(ctx, t.tree, znode.DiskEvents)
	for path, node := range nodes {
		if id, err := znode.DecodeDiskEvent(node.Data); err == nil {
			t.state.DiskFailed(id)
		}
		t.state.Discard(path)
	}
	return err
}

// readTopics reads the topics that are new, those named, and the marks for deletion.
func (t *term) readTopics(ctx context.Context, names []string) error {
	// A topic is made before it is marked, so with the marks read first, one without a topic is left over.
	marked, err := t.tree.Children(ctx, znode.Deletions)
	if err != nil {
		return err
	}
	listed, err := t.tree.Children(ctx, znode.Topics)
	if err != nil {
		return err
	}
	fresh, err := t.watchTopics(ctx, listed)
	if err != nil {
		return err
	}
	marked = slices.DeleteFunc(marked, func(name string) bool {
		if _, exists := slices.BinarySearch(listed, name); exists && t.Policy().DeleteTopics {
			return false
		}
		t.state.Discard(znode.Deletion(name))
		return true
	})

	names = append(names, fresh...)
	slices.Sort(names)
	topics, err := t.getTopics(ctx, slices.Compact(names))
	if err != nil {
		return err
	}
	for _, stored := range topics {
		_, stored.Deleting = slices.BinarySearch(marked, stored.Name)
		t.state.TopicRead(stored)
	}
	for _, name := range marked {
		t.state.Delete(name)
	}
	return nil
}

// watchTopics has a watch on each topic listed and on no other. It returns the topics that are new to it.
func (t *term) watchTopics(ctx context.Context, listed []string) ([]string, error) {
	for _, name := range slices.Sorted(maps.Keys(t.news.unwatch)) {
		if _, exists := slices.BinarySearch(listed, name); !exists {
			t.news.unwatch[name]()
			delete(t.news.unwatch, name)
			t.state.TopicVanished(name)
		}
	}
	var fresh []string
	var calls errgroup.Group
	calls.SetLimit(maxWatchCalls)
	for _, name := range listed {
		if t.news.unwatch[name] == nil {
			fresh = append(fresh, name)
			ctx, unwatch := context.WithCancel(ctx)
			t.news.unwatch[name] = unwatch
			calls.Go(func() error { return t.tree.WatchNode(ctx, znode.Topic(name), t.news.about(znode.Topic(name))) })
		}
	}
	return fresh, calls.Wait()
}

// getTopics reads topics, with the partitions that the state doesn't have yet. A topic that can't be
// understood is left as it is until its node changes, so that it doesn't take the others with it.
func (t *term) getTopics(ctx context.Context, names []string) ([]StoredTopic, error) {
	var paths []string
	for _, name := range names {
		paths = append(paths, znode.Topic(name), znode.TopicConfig(name), znode.Partitions(name))
	}
	nodes, err := coordination.GetAll(ctx, t.tree, paths)
	if err != nil {
		return nil, err
	}
	var topics []StoredTopic
	for _, name := range names {
		if _, exists := nodes[znode.Topic(name)]; !exists {
			continue
		}
		if stored, err := t.decodeTopic(name, nodes); err != nil {
			t.Logger.Error("ignoring a topic that can't be read", "path", znode.Topic(name), "error", err)
		} else {
			topics = append(topics, stored)
		}
	}
	return t.getStates(ctx, topics)
}

func (t *term) decodeTopic(name string, nodes map[string]coordination.Node) (StoredTopic, error) {
	if err := t.CheckName(name); err != nil {
		return StoredTopic{}, err
	}
	node := nodes[znode.Topic(name)]
	id, assignments, err := znode.DecodeTopic(node.Data)
	stored := StoredTopic{Name: name, ID: id, HasID: !id.IsZero(), Version: node.Version}
	if err == nil && !stored.HasID {
		_, err = io.ReadFull(t.Rand, stored.ID[:])
	}
	_, stored.HasConfig = nodes[znode.TopicConfig(name)]
	_, stored.HasPartitions = nodes[znode.Partitions(name)]
	for _, a := range assignments {
		stored.Partitions = append(stored.Partitions, StoredPartition{Assignment: a})
	}
	return stored, err
}

func (t *term) getStates(ctx context.Context, topics []StoredTopic) ([]StoredTopic, error) {
	wanted := map[string]*StoredPartition{}
	for _, stored := range topics {
		first := 0
		if known := t.state.topic(stored.Name); known != nil {
			first = len(known.partitions)
		}
		for i := first; stored.HasPartitions && i < len(stored.Partitions); i++ {
			wanted[znode.State(storage.TopicPartition{Topic: stored.Name, Partition: int32(i)})] = &stored.Partitions[i]
		}
	}
	states, err := coordination.GetAll(ctx, t.tree, slices.Collect(maps.Keys(wanted)))
	if err != nil {
		return nil, err
	}
	var parents []string
	for path, p := range wanted {
		node, exists := states[path]
		if !exists {
			parents = append(parents, strings.TrimSuffix(path, "/state"))
			continue
		}
		state, err := znode.DecodeState(node)
		if err != nil {
			t.Logger.Error("ignoring a topic that can't be read", "path", path, "error", fmt.Errorf("partition state: %w", err))
			topics = slices.DeleteFunc(topics, func(s StoredTopic) bool { return strings.HasPrefix(path, znode.Partitions(s.Name)) })
			continue
		}
		p.State, p.Modified, p.HasNode = &state, node.Modified, true
	}
	empty, err := coordination.GetAll(ctx, t.tree, parents)
	for path := range empty {
		wanted[path+"/state"].HasNode = true
	}
	return topics, err
}
