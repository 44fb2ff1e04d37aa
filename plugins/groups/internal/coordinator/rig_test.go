package coordinator

import (
	"bytes"
	"context"
	"errors"
	"iter"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A rig is a coordinator of one partition on a fake clock, whose acknowledgements, elections and images the test decides.
type rig struct {
	*Coordinator
	t       *testing.T
	changed wake.Signal
	image   atomic.Pointer[metadata.Image]

	mu       sync.Mutex
	settings Settings
	logged   bytes.Buffer
	batches  []batch.View
	offsets  storage.Offsets
	// stalled stops the watermark, refusing fails appends, and awaitErr fails waits.
	stalled            bool
	refusing, awaitErr error
	damage             *storage.Damage
	maxBatchBytes      int
	leader             *leadership
}

var offsetsPartition = storage.TopicPartition{Topic: record.Topic}

func run(t *testing.T, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, settings: SettingsFrom(nil), maxBatchBytes: 1 << 20}
		r.image.Store(&metadata.Image{})
		r.putTopic("orders", 1)
		r.Coordinator = New(r, func() (s Settings) { r.set(func() { s = r.settings }); return s })
		var running sync.WaitGroup
		running.Go(func() { _ = r.Run(t.Context()) })
		t.Cleanup(func() {
			if running.Wait(); r.bytes.Load() != 0 {
				t.Errorf("a stopped coordinator still counts %d bytes", r.bytes.Load())
			}
		})
		r.elect()
		test(r)
	})
}

func (r *rig) Logger() *slog.Logger   { return slog.New(slog.NewTextHandler(r, nil)) }
func (r *rig) Now() time.Time         { return time.Now() }
func (r *rig) Image() *metadata.Image { return r.image.Load() }

func (r *rig) AwaitImage(ctx context.Context, done func(*metadata.Image) bool) error {
	return r.changed.Until(ctx, func() bool { return done(r.Image()) })
}

func (r *rig) Write(p []byte) (n int, err error) {
	r.set(func() { n, err = r.logged.Write(p) })
	return n, err
}

func (r *rig) set(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	f()
}

// change also lets everything happen that follows.
func (r *rig) change(f func()) {
	r.set(f)
	r.changed.Broadcast()
	synctest.Wait()
}

func (r *rig) publish(d metadata.Delta) { r.change(func() { r.image.Store(r.Image().Apply(d)) }) }

func (r *rig) putTopic(name string, id byte) {
	r.publish(metadata.Delta{Partitions: []metadata.PartitionState{{ID: storage.TopicPartition{Topic: name}, TopicID: storage.TopicID{id}}}})
}

func (r *rig) dropTopic(name string) {
	r.publish(metadata.Delta{Deleted: []storage.TopicPartition{{Topic: name}}})
}

func (r *rig) depose() {
	r.change(func() {
		if r.leader != nil && !isClosed(r.leader.done) {
			close(r.leader.done)
		}
	})
}

// elect starts a new leadership over the same log.
func (r *rig) elect() {
	r.electQuietly()
	r.announce()
}

func (r *rig) electQuietly() {
	r.depose()
	next := &leadership{rig: r, done: make(chan struct{})}
	if r.leader != nil {
		next.epoch = r.leader.epoch + 1
	}
	r.leader = next
	r.Elected(next)
	synctest.Wait()
}

func (r *rig) announce() {
	state := metadata.PartitionState{ID: offsetsPartition}
	state.LeaderEpoch = r.leader.epoch
	r.publish(metadata.Delta{Partitions: []metadata.PartitionState{state}})
}

func (r *rig) stall() { r.change(func() { r.stalled = true }) }

func (r *rig) acknowledgeBelow(o storage.Offset) { r.change(func() { r.offsets.HighWatermark = o }) }

func (r *rig) resume() {
	r.change(func() { r.stalled, r.offsets.HighWatermark = false, r.offsets.End })
}

func (r *rig) end() storage.Offset { return r.leader.Offsets().End }

// cut deletes the batches below an offset, as retention does.
func (r *rig) cut(before storage.Offset) {
	r.set(func() {
		r.batches = slices.DeleteFunc(r.batches, func(b batch.View) bool { return b.LastOffset() < int64(before) })
		r.offsets.Start = before
	})
}

func (r *rig) put(b batch.View) (receipt partition.Receipt) {
	b.Stamp(int64(r.offsets.End), 0)
	r.batches = append(r.batches, b)
	receipt = partition.Receipt{First: r.offsets.End, Last: storage.Offset(b.LastOffset()), AwaitsISR: true}
	if r.offsets.End = receipt.Last + 1; !r.stalled {
		r.offsets.HighWatermark = r.offsets.End
	}
	return receipt
}

type leadership struct {
	partition.Leader
	rig   *rig
	epoch storage.LeaderEpoch
	done  chan struct{}
}

func (l *leadership) ID() storage.TopicPartition { return offsetsPartition }
func (l *leadership) Epoch() storage.LeaderEpoch { return l.epoch }
func (l *leadership) Done() <-chan struct{}      { return l.done }

func (l *leadership) Offsets() (o storage.Offsets) {
	l.rig.set(func() { o = l.rig.offsets })
	return o
}

