package cleanup_test

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/internal/testlog"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/internal/cleanup"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A rig is an engine over a real store and real config, in a synctest bubble.
type rig struct {
	*testing.T
	disk    *faultfs.Disk
	store   *storage.Store
	live    *config.Live
	session coordination.Session
	options cleanup.Options
	engine  *cleanup.Engine
	stop    func()
	logged  testlog.Buffer

	shortISR, follower atomic.Bool
}

// inRig runs a test on an engine that is not started yet.
func inRig(t *testing.T, test func(*rig), plugins ...sdk.Plugin) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{T: t, stop: func() {}}
		plugins, logger := append(plugins, policies...), slog.New(slog.NewTextHandler(&r.logged, nil))
		live, err := config.NewLive(config.FromMap(nil), config.Options{Keys: cleanup.Keys, Plugins: plugins, Logger: logger})
		r.check(err)
		session, err := memory.New().Connect(t.Context())
		r.check(err)
		defer session.Close()
		r.check(live.ForKernel(sealed.Mark{}).Attach(t.Context(), session, 1))
		r.live, r.session = live, session
		r.open(faultfs.NewDisk(1))
		defer func() {
			r.stop()
			_ = r.store.Close() // It fails after a power cut.
			if t.Failed() {
				t.Log(r.logged.String())
			}
		}()
		r.options = cleanup.Options{
			Config: live, Logger: logger,
			Dirs: func() []storage.Dir { return r.store.Dirs() },
			Replicas: func(wanted func(string) bool) (replicas []cleanup.Replica) {
				for _, log := range r.store.Logs() {
					if !wanted(log.ID().Topic) {
						continue
					}
					replicas = append(replicas, cleanup.Replica{Log: log, Leader: !r.follower.Load(), InSync: !r.shortISR.Load(), FullISR: !r.shortISR.Load()})
				}
				return replicas
			},
		}
		test(r)
	})
}

func (r *rig) check(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

func (r *rig) open(disk *faultfs.Disk) {
	r.Helper()
	store, err := storage.Open(storage.Options{Dirs: []string{"/data"}, FS: disk, IndexCacheBytes: 1 << 16})
	r.check(err)
	r.disk, r.store = disk, store
	for _, log := range store.Logs() {
		log.SetHighWatermark(log.Offsets().End)
	}
}

// start runs a new engine until it has nothing to do.
func (r *rig) start() {
	r.stop()
	r.engine = cleanup.New(r.options)
	r.live.Handle(r.engine.Handler())
	ctx, cancel := context.WithCancel(r.Context())
	var running sync.WaitGroup
	running.Go(func() { _ = r.engine.Run(ctx) })
	r.stop = func() { cancel(); running.Wait() }
	r.wait(10 * time.Millisecond)
}

// wait moves the bubble's clock.
func (r *rig) wait(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

const broker = "" // In place of a topic's name.

func (r *rig) alter(topic string, settings ...string) error {
	change := config.Change{Entity: sdk.Entity{Kind: sdk.TopicEntity, Name: topic}}
	if topic == broker {
		change.Entity.Kind = sdk.BrokerEntity
	}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		change.Edits = append(change.Edits, config.Edit{Op: config.Set, Key: key, Value: value})
	}
	return r.live.Alter(r.Context(), change)
}

// set changes config, and lets a moment pass that is far shorter than any interval.
func (r *rig) set(topic string, settings ...string) {
	r.Helper()
	r.check(r.alter(topic, settings...))
	r.wait(10 * time.Millisecond)
}

// topic makes partition 0 of a topic.
func (r *rig) topic(name string, settings ...string) *storage.Log {
	r.Helper()
	r.check(coordination.EnsurePath(r.Context(), r.session, "/brokers/topics/"+name))
	r.set(name, settings...)
	return r.partition(name, 0)
}

func (r *rig) partition(topic string, index int32) *storage.Log {
	r.Helper()
	log, err := r.store.Create(storage.TopicPartition{Topic: topic, Partition: index}, storage.TopicID{1}, storage.LogConfig{IndexIntervalBytes: 4096})
	r.check(err)
	return log
}

func (r *rig) append(log *storage.Log, b batch.View) int64 {
	r.Helper()
	appended, err := log.Append(b, 0)
	r.check(err)
	log.SetHighWatermark(appended.Last + 1)
	return int64(appended.First)
}

// write appends a batch for each word of the script, and rolls at "|". A batch is
// records with commas between them: key=value, a bare key for its tombstone, and
// either with ;name:value for a header.
func (r *rig) write(log *storage.Log, script string) {
	r.Helper()
	for word := range strings.FieldsSeq(script) {
		if word == "|" {
			r.check(log.Roll())
		} else {
			r.append(log, batch.Build(batch.BuildOptions{}, parse(word)...))
		}
	}
}

func parse(word string) (records []batch.Record) {
	for text := range strings.SplitSeq(word, ",") {
		record := batch.Record{Timestamp: time.Now().UnixMilli()}
		text, header, _ := strings.Cut(text, ";")
		if name, value, ok := strings.Cut(header, ":"); ok {
			record.Headers = record.Headers.With(name, []byte(value))
		}
		key, value, hasValue := strings.Cut(text, "=")
		if key != "" {
			record.Key = []byte(key)
		}
		if hasValue {
			record.Value = []byte(value)
		}
		records = append(records, record)
	}
	return records
}

// contents lists every record and marker, aborted ones included.
func (r *rig) contents(log *storage.Log) string {
	r.Helper()
	var words []string
	for b, err := range log.Batches(0, log.Offsets().End) {
		r.check(err)
		for record, err := range b.Records() {
			r.check(err)
			switch {
			case b.Control():
				words = append(words, "marker")
			case record.Value == nil:
				words = append(words, string(record.Key))
			default:
				words = append(words, fmt.Sprintf("%s=%s", record.Key, record.Value))
			}
		}
	}
	return strings.Join(words, " ")
}

func (r *rig) want(log *storage.Log, want string) {
	r.Helper()
	if got := r.contents(log); got != want {
		r.Fatalf("%s holds %.300q, want %.300q", log.ID(), got, want)
	}
}
