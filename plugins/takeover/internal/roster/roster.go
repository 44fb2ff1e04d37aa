// Package roster tells a cluster's Kafka brokers from Klamm's, also while they are down.
//
// A live broker's registration says which it is. Klamm's brokers also leave a mark that outlasts their session, and
// remove the mark of an id that Kafka has taken back. A broker that is down and has no mark counts as Kafka.
package roster

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
)

// Marks has an empty child for each id that Klamm was the last to run.
const Marks = "/klamm/brokers"

// A Roster is the brokers at one moment.
type Roster struct {
	Live            map[metadata.BrokerID]znode.Registration
	marked, holders map[metadata.BrokerID]bool
}

// Read writes nothing. It passes over a registration that it can't read, as the controller does.
func Read(ctx context.Context, s coordination.Session) (*Roster, error) {
	r := &Roster{Live: map[metadata.BrokerID]znode.Registration{}, marked: map[metadata.BrokerID]bool{}, holders: map[metadata.BrokerID]bool{}}
	registered, err := Children(ctx, s, znode.Brokers)
	if err != nil {
		return nil, err
	}
	for name, node := range registered {
		if id, ok := parseID(name); ok {
			if registration, err := znode.DecodeRegistration(id, node); err == nil {
				r.Live[id] = registration
			}
		}
	}
	marks, err := Names(ctx, s, Marks)
	for _, name := range marks {
		if id, ok := parseID(name); ok {
			r.marked[id] = true
		}
	}
	return r, err
}

func parseID(name string) (metadata.BrokerID, bool) {
	id, err := strconv.ParseInt(name, 10, 32)
	return metadata.BrokerID(id), err == nil
}

// AddHolders notes brokers that have replicas, and so belong to the cluster even while they are down.
func (r *Roster) AddHolders(ids []metadata.BrokerID) {
	for _, id := range ids {
		r.holders[id] = true
	}
}

// Kafka returns the ids of Kafka's brokers, in order.
func (r *Roster) Kafka() []metadata.BrokerID {
	return slices.DeleteFunc(r.All(), func(id metadata.BrokerID) bool {
		live, isLive := r.Live[id]
		return isLive && !live.IsKafka() || !isLive && r.marked[id]
	})
}

// All returns the ids of the brokers that are live or have replicas, in order.
func (r *Roster) All() []metadata.BrokerID {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(r.Live)), maps.Keys(r.holders))
	slices.Sort(ids)
	return slices.Compact(ids)
}

// Mend marks self, and unmarks the ids that Kafka has registered. A mark that is removed on stale news is made again
// by its broker, which watches the marks.
func (r *Roster) Mend(ctx context.Context, s coordination.Session, self metadata.BrokerID) error {
	mark := func(id metadata.BrokerID) string { return fmt.Sprintf("%s/%d", Marks, id) }
	for id, live := range r.Live {
		if live.IsKafka() && r.marked[id] && id != self {
			if _, err := s.Commit(ctx, coordination.Delete(mark(id), coordination.AnyVersion)); err != nil && !errors.Is(err, coordination.ErrNoNode) {
				return err
			}
		}
	}
	if r.marked[self] {
		return nil
	}
	return coordination.EnsurePath(ctx, s, mark(self))
}

// Names returns the names under a node, and none if it is missing.
func Names(ctx context.Context, s coordination.Session, parent string) ([]string, error) {
	names, err := s.Children(ctx, parent)
	if err != nil && !errors.Is(err, coordination.ErrNoNode) {
		return nil, fmt.Errorf("list %s: %w", parent, err)
	}
	return names, nil
}

// Children returns the nodes under one by name, and none if it is missing.
func Children(ctx context.Context, s coordination.Session, parent string) (map[string]coordination.Node, error) {
	paths, err := Names(ctx, s, parent)
	if err != nil {
		return nil, err
	}
	for i, name := range paths {
		paths[i] = parent + "/" + name
	}
	nodes, err := coordination.GetAll(ctx, s, paths)
	byName := make(map[string]coordination.Node, len(nodes))
	for p, node := range nodes {
		byName[path.Base(p)] = node
	}
	return byName, err
}
