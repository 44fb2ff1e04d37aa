package confignode

import (
	"context"
	"errors"
	"maps"
	"path"
	"slices"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/sdk"
)

// List returns every topic, client, user, user with client, and address that has a node. It
// passes over a node whose name cannot be read.
func List(ctx context.Context, s coordination.Session) ([]sdk.Entity, error) {
	var entities []sdk.Entity
	folders := []string{Root + "/topics", Root + "/clients", Root + "/ips", Root + "/users"}
	for i := 0; i < len(folders); i++ {
		names, err := s.Children(ctx, folders[i])
		if err != nil && !errors.Is(err, coordination.ErrNoNode) {
			return nil, err
		}
		for _, name := range names {
			child := folders[i] + "/" + name
			e, err := ParsePath(child)
			if err != nil {
				continue
			}
			entities = append(entities, e)
			if e.Kind == sdk.UserEntity {
				folders = append(folders, child+"/clients")
			}
		}
	}
	return entities, nil
}

// Read returns the node of each entity, and a zero node for one that has none.
func Read(ctx context.Context, s coordination.Session, entities []sdk.Entity) (map[sdk.Entity]coordination.Node, error) {
	byPath := make(map[string]sdk.Entity, len(entities))
	for _, e := range entities {
		// A notification may name what no node can be called.
		if p := Path(e); coordination.ValidatePath(p) == nil {
			byPath[p] = e
		}
	}
	found, err := coordination.GetAll(ctx, s, slices.Collect(maps.Keys(byPath)))
	nodes := make(map[sdk.Entity]coordination.Node, len(byPath))
	for p, e := range byPath {
		nodes[e] = found[p]
	}
	return nodes, err
}

// A Numbered is a sequential node.
type Numbered struct {
	Path string
	N    int64
}

// ListNumbered returns the sequential children of parent that have the prefix, oldest first.
func ListNumbered(ctx context.Context, s coordination.Session, parent, prefix string) ([]Numbered, error) {
	names, err := s.Children(ctx, parent)
	var nodes []Numbered
	for _, name := range names {
		if n, ok := Sequence(name, prefix); ok {
			nodes = append(nodes, Numbered{parent + "/" + name, n})
		}
	}
	return nodes, err
}

// ReadNumbered reads the nodes, and leaves out those that are gone.
func ReadNumbered(ctx context.Context, s coordination.Session, nodes []Numbered) (map[string]coordination.Node, error) {
	paths := make([]string, len(nodes))
	for i, node := range nodes {
		paths[i] = node.Path
	}
	return coordination.GetAll(ctx, s, paths)
}

// Remove deletes as many of the leading nodes as one commit takes. Another broker may have
// beaten it to them, which is no error.
func Remove(ctx context.Context, s coordination.Session, nodes []Numbered) error {
	var ops []coordination.Op
	for _, node := range nodes {
		ops = append(ops, coordination.Delete(node.Path, coordination.AnyVersion))
	}
	if len(ops) == 0 {
		return nil
	}
	_, err := s.Commit(ctx, ops[:coordination.PortableLimits().Fit(ops)]...)
	if errors.Is(err, coordination.ErrNoNode) {
		return nil
	}
	return err
}

// NotificationLife is how long a notification stays, as in Kafka.
const NotificationLife = 15 * time.Minute

// Purge removes the notifications that have outlived [NotificationLife], and the oldest beyond the number to keep, as
// far as one commit goes. It always leaves the newest, which shows a broker that was away what it missed.
func Purge(ctx context.Context, s coordination.Session, all []Numbered, keep int, now time.Time) error {
	old := max(0, len(all)-keep)
	for limit := min(len(all)-1, coordination.PortableLimits().MaxOps); old < limit; old++ {
		node, err := s.Get(ctx, all[old].Path)
		if errors.Is(err, coordination.ErrNoNode) {
			return nil // Another broker is at it.
		} else if err != nil {
			return err
		}
		if now.Sub(node.CreatedAt) < NotificationLife {
			break
		}
	}
	return Remove(ctx, s, all[:old])
}

// Prune deletes the node of a client, user or address, and then its parents, for as long as they
// have neither config nor children. It gives up quietly, since an empty node does no harm.
//
// Each deletion sets [History]. A node that is made again repeats its versions, so writers check
// that node's version as well.
func Prune(ctx context.Context, s coordination.Session, e sdk.Entity) {
	for p := Path(e); path.Dir(p) != Root; p = path.Dir(p) {
		guard, err := s.Get(ctx, History)
		if err != nil {
			return
		}
		node, err := s.Get(ctx, p)
		if config, garbage := Decode(node.Data); err != nil || garbage != nil || len(config) > 0 {
			return
		}
		if _, err := s.Commit(ctx, coordination.Set(History, nil, guard.Version), coordination.Delete(p, node.Version)); err != nil {
			return
		}
	}
}
