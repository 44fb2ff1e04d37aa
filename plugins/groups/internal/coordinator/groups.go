package coordinator

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
)

// A Listing is a group as ListGroups shows it.
type Listing struct {
	ID, ProtocolType string
	State            group.State
}

// List returns the broker's groups in order of id. It fails rather than leave out those of a shard that isn't loaded.
func (c *Coordinator) List(ctx context.Context) (listings []Listing, err error) {
	for _, s := range c.shards.All() {
		s.AwaitLoad(ctx)
		err := s.Locked(func() error {
			for _, e := range s.groups {
				listings = append(listings, Listing{ID: e.id, ProtocolType: e.members.ProtocolType(), State: e.members.State()})
			}
			return nil
		})
		if err != nil && !errors.Is(err, kerr.NotCoordinator) {
			return nil, err
		}
	}
	slices.SortFunc(listings, func(a, b Listing) int { return cmp.Compare(a.ID, b.ID) })
	return listings, nil
}

// Describe returns a group's state and members, or GROUP_ID_NOT_FOUND.
func (c *Coordinator) Describe(ctx context.Context, groupID string) (d group.Description, err error) {
	_, err = c.with(ctx, groupID, func(s *shard) error {
		e := s.groups[groupID]
		if e == nil {
			return kerr.GroupIDNotFound
		}
		d = e.members.Describe()
		return nil
	})
	return d, err
}

// Delete removes an empty group and its offsets. The Wait is nil if that is already acknowledged, or with an error.
func (c *Coordinator) Delete(ctx context.Context, groupID string) (wait Wait, err error) {
	_, err = c.with(ctx, groupID, func(s *shard) error {
		e := s.groups[groupID]
		if e == nil {
			return kerr.GroupIDNotFound
		}
		if e.members.State() != group.Empty {
			return kerr.NonEmptyGroup
		}
		if _, err := s.deleteOffsets(e, func(storage.TopicPartition, record.Commit) bool { return true }); err != nil {
			return err
		}
		if err := s.deleteMembership(e); err != nil {
			return err
		}
		wait = s.barrier()
		return nil
	})
	return wait, err
}

// deleteMembership forgets an empty group. Whoever joins from now on starts a new one, whose records follow the tombstone.
func (s *shard) deleteMembership(e *entry) error {
	if s.written(e).membership != nil {
		if err := s.append(e, []record.Record{{Kind: record.DeleteGroup, Group: e.id}}, ordinarySpace); err != nil {
			return err
		}
	}
	e.members = group.New()
	s.settle(e)
	return nil
}
