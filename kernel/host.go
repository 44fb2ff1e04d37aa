package kernel

import (
	"context"
	"io"
	"log/slog"
	"slices"
	"time"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/internal/membership"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
)

// A Host is a module's hold on its broker. The methods that hand something in may be called
// only while the module opens. The others are safe for concurrent use at any time.
type Host struct {
	broker  *Broker
	starts  []func() error
	tasks   []func(context.Context) error
	closers *teardown
}

// Go hands in a task. It starts before the broker registers, and is cancelled and waited for after the broker has
// handed its leaderships over, while the modules that this one needs still run. An error from it stops the broker.
func (h *Host) Go(task func(context.Context) error) { h.tasks = append(h.tasks, task) }

// OnStart hands in something to do once the dynamic config is in force, before any task starts. An error stops the start.
func (h *Host) OnStart(f func() error) { h.starts = append(h.starts, f) }

// OnClose hands in something to do after all tasks have ended, or after a failed start. The last in runs first.
func (h *Host) OnClose(f func() error) { h.closers.push(f) }

// Advertise hands in endpoints for the broker's registration.
func (h *Host) Advertise(endpoints ...metadata.Endpoint) {
	h.broker.endpoints = append(h.broker.endpoints, endpoints...)
}

// SetPeers hands in the way to the other brokers. A build without one can only be standalone.
func (h *Host) SetPeers(p peer.Peers) { h.broker.peers = p }

// Provide hands in a service for other modules to find by its type.
func Provide[T any](h *Host, service T) { h.broker.services[(*T)(nil)] = service }

// Lookup finds a service of a module that has opened.
func Lookup[T any](h *Host) (T, bool) {
	service, ok := h.broker.services[(*T)(nil)].(T)
	return service, ok
}

// Logger obeys the key log.level.
func (h *Host) Logger() *slog.Logger { return h.broker.edges.Logger }

// Now reads the broker's wall clock.
func (h *Host) Now() time.Time { return h.broker.edges.Now() }

// Rand is the broker's source of randomness.
func (h *Host) Rand() io.Reader { return h.broker.edges.Rand }

// Config holds only the static settings until tasks start.
func (h *Host) Config() *config.Live { return h.broker.config }

// LogDirs returns the folders of log.dirs. They exist, and this broker has their locks.
func (h *Host) LogDirs() []string { return slices.Clone(logDirs.Get(h.broker.settings())) }

// ID is metadata.NoBroker until tasks start.
func (h *Host) ID() metadata.BrokerID { return h.broker.self().ID }

// Ready is closed once the broker has joined its cluster and taken its roles.
// Until then, other brokers must be served and clients should wait.
func (h *Host) Ready() <-chan struct{} { return h.broker.ready }

// Image returns the latest picture of the cluster, at the cost of one atomic load.
func (h *Host) Image() *metadata.Image { return h.broker.image.Load() }

// AwaitImage returns once the latest image satisfies done.
func (h *Host) AwaitImage(ctx context.Context, done func(*metadata.Image) bool) error {
	return h.broker.newImage.Until(ctx, func() bool { return done(h.Image()) })
}

// Partitions returns the replicas on this broker.
func (h *Host) Partitions() partition.Set { return h.broker.replicas }

// Admin returns the way to change topics and leaders.
func (h *Host) Admin() *Admin { return &h.broker.admin }

// Local returns this broker's own end of a peer.Conn, which other brokers' requests are handed to.
// Unlike other Conns it is safe for concurrent use, and needs no closing.
func (h *Host) Local() peer.Conn { return &h.broker.control }

// Suspect reports a broker whose port refuses connections. Unless that broker shows within a moment that it is alive,
// its registration is ended, so that its partitions don't wait for its session to expire. Suspect reports whether it is gone.
func (h *Host) Suspect(ctx context.Context, id metadata.BrokerID) (bool, error) {
	s, err := h.broker.connected()
	if err != nil {
		return false, err
	}
	return membership.Evict(ctx, s, id)
}
