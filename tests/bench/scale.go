package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// A job gives a broker n things to hold. If they outlast the broker, it returns a check that they are served.
type job func(ctx context.Context, t *trial, n int) (served func() error, _ error)

// scale runs a job on a new broker at one size, and at ten times that. Its costs are those beyond an empty broker's.
func scale(thing string, size int, add job) step {
	return func(ctx context.Context, t *trial) error {
		if t.quick {
			size /= 50
		}
		for _, n := range []int{size, 10 * size} {
			if err := t.runJob(ctx, thing, n, add); err != nil {
				return err
			}
		}
		return nil
	}
}

func (t *trial) runJob(ctx context.Context, thing string, n int, add job) error {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	dir, err := os.MkdirTemp(t.dir, thing)
	if err != nil {
		return err
	}
	defer syscall.Sync()
	defer os.RemoveAll(dir)
	if t.cluster, err = t.prepare(ctx, dir, 1); err != nil {
		return err
	}
	defer t.kill()
	broker := t.brokers[0]
	if err := broker.Configure(t.syncKey + "=" + t.syncOff); err != nil {
		return err
	}
	restart := func() error {
		broker.Kill()
		return broker.Start(ctx)
	}
	if err := errors.Join(broker.Start(ctx), restart()); err != nil { // A first start costs more than the one that is measured.
		return err
	}
	emptyCPU, emptyBytes, err := t.usage()
	if err != nil {
		return err
	}
	record := func(doing string) error {
		cpu, bytes, err := t.usage()
		work := fmt.Sprintf("%s %s %ss", doing, withCommas(float64(n)), thing)
		t.record(measure{work: work, unit: "CPU µs/" + thing}, (cpu-emptyCPU).Seconds()*1e6/float64(n))
		t.record(measure{work: work, unit: "KiB/" + thing}, float64(bytes-emptyBytes)/1024/float64(n))
		return err
	}

	served, err := add(ctx, t, n)
	if err != nil {
		return err
	}
	if err := record("Take"); err != nil || served == nil {
		return err
	}
	if err := restart(); err != nil {
		return err
	}
	if err := eventually(ctx, served); err != nil {
		return err
	}
	return record("Come back with")
}

// usage is a lone broker's CPU time so far, and its memory.
func (c *cluster) usage() (cpu time.Duration, bytes int64, err error) {
	if cpu, err = c.cpu(); err == nil {
		bytes, err = residentBytes(c.brokers[0].PID())
	}
	return cpu, bytes, err
}

func addPartitions(ctx context.Context, t *trial, n int) (func() error, error) {
	w, err := t.fillPartitions(ctx, n)
	return func() error { return w.verify(ctx) }, err
}

// addSegments writes records whose timestamps are further apart than segment.ms.
func addSegments(ctx context.Context, t *trial, n int) (func() error, error) {
	tp, err := t.createTopic(ctx, 1, "segment.ms=1")
	if err != nil {
		return nil, err
	}
	c, err := dial(ctx, t.anyAddr())
	record, first := fixture.AppendRecord(nil, kmsg.Record{Value: make([]byte, 100)}), time.Now().Add(-time.Hour).UnixMilli()
	for i := int64(0); i < int64(n) && err == nil; i++ {
		batch := fixture.Seal(kmsg.RecordBatch{
			Magic: 2, NumRecords: 1, FirstTimestamp: first + 2*i, MaxTimestamp: first + 2*i, ProducerID: -1, ProducerEpoch: -1, FirstSequence: -1, Records: record,
		})
		err = produceUntil(c, encode(tp.produceRequest(acksLeader, batch, 0)), nil)
	}
	if count, _ := tp.segments(); err == nil && count != n {
		err = fmt.Errorf("%d records made %d segments", n, count)
	}
	return func() error { return (&sweeper{topic: tp, floors: []int64{int64(n)}}).verify(ctx) }, err
}

func addGroups(ctx context.Context, t *trial, n int) (func() error, error) {
	tp, err := t.createTopic(ctx, 1)
	if err != nil {
		return nil, err
	}
	c, err := dial(ctx, t.anyAddr())
	groups := make([]*group, n)
	for i := 0; i < n && err == nil; i++ {
		g := &group{conn: c, name: fmt.Sprint("group-", i), topic: tp}
		if groups[i] = g; g.commit() != nil { // The offsets topic is not made or loaded yet.
			err = eventually(ctx, func() error { return g.connect(ctx) })
		}
	}
	return func() (err error) {
		c, err = dial(ctx, t.anyAddr())
		for i := 0; i < n && err == nil; i += n / 100 {
			groups[i].conn = c
			err = groups[i].verify()
		}
		return err
	}, err
}

// addKeys writes about ten records for each key, and has them compacted.
func addKeys(ctx context.Context, t *trial, n int) (func() error, error) {
	_, err := t.compactOnce(ctx, 10*n)
	return nil, err
}

// addConnections writes one record on each.
func addConnections(ctx context.Context, t *trial, n int) (func() error, error) {
	tp, clients, err := producers{records: 1, valueBytes: 100, connections: n, partitions: 1, inFlight: 1}.connect(ctx, t)
	if err != nil {
		return nil, err
	}
	for _, c := range clients {
		left := 1
		if err := c(func() bool { left--; return left >= 0 }); err != nil {
			return nil, err
		}
	}
	return nil, tp.verify(ctx)
}
