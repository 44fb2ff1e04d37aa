// Package kernel runs a broker: the log store, the replicas, the controller and the config, hosting the modules of a build.
//
// A standalone broker is a cluster of one. It registers, wins the election and commands itself
// through the same code as any other.
package kernel

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"slices"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/configdriver"
	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/pluginwatch"
	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/internal/tap"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/internal/cleanup"
	"github.com/klamm/klamm/kernel/internal/controller"
	"github.com/klamm/klamm/kernel/internal/replica"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/vfs"
)

// Edges are where a broker meets the world. A field that is nil means the real thing.
type Edges struct {
	// Logger takes the place of the key log.format.
	Logger *slog.Logger
	// Now is the wall clock. Timers come from package time.
	Now func() time.Time
	// Rand must be safe for concurrent use.
	Rand io.Reader
	// FS holds the logs.
	FS vfs.FS
}

// A Broker runs once.
type Broker struct {
	edges   Edges
	config  *config.Live
	modules []Module
	roster  roster
	// configDriver is the side of config that modules are not handed.
	configDriver configdriver.Driver
	// backendName is the coordination backend that the settings ask for.
	backendName string

	// What the modules hand in as they open:
	services   map[any]any
	backends   map[string]Backend
	owned      map[string]OwnedTopic
	endpoints  []metadata.Endpoint
	peers      peer.Peers
	authorizer Authorizer
	followers  []follower

	store      *storage.Store
	backend    coordination.Backend
	replicas   *replica.Set
	controller *controller.Controller
	cleanup    *cleanup.Engine
	control    control
	producers  producerIDs
	admin      Admin
	scanRate   limit.Rate

	id, epoch atomic.Int64
	session   atomic.Pointer[coordination.Session] // nil between sessions
	image     atomic.Pointer[metadata.Image]
	newImage  wake.Signal
	// The store rings dirOffline, and once the replicas know, diskFailed has the controller told.
	dirOffline, diskFailed wake.Bell
	ready                  chan struct{}
	// fail stops the broker, and gives Run its error.
	fail context.CancelCauseFunc
}

// New checks a build against its settings, and touches nothing.
func New(static *config.Static, modules ...Module) (*Broker, error) {
	return NewWith(Edges{}, static, modules...)
}

// NewWith is New with edges of the caller's choice.
func NewWith(edges Edges, static *config.Static, modules ...Module) (*Broker, error) {
	modules, err := inOrderOfNeeds(modules)
	if err != nil {
		return nil, err
	}
	if edges.Now == nil {
		edges.Now = time.Now
	}
	if edges.Logger == nil && static.Get(logFormat.Name()) == "json" {
		edges.Logger = slog.New(slog.NewJSONHandler(os.Stderr, nil))
	}
	edges.Logger = cmp.Or(edges.Logger, slog.New(slog.NewTextHandler(os.Stderr, nil)))
	edges.Rand = cmp.Or(edges.Rand, rand.Reader)
	b := &Broker{
		edges: edges, modules: modules, services: map[any]any{}, backends: map[string]Backend{}, owned: map[string]OwnedTopic{},
		dirOffline: wake.NewBell(), diskFailed: wake.NewBell(), ready: make(chan struct{}),
	}
	b.control.broker, b.control.configured, b.admin.broker = b, map[string]storage.TopicID{}, b
	b.producers.turn = limit.NewSlots(1)
	b.id.Store(int64(metadata.NoBroker))
	b.epoch.Store(-1)
	b.image.Store(&metadata.Image{Controller: metadata.NoBroker})

	declared := slices.Concat(keys, replica.Keys, cleanup.Keys)
	for _, m := range modules {
		declared = append(declared, m.Manifest().Keys...)
	}
	b.config, err = config.NewLive(static, config.Options{Keys: declared, Logger: edges.Logger, Now: edges.Now})
	if err != nil {
		return nil, err
	}
	b.edges.Logger, b.configDriver = b.config.Logger(), b.config.ForKernel(sealed.Mark{})
	b.roster.watches, b.roster.compiledIn = map[string]*pluginwatch.Watch{}, map[string]bool{}
	for _, m := range modules {
		for _, p := range m.Manifest().Plugins {
			if err := b.setPlugin(p.Name, &p); err != nil {
				return nil, err
			}
			b.roster.compiledIn[p.Name] = true
		}
	}
	if b.backendName, err = chooseBackend(static, b.settings()); err != nil {
		return nil, err
	}
	return b, nil
}

// Ready is closed once the broker has joined its cluster and taken its roles.
func (b *Broker) Ready() <-chan struct{} { return b.ready }

// Host gives a program that embeds the broker what a module has. Until Ready, only its Config may be used.
func (b *Broker) Host() *Host { return &Host{broker: b} }

func (b *Broker) settings() *config.Values { return b.config.Current().Broker() }

