package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

// loseBrokers kills and stops the controller and another broker, each of which leads a third of the partitions. After each
// loss it brings the broker back, and checks that no partition has lost an acknowledged offset.
func loseBrokers(partitions int, failover bar) step {
	return func(ctx context.Context, t *trial) error {
		tp, err := t.createTopic(ctx, partitions)
		if err != nil {
			return err
		}
		w := newSweeper(tp)
		for range t.fewRounds() {
			for _, l := range []loss{
				{what: "kill -9 of the controller", crash: true, controller: true, bar: failover},
				{what: "kill -9 of another broker", crash: true, bar: failover},
				{what: "SIGTERM to the controller", controller: true, bar: under(2000)},
				{what: "SIGTERM to another broker", bar: under(2000)},
			} {
				if err := l.run(ctx, t, w); err != nil {
					return fmt.Errorf("%s: %w", l.what, err)
				}
			}
		}
		return tp.remove(ctx)
	}
}

// A loss is one way to lose a broker.
type loss struct {
	what              string
	crash, controller bool
	bar               bar
}

func (l loss) run(ctx context.Context, t *trial, w *sweeper) error {
	// The last loss leaves no writeback to this one, but every log has a record that isn't synced.
	syscall.Sync()
	if err := w.writeToAll(ctx); err != nil {
		return err
	}
	id, err := t.findController(ctx)
	if err != nil {
		return err
	}
	if !l.controller {
		id = t.next(id)
	}
	victim, work := t.broker(id), fmt.Sprintf("%s, %s partitions", l.what, withCommas(float64(w.partitions)))

	began := time.Now()
	if l.crash {
		victim.Kill()
	} else {
		if err := victim.Stop(ctx); err != nil {
			return err
		}
		t.recordTime(work, "until it exits", l.bar, time.Since(began))
	}
	if err := w.writeToAll(ctx); err != nil {
		return err
	}
	if l.crash {
		t.recordTime(work, "until all take a write", l.bar, time.Since(began))
	}

	if err := victim.Start(ctx); err != nil {
		return err
	}
	if err := w.settle(ctx); err != nil {
		return err
	}
	return w.verify(ctx)
}

func (t *trial) findController(ctx context.Context) (id int32, err error) {
	err = eventually(ctx, func() error {
		if id, err = t.controller(ctx, t.anyAddr()); err == nil && id < 1 {
			return errors.New("there is no controller")
		}
		return err
	})
	return id, err
}

// A sweeper writes to every partition of a topic, and follows their leaders as a producer does.
type sweeper struct {
	*topic
	batch  []byte
	floors []int64 // By partition, the offset after the last acknowledged record.
}

func newSweeper(tp *topic) *sweeper {
	return &sweeper{topic: tp, batch: newBatch(1, 100), floors: make([]int64, tp.partitions)}
}

// writeToAll returns once every partition has acknowledged one more record, with acks=all.
func (w *sweeper) writeToAll(ctx context.Context) error {
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	before := slices.Clone(w.floors)
	return eventually(ctx, func() error {
		partitions, _, err := w.describe(ctx, w.anyAddr())
		if err != nil {
			return err
		}
		byLeader := map[int32][]int32{}
		for _, p := range partitions {
			if p.Leader > 0 && w.floors[p.Partition] == before[p.Partition] {
				byLeader[p.Leader] = append(byLeader[p.Leader], p.Partition)
			}
		}
		var writes sync.WaitGroup
		for leader, led := range byLeader {
			writes.Go(func() {
				if err := w.write(ctx, leader, led); err != nil {
					fail(err)
				}
			})
		}
		writes.Wait()
		for p := range before {
			if w.floors[p] == before[p] {
				return fmt.Errorf("%s-%d takes no write", w.name, p)
			}
		}
		return nil
	})
}

// write raises the floors of the partitions that acknowledge. It fails only on an answer that a producer would not retry.
func (w *sweeper) write(ctx context.Context, leader int32, partitions []int32) error {
	response, err := ask[*kmsg.ProduceResponse](ctx, w.broker(leader).Addr, w.produceRequest(acksAll, w.batch, partitions...))
	if err != nil {
		return nil //nolint:nilerr // Metadata still names the lost broker.
	}
	if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != len(partitions) {
		return wrongAnswer(response)
	}
	for _, p := range response.Topics[0].Partitions {
		switch err := kerr.ErrorForCode(p.ErrorCode); {
		case kerr.IsRetriable(err):
		case err != nil:
			return fmt.Errorf("write to %s-%d: %w", w.name, p.Partition, err)
		case p.BaseOffset < w.floors[p.Partition]:
			return fmt.Errorf("%s-%d acknowledged offset %d twice", w.name, p.Partition, p.BaseOffset)
		default:
			w.floors[p.Partition] = p.BaseOffset + 1
		}
	}
	return nil
}

func (w *sweeper) verify(ctx context.Context) error {
	ends, err := w.ends(ctx)
	if err != nil {
		return err
	}
	for p, end := range ends {
		if end < w.floors[p] {
			return fmt.Errorf("%s-%d ends at %d, but acknowledged offset %d", w.name, p, end, w.floors[p]-1)
		}
	}
	return nil
}
