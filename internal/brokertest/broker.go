// Package brokertest runs brokers inside a test: one alone, or a cluster on a shared memory tree.
//
// Each has a backend and the delete and compact policies beside the modules that the test names. With the kafka
// module, brokers listen on loopback and talk over it. Without, they call each other directly, and work under synctest.
package brokertest

import (
	"context"
	"maps"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/plugins/backends/embedded"
	"github.com/klamm/klamm/plugins/cleanup/compact"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
)

// Patience bounds each wait. It is generous, since it only matters when a test fails.
const Patience = 90 * time.Second

// Options say how brokers are built.
type Options struct {
	Modules  []kernel.Module
	Settings map[string]string
	// Now is the wall clock; nil is the real one.
	Now func() time.Time
	// FakeDisk keeps each broker's logs on a faultfs.Disk of its own.
	FakeDisk bool
}

// A Broker can be stopped and started again, with the same folder and address.
type Broker struct {
	ID metadata.BrokerID
	// The fields from here to Peers are read at each Start. Disk is nil without Options.FakeDisk.
	Settings map[string]string
	Disk     *faultfs.Disk
	// Modules are this broker's alone.
	Modules []kernel.Module
	// Backend, if set, is the broker's way to its cluster's tree. A Crash then leaves the session to the test.
	Backend coordination.Backend
	// Peers, if set, stands between a broker without sockets and the others.
	Peers func(peer.Peers) peer.Peers

	t       testing.TB
	options Options
	cluster *Cluster // nil if standalone
	addr    string
	log     testlog.Buffer

	mu  sync.Mutex
	run *run // nil while stopped
}

// A run is one life of a broker.
type run struct {
	*kernel.Broker
	stop context.CancelFunc
	// alive ends when other brokers can reach it no longer.
	alive context.Context
	kill  context.CancelFunc
	done  chan struct{}
	err   error
	gate  *gate
}

// Start runs a standalone broker on the embedded backend until the test ends.
func Start(t testing.TB, o Options) *Broker {
	t.Helper()
	b := New(t, o)
	b.Start()
	return b
}

// New returns a standalone broker that has not started.
func New(t testing.TB, o Options) *Broker { return newBroker(t, o, nil, 1) }

func newBroker(t testing.TB, o Options, c *Cluster, id metadata.BrokerID) *Broker {
	t.Helper()
	b := &Broker{ID: id, t: t, options: o, cluster: c, Settings: map[string]string{"broker.id": strconv.Itoa(int(id))}}
	if o.Settings["log.dirs"] == "" {
		b.Settings["log.dirs"] = t.TempDir()
	}
	if b.listens() {
		addr, err := process.FreeAddr()
		if err != nil {
			t.Fatal(err)
		}
		b.addr, b.Settings["listeners"] = addr, "PLAINTEXT://"+addr
	}
	if b.has("admin") {
		b.Settings["admin.listener"] = "127.0.0.1:0"
	}
	if c != nil {
		b.Settings["coordination.backend"] = "memory"
	}
	if o.FakeDisk {
		b.Disk = faultfs.NewDisk(uint64(id))
	}
	maps.Copy(b.Settings, o.Settings)
	t.Cleanup(func() {
		b.Crash()
		if t.Failed() {
			t.Logf("log of broker %d:\n%s", id, b.Log())
		}
	})
	return b
}

func (b *Broker) listens() bool { return b.has("kafka") }

func (b *Broker) has(module string) bool {
	return slices.ContainsFunc(b.options.Modules, func(m kernel.Module) bool { return m.Manifest().Name == module })
}

// Start returns when the broker is ready.
func (b *Broker) Start() {
	b.t.Helper()
	if err := b.TryStart(); err != nil {
		b.t.Fatalf("start broker %d: %v", b.ID, err)
	}
}

// TryStart returns when the broker is ready, or with the reason why it is not.
func (b *Broker) TryStart() error {
	if err := b.Launch(); err != nil {
		return err
	}
	r := b.current()
	select {
	case <-r.Ready():
		return nil
	case <-r.done:
		return b.Wait()
	case <-time.After(Patience):
		return context.DeadlineExceeded
	}
}

