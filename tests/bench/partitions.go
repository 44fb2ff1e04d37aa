package main

import (
	"context"
	"syscall"
	"time"
)

const (
	// calmTime lets a broker finish what a burst of work has set off.
	calmTime = 5 * time.Second
	idleTime = 10 * time.Second
)

// holdPartitions measures a lone broker with many partitions, once. It leaves them there, so it is the last of its suite.
func holdPartitions(partitions int) step {
	return func(ctx context.Context, t *trial) error {
		syscall.Sync()
		began := time.Now()
		w, err := t.fillPartitions(ctx, partitions)
		if err != nil {
			return err
		}
		t.recordTime("Create 10,000 partitions", "until each has a record", times(8), time.Since(began))

		if err := pause(ctx, calmTime); err != nil {
			return err
		}
		idle, err := t.timed(func() error { return pause(ctx, idleTime) })
		if err != nil {
			return err
		}
		t.record(measure{work: "Idle with 10,000 partitions", unit: "% of a core", bar: times(20)}, 100*idle.cpu.Seconds()/idle.elapsed.Seconds())
		if err := t.recordMemory("Idle with 10,000 partitions", times(6), residentBytes); err != nil {
			return err
		}

		t.brokers[0].Kill()
		began = time.Now()
		if err := t.brokers[0].Start(ctx); err != nil {
			return err
		}
		if err := w.writeToAll(ctx); err != nil {
			return err
		}
		t.recordTime("kill -9 with 10,000 partitions", "until all take a write", times(20), time.Since(began))
		return w.verify(ctx)
	}
}

// fillPartitions makes a topic with one record in each partition.
func (t *trial) fillPartitions(ctx context.Context, partitions int) (*sweeper, error) {
	tp, err := t.createTopic(ctx, partitions)
	if err != nil {
		return nil, err
	}
	w := newSweeper(tp)
	return w, w.writeToAll(ctx)
}
