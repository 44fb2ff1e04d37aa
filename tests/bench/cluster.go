package main

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/process"
)

// A cluster is a contender's running brokers, one or several.
type cluster struct {
	brokers   []*process.Broker // Broker i has id i+1.
	zooKeeper *process.Server   // Nil if it needs none.
	secured   *secured          // Nil unless records go over TLS.
}

// start returns once every broker knows all the others.
func (c *cluster) start(ctx context.Context) error {
	if c.zooKeeper != nil {
		if err := c.zooKeeper.Start(ctx); err != nil {
			return err
		}
	}
	for _, b := range c.brokers {
		if err := b.Launch(); err != nil {
			return err
		}
	}
	for _, b := range c.brokers {
		if err := b.AwaitReady(ctx); err != nil {
			return err
		}
	}
	return c.onEach(ctx, func(b *process.Broker) error {
		metadata, err := describe(ctx, b.Addr)
		if err == nil && len(metadata.Brokers) != len(c.brokers) {
			return fmt.Errorf("%s knows %d brokers", b.Name, len(metadata.Brokers))
		}
		return err
	})
}

func (c *cluster) kill() {
	for _, b := range c.brokers {
		b.Kill()
	}
	if c.zooKeeper != nil {
		c.zooKeeper.Kill()
	}
}

func (c *cluster) broker(id int32) *process.Broker { return c.brokers[id-1] }

// next is the id of another broker, if there is one.
func (c *cluster) next(id int32) int32 { return id%int32(len(c.brokers)) + 1 }

// anyAddr is the address of a running broker.
func (c *cluster) anyAddr() string {
	for _, b := range c.brokers {
		if b.Running() {
			return b.Addr
		}
	}
	return c.brokers[0].Addr
}

// onEach waits until check passes for every broker.
func (c *cluster) onEach(ctx context.Context, check func(*process.Broker) error) error {
	for _, b := range c.brokers {
		if err := eventually(ctx, func() error { return check(b) }); err != nil {
			return err
		}
	}
	return nil
}

// cpu is the user and system time that the brokers have used so far.
func (c *cluster) cpu() (total time.Duration, err error) {
	for _, b := range c.brokers {
		used, err := cpuTime(b.PID())
		if err != nil {
			return 0, fmt.Errorf("read the CPU time of %s: %w", b.Name, err)
		}
		total += used
	}
	return total, nil
}

// compiled is the CPU time that the brokers' JIT compilers have used so far.
func (c *cluster) compiled() (total time.Duration) {
	for _, b := range c.brokers {
		total += compilerTime(b.PID())
	}
	return total
}

func (c *cluster) logTails() string {
	var tails strings.Builder
	for _, b := range c.brokers {
		fmt.Fprintf(&tails, "\n--- %s\n%s", b.Name, b.LogTail())
	}
	return tails.String()
}

// eventually calls try until it passes. Its pauses add 5 ms or a twentieth of the wait at most, so it can time a change.
func eventually(ctx context.Context, try func() error) error {
	for began := time.Now(); ; {
		err := try()
		if err == nil {
			return nil
		}
		if cause := pause(ctx, min(max(time.Since(began)/20, 5*time.Millisecond), 200*time.Millisecond)); cause != nil {
			return fmt.Errorf("%w (last try: %w)", cause, err)
		}
	}
}

func pause(ctx context.Context, d time.Duration) error {
	select {
	case <-time.After(d):
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}
