package coordinator

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/storage"
)

// A shard is the groups of one partition, for one leadership.
type shard struct {
	*Coordinator
	id     storage.TopicPartition
	leader partition.Leader
	// ctx ends when the shard is closed.
	ctx    context.Context
	cancel context.CancelFunc
	// tried is closed once the first attempt to load has ended.
	tried chan struct{}

	mu sync.Mutex
	// unavailable is why requests are refused, or nil.
	unavailable error
	ledger
	// loadedBelow is where the log ended at the election.
	loadedBelow storage.Offset
	// topics holds the id of each topic that has offsets here, to notice when it goes. Nil stands for unknown.
	topics map[string]storage.TopicID

	// unacknowledged are the writes that are in the log but not yet in the ledger, in the log's order.
	// A goroutine runs acknowledge while there are any.
	unacknowledged      []*write
	unacknowledgedBytes int
}

func newShard(c *Coordinator, leader partition.Leader) *shard {
	s := &shard{Coordinator: c, id: leader.ID(), leader: leader, tried: make(chan struct{}), unavailable: kerr.CoordinatorLoadInProgress}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	return s
}

func (s *shard) deposed() bool { return isClosed(s.leader.Done()) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// locked runs f under the lock, if the shard is serving.
func (s *shard) locked(f func() error) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.deposed() {
		return kerr.NotCoordinator
	}
	if s.unavailable != nil {
		return s.unavailable
	}
	return f()
}

// status returns nil if the shard is serving.
func (s *shard) status() error { return s.locked(func() error { return nil }) }

// eachGroup visits every group. It takes the lock for one at a time, so that requests get their turn.
func (s *shard) eachGroup(visit func(*entry) error) error {
	var ids []string
	err := s.locked(func() error {
		ids = slices.Collect(maps.Keys(s.groups))
		return nil
	})
	for i := 0; i < len(ids) && err == nil; i++ {
		err = s.locked(func() error {
			if e := s.groups[ids[i]]; e != nil {
				return visit(e)
			}
			return nil
		})
	}
	return err
}

func (s *shard) awaitLoad(ctx context.Context) {
	if isClosed(s.tried) {
		return
	}
	select {
	case <-s.tried:
	case <-time.After(LoadWait):
	case <-ctx.Done():
	}
}

// await receives an answer that the shard owes.
func await[T any](ctx context.Context, s *shard, answer <-chan T) (value T, err error) {
	select {
	case value = <-answer:
		return value, nil
	case <-s.leader.Done():
	case <-s.ctx.Done():
	case <-ctx.Done():
	}
	select {
	case value = <-answer:
		return value, nil
	default:
		return value, kerr.NotCoordinator
	}
}

// close ends the shard's work and frees its memory. Whoever still waits gets NOT_COORDINATOR.
func (s *shard) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.cancel()
	s.unavailable = kerr.NotCoordinator
	for _, e := range s.groups {
		e.setTimer(0, nil)
	}
	s.release()
	s.unacknowledged, s.topics = nil, nil
}
