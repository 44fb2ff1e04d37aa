package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"syscall"
	"time"
)

// start times a lone broker from exec to its first answer to Metadata, and weighs it once it has been idle for a round.
// Formatting Kafka's folder is not counted.
func start(ctx context.Context, t *trial) error {
	for i := range t.fewRounds() {
		if err := startTwice(ctx, t, filepath.Join(t.dir, fmt.Sprint(i))); err != nil {
			return err
		}
	}
	return nil
}

func startTwice(ctx context.Context, t *trial, dir string) error {
	c, err := t.prepare(ctx, dir, 1)
	if err != nil {
		return err
	}
	defer c.kill()
	t.cluster = c
	broker := c.brokers[0]
	timeStart := func(work string) error {
		syscall.Sync()
		began := time.Now()
		if err := broker.Start(ctx); err != nil {
			return err
		}
		t.recordTime(work, "until ready", bar{below: 100, timesBetter: 50}, time.Since(began))
		return nil
	}
	if err := timeStart("Start in a new folder"); err != nil {
		return err
	}
	if err := broker.Stop(ctx); err != nil {
		return err
	}
	if err := timeStart("Start again"); err != nil {
		return err
	}
	if err := pause(ctx, t.roundTime); err != nil {
		return err
	}
	return errors.Join(t.recordMemory("Idle", bar{below: 40, timesBetter: 10}, residentBytes), t.recordMemory("Idle, without the program's files", bar{}, ownBytes))
}

// peakMemory is the most that the broker has held during the scenarios before it.
func peakMemory(_ context.Context, t *trial) error {
	return t.recordMemory("Peak under the loads above", times(10), peakResidentBytes)
}

func (t *trial) recordMemory(work string, b bar, weigh func(pid int) (int64, error)) error {
	bytes, err := weigh(t.brokers[0].PID())
	switch {
	case errors.Is(err, errors.ErrUnsupported):
		if note := fmt.Sprintf("This system can't measure %q.", work); !slices.Contains(t.results.notes, note) {
			t.results.notes = append(t.results.notes, note)
		}
		return nil
	case err == nil:
		t.record(measure{work: work, unit: "MiB resident", bar: b}, float64(bytes)/(1<<20))
	}
	return err
}
