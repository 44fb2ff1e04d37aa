// Package zktree lets a command read Kafka's nodes in ZooKeeper. The client comes from the build, through the
// context, so a build without the module links none.
package zktree

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
)

// maxRootsSearched bounds the search for a chroot that the user left out.
const maxRootsSearched = 100

// A Dialer is the module that has ZooKeeper's client.
type Dialer interface {
	// DialZooKeeper takes host:port,host:port and, optionally, a file of zookeeper.* settings.
	DialZooKeeper(ctx context.Context, hosts, settingsFile string) (coordination.Session, error)
}

type dialerKey struct{}

// WithDialer returns a context under which [Open] works, unless d is nil.
func WithDialer(ctx context.Context, d Dialer) context.Context {
	return context.WithValue(ctx, dialerKey{}, d)
}

type lookingKey struct{}

// Looking returns a context under which opening a broker's backend creates no chroot.
func Looking(ctx context.Context) context.Context { return context.WithValue(ctx, lookingKey{}, true) }

// IsLooking reports whether ctx comes from [Looking].
func IsLooking(ctx context.Context) bool { return ctx.Value(lookingKey{}) != nil }

// A Tree is the part of ZooKeeper under a chroot. Unlike a broker, it never creates the chroot.
type Tree struct {
	session       coordination.Session
	hosts, chroot string
}

// Open connects to host:port,host:port/chroot.
func Open(ctx context.Context, connect, settingsFile string) (*Tree, error) {
	dialer, ok := ctx.Value(dialerKey{}).(Dialer)
	if !ok {
		return nil, errors.New("this build has no ZooKeeper client: use --bootstrap-server, or add zookeeper.Module to main.go")
	}
	hosts, chroot, _ := strings.Cut(strings.TrimSpace(connect), "/")
	if strings.HasSuffix(hosts, ":") || strings.Contains(chroot, ",") {
		return nil, errors.New("write it as host:port,host:port/chroot, with no scheme and the chroot once")
	}
	session, err := dialer.DialZooKeeper(ctx, hosts, settingsFile)
	if err != nil {
		return nil, err
	}
	return &Tree{session, hosts, path.Join("/", chroot)}, nil
}

// Close ends the session.
func (t *Tree) Close() error { return t.session.Close() }

// Children returns the sorted names under a node, and none if it is missing.
func (t *Tree) Children(ctx context.Context, node string) ([]string, error) {
	names, err := t.session.Children(ctx, path.Join(t.chroot, node))
	if errors.Is(err, coordination.ErrNoNode) {
		return nil, nil
	}
	return names, err
}

// Read returns the children of a node by name.
func (t *Tree) Read(ctx context.Context, parent string) (map[string]coordination.Node, error) {
	paths, err := t.Children(ctx, parent)
	if err != nil {
		return nil, err
	}
	for i, name := range paths {
		paths[i] = path.Join(t.chroot, parent, name)
	}
	nodes, err := coordination.GetAll(ctx, t.session, paths)
	byName := make(map[string]coordination.Node, len(nodes))
	for p, n := range nodes {
		byName[path.Base(p)] = n
	}
	return byName, err
}

// Brokers returns the live brokers in order of id. It fails if there is none.
func (t *Tree) Brokers(ctx context.Context) (brokers []znode.Registration, err error) {
	nodes, err := t.Read(ctx, znode.Brokers)
	if err != nil {
		return nil, err
	}
	for name, n := range nodes {
		id, err := strconv.ParseInt(name, 10, 32)
		if err != nil {
			continue
		}
		r, err := znode.DecodeRegistration(metadata.BrokerID(id), n)
		if err != nil {
			return nil, fmt.Errorf("read broker %d: %w", id, err)
		}
		brokers = append(brokers, r)
	}
	if len(brokers) == 0 {
		return nil, fmt.Errorf("no broker is registered there; %s", t.advice(ctx))
	}
	slices.SortFunc(brokers, func(a, b znode.Registration) int { return cmp.Compare(a.ID, b.ID) })
	return brokers, nil
}

func (t *Tree) advice(ctx context.Context) string {
	roots, _ := t.session.Children(ctx, "/") // This is only advice.
	for _, root := range append([]string{""}, roots[:min(len(roots), maxRootsSearched)]...) {
		if ids, _ := t.session.Children(ctx, path.Join("/", root, znode.Brokers)); len(ids) > 0 {
			return "did you mean --zookeeper " + strings.TrimSuffix(t.hosts+"/"+root, "/") + "?"
		}
	}
	return "start one, or give the brokers' zookeeper.connect, with its chroot"
}
