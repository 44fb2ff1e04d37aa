package storage_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/klamm/klamm/storage"
)

var kafkaDefaults = storage.LogConfig{IndexIntervalBytes: 4096}

func BenchmarkAppend(b *testing.B) {
	for _, count := range []int{1, 230, 14_000} {
		payload := plain(count, 0)
		b.Run(fmt.Sprint(len(payload), " bytes"), func(b *testing.B) {
			l := must(openStore(b, storage.Options{Dirs: []string{b.TempDir()}}).Create(orders, ordersID, kafkaDefaults))
			b.SetBytes(int64(len(payload)))
			b.ReportAllocs()
			for b.Loop() {
				must(l.Append(payload, 0))
			}
		})
	}
}

func BenchmarkRead(b *testing.B) {
	l := must(openStore(b, storage.Options{Dirs: []string{b.TempDir()}}).Create(orders, ordersID, kafkaDefaults))
	for payload := plain(10, 0); l.Offsets().End < 500_000; {
		must(l.Append(payload, 0))
	}
	for name, from := range map[string]offset{"tail": 499_900, "history": 123_456} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(l.Read(from, 499_990, 1<<20, true)).Release()
			}
		})
	}
}

func BenchmarkTenThousandLogs(b *testing.B) {
	spent := map[string]time.Duration{}
	timed := func(name string, work func()) {
		began := time.Now()
		work()
		spent[name] += time.Since(began)
	}
	for b.Loop() {
		options := storage.Options{Dirs: []string{b.TempDir()}}
		store := openStore(b, options)
		timed("create", func() {
			for i := range 10_000 {
				must(must(store.Create(partition(i), ordersID, kafkaDefaults)).Append(plain(1, 0), 0))
			}
			check(b, store.SyncDirs())
		})
		timed("close", func() { check(b, store.Close()) })
		timed("open", func() { store = openStore(b, options) })
		check(b, store.Close())
	}
	for name, total := range spent {
		b.ReportMetric(total.Seconds()/float64(b.N), name+"-s/op")
	}
}
