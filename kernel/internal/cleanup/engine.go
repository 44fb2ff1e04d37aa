// Package cleanup gathers facts about the broker's logs, asks the topics' policies
// what may go, and acts on as much of their answers as is safe.
//
// Deciding and acting are separate steps. A survey (retention.go) and a plan
// (plan.go) change nothing; only delete and compact touch a log.
package cleanup

import (
	"cmp"
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/cleaning/health"
	"github.com/klamm/klamm/internal/cleaning/tracks"
	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/plugincall"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/storage"
)

// A Replica is one of this broker's partitions.
type Replica struct {
	Log    *storage.Log
	Leader bool
	// InSync is true when this replica is in the ISR, and FullISR when every assigned one is.
	InSync, FullISR bool
}

// A Guard is asked on the leader before retention deletes below an offset, and an
// error holds. The followers of a guarded topic only adopt their leader's log start.
type Guard func(ctx context.Context, tp storage.TopicPartition, before storage.Offset) error

// Options are what an Engine needs. Those from Guard on may be nil.
type Options struct {
	Config   *config.Live
	Replicas func(wanted func(topic string) bool) []Replica
	Dirs     func() []storage.Dir
	// Guard returns nil for a topic that has none.
	Guard func(topic string) Guard
	// Moved is told when retention has moved a log's start.
	Moved func(storage.TopicPartition)
	// Committed returns a group's offsets. Without it they are all unknown.
	Committed facts.Committed
	Now       func() time.Time
	Logger    *slog.Logger
}

// An Engine cleans one broker's logs.
type Engine struct {
	Options
	calls  plugincall.Caller
	health *health.Board

	deleters, compactors       *limit.Slots
	rate                       limit.Rate
	retentionBell, cleanerBell wake.Bell

	mu       sync.Mutex
	snapshot *config.Snapshot // What bindings were made from.
	bindings map[*config.Values]*binding

	tracks  tracks.Set
	checked atomic.Int64 // When retention last ran.
	checks  atomic.Int64 // How often it has finished.
	awaited atomic.Bool  // Set when a pass has stood back for retention.
	warned  atomic.Bool  // That the cleaner is off.
}

// New returns an engine that does nothing until Run.
func New(o Options) *Engine {
	o.Logger = cmp.Or(o.Logger, slog.Default())
	if o.Now == nil {
		o.Now = time.Now
	}
	if o.Guard == nil {
		o.Guard = func(string) Guard { return nil }
	}
	e := &Engine{
		Options:  o,
		deleters: limit.NewSlots(1), compactors: limit.NewSlots(1),
		retentionBell: wake.NewBell(), cleanerBell: wake.NewBell(),
		health: health.NewBoard(o.Logger),
	}
	e.resize()
	return e
}

// Run cleans until ctx ends, and returns nil once all its work has stopped. The
// stored config must be in force by then, or defaults would decide what is deleted.
func (e *Engine) Run(ctx context.Context) error {
	var work sync.WaitGroup
	work.Go(func() { e.repeat(ctx, checkInterval, e.retentionBell, func() { e.retain(ctx) }) })
	c := cleaner{Engine: e}
	e.repeat(ctx, cleanerBackoff, e.cleanerBell, func() { c.dispatch(ctx, &work) })
	work.Wait()
	return nil
}

// repeat runs a round at once, then at each interval and each ring of the bell.
func (e *Engine) repeat(ctx context.Context, interval config.Key[time.Duration], bell wake.Bell, round func()) {
	// The first round can come before roles and watermarks have settled, so another comes soon.
	for settled := time.After(30 * time.Second); ; {
		began := time.Now()
		round()
		// A stream of config changes must not keep a core busy with rounds.
		if !wake.Sleep(ctx, min(time.Millisecond+4*time.Since(began), 100*time.Millisecond)) {
			return
		}
		select {
		case <-time.After(interval.Get(e.Config.Current().Broker())):
		case <-settled:
		case <-bell:
		case <-ctx.Done():
			return
		}
	}
}

func (e *Engine) resize() {
	broker := e.Config.Current().Broker()
	e.deleters.Resize(int(backgroundThreads.Get(broker)))
	e.compactors.Resize(max(int(cleanerThreads.Get(broker)), 1))
	e.rate.Set(cleanerRate.Get(broker))
}

// Health returns why nothing is being removed from a topic, or nil.
func (e *Engine) Health(topic string) error {
	b := e.bind(topic)
	return cmp.Or(b.err, e.health.Err(topic, b.signature))
}

// Fault returns a policy's failure on some topic, or nil.
func (e *Engine) Fault(policy string) error { return e.health.Blaming(policy, e.signature) }

func (e *Engine) signature(topic string) string { return e.bind(topic).signature }

// Totals implements [facts.Engine].
func (e *Engine) Totals() facts.Totals {
	return facts.Totals{ByKind: e.tracks.Totals(), UnhealthyTopics: e.health.Unhealthy(e.signature), CleanerOn: e.cleanerOn()}
}
