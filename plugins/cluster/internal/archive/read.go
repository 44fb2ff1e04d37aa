package archive

import (
	"context"
	"errors"
	"fmt"
	"path"
	"reflect"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/znode"
)

const (
	// inFlight bounds the requests that wait for the store at once.
	inFlight = 64
	// maxReadings bounds the attempts to catch a live tree at rest.
	maxReadings = 10
)

// isNews reports whether a node only tells running brokers of something. Starting ones read everything.
func isNews(p string) bool {
	return slices.Contains([]string{
		confignode.Changes, znode.DiskEvents, znode.Challenges, "/isr_change_notification", "/kafka-acl-changes", "/kafka-acl-extended-changes",
	}, path.Dir(p))
}

// Read returns a tree as it was at one moment. moved says that its cluster has left it.
func Read(ctx context.Context, s coordination.Session) (a *Archive, moved bool, _ error) {
	var last *Archive
	for range maxReadings {
		a, moved, err := readOnce(ctx, s)
		if err != nil || reflect.DeepEqual(a, last) {
			return a, moved, err
		}
		last = a
	}
	return nil, false, fmt.Errorf("the metadata changed during each of %d readings: try again when the cluster is calmer", maxReadings)
}

func readOnce(ctx context.Context, s coordination.Session) (a *Archive, moved bool, _ error) {
	id, err := s.Get(ctx, znode.ClusterID)
	if errors.Is(err, coordination.ErrNoNode) {
		return nil, false, errors.New("the store holds no cluster: check log.dirs, or the store's address and chroot")
	} else if err != nil {
		return nil, false, err
	}
	a = new(Archive)
	a.Cluster, err = znode.DecodeClusterID(id.Data)
	if seal, ok := errors.AsType[*znode.Seal](err); ok && seal.Moved {
		a.Cluster, moved = seal.Cluster, true
	} else if err != nil {
		return nil, false, err
	}

	paths, err := walk(ctx, s)
	if err != nil {
		return nil, false, err
	}
	nodes, err := coordination.GetAll(ctx, s, paths)
	for _, p := range paths {
		if node, ok := nodes[p]; ok && node.Owner == 0 && !isNews(p) && p != znode.ClusterID {
			a.Nodes = append(a.Nodes, Node{p, node.Data})
		}
	}
	a.Brokers = nodes[znode.BrokerSequence].Version
	return a, moved, err
}

// walk returns the path of every node, level by level.
func walk(ctx context.Context, s coordination.Session) (all []string, _ error) {
	for level := []string{"/"}; len(level) > 0; all = append(all, level...) {
		children := make([][]string, len(level))
		listing, ctx := errgroup.WithContext(ctx)
		listing.SetLimit(inFlight)
		for i, parent := range level {
			listing.Go(func() error {
				names, err := s.Children(ctx, parent)
				for _, name := range names {
					if p := path.Join(parent, name); p != "/zookeeper" { // That is the server's own.
						children[i] = append(children[i], p)
					}
				}
				if errors.Is(err, coordination.ErrNoNode) {
					return nil
				}
				return err
			})
		}
		if err := listing.Wait(); err != nil {
			return nil, err
		}
		level = slices.Concat(children...)
	}
	return all, nil
}