func (l *leadership) Append(w partition.Write) (receipt partition.Receipt, err error) {
	l.rig.set(func() {
		switch {
		case isClosed(l.done):
			err = refusal.NotLeader
		case !w.AcksAll:
			err = errors.New("the write doesn't ask for the promise")
		case l.rig.refusing != nil && !w.UseReserve:
			err = l.rig.refusing
		case len(w.Batch) > l.rig.maxBatchBytes:
			err = batch.ErrTooLarge
		default:
			receipt = l.rig.put(bytes.Clone(w.Batch))
		}
	})
	return receipt, err
}

func (l *leadership) Await(ctx context.Context, receipt partition.Receipt) (outcome error) {
	if err := l.rig.changed.Until(ctx, func() (over bool) {
		l.rig.set(func() {
			if outcome = l.rig.awaitErr; isClosed(l.done) {
				outcome = refusal.NotLeader
			}
			over = outcome != nil || receipt.Last < l.rig.offsets.HighWatermark
		})
		return over
	}); err != nil {
		return err
	}
	return outcome
}

func (l *leadership) Batches(from, below storage.Offset) iter.Seq2[batch.View, error] {
	var batches []batch.View
	var damage *storage.Damage
	l.rig.set(func() { batches, damage = slices.Clone(l.rig.batches), l.rig.damage })
	return func(yield func(batch.View, error) bool) {
		for _, b := range batches {
			switch at := storage.Offset(b.BaseOffset()); {
			case at < from || at >= below:
			case damage != nil && at == damage.From:
				yield(nil, damage)
				return
			case !yield(b, nil):
				return
			}
		}
	}
}

func orders(p int32) storage.TopicPartition {
	return storage.TopicPartition{Topic: "orders", Partition: p}
}

func (r *rig) commitRecord(groupID string, tp storage.TopicPartition, offset storage.Offset) record.Record {
	return record.Record{Kind: record.SetOffset, Group: groupID, Partition: tp, Commit: record.Commit{
		Offset: offset, TopicID: r.Image().Topic(tp.Topic).ID, CommitMillis: time.Now().UnixMilli(), ExpireMillis: record.NoExpiry,
	}}
}

// send commits from outside the group, and returns where the outcome arrives.
func (r *rig) send(records ...record.Record) <-chan error {
	wait, err := r.Commit(group.Identity{}, -1, records)
	return background(func() error {
		if wait != nil {
			return wait(r.t.Context())
		}
		return err
	})
}

func background[T any](f func() T) <-chan T {
	outcome := make(chan T, 1)
	go func() { outcome <- f() }()
	synctest.Wait()
	return outcome
}

func (r *rig) commit(groupID string, p int32, offset storage.Offset) {
	r.t.Helper()
	r.want(<-r.send(r.commitRecord(groupID, orders(p), offset)), nil)
}

// seed writes to the log as an earlier coordinator did.
func (r *rig) seed(options batch.BuildOptions, records ...record.Record) {
	encoded, _ := encode(records, time.Now())
	r.set(func() { r.put(batch.Build(options, encoded...)) })
}

func joining(topics ...string) group.Join {
	subscription := []byte{0, 0, 0, 0, 0, byte(len(topics))}
	for _, topic := range topics {
		subscription = append(append(subscription, 0, byte(len(topic))), topic...)
	}
	return group.Join{
		NewID: "member", ProtocolType: "consumer", Protocols: []group.Protocol{{Name: "range", Metadata: subscription}},
		SessionTimeout: 30 * time.Minute, RebalanceTimeout: time.Minute,
	}
}

var member = group.Identity{MemberID: "member"}

// form makes a stable group of one member, and returns its generation.
func (r *rig) form(groupID string, topics ...string) int32 {
	r.t.Helper()
	joined := r.Join(r.t.Context(), groupID, joining(topics...))
	r.want(joined.Err, nil)
	r.want(r.Sync(r.t.Context(), groupID, group.Sync{Identity: member, Generation: joined.Generation}).Err, nil)
	return joined.Generation
}

func (r *rig) want(got, want error) {
	r.t.Helper()
	if !errors.Is(got, want) {
		r.t.Fatalf("got %v, want %v", got, want)
	}
}

type at = map[int32]storage.Offset

func (r *rig) wantOffsets(groupID string, want at) {
	r.t.Helper()
	positions, err := r.Fetch(r.t.Context(), groupID, nil, false)
	got := at{}
	for _, p := range positions {
		got[p.Partition.Partition] = p.Offset
	}
	if err != nil || !maps.Equal(got, want) {
		r.t.Fatalf("group %s is at %v, %v; want %v", groupID, got, err, want)
	}
}

func (r *rig) wantGroups(want ...string) {
	r.t.Helper()
	listings, err := r.List(r.t.Context())
	var got []string
	for _, l := range listings {
		got = append(got, l.ID)
	}
	if err != nil || !slices.Equal(got, want) {
		r.t.Fatalf("the groups are %q, %v; want %q", got, err, want)
	}
}

func (r *rig) wantLogged(text string) {
	r.t.Helper()
	var logged string
	if r.set(func() { logged = r.logged.String() }); !strings.Contains(logged, text) {
		r.t.Fatalf("%q is not in the log:\n%s", text, logged)
	}
}

func wantWaiting[T any](r *rig, outcome <-chan T) {
	r.t.Helper()
	if synctest.Wait(); len(outcome) > 0 {
		r.t.Fatalf("answered too early: %v", <-outcome)
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}
