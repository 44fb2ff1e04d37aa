package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"syscall"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

func (t *trial) compactionJob() (records int, work string) {
	if t.quick {
		return 5_000_000 / 32, "Compact 32 MiB"
	}
	return 5_000_000, "Compact 1 GiB"
}

// compact times the broker's own cleaner on one segment: 5 million records of 500,000 keys. A first pass warms it.
func compact(ctx context.Context, t *trial) error {
	records, work := t.compactionJob()
	for i := range t.fewRounds() + 1 {
		r, err := t.compactOnce(ctx, records)
		if err != nil {
			return err
		}
		if i > 0 {
			t.recordTime(work, "for a pass", times(2), r.elapsed)
			t.recordTime(work, "of CPU", times(2), r.cpu)
		}
	}
	return nil
}

// compactOnce times a topic from the change of its cleanup.policy until its files have shrunk.
func (t *trial) compactOnce(ctx context.Context, records int) (round, error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	tp, err := t.createTopic(ctx, 1, fmt.Sprint("segment.bytes=", math.MaxInt32))
	if err != nil {
		return round{}, err
	}
	outdated, err := tp.fillWithVersions(ctx, records)
	if err != nil {
		return round{}, err
	}
	if err := errors.Join(tp.seal(ctx), t.setForAllBrokers(ctx, "log.cleaner.backoff.ms", "10")); err != nil {
		return round{}, err
	}
	syscall.Sync()
	_, full := tp.segments()
	r, err := t.timed(func() error {
		if err := tp.set(ctx, "cleanup.policy", "compact"); err != nil {
			return err
		}
		return eventually(ctx, func() error {
			if count, bytes := tp.segments(); count < 2 || bytes > full/2 {
				return fmt.Errorf("%s still has %d bytes", tp.name, bytes)
			}
			return nil
		})
	})
	if err != nil {
		return r, err
	}
	if left, err := tp.countBelow(ctx, int64(records/perBatch*perBatch)); err != nil || left != records/perBatch*perBatch-outdated {
		return r, errors.Join(err, fmt.Errorf("compaction left %d of %d records, of which %d were outdated", left, records, outdated))
	}
	return r, errors.Join(t.setForAllBrokers(ctx, "log.cleaner.backoff.ms", "15000"), tp.remove(ctx))
}

// seal starts a second segment in the topic's only partition, with keys that the first doesn't have.
func (tp *topic) seal(ctx context.Context) error {
	c, err := dial(ctx, tp.anyAddr())
	if err != nil {
		return err
	}
	if err := tp.set(ctx, "segment.ms", "1"); err != nil {
		return err
	}
	if err := eventually(ctx, func() error {
		if count, _ := tp.segments(); count > 1 {
			return nil
		}
		batch := fixture.BatchOf(1, 0, fixture.AppendRecord(nil, kmsg.Record{Key: []byte("seal"), Value: []byte{}}))
		return errors.Join(produceUntil(c, encode(tp.produceRequest(acksLeader, batch, 0)), nil), errors.New("no segment has begun"))
	}); err != nil {
		return err
	}
	return tp.set(ctx, "segment.ms", "604800000")
}

// segments counts the log files of a lone broker's topic, and their bytes.
func (tp *topic) segments() (count int, bytes int64) {
	for _, file := range tp.logFiles() {
		if info, err := os.Stat(file); err == nil {
			count, bytes = count+1, bytes+info.Size()
		}
	}
	return count, bytes
}

func (tp *topic) logFiles() []string {
	files, _ := filepath.Glob(filepath.Join(tp.brokers[0].DataDir, tp.name+"-*", "*.log"))
	return files
}

// countBelow reads the topic's only partition, and counts the records in the batches that begin below end.
func (tp *topic) countBelow(ctx context.Context, end int64) (records int, _ error) {
	c, err := dial(ctx, tp.anyAddr())
	if err != nil {
		return 0, err
	}
	for offset := int64(0); offset < end; {
		if _, err := c.Write(tp.fetchFrame(0, offset)); err != nil {
			return 0, err
		}
		answer, err := c.receiveFetched()
		if err != nil {
			return 0, err
		}
		from := offset
		var batch kmsg.RecordBatch
		for data := answer.RecordBatches; offset < end && batch.ReadFrom(data) == nil; data = data[12+batch.Length:] {
			records, offset = records+int(batch.NumRecords), batch.FirstOffset+int64(batch.LastOffsetDelta)+1
		}
		if offset <= from {
			return 0, fmt.Errorf("no batch at offset %d, with error code %d", from, answer.ErrorCode)
		}
	}
	return records, nil
}

const perBatch = 80

// fillWithVersions writes the same records each time, about ten to a key, in batches of 16 kB. It returns how many a later one outdates.
func (tp *topic) fillWithVersions(ctx context.Context, records int) (outdated int, _ error) {
	ctx, hangUp := context.WithCancel(ctx)
	defer hangUp()
	c, err := dial(ctx, tp.anyAddr())
	if err != nil {
		return 0, err
	}
	random, seen, value := rand.New(rand.NewPCG(1, 2)), make([]bool, records/10), make([]byte, 194)
	var encoded []byte
	for range records / perBatch {
		encoded = encoded[:0]
		for i := range int32(perBatch) {
			key := random.IntN(len(seen))
			if seen[key] {
				outdated++
			}
			seen[key] = true
			encoded = fixture.AppendRecord(encoded, kmsg.Record{OffsetDelta: i, Key: fmt.Appendf(nil, "key-%07d", key), Value: value})
		}
		frame := encode(tp.produceRequest(acksLeader, fixture.BatchOf(perBatch, 0, encoded), 0))
		if err := produceUntil(c, frame, nil); err != nil {
			return 0, err
		}
	}
	return outdated, nil
}
