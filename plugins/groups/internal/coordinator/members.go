package coordinator

import (
	"context"
	"errors"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/plugins/groups/internal/group"
)

// Join waits until the group's join phase is over.
func (c *Coordinator) Join(ctx context.Context, groupID string, j group.Join) group.Joined {
	settings := c.settings()
	if groupID == "" {
		return group.Refused(j.MemberID, kerr.InvalidGroupID)
	}
	if j.SessionTimeout < settings.MinSession || j.SessionTimeout > settings.MaxSession {
		return group.Refused(j.MemberID, kerr.InvalidSessionTimeout)
	}
	answer := make(chan group.Joined, 1)
	s, err := c.with(ctx, groupID, func(s *shard) error {
		e := s.groups[groupID]
		if e == nil && j.MemberID != "" {
			return kerr.UnknownMemberID
		}
		if !c.hasRoom(e == nil || !e.members.Has(j.Identity)) {
			return kerr.GroupMaxSizeReached
		}
		e = s.ensure(groupID)
		e.members.Join(c.broker.Now(), settings.Join, j, func(joined group.Joined) { answer <- joined })
		s.settle(e)
		return nil
	})
	if err != nil {
		return group.Refused(j.MemberID, err)
	}
	joined, err := await(ctx, s, answer)
	if err != nil {
		return group.Refused(j.MemberID, err)
	}
	return joined
}

// Sync waits until the leader's assignment is stored.
func (c *Coordinator) Sync(ctx context.Context, groupID string, request group.Sync) group.Synced {
	answer := make(chan group.Synced, 1)
	s, err := c.withMembers(ctx, groupID, func(s *shard, e *entry) error {
		if len(request.Assignments) > 0 && !c.hasRoom(false) {
			return kerr.CoordinatorNotAvailable
		}
		e.members.Sync(c.broker.Now(), request, func(synced group.Synced) { answer <- synced })
		s.settle(e)
		return nil
	})
	if errors.Is(err, kerr.CoordinatorLoadInProgress) {
		// The stored generation is older than this request's, and clients don't expect that error here.
		err = kerr.RebalanceInProgress
	}
	if err != nil {
		return group.Synced{Err: err}
	}
	synced, err := await(ctx, s, answer)
	if err != nil {
		return group.Synced{Err: err}
	}
	return synced
}

// Heartbeat keeps a member in its group.
func (c *Coordinator) Heartbeat(ctx context.Context, groupID string, id group.Identity, generation int32) error {
	_, err := c.withMembers(ctx, groupID, func(_ *shard, e *entry) error {
		return e.members.Heartbeat(c.broker.Now(), id, generation)
	})
	if errors.Is(err, kerr.CoordinatorLoadInProgress) {
		return nil // Sessions start afresh after the load, so the member has lost nothing.
	}
	return err
}

// Leave returns the outcome for each member, or an error for them all.
func (c *Coordinator) Leave(ctx context.Context, groupID string, ids []group.Identity) (outcomes []error, err error) {
	_, err = c.withMembers(ctx, groupID, func(s *shard, e *entry) error {
		outcomes = e.members.Leave(c.broker.Now(), ids)
		s.settle(e)
		return nil
	})
	if errors.Is(err, kerr.UnknownMemberID) {
		return group.New().Leave(c.broker.Now(), ids), nil
	}
	return outcomes, err
}

// withMembers is with, for a request that claims to come from a member.
func (c *Coordinator) withMembers(ctx context.Context, groupID string, f func(*shard, *entry) error) (*shard, error) {
	if groupID == "" {
		return nil, kerr.InvalidGroupID
	}
	return c.with(ctx, groupID, func(s *shard) error {
		e := s.groups[groupID]
		if e == nil {
			return kerr.UnknownMemberID
		}
		return f(s, e)
	})
}

// settle does what a group's state machine asks for. It follows every call that may change the members.
func (s *shard) settle(e *entry) {
	if s.groups[e.id] != e {
		return
	}
	effects := e.members.TakeEffects()
	for _, reason := range effects.Rebalances {
		s.broker.Logger().Info("group rebalances", "group", e.id, "reason", reason)
	}
	for _, w := range effects.Writes {
		s.storeMembership(e, w)
	}
	if s.groups[e.id] != e {
		return
	}

	bytes := e.members.Bytes()
	s.charge(bytes - e.memberBytes)
	e.memberBytes = bytes
	if deadline := e.members.Deadline(); deadline.IsZero() {
		e.setTimer(0, nil)
	} else {
		e.setTimer(deadline.Sub(s.broker.Now()), func() { s.tick(e) })
	}
	s.dropIfBlank(e)
}

func (s *shard) tick(e *entry) {
	_ = s.Locked(func() error { // A shard that has stopped serving has no sessions to end.
		e.members.Tick(s.broker.Now())
		s.settle(e)
		return nil
	})
}

func (s *shard) storeMembership(e *entry, w group.Write) {
	done := func(err error) {
		w.Done(s.broker.Now(), err)
		s.settle(e)
	}
	switch err := s.append(e, []record.Record{{Kind: record.SetGroup, Group: e.id, Membership: w.Membership}}, ordinarySpace); {
	case errors.Is(err, errTooLarge):
		s.warn("a group's subscriptions and assignments don't fit in one batch: raise max.message.bytes of "+record.Topic, "group", e.id)
		done(kerr.UnknownServerError)
	case err != nil:
		done(err)
	default:
		s.onAcknowledged(done)
	}
}
