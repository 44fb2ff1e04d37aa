package kernel

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/kafkakeys"
	"github.com/klamm/klamm/kernel/config"
)

// A Backend is a way to keep the cluster's metadata.
type Backend struct {
	// Open is called only if the settings choose this backend. The kernel closes the result.
	Open func(context.Context) (coordination.Backend, error)
	// Serve, if set, takes Open's place in a running node, which may hold a part of the store itself. logs is the cluster that
	// the broker's logs belong to, if any, and fail stops the node.
	Serve func(ctx context.Context, logs string, fail func(error)) (coordination.Backend, error)
	// Private says that no other broker can ever reach it.
	Private bool
}

// AddBackend hands in a backend under its name in coordination.backend.
func (h *Host) AddBackend(name string, b Backend) { h.broker.backends[name] = b }

// chooseBackend knows the settings of backends that the build may lack: to ignore one would quietly turn three brokers into three clusters.
func chooseBackend(static *config.Static, settings *config.Values) (string, error) {
	asked := map[string]string{} // by backend, the setting that asks for it
	if name := backendName.Get(settings); name != "" {
		asked[name] = backendName.Name() + "=" + name
	}
	for key, name := range map[string]string{"zookeeper.connect": "zookeeper", "etcd.endpoints": "etcd"} {
		if static.Get(key) != "" {
			asked[name] = key
		}
	}
	roles := processRoles.Get(settings)
	node := kafkakeys.Node{ID: int(brokerID.Get(settings)), Listeners: static.Get("listeners") + "," + static.Get("advertised.listeners")}
	if key := node.NamesAnother(quorumVoters.Get(settings), quorumBootstrap.Get(settings)); key != "" {
		asked["quorum"] = key + ", which names another node,"
	} else if len(roles) > 0 && (!slices.Contains(roles, "broker") || !slices.Contains(roles, "controller")) {
		asked["quorum"] = processRoles.Name() + ", which leaves a role to other nodes,"
	}

	switch names := slices.Sorted(maps.Keys(asked)); len(names) {
	case 0:
		return "embedded", nil
	case 1:
		return names[0], nil
	default:
		return "", fmt.Errorf("%s asks for the %s coordination backend, and %s for %s: remove one of them", asked[names[0]], names[0], asked[names[1]], names[1])
	}
}

func (b *Broker) openBackend(ctx context.Context) (coordination.Backend, error) {
	backend, ok := b.backends[b.backendName]
	if !ok {
		return nil, fmt.Errorf("the settings ask for the %q coordination backend, but this build has only %s: change coordination.backend, zookeeper.connect, "+
			"etcd.endpoints, process.roles or controller.quorum.*, use a build that has it, or, with the module child, name an executable in plugin.dir",
			b.backendName, strings.Join(slices.Sorted(maps.Keys(b.backends)), ", "))
	}
	if backend.Serve == nil || b.fail == nil { // Only Run sets fail.
		return backend.Open(ctx)
	}
	var logs string
	if b.store != nil {
		logs = b.store.Identity().ClusterID
	}
	return backend.Serve(ctx, logs, func(err error) { b.fail(failure{err}) })
}

// onlyVote runs a node that has no broker.
func (b *Broker) onlyVote(ctx context.Context) error {
	return b.WithBackend(ctx, func(coordination.Backend) error {
		b.edges.Logger.Info("ready; this node only votes, and serves no Kafka client", "node", brokerID.Get(b.settings()))
		close(b.ready)
		<-ctx.Done()
		return nil
	})
}

// WithBackend is for tools, in place of Run. It calls f with the coordination backend that the settings choose, and opens no log.
func (b *Broker) WithBackend(ctx context.Context, f func(coordination.Backend) error) (err error) {
	var stack teardown
	defer func() { err = errors.Join(err, stack.run()) }()
	for _, m := range b.modules {
		if m.Manifest().Backends {
			if err := m.Open(&Host{broker: b, closers: &stack}); err != nil {
				return err
			}
		}
	}
	backend, err := b.openBackend(ctx)
	if err != nil {
		return err
	}
	stack.push(backend.Close)
	return f(backend)
}

func (b *Broker) standalone() bool { return b.backends[b.backendName].Private }

// Standalone reports whether no other broker can ever join this one. It is known once tasks start.
func (h *Host) Standalone() bool { return h.broker.standalone() }
