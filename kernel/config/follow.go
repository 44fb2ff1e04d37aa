package config

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"sync"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

// maxNotifications is how many are kept for a broker that falls behind.
const maxNotifications = 1000

// Attach reads all dynamic config through a new session and puts it in force. The Follow
// of an earlier session must have returned.
func (l driver) Attach(ctx context.Context, s coordination.Session, brokerID int32) error {
	if err := coordination.EnsurePath(ctx, s, confignode.Folders()...); err != nil {
		return fmt.Errorf("create the config nodes: %w", err)
	}
	a := &attachment{session: s, broker: sdk.Entity{Kind: sdk.BrokerEntity, Name: strconv.Itoa(int(brokerID))}, handled: -1}
	// Listing comes first, so that a change during the reading is read twice and not missed.
	notifications, err := a.notifications(ctx)
	if err == nil {
		if len(notifications) > 0 {
			a.handled = notifications[len(notifications)-1].N
		}
		l.attachment.Store(a)
		err = l.loadAll(ctx, a)
	}
	if err != nil {
		return fmt.Errorf("read the dynamic config: %w", err)
	}
	return l.rotateSecrets(ctx, a)
}

func (a *attachment) notifications(ctx context.Context) ([]confignode.Numbered, error) {
	return confignode.ListNumbered(ctx, a.session, confignode.Changes, confignode.ChangePrefix)
}

func (l *Live) attached() (*attachment, error) {
	if a := l.attachment.Load(); a != nil {
		return a, nil
	}
	return nil, refusal.CoordinationUnavailable.Because("the broker has not read its dynamic config yet")
}

// Follow puts the changes that other brokers make in force. It returns nil when ctx ends, and
// [coordination.ErrSessionEnded] when the attached session does.
func (l driver) Follow(ctx context.Context) error {
	a, err := l.attached()
	if err != nil {
		return err
	}
	var delivering sync.WaitGroup
	defer delivering.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	delivering.Go(func() { l.deliver(ctx) })

	notified := wake.NewBell()
	if err := a.session.WatchChildren(ctx, confignode.Changes, notified.Ring); err != nil && ctx.Err() == nil {
		return err
	}
	var backoff wake.Backoff
	for ctx.Err() == nil {
		state, stateChanged := a.session.State()
		if state == coordination.Ended {
			return coordination.ErrSessionEnded
		}
		if err := l.catchUp(ctx, a); err != nil {
			if ctx.Err() == nil && !errors.Is(err, coordination.ErrSessionEnded) {
				l.log.Warn("could not follow config changes; trying again", "error", err)
			}
			wake.Sleep(ctx, backoff.Next())
			continue
		}
		backoff = wake.Backoff{}
		select {
		case <-notified:
		case <-stateChanged:
		case <-ctx.Done():
		}
	}
	return nil
}

func (l *Live) catchUp(ctx context.Context, a *attachment) error {
	all, err := a.notifications(ctx)
	if errors.Is(err, coordination.ErrNoNode) {
		return coordination.EnsurePath(ctx, a.session, confignode.Changes)
	}
	if err != nil || len(all) == 0 || all[len(all)-1].N == a.handled {
		return err
	}
	fresh := slices.DeleteFunc(slices.Clone(all), func(n confignode.Numbered) bool { return n.N <= a.handled })
	nodes, err := confignode.ReadNumbered(ctx, a.session, fresh)
	if err != nil {
		return err
	}
	// Purging goes oldest first, so only a gap at the front can hide a change. Numbers go back
	// only if somebody deleted their parent.
	missed := all[0].N > a.handled+1 || len(fresh) == 0
	changed := map[sdk.Entity]bool{}
	for _, n := range fresh {
		e, err := confignode.DecodeNotification(nodes[n.Path].Data)
		if err != nil {
			l.log.Warn("a config notification is unreadable, so all config is read again", "node", n.Path, "error", err)
			missed = true
		} else if e.Kind != sdk.BrokerEntity || e.Name == "" || e == a.broker {
			changed[e] = true
		}
	}
	if missed {
		err = l.loadAll(ctx, a)
	} else {
		err = l.load(ctx, a, slices.Collect(maps.Keys(changed)))
	}
	if err != nil {
		return err
	}
	a.handled = all[len(all)-1].N
	return confignode.Purge(ctx, a.session, all, maxNotifications, l.now())
}

