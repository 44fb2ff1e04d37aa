package kernel

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/internal/membership"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

type follower struct {
	load, follow func(context.Context, coordination.Session) error
}

// FollowTree hands in a reader of the cluster's metadata. In each session, load runs before the broker reads its dynamic
// config and registers, and then follow until its context ends. An error from the first load stops the start; any other
// ends the session, and the broker opens a new one.
func (h *Host) FollowTree(load, follow func(context.Context, coordination.Session) error) {
	h.broker.followers = append(h.broker.followers, follower{load, follow})
}

// Session returns the broker's session with the cluster's metadata, unless a call on it would have to wait.
// A module keeps its own nodes under /klamm.
func (h *Host) Session() (coordination.Session, error) { return h.broker.connected() }

// connected returns the session, unless a call on it would have to wait.
func (b *Broker) connected() (coordination.Session, error) {
	if s := b.session.Load(); s != nil {
		if state, _ := (*s).State(); state == coordination.Connected {
			return *s, nil
		}
	}
	return nil, refusal.CoordinationUnavailable
}

// firstJoins bounds the sessions that a start may lose, as it does when the store elects a leader just then.
const firstJoins = 10

// join opens a session, makes sure that it leads to this broker's cluster, and reads the dynamic config.
func (b *Broker) join(ctx context.Context, first bool) (coordination.Session, error) {
	s, err := b.backend.Connect(ctx)
	if err != nil {
		return nil, err
	}
	if err := b.load(ctx, s, first); err != nil {
		return nil, errors.Join(err, s.Close())
	}
	return s, nil
}

func (b *Broker) load(ctx context.Context, s coordination.Session, first bool) error {
	if err := b.identify(ctx, s); err != nil {
		return err
	}
	for _, f := range b.followers {
		if err := f.load(ctx, s); err != nil {
			return err
		}
	}
	if first { // Only now are all plugins there, and only the static settings can stop a start.
		if err := cmp.Or(b.configDriver.CheckStatic(), b.cleanup.Check()); err != nil {
			return err
		}
	}
	return b.configDriver.Attach(ctx, s, int32(b.self().ID))
}

func (b *Broker) identify(ctx context.Context, s coordination.Session) error {
	stored, wanted := b.store.Identity(), clusterID.Get(b.settings())
	random, err := b.randomID()
	if err != nil {
		return err
	}
	cluster, err := membership.JoinCluster(ctx, s, stored.ClusterID, cmp.Or(wanted, random.String()))
	if err != nil || b.self().ID != metadata.NoBroker {
		return err
	}
	if wanted != "" && wanted != cluster {
		return fmt.Errorf("cluster.id is %q, but this is cluster %s: correct or remove the setting", wanted, cluster)
	}
	if guarded, err := znode.HasACLs(ctx, s); err != nil || guarded && b.authorizer == nil {
		return cmp.Or(err, errors.New("the cluster has ACLs, but this broker would not enforce them: set authorizer.class.name, in a build that has the security module"))
	}

	id := metadata.BrokerID(brokerID.Get(b.settings()))
	switch {
	case id != metadata.NoBroker:
	case stored.BrokerID >= 0:
		id = metadata.BrokerID(stored.BrokerID)
	case b.standalone():
		id = 1
	default:
		if id, err = membership.NextBrokerID(ctx, s, reservedIDs.Get(b.settings())); err != nil {
			return err
		}
	}
	if err := b.store.Claim(cluster, int32(id)); err != nil {
		return err
	}
	b.id.Store(int64(id))
	b.image.Store(&metadata.Image{ClusterID: cluster, Controller: metadata.NoBroker})
	return nil
}

// stayJoined goes from one session to the next until ctx ends. In between, the replicas keep their roles.
func (b *Broker) stayJoined(ctx context.Context, s coordination.Session) error {
	var backoff wake.Backoff
	for {
		err := errors.Join(b.attend(ctx, s), s.Close())
		for s = nil; s == nil; {
			if _, conflict := errors.AsType[membership.ConflictError](err); conflict || ctx.Err() != nil {
				return err
			}
			b.edges.Logger.Warn("out of touch with the cluster's metadata; leaders keep serving", "reason", err)
			wake.Sleep(ctx, backoff.Next())
			s, err = b.join(ctx, false)
		}
	}
}

// attend does a member's duties for as long as one session lasts.
func (b *Broker) attend(ctx context.Context, s coordination.Session) error {
	b.session.Store(&s)
	defer b.session.Store(nil)
	self := metadata.Broker{ID: b.self().ID, Rack: brokerRack.Get(b.settings()), Endpoints: b.endpoints}
	member := membership.Member{
		Session: s, Self: znode.Registration{Broker: self, Directory: b.store.Identity().DirectoryID}, StayedUp: b.stayedUp,
		Registered: func(epoch metadata.BrokerEpoch) { b.epoch.Store(int64(epoch)) },
		Now:        b.edges.Now, Logger: b.edges.Logger,
	}
	if err := member.Register(ctx); err != nil {
		return err
	}

	duties, ctx := errgroup.WithContext(ctx)
	duties.Go(func() error { return member.Stay(ctx) })
	duties.Go(func() error { return b.configDriver.Follow(ctx) })
	duties.Go(func() error { return b.controller.Campaign(ctx, self.ID, s, b.backend.Limits()) })
	duties.Go(func() error { return b.reportDisks(ctx, s) })
	for _, f := range b.followers {
		duties.Go(func() error { return f.follow(ctx, s) })
	}
	return duties.Wait()
}

// stayedUp reports whether a controller has dealt with this broker's start, and it has lost nothing since.
func (b *Broker) stayedUp() bool {
	select {
	case <-b.ready:
		return !slices.ContainsFunc(b.store.Dirs(), func(d storage.Dir) bool { return d.Err != nil })
	default:
		return false
	}
}

// reportDisks tells the controller of log folders that go offline. After a new session it finds out by itself.
func (b *Broker) reportDisks(ctx context.Context, s coordination.Session) error {
	for {
		select {
		case <-b.diskFailed:
			if _, err := s.Commit(ctx, coordination.CreateSequential(znode.NewDiskEvent, znode.EncodeDiskEvent(b.self().ID))); err != nil {
				return err
			}
		case <-ctx.Done():
			return nil
		}
	}
}
