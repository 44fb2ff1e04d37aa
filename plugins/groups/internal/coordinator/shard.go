package coordinator

import (
	"context"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/storage"
)

// A shard is the groups of one partition, for one leadership. The term's lock guards its fields.
type shard struct {
	*Coordinator
	*statetopic.Term
	id storage.TopicPartition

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

// eachGroup visits every group. It takes the lock for one at a time, so that requests get their turn.
func (s *shard) eachGroup(visit func(*entry) error) error {
	var ids []string
	err := s.Locked(func() error {
		ids = slices.Collect(maps.Keys(s.groups))
		return nil
	})
	for i := 0; i < len(ids) && err == nil; i++ {
		err = s.Locked(func() error {
			if e := s.groups[ids[i]]; e != nil {
				return visit(e)
			}
			return nil
		})
	}
	return err
}

// await receives an answer that the shard owes.
func await[T any](ctx context.Context, s *shard, answer <-chan T) (value T, err error) {
	select {
	case value = <-answer:
		return value, nil
	case <-s.Leader.Done():
	case <-s.Ctx.Done():
	case <-ctx.Done():
	}
	select {
	case value = <-answer:
		return value, nil
	default:
		return value, kerr.NotCoordinator
	}
}

// Close implements statetopic.Shard. Whoever still waits gets NOT_COORDINATOR.
func (s *shard) Close() {
	s.Shut(func() {
		for _, e := range s.groups {
			e.setTimer(0, nil)
		}
		s.release()
		s.unacknowledged, s.topics = nil, nil
	})
}
