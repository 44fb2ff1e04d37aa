//go:build interop

package cluster

import (
	"encoding/json"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realetcd"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// A backend is a value of coordination.backend.
type backend string

const (
	zooKeeper backend = "zookeeper"
	etcd      backend = "etcd"
	quorum    backend = "quorum"
	// child is ZooKeeper through the example backend, in a process beside each broker.
	child backend = "zookeeper-backend"
	// controller is a quorum whose one voter is a process of its own.
	controller backend = "quorum with a controller"
)

var turn atomic.Int32

// onBackends runs a test on every backend, or under -short on the one whose turn it is. The child has none: it needs a build.
func onBackends(t *testing.T, test func(*testing.T, backend)) {
	all := []backend{quorum, zooKeeper, etcd, child}
	if testing.Short() {
		all = all[int(turn.Add(1)-1)%(len(all)-1):][:1]
	}
	for _, b := range all {
		t.Run(string(b), func(t *testing.T) { test(t, b) })
	}
}

// apart is for a test that takes away the store, or two of three brokers: these are then not the voters.
func (b backend) apart() backend {
	if b == quorum {
		return controller
	}
	return b
}

// session returns the settings for a session's timeout on any backend.
func session(millis int) (settings []string) {
	for _, prefix := range []string{"zookeeper.session", "etcd.session", "broker.session", "plugin.zookeeper-backend.session", "coordination.child"} {
		settings = append(settings, fmt.Sprint(prefix, ".timeout.ms=", millis))
	}
	return settings
}

// startStore also works out the settings with which a broker joins.
func (c *cluster) startStore(t *testing.T, b backend) {
	t.Helper()
	var err error
	switch b {
	case zooKeeper:
		c.store = fixture.ZooKeeper(t)
		c.connect = c.store.Addr + "/kafka"
		c.joining = []string{"zookeeper.connect=" + c.connect}
	case child:
		c.startStore(t, zooKeeper)
		c.joining = throughChild(t, c.connect)
	case etcd:
		members, err := realetcd.NewCluster(t.TempDir(), 1)
		fixture.Check(t, err)
		c.store, c.joining = members[0], []string{"etcd.endpoints=" + members[0].Addr}
		fixture.Start(t, c.store)
	case quorum:
		c.voters, err = realklamm.NewQuorum(3)
		fixture.Check(t, err)
		c.joining = []string{"process.roles=broker", "controller.quorum.bootstrap.servers=" + c.voters[1] + "," + c.voters[2] + "," + c.voters[3]}
	case controller:
		addr, err := process.FreeAddr()
		fixture.Check(t, err)
		voter, err := fixture.Klamm(t).NewController(t.TempDir(), 100, realklamm.Quorum{100: addr})
		fixture.Check(t, err)
		c.store, c.joining = &voter.Server, []string{"process.roles=broker", "controller.quorum.voters=100@" + addr}
		fixture.Start(t, c.store)
	}
}

// newBroker prepares a broker of the cluster that has no vote.
func (c *cluster) newBroker(t *testing.T, id int, settings ...string) *process.Broker {
	t.Helper()
	broker, err := fixture.Klamm(t).NewBroker(t.TempDir(), id, append(settings, c.joining...)...)
	fixture.Check(t, err)
	fixture.Own(t, &broker.Server)
	return broker
}

// tree returns the text of the store's lasting nodes, by path.
func (c *cluster) tree(t *testing.T) map[string]string {
	t.Helper()
	out, err := process.Output(fixture.Klamm(t).Command(fixture.Context(t), "cluster", "metadata", "export", "-", "--config", c.brokers[1].ConfigFile))
	fixture.Check(t, err)
	nodes := map[string]string{}
	for line := range strings.Lines(out) {
		var node struct{ Path, Text string }
		fixture.Check(t, json.Unmarshal([]byte(line), &node))
		nodes[node.Path] = node.Text
	}
	return nodes
}
