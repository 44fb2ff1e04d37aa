// Package pluginwatch keeps count of a plugin's calls, and keeps its latest log lines.
package pluginwatch

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/plugincall"
	"github.com/klamm/klamm/sdk"
)

var errHung = fmt.Errorf("a call has not returned after %s", plugincall.Timeout)

// A Watch follows the plugin of one name through all its versions. It is safe for concurrent use.
type Watch struct {
	*Log
	logger *slog.Logger

	mu      sync.Mutex
	counts  Counts
	current *version
}

// Counts are the totals since the broker started.
type Counts struct {
	Calls, Failures int64
	Busy            time.Duration
}

// A version is the health of one version, so that a late call to the old one can't mark the new.
type version struct {
	faults  map[string]error // by contract and topic, until such a call succeeds
	running int
	active  time.Time
}

// maxFaults bounds the topics whose failure is remembered.
const maxFaults = 100

// New returns a watch whose log is also written to broker.
func New(name string, broker *slog.Logger, now func() time.Time) *Watch {
	log := newLog(broker.With("plugin", name), now)
	return &Watch{Log: log, logger: slog.New(handler{log: log}), current: &version{}}
}

// Status returns the counts, and why the plugin is unhealthy or nil.
func (w *Watch) Status() (Counts, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch v := w.current; {
	case v.running > 0 && time.Since(v.active) > plugincall.Timeout:
		return w.counts, errHung
	case len(v.faults) > 0:
		return w.counts, v.faults[slices.Min(slices.Collect(maps.Keys(v.faults)))]
	}
	return w.counts, nil
}

// Forget drops the failures on topics that no longer use the plugin, since no call would clear them.
func (w *Watch) Forget(unused func(topic string) bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	maps.DeleteFunc(w.current.faults, func(_ string, err error) bool {
		f, _ := errors.AsType[fault](err)
		return unused(f.topic)
	})
}

// A fault is a failed call. Its topic is empty if the call was not about one.
type fault struct {
	error
	topic string
}

func (f fault) Unwrap() error { return f.error }

// call gives f the plugin's logger, turns its panic into an error, and records how it fared.
func (w *Watch) call(ctx context.Context, v *version, contract, topic string, f func(context.Context) error) (err error) {
	began := time.Now()
	w.mu.Lock()
	if v.running++; v.running == 1 {
		v.active = began
	}
	w.mu.Unlock()
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
		deadline, bounded := ctx.Deadline()
		late := bounded && !time.Now().Before(deadline)
		if late && (err == nil || errors.Is(err, context.Canceled)) {
			err = errors.New("it did not answer by its deadline")
		}
		// A call that its caller gave up, as at a stop, says nothing of the plugin.
		if w.record(v, contract, topic, began, err, ctx.Err() != nil && !late) {
			w.add(slog.LevelError, fmt.Sprintf("%s failed: %s", contract, err))
		}
	}()
	return f(sdk.WithLogger(ctx, w.logger))
}

// record reports whether the call began a run of failures.
func (w *Watch) record(v *version, contract, topic string, began time.Time, err error, cancelled bool) (news bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	v.running, v.active = v.running-1, time.Now()
	w.counts.Calls++
	w.counts.Busy += v.active.Sub(began)
	if cancelled || err == nil && len(v.faults) == 0 {
		return false
	}
	if err == nil {
		delete(v.faults, contract+" "+topic)
		return false
	}
	return w.fail(v, contract, topic, err)
}

// fail is the part of record that is for a failure, and needs the lock.
func (w *Watch) fail(v *version, contract, topic string, err error) (news bool) {
	subject := contract + " " + topic
	w.counts.Failures++
	_, known := v.faults[subject]
	if known || len(v.faults) < maxFaults {
		v.faults[subject] = fault{err, topic}
	}
	return !known
}
