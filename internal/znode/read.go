package znode

import (
	"context"
	"errors"

	"github.com/klamm/klamm/coordination"
)

// GetChildren reads the nodes under parent, and returns them by path.
func GetChildren(ctx context.Context, s coordination.Session, parent string) (map[string]coordination.Node, error) {
	names, err := s.Children(ctx, parent)
	if err != nil {
		return nil, err
	}
	for i, name := range names {
		names[i] = parent + "/" + name
	}
	return coordination.GetAll(ctx, s, names)
}

// HasACLs reports whether the tree holds any of Kafka's access rules.
func HasACLs(ctx context.Context, s coordination.Session) (bool, error) {
	for _, root := range ACLRoots() {
		kinds, err := s.Children(ctx, root)
		if err != nil && !errors.Is(err, coordination.ErrNoNode) {
			return false, err
		}
		for _, kind := range kinds {
			if resources, err := s.Children(ctx, root+"/"+kind); err != nil || len(resources) > 0 {
				return err == nil, err
			}
		}
	}
	return false, nil
}
