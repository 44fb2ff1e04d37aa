package coordinator

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
)

// Commit appends records of kind SetOffset, all of one group, as one batch, and keeps the slice. It never blocks,
// not even for a load, so commits are stored in the order of the calls. The Wait is nil if the commit is already
// acknowledged. A member of a group that doesn't exist gets GROUP_ID_NOT_FOUND.
func (c *Coordinator) Commit(id group.Identity, generation int32, records []record.Record) (wait Wait, err error) {
	groupID := records[0].Group
	s, err := c.shardOf(groupID)
	if err != nil {
		return nil, err
	}
	err = s.Locked(func() error {
		if generation >= 0 && s.groups[groupID] == nil {
			return kerr.GroupIDNotFound
		}
		e := s.ensure(groupID)
		defer s.dropIfBlank(e)
		if err := e.members.CheckCommit(c.broker.Now(), id, generation); err != nil {
			return err
		}
		if err := s.admit(e, records); err != nil {
			return err
		}
		if err := s.append(e, records, ordinarySpace); err != nil {
			return err
		}
		wait = s.barrier()
		return nil
	})
	return wait, err
}

// admit checks that there is memory for the commits, and notes their topics.
func (s *shard) admit(e *entry, records []record.Record) error {
	for i := range records {
		r := &records[i]
		old, known := e.offsets[r.Partition]
		if (!known || len(r.Commit.Metadata) > len(old.Metadata)) && !s.hasRoom(!known) {
			return errTooLarge
		}
		if !known || old.TopicID != r.Commit.TopicID {
			s.noteTopic(r.Partition.Topic, r.Commit.TopicID)
		}
	}
	return nil
}

// A Position is a group's answer for one partition.
type Position struct {
	Partition storage.TopicPartition
	// Commit has an offset and an epoch of -1 if there is none, or with an error.
	record.Commit
	Err error
}

// NoPosition returns the answer for a partition without a commit.
func NoPosition(tp storage.TopicPartition, err error) Position {
	return Position{Partition: tp, Commit: record.Commit{Offset: storage.NoOffset, LeaderEpoch: storage.NoEpoch}, Err: err}
}

// stableWait is how long a fetch of stable offsets waits for markers. A client often asks just after its EndTxn, when
// they are a millisecond away, and would back off for this long if it were refused.
const stableWait = 100 * time.Millisecond

// Fetch returns the acknowledged commits for the partitions in their order, or, if that is nil, all of the group's
// in order of partition. With stable, a partition that an open transaction commits to has UNSTABLE_OFFSET_COMMIT,
// unless that ends within a brief wait.
func (c *Coordinator) Fetch(ctx context.Context, groupID string, partitions []storage.TopicPartition, stable bool) (positions []Position, err error) {
	var decided <-chan struct{} // nil if the answer is final
	read := func(s *shard) error {
		positions, decided = s.positions(groupID, partitions, stable), nil
		if slices.ContainsFunc(positions, func(p Position) bool { return p.Err != nil }) {
			decided = s.groups[groupID].decided.Next()
		}
		return nil
	}
	s, err := c.with(ctx, groupID, read)
	if decided == nil {
		return positions, err
	}
	ctx, cancel := context.WithTimeout(ctx, stableWait)
	defer cancel()
	for decided != nil && ctx.Err() == nil {
		select {
		case <-decided:
		case <-ctx.Done():
		}
		if err := s.Locked(func() error { return read(s) }); err != nil {
			return nil, err
		}
	}
	return positions, nil
}

func (s *shard) positions(groupID string, partitions []storage.TopicPartition, stable bool) (positions []Position) {
	e, image, all := s.groups[groupID], s.broker.Image(), partitions == nil
	if e == nil {
		e = &entry{}
	}
	if all {
		partitions = slices.SortedFunc(maps.Keys(e.offsets), storage.TopicPartition.Compare)
	}
	unstable := s.unstable(e)
	for _, tp := range partitions {
		switch commit, ok := e.offsets[tp]; {
		case stable && unstable[tp]:
			positions = append(positions, NoPosition(tp, kerr.UnstableOffsetCommit))
		case ok && !orphaned(image, tp, commit.Commit):
			positions = append(positions, Position{Partition: tp, Commit: commit.Commit})
		case !all:
			positions = append(positions, NoPosition(tp, nil))
		}
	}
	return positions
}

// orphaned reports whether a commit's topic has been deleted, whether or not another has taken its name.
func orphaned(image *metadata.Image, tp storage.TopicPartition, c record.Commit) bool {
	topic := image.Topic(tp.Topic)
	return topic == nil || topic.ID != c.TopicID && !topic.ID.IsZero() && !c.TopicID.IsZero()
}

// DeleteOffsets removes commits, and returns the outcome for each partition, or an error for them all.
func (c *Coordinator) DeleteOffsets(ctx context.Context, groupID string, partitions []storage.TopicPartition) (outcomes []error, err error) {
	if groupID == "" {
		return nil, kerr.InvalidGroupID
	}
	s, err := c.with(ctx, groupID, func(s *shard) error {
		e := s.groups[groupID]
		if e == nil {
			return kerr.GroupIDNotFound
		}
		subscribed, err := e.members.Subscribed()
		if err != nil {
			return err
		}
		outcomes = make([]error, len(partitions))
		doomed := map[storage.TopicPartition]bool{}
		for i, tp := range partitions {
			if doomed[tp] = !subscribed(tp.Topic); !doomed[tp] {
				outcomes[i] = kerr.GroupSubscribedToTopic
			}
		}
		_, err = s.deleteOffsets(e, func(tp storage.TopicPartition, _ record.Commit) bool { return doomed[tp] })
		return err
	})
	if err != nil {
		return nil, err
	}
	return outcomes, s.flush(ctx)
}

// deleteOffsets appends a tombstone for each of a group's commits that is doomed, undecided ones included,
// and reports whether any commit is left.
func (s *shard) deleteOffsets(e *entry, doomed func(storage.TopicPartition, record.Commit) bool) (left bool, err error) {
	defer s.dropIfBlank(e)
	newest := s.written(e).offsets
	if len(s.unstable(e)) > 0 {
		newest = maps.Clone(newest)
		for tp, c := range s.undecided(e) {
			if c.at >= newest[tp].at {
				newest[tp] = c
			}
		}
	}
	var tombstones []record.Record
	for tp, c := range newest {
		if doomed(tp, c.Commit) {
			tombstones = append(tombstones, record.Record{Kind: record.DeleteOffset, Group: e.id, Partition: tp})
		}
	}
	left = len(tombstones) < len(newest)
	sortByPartition(tombstones)
	return left, s.appendEach(e, tombstones, ordinarySpace)
}

func sortByPartition(records []record.Record) {
	slices.SortFunc(records, func(a, b record.Record) int { return a.Partition.Compare(b.Partition) })
}
