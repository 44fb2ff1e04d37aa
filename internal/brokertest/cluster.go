package brokertest

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"testing"

	"github.com/klamm/klamm/coordination"
	tree "github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/backends/memory"
)

// A Cluster is brokers 1 to n on one tree.
type Cluster struct {
	Tree    *tree.Tree
	Brokers []*Broker

	t       testing.TB
	options Options

	mu  sync.Mutex // guards cut, and Brokers while one is added
	cut map[[2]metadata.BrokerID]bool
}

// NewCluster returns a cluster with no broker.
func NewCluster(t testing.TB, o Options) *Cluster {
	return &Cluster{Tree: tree.New(), t: t, options: o, cut: map[[2]metadata.BrokerID]bool{}}
}

// StartCluster returns when each of n brokers knows of all the others. Broker 1 is the controller.
func StartCluster(t testing.TB, n int, o Options) *Cluster {
	t.Helper()
	c := NewCluster(t, o)
	for range n {
		c.Add().Start()
	}
	c.Await("all brokers", func(im *metadata.Image) bool { return len(im.Brokers) == n })
	return c
}

// Add returns a broker with the next id that has not started.
func (c *Cluster) Add() *Broker {
	c.mu.Lock()
	defer c.mu.Unlock()
	b := newBroker(c.t, c.options, c, metadata.BrokerID(len(c.Brokers)+1))
	c.Brokers = append(c.Brokers, b)
	return b
}

// Broker returns the one with the given id.
func (c *Cluster) Broker(id metadata.BrokerID) *Broker {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.Brokers[id-1]
}

// Addrs returns every broker's address.
func (c *Cluster) Addrs() []string {
	var addrs []string
	for _, b := range c.Brokers {
		addrs = append(addrs, b.Addr())
	}
	return addrs
}

// Await fails the test unless the image of each running broker comes to satisfy done.
func (c *Cluster) Await(what string, done func(*metadata.Image) bool) {
	c.t.Helper()
	for _, b := range c.Brokers {
		if b.Running() {
			b.Await(what, done)
		}
	}
}

// Any returns the first broker that is running.
func (c *Cluster) Any() *Broker {
	for _, b := range c.Brokers {
		if b.Running() {
			return b
		}
	}
	c.t.Fatal("no broker is running")
	return nil
}

// Controller waits until there is one that is running.
func (c *Cluster) Controller() *Broker {
	c.t.Helper()
	var b *Broker
	c.Any().Await("a controller", func(im *metadata.Image) bool {
		b = c.Broker(im.Controller)
		return b.Running()
	})
	return b
}

// CreateTopic returns when every running broker has a leader for each of the new topic's partitions.
func (c *Cluster) CreateTopic(topic kernel.NewTopic) {
	c.t.Helper()
	c.Any().CreateTopic(topic)
	c.Await("leaders of "+topic.Name, func(im *metadata.Image) bool { return hasLeaders(im.Topic(topic.Name)) })
}

// Session returns the latest session of a broker in a cluster, for the controls of Cluster.Tree.
func (b *Broker) Session() coordination.SessionID {
	g := b.current().gate
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.latest
}

func (c *Cluster) modules(b *Broker, r *run) []kernel.Module {
	backend := b.Backend
	if backend == nil {
		r.gate = &gate{Tree: c.Tree}
		backend = r.gate
	}
	if b.listens() {
		return []kernel.Module{memory.Shared(backend)}
	}
	return []kernel.Module{memory.Shared(backend), network{c, b.ID, r, b.Peers}}
}

// A gate is one run's way to the tree.
type gate struct {
	*tree.Tree
	mu     sync.Mutex
	latest coordination.SessionID
	closed bool
}

func (g *gate) Connect(ctx context.Context) (coordination.Session, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.closed {
		return nil, errors.New("the broker has crashed")
	}
	s, err := g.Tree.Connect(ctx)
	if err == nil {
		g.latest = s.ID()
	}
	return s, err
}

func (g *gate) shut() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.closed = true
	g.Expire(g.latest)
	g.Thaw(g.latest)
}

func describe(im *metadata.Image) string {
	var text strings.Builder
	fmt.Fprintf(&text, "controller %d, brokers %v\n", im.Controller, im.Brokers)
	for _, t := range im.Topics() {
		for i, p := range t.Partitions[:min(len(t.Partitions), 10)] {
			fmt.Fprintf(&text, "%s-%d %+v\n", t.Name, i, p)
		}
	}
	return text.String()
}
