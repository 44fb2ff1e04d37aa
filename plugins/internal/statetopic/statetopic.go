// Package statetopic is what coordinators share. Each keeps its state in an internal topic, and serves the keys of
// the partitions that its broker leads from a replay of their logs.
package statetopic

import (
	"context"
	"log/slog"
	"math"
	"sync"
	"time"
	"unicode/utf16"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
)

// A Broker is what a coordinator needs of a kernel.Host.
type Broker interface {
	Logger() *slog.Logger
	Now() time.Time
	Image() *metadata.Image
	AwaitImage(ctx context.Context, done func(*metadata.Image) bool) error
}

// PartitionOf returns which of a topic's partitions holds a key. It is Kafka's rule, on Java's string hash.
func PartitionOf(key string, partitions int32) int32 {
	var hash int32
	for _, r := range key {
		if r > math.MaxUint16 {
			high, low := utf16.EncodeRune(r)
			hash, r = 31*hash+high, low
		}
		hash = 31*hash + r
	}
	if hash == math.MinInt32 {
		return 0
	}
	return max(hash, -hash) % partitions
}

// A Layout says how large a topic is created, which happens when a client first looks for a coordinator.
type Layout struct {
	Host  *kernel.Host
	Topic string
	// Users names, for the log, what depends on the topic.
	Users                string
	Partitions, Replicas config.Key[int32]

	warner Warner
}

// Size never settles for the brokers that happen to be live: the topic would keep too few replicas for good.
func (l *Layout) Size() (partitions int32, replicas int16) {
	values := l.Host.Config().Current().Broker()
	replicas = int16(l.Replicas.Get(values))
	if l.Host.Standalone() && !l.Replicas.IsSet(values) {
		replicas = 1
	}
	if live := len(l.Host.Image().Brokers); live < int(replicas) {
		l.warner.Warn(l.Host.Logger(), l.Users+" are unavailable until "+l.Topic+" can be created: start more brokers, or lower "+
			l.Replicas.Name(), "replicas", replicas, "live_brokers", live)
	}
	return l.Partitions.Get(values), replicas
}

// warnInterval is the least time between two warnings of one kind.
const warnInterval = 10 * time.Second

// A Warner logs what clients can cause at any rate. The zero value is ready.
type Warner struct {
	last sync.Map // from message to time.Time
}

// Warn is silent if it has lately logged the same message, of which there must be few.
func (w *Warner) Warn(logger *slog.Logger, message string, args ...any) {
	if last, ok := w.last.Load(message); ok && time.Since(last.(time.Time)) < warnInterval {
		return
	}
	w.last.Store(message, time.Now())
	logger.Warn(message, args...)
}
