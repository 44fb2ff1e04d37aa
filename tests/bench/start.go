package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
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
	return t.recordMemory("Idle", bar{below: 40, timesBetter: 10}, residentBytes)
}

// peakMemory is the most that the broker has held during the scenarios before it.
func peakMemory(_ context.Context, t *trial) error {
	err := t.recordMemory("Peak under the loads above", times(10), peakResidentBytes)
	if errors.Is(err, errors.ErrUnsupported) {
		t.results.notes = append(t.results.notes, "This system does not tell a process's peak memory.")
		return nil
	}
	return err
}

func (t *trial) recordMemory(work string, b bar, weigh func(pid int) (int64, error)) error {
	bytes, err := weigh(t.brokers[0].PID())
	if err == nil {
		t.record(measure{work: work, unit: "MiB resident", bar: b}, float64(bytes)/(1<<20))
	}
	return err
}
