package storage_test

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/vfs"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type offset = storage.Offset

const (
	everything = offset(1 << 62)
	logDir     = "/data/orders-0"
)

var (
	orders   = storage.TopicPartition{Topic: "orders"}
	ordersID = storage.TopicID{1, 2, 3}
	// small rolls after a few batches, and indexes some of them.
	small = storage.LogConfig{SegmentBytes: 2000, IndexIntervalBytes: 300}
	large = storage.LogConfig{IndexIntervalBytes: 300}
)

// fixture is a store with the log orders-0, on a disk in memory.
type fixture struct {
	*storage.Log
	t      testing.TB
	disk   *faultfs.Disk
	store  *storage.Store
	config storage.LogConfig
	logged *testlog.Buffer
}

func openStore(t testing.TB, options storage.Options) *storage.Store {
	t.Helper()
	if options.Dirs == nil {
		options.Dirs = []string{"/data"}
	}
	options.IndexCacheBytes = 64 << 10
	store, err := storage.Open(options)
	check(t, err)
	t.Cleanup(func() { _ = store.Close() }) // The test may have broken its disk.
	return store
}

func newFixture(t testing.TB, config storage.LogConfig) *fixture {
	t.Helper()
	return openFixture(t, faultfs.NewDisk(1), config)
}

func openFixture(t testing.TB, disk *faultfs.Disk, config storage.LogConfig) *fixture {
	t.Helper()
	f := &fixture{t: t, disk: disk, config: config, logged: new(testlog.Buffer)}
	f.store = openStore(t, storage.Options{FS: disk, Defaults: config, Logger: slog.New(slog.NewTextHandler(f.logged, nil))})
	if f.Log = f.store.Log(orders); f.Log == nil {
		f.Log = must(f.store.Create(orders, ordersID, config))
		check(t, f.store.SyncDirs())
	}
	return f
}

func (f *fixture) on(disk *faultfs.Disk) *fixture {
	f.t.Helper()
	return openFixture(f.t, disk, f.config)
}

func (f *fixture) restarted() *fixture {
	f.t.Helper()
	check(f.t, f.store.Close())
	return f.on(f.disk.AfterWorstPowerLoss())
}

func (f *fixture) killed() *fixture {
	f.t.Helper()
	return f.on(f.disk.AfterKill())
}

// restarts are the ways in which a log with everything synced can come back.
var restarts = map[string]func(*fixture) *fixture{
	"clean": (*fixture).restarted,
	"kill":  (*fixture).killed,
	"power loss": func(f *fixture) *fixture {
		check(f.t, f.Sync())
		return f.on(f.disk.AfterWorstPowerLoss())
	},
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func wantError(t testing.TB, err, target error) {
	t.Helper()
	if !errors.Is(err, target) {
		t.Fatalf("got error %v, want %v", err, target)
	}
}

func want[T comparable](t testing.TB, what string, got, wanted T) {
	t.Helper()
	if got != wanted {
		t.Fatalf("%s is %+v, want %+v", what, got, wanted)
	}
}

func wantAll[T comparable](t testing.TB, what string, got []T, wanted ...T) {
	t.Helper()
	if !slices.Equal(got, wanted) {
		t.Fatalf("%s are %+v, want %+v", what, got, wanted)
	}
}

func records(count int, timestamp int64) []batch.Record {
	list := make([]batch.Record, count)
	for i := range list {
		list[i] = batch.Record{Timestamp: timestamp + int64(i), Key: []byte("key"), Value: bytes.Repeat([]byte("v"), 60)}
	}
	return list
}

func plain(count int, timestamp int64) batch.View {
	return batch.Build(batch.BuildOptions{}, records(count, timestamp)...)
}

func at(base offset, b batch.View) batch.View {
	b.Stamp(int64(base), 0)
	return b
}

func (f *fixture) add(b batch.View) storage.Appended {
	f.t.Helper()
	appended, err := f.Append(b, max(f.LatestEpoch(), 0))
	check(f.t, err)
	return appended
}

// fill appends batches of two records, each stamped with ten times its offset, and moves the watermark to the end.
func (f *fixture) fill(batches int) *fixture {
	f.t.Helper()
	for range batches {
		f.add(plain(2, 10*int64(f.Offsets().End)))
	}
	f.SetHighWatermark(everything)
	return f
}

// split returns the whole batches in data, and fails if any is corrupt.
func split(t testing.TB, data []byte) (batches []batch.View) {
	t.Helper()
	for len(data) > 0 {
		b, rest, err := batch.Next(data)
		if errors.Is(err, batch.ErrTruncated) {
			break
		}
		check(t, errors.Join(err, b.Verify()))
		batches, data = append(batches, b), rest
	}
	return batches
}

func read(l *storage.Log, from, below offset, maxBytes int) ([]byte, error) {
	region, err := l.Read(from, below, maxBytes, true)
	if err != nil {
		return nil, err
	}
	defer region.Release()
	return region.Bytes()
}

// consume reads as a consumer does, until it has caught up or gets an error.
func (f *fixture) consume(from offset) (batches []batch.View, err error) {
	f.t.Helper()
	for {
		data, err := read(f.Log, from, everything, 700)
		if len(data) == 0 {
			return batches, err
		}
		batches = append(batches, split(f.t, data)...)
		from = offset(batches[len(batches)-1].LastOffset() + 1)
	}
}

func bases(batches []batch.View) (list []offset) {
	for _, b := range batches {
		list = append(list, offset(b.BaseOffset()))
	}
	return list
}

// evens returns the base offsets of the batches that fill has put in a range.
func evens(from, below offset) (list []offset) {
	for ; from < below; from += 2 {
		list = append(list, from)
	}
	return list
}

func (f *fixture) wantBatches(from offset, wanted ...offset) {
	f.t.Helper()
	batches, err := f.consume(from)
	check(f.t, err)
	wantAll(f.t, "the batches", bases(batches), wanted...)
}

func (f *fixture) segmentBases() (list []offset) {
	for _, seg := range f.Segments() {
		list = append(list, seg.Base)
	}
	return list
}

func file(base offset, suffix string) string { return fmt.Sprintf("%s/%020d%s", logDir, base, suffix) }

func names(t testing.TB, disk vfs.FS, dir, part string) (list []string) {
	t.Helper()
	for _, entry := range must(disk.ReadDir(dir)) {
		if strings.Contains(entry.Name(), part) {
			list = append(list, entry.Name())
		}
	}
	return list
}

// edit changes a file in place.
func edit(t testing.TB, disk vfs.FS, path string, change func([]byte) []byte) {
	t.Helper()
	data := change(must(vfs.ReadFile(disk, path)))
	f := must(disk.OpenFile(path, os.O_RDWR))
	_, err := f.WriteAt(data, 0)
	check(t, errors.Join(err, f.Truncate(int64(len(data))), f.Sync(), f.Close()))
}

func flip(t testing.TB, disk vfs.FS, path string, position int, bits byte) {
	t.Helper()
	edit(t, disk, path, func(data []byte) []byte {
		data[position] ^= bits
		return data
	})
}
