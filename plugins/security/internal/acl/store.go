package acl

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/wake"
)

// maxNotifications is far above what a broker falls behind by, since Kafka's brokers can't make up for one that they miss.
const maxNotifications = 10_000

// A store keeps a broker's index in line with the tree.
type store struct {
	current atomic.Pointer[index] // nil until the first load
	log     *slog.Logger
	now     func() time.Time

	// turn is a lock that can be given up on. It is held from reading a node until its list is in force, so that an
	// older read never replaces a newer one.
	turn chan struct{}
	// handled has the number of each queue's last notification that is in force, or -1.
	handled map[string]int64
}

func newStore(log *slog.Logger, now func() time.Time) *store {
	return &store{log: log, now: now, turn: make(chan struct{}, 1)}
}

func queues() []string { return []string{literalChanges, prefixedChanges} }

func (st *store) locked(ctx context.Context, work func() error) error {
	select {
	case st.turn <- struct{}{}:
		defer func() { <-st.turn }()
		return work()
	case <-ctx.Done():
		return ctx.Err()
	}
}

func ensureFolders(ctx context.Context, s coordination.Session) error {
	paths := queues()
	for _, f := range folders() {
		paths = append(paths, f.folder())
	}
	return coordination.EnsurePath(ctx, s, paths...)
}

// load reads all ACLs through a new session.
func (st *store) load(ctx context.Context, s coordination.Session) error {
	err := ensureFolders(ctx, s)
	if err == nil {
		err = st.locked(ctx, func() error { return st.readAll(ctx, s) })
	}
	if err != nil {
		return fmt.Errorf("read the ACLs: %w", err)
	}
	return nil
}

// readAll lists the notifications first, so that a change during the reading is read twice and not missed.
func (st *store) readAll(ctx context.Context, s coordination.Session) error {
	handled := map[string]int64{}
	for _, queue := range queues() {
		all, err := notifications(ctx, s, queue)
		if err != nil {
			return err
		}
		handled[queue] = newest(all)
	}
	var patterns []Pattern
	for _, p := range folders() {
		names, err := s.Children(ctx, p.folder())
		if err != nil && !errors.Is(err, coordination.ErrNoNode) {
			return err
		}
		for _, p.Name = range names {
			patterns = append(patterns, p)
		}
	}
	err := st.read(ctx, s, patterns, newIndex(map[Pattern]*list{}))
	if err == nil {
		st.handled = handled
	}
	return err
}

// read puts the patterns' nodes in force, on top of base.
func (st *store) read(ctx context.Context, s coordination.Session, patterns []Pattern, base *index) error {
	nodes, err := readNodes(ctx, s, patterns)
	var denied map[Pattern]error
	if errors.Is(err, coordination.ErrDenied) {
		nodes, denied, err = readEach(ctx, s, patterns)
	}
	if err != nil {
		return err
	}
	changed := make(map[Pattern]*list, len(patterns))
	for _, p := range patterns {
		entries, garbled := decodeList(nodes[p.path()].Data)
		switch err := cmp.Or(denied[p], garbled); {
		case err != nil:
			st.log.Error("an ACL node is unreadable, so only super users may use what it covers; remove its ACLs and add them again",
				"node", p.path(), "error", err)
			changed[p] = newList([]Entry{denyAll()})
		case len(entries) == 0:
			changed[p] = nil
		default:
			changed[p] = newList(entries)
		}
	}
	st.current.Store(base.with(changed))
	return nil
}

func readNodes(ctx context.Context, s coordination.Session, patterns []Pattern) (map[string]coordination.Node, error) {
	paths := make([]string, len(patterns))
	for i, p := range patterns {
		paths[i] = p.path()
	}
	return coordination.GetAll(ctx, s, paths)
}

