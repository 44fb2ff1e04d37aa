package main

import (
	"context"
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
	broker := c.brokers[0]
	timeStart := func(work string) error {
		syscall.Sync()
		began := time.Now()
		if err := broker.Start(ctx); err != nil {
			return err
		}
		t.recordTime(work, "until ready", under(100), time.Since(began))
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
	resident, err := residentBytes(broker.PID())
	if err != nil {
		return err
	}
	t.record(measure{work: "Idle", unit: "MiB resident", bar: under(40)}, float64(resident)/(1<<20))
	return nil
}
