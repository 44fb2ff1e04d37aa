package statetopic

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
)

// LoadWait is how long a request waits for its shard before it is told COORDINATOR_LOAD_IN_PROGRESS.
const LoadWait = time.Second

// A Term is one leadership of one partition, with the lock of the state that is built on it. A shard embeds it.
type Term struct {
	Leader partition.Leader
	// Ctx ends when the shard is closed.
	Ctx    context.Context
	cancel context.CancelFunc
	// tried is closed once the first attempt to load has ended.
	tried chan struct{}

	mu sync.Mutex
	// unavailable is why requests are refused, or nil.
	unavailable error
}

// NewTerm returns a term that is loading.
func NewTerm(leader partition.Leader) *Term {
	t := &Term{Leader: leader, tried: make(chan struct{}), unavailable: kerr.CoordinatorLoadInProgress}
	t.Ctx, t.cancel = context.WithCancel(context.Background())
	return t
}

// Deposed reports whether the leadership is over.
func (t *Term) Deposed() bool { return isClosed(t.Leader.Done()) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Locked runs f under the lock if the shard is serving, and otherwise returns Kafka's error for why it is not.
func (t *Term) Locked(f func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.Deposed() {
		return kerr.NotCoordinator
	}
	if t.unavailable != nil {
		return t.unavailable
	}
	return f()
}

// Status returns nil if the shard is serving.
func (t *Term) Status() error { return t.Locked(func() error { return nil }) }

// AwaitLoad waits for the first attempt to load, but no longer than [LoadWait].
func (t *Term) AwaitLoad(ctx context.Context) {
	if isClosed(t.tried) {
		return
	}
	select {
	case <-t.tried:
	case <-time.After(LoadWait):
	case <-ctx.Done():
	}
}

// Open runs install under the lock and starts to serve, unless the term has ended.
func (t *Term) Open(install func()) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.Ctx.Err(); err != nil {
		return err
	}
	t.unavailable = nil
	install()
	return nil
}

// Shut stops serving for good, and runs release under the lock.
func (t *Term) Shut(release func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.cancel()
	t.unavailable = kerr.NotCoordinator
	release()
}

// A Shard is a coordinator's state of one partition, for one [Term].
type Shard interface {
	comparable
	Deposed() bool
	// Load returns once the shard serves, or never will.
	Load()
	// Close may be called more than once.
	Close()
}

// Shards holds the latest shard of each partition. The zero value is empty, and safe for concurrent use.
type Shards[S Shard] struct {
	// Tasks are waited for by Stop. Those of a shard must end when it closes.
	Tasks sync.WaitGroup

	mu          sync.RWMutex
	byPartition map[int32]S
	stopped     bool
}

// Start closes a partition's previous shard and loads the one given. It does not block.
func (m *Shards[S]) Start(partition int32, s S) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.stopped {
		return
	}
	if m.byPartition == nil {
		m.byPartition = map[int32]S{}
	}
	previous, replaces := m.byPartition[partition]
	m.byPartition[partition] = s
	m.Tasks.Go(func() {
		if replaces {
			previous.Close()
		}
		s.Load()
	})
}

// At returns a partition's shard, or NOT_COORDINATOR.
func (m *Shards[S]) At(partition int32) (S, error) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	s, ok := m.byPartition[partition]
	if !ok {
		return s, kerr.NotCoordinator
	}
	return s, nil
}

// Of returns the shard of a key, or NOT_COORDINATOR. The topic is nil if it doesn't exist.
func (m *Shards[S]) Of(topic *metadata.Topic, key string) (none S, err error) {
	if topic == nil {
		return none, kerr.NotCoordinator
	}
	return m.At(PartitionOf(key, int32(len(topic.Partitions))))
}

// All includes the shards that are loading or deposed.
func (m *Shards[S]) All() []S {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return slices.Collect(maps.Values(m.byPartition))
}

// Prune closes and forgets the shards that are deposed.
func (m *Shards[S]) Prune() {
	for _, s := range m.All() {
		if s.Deposed() {
			s.Close()
			m.mu.Lock()
			maps.DeleteFunc(m.byPartition, func(_ int32, latest S) bool { return latest == s })
			m.mu.Unlock()
		}
	}
}

// Stop closes all shards, starts no more, and waits for the tasks.
func (m *Shards[S]) Stop() {
	m.mu.Lock()
	m.stopped = true
	m.mu.Unlock()
	for _, s := range m.All() {
		s.Close()
	}
	m.Tasks.Wait()
}
