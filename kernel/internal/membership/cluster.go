// Package membership makes a broker part of a cluster: the cluster's id, the broker's id, and its registration.
package membership

import (
	"context"
	"errors"
	"fmt"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
)

// A ConflictError is a reason not to join that trying again won't cure.
type ConflictError string

func (c ConflictError) Error() string { return string(c) }

func conflict(format string, args ...any) error { return ConflictError(fmt.Sprintf(format, args...)) }

// JoinCluster returns the id of the cluster in the tree. If the logs have none yet and the tree is empty, it founds one
// under the id proposed. It writes nothing to a tree that is not the logs' own.
func JoinCluster(ctx context.Context, s coordination.Session, ofLogs, proposed string) (string, error) {
	node, err := s.Get(ctx, znode.ClusterID)
	if errors.Is(err, coordination.ErrNoNode) {
		if ofLogs != "" {
			return "", conflict("the logs belong to cluster %s, but the coordination store is empty: point the broker at that cluster's "+
				"store or restore it; for a new cluster, use empty log.dirs", ofLogs)
		}
		if err := coordination.EnsurePath(ctx, s, znode.Skeleton()...); err != nil {
			return "", err
		}
		_, err = s.Commit(ctx, coordination.Create(znode.ClusterID, znode.EncodeClusterID(proposed)))
		if err != nil && !errors.Is(err, coordination.ErrNodeExists) {
			return "", err
		}
		node, err = s.Get(ctx, znode.ClusterID)
	}
	if err != nil {
		return "", err
	}
	id, err := znode.DecodeClusterID(node.Data)
	if err != nil {
		return "", ConflictError(err.Error())
	}
	if ofLogs != "" && id != ofLogs {
		return "", conflict("the logs belong to cluster %s, but the coordination store to cluster %s: "+
			"check log.dirs, and the store's address and chroot", ofLogs, id)
	}
	return id, coordination.EnsurePath(ctx, s, znode.Skeleton()...)
}

// NextBrokerID returns an id above reserved that the cluster has never generated before.
func NextBrokerID(ctx context.Context, s coordination.Session, reserved int32) (metadata.BrokerID, error) {
	results, err := s.Commit(ctx, coordination.Set(znode.BrokerSequence, nil, coordination.AnyVersion))
	if err != nil {
		return 0, err
	}
	return metadata.BrokerID(reserved + results[0].Version), nil
}