// readEach singles out the nodes that the broker may not read. To fail on one would leave its old entries in force,
// and hold up all later changes.
func readEach(ctx context.Context, s coordination.Session, patterns []Pattern) (nodes map[string]coordination.Node, denied map[Pattern]error, _ error) {
	nodes, denied = map[string]coordination.Node{}, map[Pattern]error{}
	for _, p := range patterns {
		switch node, err := s.Get(ctx, p.path()); {
		case err == nil:
			nodes[p.path()] = node
		case errors.Is(err, coordination.ErrDenied):
			denied[p] = err
		case !errors.Is(err, coordination.ErrNoNode):
			return nil, nil, err
		}
	}
	return nodes, denied, nil
}

func notifications(ctx context.Context, s coordination.Session, queue string) ([]confignode.Numbered, error) {
	return confignode.ListNumbered(ctx, s, queue, changePrefix)
}

func newest(all []confignode.Numbered) int64 {
	if len(all) == 0 {
		return -1
	}
	return all[len(all)-1].N
}

// follow puts the changes that other brokers make in force, until ctx or the session ends.
func (st *store) follow(ctx context.Context, s coordination.Session) error {
	notified := wake.NewBell()
	for _, queue := range queues() {
		if err := s.WatchChildren(ctx, queue, notified.Ring); err != nil && ctx.Err() == nil {
			return err
		}
	}
	var backoff wake.Backoff
	for ctx.Err() == nil {
		switch err := st.catchUp(ctx, s); {
		case errors.Is(err, coordination.ErrSessionEnded):
			return err
		case err == nil:
			backoff = wake.Backoff{}
			st.purge(ctx, s)
			select {
			case <-notified:
			case <-ctx.Done():
			}
		case ctx.Err() == nil:
			st.log.Warn("could not follow the changes to ACLs; trying again", "error", err)
			wake.Sleep(ctx, backoff.Next())
		}
	}
	return nil
}

// sync puts in force every change that was committed before it was called, through whichever broker.
func (st *store) sync(ctx context.Context, s coordination.Session) error {
	// A session may see an old tree until it commits.
	if _, err := s.Commit(ctx, coordination.Check(confignode.Root, coordination.AnyVersion)); err != nil {
		return err
	}
	return st.catchUp(ctx, s)
}

// catchUp puts in force every change that the session sees.
func (st *store) catchUp(ctx context.Context, s coordination.Session) error {
	return st.locked(ctx, func() error {
		for _, queue := range queues() {
			if err := st.catchUpOn(ctx, s, queue); errors.Is(err, coordination.ErrNoNode) {
				return errors.Join(ensureFolders(ctx, s), st.readAll(ctx, s))
			} else if err != nil {
				return err
			}
		}
		return nil
	})
}

func (st *store) catchUpOn(ctx context.Context, s coordination.Session, queue string) error {
	all, err := notifications(ctx, s, queue)
	handled := st.handled[queue]
	if err != nil || newest(all) == handled {
		return err
	}
	// Purging goes oldest first, so only a gap at the front can hide a change. Kafka's brokers purge the newest too.
	if newest(all) < handled || all[0].N > handled+1 {
		return st.readAll(ctx, s)
	}
	fresh := slices.DeleteFunc(all, func(n confignode.Numbered) bool { return n.N <= handled })
	nodes, err := confignode.ReadNumbered(ctx, s, fresh)
	if err != nil {
		return err
	}
	var changed []Pattern
	for _, n := range fresh {
		p, ok := decodeNotification(queue, nodes[n.Path].Data)
		if !ok {
			return st.readAll(ctx, s)
		}
		changed = append(changed, p)
	}
	slices.SortFunc(changed, Pattern.Compare)
	if err = st.read(ctx, s, slices.Compact(changed), st.current.Load()); err == nil {
		st.handled[queue] = newest(fresh)
	}
	return err
}

// purge gives up quietly, and is tried again after the next change.
func (st *store) purge(ctx context.Context, s coordination.Session) {
	for _, queue := range queues() {
		all, _ := notifications(ctx, s, queue)
		_ = confignode.Purge(ctx, s, all, maxNotifications, st.now())
	}
}
