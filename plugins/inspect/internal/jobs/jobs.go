// Package jobs runs one broker's part of previews and runs in the background, and keeps their results for a while.
package jobs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/plugins/internal/cleanup/report"
)

const (
	// A broker works on maxRunning jobs at once, and remembers maxKept, those included.
	maxRunning = 4
	maxKept    = 32
	// A preview that nobody has asked about for this long is stopped. A run goes on.
	abandonAfter = time.Minute
	// pollWait is how long a question waits for the job's end.
	pollWait = time.Second
)

var (
	errBusy      = fmt.Errorf("the broker is busy with %d previews and runs: try again when one has ended", maxRunning)
	errAbandoned = fmt.Errorf("the preview was stopped, since nobody asked about it for %s", abandonAfter)
	errStopping  = errors.New("the broker is stopping")
)

// A Table holds a broker's jobs. The zero value is ready.
type Table struct {
	mu      sync.Mutex
	jobs    []*job // Oldest first.
	running int
	closed  bool
	work    sync.WaitGroup
}

type job struct {
	id    string
	order facts.Order
	stop  context.CancelCauseFunc
	idle  *time.Timer // Nil for a run.
	done  chan struct{}
	// Table.mu guards these.
	results map[int32]report.Result
	err     error
}

// A State is how far one broker has come with a job.
type State struct {
	Known   bool `json:"known"`
	Preview bool `json:"preview"`
	Done    bool `json:"done"`
	// Error is why the job ended early.
	Error string `json:"error,omitempty"`
	// Results are by partition, and have no place yet.
	Results map[int32]report.Result `json:"results"`
}

// Start begins a job. One that the broker has no room for is done at once, with an error.
func (t *Table) Start(engine facts.Engine, id string, order facts.Order) {
	ctx, stop := context.WithCancelCause(context.Background())
	j := &job{id: id, order: order, stop: stop, done: make(chan struct{}), results: map[int32]report.Result{}}
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.jobs = append(t.jobs, j); len(t.jobs) > maxKept {
		oldest := slices.IndexFunc(t.jobs, (*job).ended)
		t.jobs = slices.Delete(t.jobs, oldest, oldest+1)
	}
	switch {
	case t.closed:
		j.end(errStopping)
		return
	case t.running == maxRunning:
		j.end(errBusy)
		return
	case order.Pretend != nil:
		j.idle = time.AfterFunc(abandonAfter, func() { stop(errAbandoned) })
	}
	t.running++
	t.work.Go(func() {
		engine.Clean(ctx, order, func(o facts.Outcome) { t.note(j, o) })
		t.mu.Lock()
		defer t.mu.Unlock()
		t.running--
		j.end(context.Cause(ctx))
	})
}

func (j *job) end(err error) {
	j.err = err
	j.stop(nil)
	close(j.done)
}

func (j *job) ended() bool {
	select {
	case <-j.done:
		return true
	default:
		return false
	}
}

func (t *Table) note(j *job, o facts.Outcome) {
	result := report.Result{Done: true, BytesBefore: o.BytesBefore, Passes: o.Passes}
	if o.Err != nil {
		result.Error = o.Err.Error()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	j.results[o.Partition] = result
}

// Poll returns the state of a topic's job, after a moment's wait for its end.
func (t *Table) Poll(ctx context.Context, engine facts.Engine, id, topic string) State {
	j := t.find(id, topic)
	if j == nil {
		return State{}
	}
	if j.idle != nil {
		j.idle.Reset(abandonAfter)
	}
	select {
	case <-j.done:
	case <-ctx.Done():
	case <-time.After(pollWait):
	}
	running := engine.Progress(topic)
	t.mu.Lock()
	defer t.mu.Unlock()
	state := State{Known: true, Preview: j.order.Pretend != nil, Done: j.ended(), Results: maps.Clone(j.results)}
	if j.err != nil {
		state.Error = j.err.Error()
	}
	for partition, progress := range running {
		if !state.Done && !state.Results[partition].Done {
			state.Results[partition] = report.Result{Running: &progress}
		}
	}
	return state
}

func (t *Table) find(id, topic string) *job {
	t.mu.Lock()
	defer t.mu.Unlock()
	if i := slices.IndexFunc(t.jobs, func(j *job) bool { return j.id == id && j.order.Topic == topic }); i >= 0 {
		return t.jobs[i]
	}
	return nil
}

// Run stops all jobs when ctx ends, and waits for them.
func (t *Table) Run(ctx context.Context) error {
	<-ctx.Done()
	t.mu.Lock()
	t.closed = true
	for _, j := range t.jobs {
		j.stop(errStopping)
	}
	t.mu.Unlock()
	t.work.Wait()
	return nil
}