func (b *Broker) self() peer.Sender {
	return peer.Sender{ID: metadata.BrokerID(b.id.Load()), Epoch: metadata.BrokerEpoch(b.epoch.Load())}
}

// Run serves until ctx ends, hands the broker's leaderships over, and returns when all is closed.
// The order of its steps is the order of the start, and in reverse that of the stop.
func (b *Broker) Run(ctx context.Context) (err error) {
	ctx, b.fail = context.WithCancelCause(ctx)
	defer b.fail(nil)
	var stack teardown
	defer func() {
		if failed, ok := errors.AsType[failure](context.Cause(ctx)); ok {
			err = failed.error
		} else if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			err = nil // It was told to stop while it was starting.
		}
		err = errors.Join(err, stack.run())
	}()

	if roles := processRoles.Get(b.settings()); len(roles) > 0 && !slices.Contains(roles, "broker") {
		return b.onlyVote(ctx)
	}
	if err := b.openStore(); err != nil {
		return err
	}
	stack.push(b.store.Close)
	b.assemble()

	var hosts []*Host
	for _, m := range b.modules {
		h := &Host{broker: b, closers: &stack}
		if err := m.Open(h); err != nil {
			return err
		}
		hosts = append(hosts, h)
	}
	b.cleanup = b.newCleanup()
	b.controller.Tap, _ = Lookup[tap.Tap](b.Host())

	if backend, ok := b.backends[b.backendName]; ok && b.peers == nil && !backend.Private {
		return fmt.Errorf("a cluster on %s needs a module that reaches other brokers: add kafka.Module to main.go", b.backendName)
	}
	if b.backend, err = b.openBackend(ctx); err != nil {
		return err
	}
	stack.push(b.backend.Close)
	session, err := b.join(ctx, true)
	for n := 1; n < firstJoins && (errors.Is(err, coordination.ErrSessionEnded) || errors.Is(err, coordination.ErrUnknownOutcome)); n++ {
		session, err = b.join(ctx, true)
	}
	if err != nil {
		return err
	}

	for _, h := range hosts {
		for _, start := range h.starts {
			if err := start(); err != nil {
				return errors.Join(err, session.Close())
			}
		}
	}

	stack.push(b.start(func(ctx context.Context) error { b.replicas.Run(ctx); return nil }))
	for _, h := range hosts {
		stack.push(b.start(h.tasks...))
	}
	stack.push(b.start(b.clean, b.watchDirs, b.checkpoint, b.expireProducers, b.scan))
	stack.push(b.start(func(ctx context.Context) error { return b.stayJoined(ctx, session) }))

	<-ctx.Done()
	b.handOver(context.WithoutCancel(ctx))
	return nil
}

// assemble builds the kernel's parts, none of which runs yet.
func (b *Broker) assemble() {
	b.replicas = replica.New(replica.Options{
		Store: b.store, Config: b.config, Self: b.self, Image: b.image.Load, Peers: router{b},
		AlterPartition: b.alterPartition, Now: b.edges.Now, Logger: b.edges.Logger,
	})
	b.controller = controller.New(controller.Options{
		Peers: router{b}, Policy: b.policy, CheckName: CheckTopicName, Now: b.edges.Now, Rand: b.edges.Rand, Logger: b.edges.Logger,
	})
	b.config.Handle(sdk.Plugin{Name: "kernel", Config: &sdk.ConfigHandler{Review: b.replicas.ReviewChecks, Apply: b.applyConfig}})
}

func (b *Broker) applyConfig(_ context.Context, c sdk.EntityConfig) error {
	switch c.Entity.Kind {
	case sdk.BrokerEntity:
		b.scanRate.Set(float64(scanRate.Get(b.settings())))
		b.replicas.Reconfigure("")
	case sdk.TopicEntity:
		b.replicas.Reconfigure(c.Entity.Name)
	default:
		return nil
	}
	b.controller.PolicyChanged()
	return nil
}

func (b *Broker) policy() controller.Policy {
	now := b.config.Current()
	return controller.Policy{
		Unclean:           func(topic string) bool { return uncleanElection.Get(now.Topic(topic)) },
		DeleteTopics:      deleteTopics.Get(now.Broker()),
		Rebalance:         autoRebalance.Get(now.Broker()),
		RebalanceInterval: time.Duration(rebalanceSeconds.Get(now.Broker())) * time.Second,
		ImbalancePercent:  int(imbalancePercent.Get(now.Broker())),
	}
}

func (b *Broker) randomID() (storage.TopicID, error) {
	for {
		var id storage.TopicID
		if _, err := io.ReadFull(b.edges.Rand, id[:]); err != nil {
			return id, fmt.Errorf("make an id: %w", err)
		}
		if id.String()[0] != '-' { // A command line would take it for a flag.
			return id, nil
		}
	}
}
