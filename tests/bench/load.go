package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"
)

// A load runs one round: it sets up, keeps the brokers busy, checks what they did, and cleans up.
type load func(context.Context, *trial) (round, error)

// A round is what the busy part of a load did, and what that took.
type round struct {
	requests     int64
	unit         string // What requests counts, if not requests.
	bytes        int64  // Of record batches; 0 if the load is judged by its requests.
	elapsed, cpu time.Duration
	compiling    time.Duration   // The part of cpu that went to JIT compilers.
	delays       []time.Duration // Of each request, if the load is judged by them.
}

// oneWay measures a load on the brokers as they are set.
func oneWay(work string, l load, g goals) step {
	return func(ctx context.Context, t *trial) error {
		return t.repeat(ctx, l, func(r round) { t.recordRound(work, g, r) })
	}
}

// threeWays measures a load on a lone broker that doesn't sync before each acknowledgement, and on one that does. One of the
// two is its default, so those rounds fill the third row too.
func threeWays(work string, l load, unsynced, synced goals) step {
	way := func(name string, syncs bool, g goals) step {
		return syncing(syncs, func(ctx context.Context, t *trial) error {
			return t.repeat(ctx, l, func(r round) {
				t.recordRound(work+": "+name, g, r)
				if syncs == t.syncsByDefault {
					t.recordRound(work+": defaults", goals{}, r)
				}
			})
		})
	}
	return func(ctx context.Context, t *trial) error {
		if err := way("neither syncs", false, unsynced)(ctx, t); err != nil {
			return err
		}
		return way("both sync", true, synced)(ctx, t)
	}
}

// syncing runs a step on a lone broker that syncs before each acknowledgement, or doesn't, and then restores its default.
func syncing(syncs bool, run step) step {
	return func(ctx context.Context, t *trial) error {
		values := map[bool]string{true: t.syncOn, false: t.syncOff}
		if err := t.setForAllBrokers(ctx, t.syncKey, values[syncs]); err != nil {
			return err
		}
		if err := run(ctx, t); err != nil {
			return err
		}
		return t.setForAllBrokers(ctx, t.syncKey, values[t.syncsByDefault])
	}
}

// repeat warms the brokers with a load, and then hands its rounds to record.
func (t *trial) repeat(ctx context.Context, l load, record func(round)) error {
	if !t.quick {
		if err := t.warm(ctx, l); err != nil {
			return err
		}
	}
	for range t.rounds {
		r, err := l(ctx, t)
		if err != nil {
			return err
		}
		record(r)
	}
	return nil
}

// warm runs one round. On a JVM it goes on until a round is no longer the fastest by 5%, and the JIT compilers take under
// a tenth of the CPU. The first test alone would pass too soon: while they work, the speed is level but low.
func (t *trial) warm(ctx context.Context, l load) error {
	var best float64
	for began := time.Now(); time.Since(began) < t.warmUpLimit(); {
		r, err := l(ctx, t)
		if err != nil || !t.onJVM {
			return err
		}
		rate, compiling := float64(r.requests)/r.elapsed.Seconds(), r.compiling.Seconds()/r.cpu.Seconds()
		log.Printf("%s:   warming up: %s requests/s, %.0f%% of the CPU compiles", t.name, figure(rate), 100*compiling)
		if rate < 1.05*best && compiling < 0.1 {
			return nil
		}
		best = max(best, rate)
	}
	t.results.notes = append(t.results.notes, fmt.Sprintf("%s was not yet warm after %s of `%s`, so it can do better there.", t.name, t.warmUpLimit(), t.scenario))
	return nil
}

// warmUpLimit grows with the brokers, since each JVM compiles for itself on the same cores.
func (t *trial) warmUpLimit() time.Duration { return t.maxWarmUp * time.Duration(len(t.brokers)) }

func (t *trial) recordRound(work string, g goals, r round) {
	speed, cost := measure{work: work, moreIsBetter: true, bar: g.speed}, measure{work: work, bar: g.cpu}
	if r.bytes > 0 {
		speed.unit, cost.unit = "MB/s", "CPU s/GiB"
		t.record(speed, float64(r.bytes)/1e6/r.elapsed.Seconds())
		t.record(cost, r.cpu.Seconds()/(float64(r.bytes)/(1<<30)))
		return
	}
	unit := cmp.Or(r.unit, "request")
	speed.unit, cost.unit = unit+"s/s", "CPU µs/"+unit
	t.record(speed, float64(r.requests)/r.elapsed.Seconds())
	t.record(cost, r.cpu.Seconds()*1e6/float64(r.requests))
}

// A client keeps one connection busy for as long as more says so, and returns once all its requests are answered.
type client func(more func() bool) error

// drive times the clients. It stops them after the length of a round, or once they have sent maxRequests between them.
func (t *trial) drive(clients []client, maxRequests int64) (round, error) {
	var sent atomic.Int64
	var over atomic.Bool
	more := func() bool { return !over.Load() && sent.Add(1) <= maxRequests }

	r, err := t.timed(func() error {
		defer time.AfterFunc(t.roundTime, func() { over.Store(true) }).Stop()
		var group errgroup.Group
		for _, c := range clients {
			group.Go(func() error { return c(more) })
		}
		return group.Wait()
	})
	if r.requests = min(sent.Load(), maxRequests); r.requests == 0 && err == nil {
		err = errors.New("the round was over before its first request: raise -time")
	}
	return r, err
}

// timed returns how long work took, and what the brokers spent meanwhile.
func (c *cluster) timed(work func() error) (round, error) {
	compiledBefore := c.compiled()
	cpuBefore, errBefore := c.cpu()
	began := time.Now()
	err := work()
	elapsed := time.Since(began)
	cpuAfter, errAfter := c.cpu()
	return round{elapsed: elapsed, cpu: cpuAfter - cpuBefore, compiling: c.compiled() - compiledBefore}, errors.Join(err, errBefore, errAfter)
}
