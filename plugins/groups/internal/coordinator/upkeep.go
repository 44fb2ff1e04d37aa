package coordinator

import (
	"context"
	"errors"
	"fmt"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

// expire removes the commits whose retention is over, and the empty groups that have none left.
func (s *shard) expire() error {
	return s.eachGroup(func(e *entry) error {
		expired, count := e.members.Expired(s.broker.Now(), s.settings().Retention), 0
		unstable := s.unstable(e)
		left, err := s.deleteOffsets(e, func(tp storage.TopicPartition, c record.Commit) bool {
			if unstable[tp] || !expired(tp.Topic, c) {
				return false
			}
			count++
			return true
		})
		if err == nil && count > 0 {
			s.broker.Logger().Info("offsets expired", "group", e.id, "offsets", count)
		}
		if err != nil || left || !e.members.Vacant() {
			return err
		}
		return s.deleteMembership(e)
	})
}

// followTopics removes the commits of deleted topics. While none is deleted, it costs a look at each topic.
func (s *shard) followTopics() error {
	unchanged := false
	err := s.Locked(func() error {
		if unchanged = s.topics != nil && allExist(s.broker.Image(), s.topics); !unchanged {
			s.topics = map[string]storage.TopicID{}
		}
		return nil
	})
	if err != nil || unchanged {
		return err
	}
	return s.eachGroup(func(e *entry) error {
		image := s.broker.Image()
		for tp, c := range e.offsets {
			if topic := image.Topic(tp.Topic); topic != nil && c.TopicID.IsZero() {
				c.TopicID = topic.ID // The record doesn't say, so it is taken to mean today's topic.
				e.offsets[tp] = c
			}
		}
		_, err := s.deleteOffsets(e, func(tp storage.TopicPartition, c record.Commit) bool {
			if orphaned(image, tp, c) {
				return true
			}
			s.noteTopic(tp.Topic, image.Topic(tp.Topic).ID)
			return false
		})
		if err != nil {
			s.topics = nil
		}
		return err
	})
}

// noteTopic keeps an id that it already has for the name: if that differs, followTopics has yet to act on it.
func (s *shard) noteTopic(name string, id storage.TopicID) {
	if _, noted := s.topics[name]; !noted && s.topics != nil {
		s.topics[name] = id
	}
}

func allExist(image *metadata.Image, topics map[string]storage.TopicID) bool {
	for name, id := range topics {
		if topic := image.Topic(name); topic == nil || topic.ID != id {
			return false
		}
	}
	return true
}

// Preserve returns nil once nothing that is live depends on a partition's records below an offset.
// It appends the live ones again, unchanged, and waits until they are acknowledged.
func (c *Coordinator) Preserve(ctx context.Context, tp storage.TopicPartition, before storage.Offset) error {
	if err := c.preserve(ctx, tp.Partition, before); err != nil {
		return fmt.Errorf("carry over the commits below offset %d of %s: %w", before, tp, err)
	}
	return nil
}

func (c *Coordinator) preserve(ctx context.Context, partition int32, before storage.Offset) error {
	s, err := c.shards.At(partition)
	if err != nil {
		return err
	}
	s.AwaitLoad(ctx)
	if err := s.Locked(func() error {
		if s.Leader.Offsets().HighWatermark < s.loadedBelow {
			return errors.New("the newer commits that the last leader wrote are not replicated yet")
		}
		return nil
	}); err != nil {
		return err
	}
	// A round stops when it has filled half the room for unacknowledged writes. The next finds its work done.
	for more := true; more; {
		more = false
		if err := s.eachGroup(func(e *entry) error {
			records, err := s.liveBelow(e, before)
			for err == nil && len(records) > 0 {
				if s.unacknowledgedBytes > maxUnacknowledgedBytes/2 {
					more = true
					break
				}
				n := min(len(records), maxBatchRecords)
				err, records = s.appendEach(e, records[:n], reserveSpace), records[n:]
			}
			return err
		}); err != nil {
			return err
		}
		// This also covers the newer commits that stand in for old ones, but are still on their way.
		if err := s.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// liveBelow returns a group's records below an offset that no later one replaces.
func (s *shard) liveBelow(e *entry, before storage.Offset) (records []record.Record, err error) {
	live := s.written(e)
	for tp, c := range s.undecided(e) {
		// Appended again, the older commit would win over the transaction's.
		if older, ok := live.offsets[tp]; c.at < before || ok && older.at < before {
			return nil, fmt.Errorf("group %q has a commit for %s in an open transaction", e.id, tp)
		}
	}
	for tp, c := range live.offsets {
		if c.at < before {
			records = append(records, record.Record{Kind: record.SetOffset, Group: e.id, Partition: tp, Commit: c.Commit})
		}
	}
	sortByPartition(records)
	if live.membership != nil && live.membershipAt < before {
		records = append(records, record.Record{Kind: record.SetGroup, Group: e.id, Membership: live.membership})
	}
	return records, nil
}
