package cleanup_test

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"sync"
	"testing"
	"time"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/internal/cleanup"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// BenchmarkCompact times one pass over 1 GiB in real files: 5 million records of
// 500,000 keys, in batches of 16 kB. With -short it is a tenth of that.
func BenchmarkCompact(b *testing.B) {
	records := 5_000_000
	if testing.Short() {
		records /= 10
	}
	check := func(err error) {
		if err != nil {
			b.Fatal(err)
		}
	}
	live, err := config.NewLive(config.FromMap(map[string]string{"log.cleanup.policy": "compact"}), config.Options{Keys: cleanup.Keys, Plugins: policies})
	check(err)
	for range b.N {
		b.StopTimer()
		store, err := storage.Open(storage.Options{Dirs: []string{b.TempDir()}})
		check(err)
		log, err := store.Create(storage.TopicPartition{Topic: "t"}, storage.TopicID{1}, storage.LogConfig{SegmentBytes: 128 << 20, IndexIntervalBytes: 4096})
		check(err)
		random, some := rand.New(rand.NewPCG(1, 2)), make([]batch.Record, 80)
		for value := make([]byte, 194); log.Offsets().End < storage.Offset(records); {
			for i := range some {
				some[i] = batch.Record{Key: fmt.Appendf(some[i].Key[:0], "key-%07d", random.IntN(records/10)), Value: value}
			}
			_, err := log.Append(batch.Build(batch.BuildOptions{}, some...), 0)
			check(err)
		}
		check(log.Roll())
		check(log.Sync())
		log.SetHighWatermark(log.Offsets().End)
		before := log.Size()
		b.SetBytes(before)
		engine := cleanup.New(cleanup.Options{
			Config: live, Dirs: store.Dirs, Logger: slog.New(slog.DiscardHandler),
			Replicas: func(func(string) bool) []cleanup.Replica {
				return []cleanup.Replica{{Log: log, Leader: true, FullISR: true}}
			},
		})

		b.StartTimer()
		ctx, cancel := context.WithCancel(b.Context())
		var running sync.WaitGroup
		running.Go(func() { _ = engine.Run(ctx) })
		for tick := time.Tick(5 * time.Millisecond); log.CleanedBelow() < log.Offsets().End; {
			<-tick
		}
		b.StopTimer()
		cancel()
		running.Wait()
		if log.Size() > before/8 {
			b.Errorf("%d of %d bytes are left", log.Size(), before)
		}
		check(store.Close())
	}
}
