package main

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// readOldData has one consumer read a partition that is not in the page cache, while producers write to another topic.
func readOldData(past, present producers) step {
	const work = "Read from the disk while others write"
	past.connections, past.partitions = 1, 1
	return func(ctx context.Context, t *trial) error {
		old, _, err := past.fill(ctx, t, maxRoundBytes)
		if err != nil {
			return err
		}
		var read int64
		err = t.repeat(ctx, func(ctx context.Context, t *trial) (r round, err error) {
			r, read, err = present.besideReader(ctx, t, old)
			return r, err
		}, func(r round) {
			t.record(measure{work: work, unit: "MB/s read", moreIsBetter: true}, float64(read)/1e6/r.elapsed.Seconds())
			t.record(measure{work: work, unit: "MB/s written", moreIsBetter: true}, float64(r.bytes)/1e6/r.elapsed.Seconds())
		})
		if errors.Is(err, errors.ErrUnsupported) {
			t.results.notes, err = append(t.results.notes, "This system can't drop a file from its page cache, so `consume-old` did not run."), nil
		}
		return errors.Join(err, old.remove(ctx))
	}
}

// besideReader ends its round early if the reader reaches the end.
func (p producers) besideReader(ctx context.Context, t *trial, old *filledTopic) (_ round, read int64, _ error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	if err := old.uncache(); err != nil {
		return round{}, 0, err
	}
	tp, writers, err := p.connect(ctx, t)
	if err != nil {
		return round{}, 0, err
	}
	reader, err := old.newReader(ctx, 0, fixture.BatchHeaderBytes)
	if err != nil {
		return round{}, 0, err
	}
	reading, done := context.WithCancel(ctx)
	defer done()
	clients := []client{func(more func() bool) error {
		defer done()
		return reader.loop(func() bool { return reader.offset < reader.end && more() })
	}}
	for _, write := range writers {
		clients = append(clients, func(more func() bool) error {
			return write(func() bool { return reading.Err() == nil && more() })
		})
	}
	r, err := t.drive(clients, int64(maxRoundBytes/len(tp.batch)))
	if err != nil {
		return r, 0, err
	}
	for i := range tp.acked {
		r.bytes += tp.acked[i].Load() * int64(len(tp.batch))
	}
	return r, reader.bytes, errors.Join(tp.verify(ctx), tp.remove(ctx))
}

func (tp *topic) uncache() error {
	syscall.Sync()
	for _, name := range tp.logFiles() {
		file, err := os.Open(name)
		if err != nil {
			return err
		}
		if err := errors.Join(uncache(file), file.Close()); err != nil {
			return err
		}
	}
	return nil
}