// LoadTopics puts the config of new topics in force. Creating a topic sends no notification, so
// call it before the topic is hosted or announced.
func (l driver) LoadTopics(ctx context.Context, names ...string) error {
	a, err := l.attached()
	if err != nil || len(names) == 0 {
		return err
	}
	// The news of a topic can outrun this session's view of the tree, unless the session commits.
	if _, err := a.session.Commit(ctx, coordination.Check(confignode.Root, coordination.AnyVersion)); err != nil {
		return fmt.Errorf("read the config of new topics: %w", err)
	}
	entities := make([]sdk.Entity, len(names))
	for i, name := range names {
		entities[i] = topicEntity(name)
	}
	return l.load(ctx, a, entities)
}

// DropTopics forgets the config of deleted topics.
func (l driver) DropTopics(names ...string) {
	gone := map[sdk.Entity]coordination.Node{}
	for _, name := range names {
		gone[topicEntity(name)] = coordination.Node{}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.adopt(context.Background(), gone)
}

func (l *Live) loadAll(ctx context.Context, a *attachment) error {
	entities, err := confignode.List(ctx, a.session)
	if err != nil {
		return err
	}
	// What is in force and no longer listed has been deleted.
	l.mu.Lock()
	entities = slices.AppendSeq(entities, maps.Keys(l.nodes))
	l.mu.Unlock()
	return l.load(ctx, a, append(entities, a.broker, sdk.Entity{Kind: sdk.BrokerEntity}))
}

// load reads the entities' nodes and puts what they hold in force.
func (l *Live) load(ctx context.Context, a *attachment, entities []sdk.Entity) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	nodes, err := confignode.Read(ctx, a.session, entities)
	if err == nil {
		l.adopt(ctx, nodes)
	}
	return err
}

// adopt puts the nodes in force; a zero node is one that does not exist. The caller holds mu.
func (l *Live) adopt(ctx context.Context, nodes map[sdk.Entity]coordination.Node) {
	var (
		current = l.Current()
		next    *Snapshot
		changed []sdk.Entity
	)
	for e, node := range nodes {
		known, seen := l.nodes[e]
		if seen && known.Modified == node.Modified {
			continue
		}
		last := current.Of(e).stored()
		own := l.accept(current, e, node.Data, last, seen && last.err == nil)
		if l.nodes[e] = node; e.Kind != sdk.BrokerEntity {
			if node.Modified == 0 {
				delete(l.nodes, e)
			}
			if own.empty() && last.empty() {
				continue
			}
		}
		if next == nil {
			next = current.draft()
		}
		next.set(e, own)
		changed = append(changed, e)
	}
	if next != nil {
		l.publish(ctx, next, changed)
	}
}

// accept returns the valid part of a node. For the rest it logs why, and keeps the last values,
// which are known to be good only if the node was once read intact.
func (l *Live) accept(s *Snapshot, e sdk.Entity, data []byte, last stored, wasIntact bool) stored {
	path := confignode.Path(e)
	content, err := confignode.Decode(data)
	if err != nil {
		l.log.Error("a config node is unreadable, so its last good values stay", "node", path, "error", err)
		if !wasIntact {
			last.err = fmt.Errorf("%s is unreadable: %w", path, err)
		}
		return last
	}
	valid, faults := s.sift(e, content)
	own := stored{config: valid}
	for _, name := range slices.Sorted(maps.Keys(faults)) {
		key, err := s.catalog.Changeable(e, name)
		if err != nil {
			l.log.Warn("a key in a config node has no effect", "node", path, "reason", err)
			continue
		}
		l.log.Error("a value in a config node is invalid, so the last good one stays", "node", path, "error", faults[name])
		if value, ok := last.config[name]; ok {
			own.config[name] = value
		} else if !wasIntact && (e.Kind != sdk.BrokerEntity || key.Topic != "") {
			own.err = cmp.Or(own.err, fmt.Errorf("%s: %w", path, faults[name]))
		}
	}
	return own
}
