package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"syscall"
	"time"
)

// A trial is one contender's turn at one suite.
type trial struct {
	plan
	contender
	*cluster
	dir      string
	scenario string // The one that runs.
	results  *table
	topics   int // How many it has created.
}

// run stops at the first scenario that fails, since the brokers may then be in any state.
func (t *trial) run(ctx context.Context, parent string, size int, scenarios []scenario) (err error) {
	if t.dir, err = os.MkdirTemp(parent, t.name); err != nil {
		return err
	}
	defer syscall.Sync()
	defer os.RemoveAll(t.dir)
	t.cluster = &cluster{}
	if size > 0 {
		if t.cluster, err = t.prepare(ctx, t.dir, size); err != nil {
			return err
		}
		defer t.kill()
		scenarios = append([]scenario{{name: "starting the brokers", run: func(ctx context.Context, t *trial) error { return t.start(ctx) }}}, scenarios...)
	}
	for _, s := range scenarios {
		t.scenario = s.name
		log.Printf("%s: %s", t.name, s.name)
		limit := t.patience(s)
		bounded, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no end after %s", limit))
		err := s.run(bounded, t)
		cancel()
		if err != nil && ctx.Err() == nil {
			log.Printf("%s: %s failed: %v%s", t.name, s.name, err, t.logTails())
		}
		if err != nil {
			return fmt.Errorf("%s: %s: %w", t.name, s.name, err)
		}
	}
	return nil
}

// patience is the time after which a scenario counts as hung.
func (t *trial) patience(s scenario) time.Duration {
	if s.large {
		return time.Hour
	}
	return 10*time.Minute + 6*t.maxWarmUp + 4*time.Duration(t.rounds)*t.roundTime
}

// fewRounds is the number of rounds for a scenario that starts a broker in each.
func (t *trial) fewRounds() int { return min(t.rounds, 3) }

func (t *trial) record(m measure, value float64) {
	log.Printf("%s:   %s: %s %s", t.name, m.work, figure(value), m.unit)
	t.results.add(m, t.name, value)
}

func (t *trial) recordTime(work, until string, b bar, d time.Duration) {
	t.record(measure{work: work, unit: "ms " + until, bar: b}, d.Seconds()*1000)
}
