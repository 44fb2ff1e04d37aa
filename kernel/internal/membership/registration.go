package membership

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
)

// answerTime is how long a challenged broker has to show that it is alive.
const answerTime = 200 * time.Millisecond

// A Member is one broker's standing in the cluster during one session.
type Member struct {
	Session coordination.Session
	Self    znode.Registration
	// StayedUp is asked for each new registration's field of that name.
	StayedUp func() bool
	// Registered is told each new broker epoch.
	Registered func(metadata.BrokerEpoch)
	Now        func() time.Time
	Logger     *slog.Logger
}

// Register puts the broker in the list of the live, unless it is there. A registration that an earlier run of this broker
// left behind is taken back; that of another broker with the same id is a ConflictError.
func (m *Member) Register(ctx context.Context) error {
	path := znode.Broker(m.Self.ID)
	for {
		node, err := m.Session.Get(ctx, path)
		switch {
		case errors.Is(err, coordination.ErrNoNode):
			m.Self.StayedUp = m.StayedUp()
			_, err = m.Session.Commit(ctx, coordination.CreateEphemeral(path, znode.EncodeRegistration(m.Self, m.Now())))
		case err != nil:
		case node.Owner == m.Session.ID():
			m.Registered(metadata.BrokerEpoch(node.Created))
			return nil
		default:
			err = m.takeBack(ctx, node)
		}
		if err != nil && !errors.Is(err, coordination.ErrNodeExists) {
			return err
		}
	}
}

func (m *Member) takeBack(ctx context.Context, node coordination.Node) error {
	holder, err := znode.DecodeRegistration(m.Self.ID, node)
	if err != nil {
		return ConflictError(err.Error())
	}
	// This process has the folder's lock and the ports. But a cloned machine has the same of both, so the holder is asked too.
	if !holder.IsKafka() && (holder.Directory == m.Self.Directory || slices.Equal(holder.Endpoints, m.Self.Endpoints)) {
		if gone, err := Evict(ctx, m.Session, m.Self.ID); gone || err != nil {
			m.Logger.Info("taking back this broker's id from a session that is over")
			return err
		}
	}
	var addresses []string
	for _, e := range holder.Endpoints {
		addresses = append(addresses, e.Address())
	}
	return conflict("broker id %d is in use by the broker at %v: give each broker its own broker.id, "+
		"or if that one has died, wait until its session has expired", m.Self.ID, addresses)
}

// Stay answers challenges, and registers again if the broker was evicted by mistake, until ctx ends or that fails.
func (m *Member) Stay(ctx context.Context) error {
	changed := wake.NewBell()
	challenge := znode.Challenge(m.Self.ID)
	for _, path := range []string{challenge, znode.Broker(m.Self.ID)} {
		if err := m.Session.WatchNode(ctx, path, changed.Ring); err != nil {
			return err
		}
	}
	for {
		_, err := m.Session.Get(ctx, challenge)
		if err == nil {
			_, err = m.Session.Commit(ctx, coordination.Delete(challenge, coordination.AnyVersion))
		}
		if err != nil && !errors.Is(err, coordination.ErrNoNode) {
			return err
		}
		if err := m.Register(ctx); err != nil {
			return err
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil
		}
	}
}

// Evict ends a broker's registration, and its term if it is the controller, unless it answers a challenge in time.
// It reports whether the registration is gone. The challenge goes through the tree, so a broker that only the caller
// can't reach stays. One that was merely slow loses its roles, and registers again.
func Evict(ctx context.Context, s coordination.Session, id metadata.BrokerID) (bool, error) {
	accused, err := s.Get(ctx, znode.Broker(id))
	if err != nil {
		return errors.Is(err, coordination.ErrNoNode), ignore(err, coordination.ErrNoNode)
	}
	if r, err := znode.DecodeRegistration(id, accused); err != nil || r.IsKafka() {
		return false, err // Kafka's brokers don't know of challenges.
	}
	_, err = s.Commit(ctx, coordination.CreateEphemeral(znode.Challenge(id), nil))
	if ignore(err, coordination.ErrNodeExists) != nil {
		return false, err
	}
	challenge, err := s.Get(ctx, znode.Challenge(id))
	if ignore(err, coordination.ErrNoNode) != nil {
		return false, err
	}
	if !wake.Sleep(ctx, answerTime) {
		return false, context.Cause(ctx)
	}

	if err := expel(ctx, s, id, accused, challenge); ignore(err, coordination.ErrNoNode, coordination.ErrBadVersion) != nil {
		return false, err
	}
	// Another accuser may have been first.
	now, err := s.Get(ctx, znode.Broker(id))
	return now.Created != accused.Created, ignore(err, coordination.ErrNoNode)
}

// expel removes what the accused holds, if the challenge is still open. One that was made since has its own time to run.
func expel(ctx context.Context, s coordination.Session, id metadata.BrokerID, accused, challenge coordination.Node) error {
	nodes, err := coordination.GetAll(ctx, s, []string{znode.Broker(id), znode.Challenge(id), znode.Controller, znode.ControllerEpoch})
	if open, ok := nodes[znode.Challenge(id)]; err != nil || !ok || open.Created != challenge.Created {
		return err
	}
	remove := func(path string) coordination.Op { return coordination.Delete(path, coordination.AnyVersion) }
	ops := []coordination.Op{remove(znode.Challenge(id))} // If it has been answered, this fails the commit.
	if nodes[znode.Broker(id)].Created == accused.Created {
		ops = append(ops, remove(znode.Broker(id)))
	}
	if claim, ok := nodes[znode.Controller]; ok && claim.Owner == accused.Owner {
		ops = append(ops, coordination.Check(znode.ControllerEpoch, nodes[znode.ControllerEpoch].Version), remove(znode.Controller))
	}
	_, err = s.Commit(ctx, ops...)
	return err
}

func ignore(err error, expected ...error) error {
	if slices.ContainsFunc(expected, func(e error) bool { return errors.Is(err, e) }) {
		return nil
	}
	return err
}