// Launch starts the broker, and waits for nothing.
func (b *Broker) Launch() error {
	r := &run{done: make(chan struct{})}
	modules := append(slices.Concat(b.options.Modules, b.Modules), kernel.Plugin(deletepolicy.Plugin), kernel.Plugin(compact.Plugin))
	if b.cluster == nil {
		modules = append(modules, embedded.Module)
	} else {
		modules = append(modules, b.cluster.modules(b, r)...)
	}
	edges := kernel.Edges{Now: b.options.Now, Logger: b.log.Logger()}
	if b.Disk != nil {
		edges.FS = b.Disk
	}
	var err error
	if r.Broker, err = kernel.NewWith(edges, config.FromMap(b.Settings), modules...); err != nil {
		return err
	}

	ctx, stop := context.WithCancel(context.Background())
	r.stop = stop
	r.alive, r.kill = context.WithCancel(context.Background())
	b.mu.Lock()
	b.run = r
	b.mu.Unlock()
	go func() {
		defer close(r.done)
		defer r.kill()
		r.err = r.Run(ctx)
	}()
	return nil
}

// Done is closed when the running broker has ended. Wait then returns at once.
func (b *Broker) Done() <-chan struct{} { return b.current().done }

func (b *Broker) current() *run {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.run
}

// Running reports whether the broker has been started and not stopped.
func (b *Broker) Running() bool { return b.current() != nil }

// Wait returns the error of the broker's run once that has ended.
func (b *Broker) Wait() error {
	r := b.current()
	if r == nil {
		return nil
	}
	<-r.done
	r.stop()
	b.mu.Lock()
	defer b.mu.Unlock()
	b.run = nil
	return r.err
}

// Terminate is what SIGTERM does. It waits for nothing.
func (b *Broker) Terminate() {
	if r := b.current(); r != nil {
		r.stop()
	}
}

// Stop terminates the broker, and waits for it.
func (b *Broker) Stop() {
	b.t.Helper()
	b.Terminate()
	if err := b.Wait(); err != nil {
		b.t.Errorf("stop broker %d: %v", b.ID, err)
	}
}

// Restart stops the broker and starts it again.
func (b *Broker) Restart() {
	b.t.Helper()
	b.Stop()
	b.Start()
}

// Crash stops the broker with no handover, and expires its session. A fake disk is left as kill -9 would leave it.
func (b *Broker) Crash() { b.crash((*faultfs.Disk).AfterKill) }

// CutPower is a Crash after which a fake disk holds only what was synced.
func (b *Broker) CutPower() { b.crash((*faultfs.Disk).AfterWorstPowerLoss) }

func (b *Broker) crash(after func(*faultfs.Disk) *faultfs.Disk) {
	r := b.current()
	if r == nil {
		return
	}
	r.kill()
	if r.gate != nil {
		r.gate.shut()
	}
	if b.Disk != nil {
		b.Disk.Cut()
		b.Disk = after(b.Disk)
	}
	r.stop()
	_ = b.Wait() // Closing a disk without power fails.
}

// Addr is where clients reach the broker, if it has the kafka module.
func (b *Broker) Addr() string { return b.addr }

// Host is the running broker's.
func (b *Broker) Host() *kernel.Host { return b.current().Host() }

// Log returns all that the broker has logged, over all its runs.
func (b *Broker) Log() string { return b.log.String() }

// Await fails the test unless the broker's image comes to satisfy done.
func (b *Broker) Await(what string, done func(*metadata.Image) bool) {
	b.t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	if err := b.Host().AwaitImage(ctx, done); err != nil {
		b.t.Fatalf("broker %d waited in vain for %s; it knows of:\n%s", b.ID, what, describe(b.Host().Image()))
	}
}

// CreateTopic returns when this broker's image has a leader for each of the new topic's partitions.
func (b *Broker) CreateTopic(topic kernel.NewTopic) {
	b.t.Helper()
	created, err := b.Host().Admin().CreateTopic(b.t.Context(), kernel.Caller{Principal: kernel.Anonymous}, topic)
	if err != nil {
		b.t.Fatalf("create topic %s: %v", topic.Name, err)
	}
	b.Await("leaders of "+topic.Name, func(im *metadata.Image) bool { return hasLeaders(im.TopicByID(created.ID)) })
}

func hasLeaders(t *metadata.Topic) bool {
	return t != nil && !slices.ContainsFunc(t.Partitions, func(p metadata.Partition) bool { return p.Leader == metadata.NoBroker })
}
