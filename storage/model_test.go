package storage_test

import (
	"bytes"
	"cmp"
	"context"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// entry is a batch that the log has accepted.
type entry struct {
	batch.View
	compacted bool // A finished round has dropped it.
	doomed    bool // An unfinished one may have.
}

func (e entry) base() offset { return offset(e.BaseOffset()) }
func (e entry) end() offset  { return offset(e.LastOffset() + 1) }

// world is a log, and what a caller may conclude about it from the answers that it got.
type world struct {
	*fixture
	random  *rand.Rand
	history []entry // Deleted and compacted batches stay in here, since producers remember them.
	epoch   storage.LeaderEpoch
	clock   int64
	// Cleanup forgets what the producers' state would be rebuilt from, but stays below what is ever truncated.
	committed offset
	resetting bool // A reset was cut short, so a follower would ask for it again.

	// A step that is cut short leaves a range of outcomes.
	minStart, maxStart offset
	written, durable   offset // What survives a kill, and what a power loss.
}

func newWorld(t *testing.T, seed uint64) *world {
	return &world{fixture: openFixture(t, faultfs.NewDisk(seed), small), random: rand.New(rand.NewPCG(seed, 1))}
}

// producerState works out from the history alone what the log should know about a producer.
func (w *world) producerState(id int64) (last *entry, txnStart offset) {
	txnStart = storage.NoOffset
	for i, e := range w.history {
		switch {
		case e.ProducerID() != id:
		case e.Control():
			txnStart = storage.NoOffset
		default:
			if last = &w.history[i]; e.Transactional() && txnStart < 0 {
				txnStart = e.base()
			}
		}
	}
	return last, txnStart
}

// nextBatch makes a plain, idempotent or transactional batch, or a marker.
func (w *world) nextBatch() batch.View {
	w.clock += w.random.Int64N(20) - 5
	id := w.random.Int64N(5) - 1
	last, txnStart := w.producerState(id)
	if txnStart >= 0 && w.random.IntN(2) == 0 {
		return batch.BuildMarker(id, 0, batch.Marker{Commit: w.random.IntN(2) == 0}, 1000+w.clock)
	}
	options := batch.BuildOptions{Transactional: id >= 2}
	if id >= 0 {
		if options.Producer = (&batch.Producer{ID: id}); last != nil {
			options.Producer.Sequence = last.LastSequence() + 1
		}
	}
	return batch.Build(options, records(1+w.random.IntN(9), 1000+w.clock)...)
}

func (w *world) append() error {
	b := w.nextBatch()
	if w.random.IntN(8) == 0 {
		w.epoch++
		w.BeginEpoch(w.epoch)
	}
	w.history = append(w.history, entry{View: b})
	appended, err := w.Append(b, w.epoch)
	if err == nil {
		want(w.t, "duplicate", appended.Duplicate, false)
		w.written = appended.Last + 1
	}
	return err
}

func (w *world) replicate() error {
	var batches []byte
	next := w.Offsets().End
	for range 1 + w.random.IntN(5) {
		b := w.nextBatch()
		b.Stamp(int64(next)+w.random.Int64N(4)/3*7, int32(w.epoch))
		w.history, batches = append(w.history, entry{View: b}), append(batches, b...)
		next = offset(b.LastOffset() + 1)
	}
	err := w.Replicate(batches)
	if err == nil {
		w.written = next
	}
	return err
}

func (w *world) roll() error       { return w.Roll() }
func (w *world) checkpoint() error { return w.store.Checkpoint() }

func (w *world) sync() error {
	err := w.Sync()
	if err == nil {
		w.durable = w.written
	}
	return err
}

func (w *world) pick() offset {
	now := w.Offsets()
	return now.Start + offset(w.random.Int64N(int64(now.End-now.Start)+1))
}

func (w *world) truncate() error {
	now, target := w.Offsets(), w.pick()
	if target = max(target, w.committed); target >= now.End {
		return nil
	}
	kept := slices.DeleteFunc(slices.Clone(w.history), func(e entry) bool { return e.end() > target })
	end := now.Start
	if len(kept) > 0 {
		if kept[len(kept)-1].compacted { // Where the log would end depends on its segments.
			return nil
		}
		end = max(end, kept[len(kept)-1].end())
	}
	w.written, w.durable = min(w.written, end), min(w.durable, end)
	err := w.TruncateTo(target)
	if err == nil {
		w.history = kept
	}
	return err
}

func (w *world) reset() error {
	start := offset(w.random.Int64N(int64(w.Offsets().End) + 20))
	w.minStart, w.maxStart, w.written, w.durable = 0, max(w.maxStart, start), 0, 0
	err := w.Reset(start)
	if w.resetting = err != nil; err == nil {
		w.history, w.minStart, w.maxStart, w.written, w.durable = nil, start, start, start, start
		w.committed = start
	}
	return err
}

// advanceStart keeps to the batches' bounds and to decided transactions, as a broker's retention does.
func (w *world) advanceStart() error {
	w.SetHighWatermark(everything)
	target := min(w.pick(), w.Offsets().LastStable)
	if i := slices.IndexFunc(w.history, func(e entry) bool { return e.end() >= target }); i >= 0 {
		w.maxStart = max(w.maxStart, w.history[i].end())
	}
	w.committed = max(w.committed, w.maxStart)
	err := w.AdvanceStart(w.maxStart)
	if err == nil {
		w.minStart = w.maxStart
	}
	return err
}

func (w *world) compact() error {
	w.SetHighWatermark(everything)
	segments := w.segmentBases()
	w.committed = max(w.committed, segments[len(segments)-1])
	_, err := w.Rewrite(context.Background(), storage.RewriteOptions{
		Below: everything,
		Filter: func(b batch.View, mustStay bool) (batch.View, error) {
			if mustStay || b.Transactional() || b.BaseOffset()%3 == 0 {
				return b, nil
			}
			w.history[w.find(b)].doomed = true
			return nil, nil
		},
	})
	for i := range w.history {
		if e := &w.history[i]; e.doomed && err == nil {
			e.compacted, e.doomed = true, false
		}
	}
	return err
}

func (w *world) restart() error {
	if err := w.store.Close(); err != nil {
		return err
	}
	w.durable = w.written
	store, err := storage.Open(storage.Options{Dirs: []string{"/data"}, FS: w.disk, Defaults: small, IndexCacheBytes: 1 << 16})
	if err == nil {
		w.store, w.Log = store, store.Log(orders)
		w.t.Cleanup(func() { _ = store.Close() }) // The disk may be cut by then.
	}
	return err
}

func (w *world) find(b batch.View) int {
	i, found := slices.BinarySearchFunc(w.history, b.BaseOffset(), func(e entry, base int64) int { return cmp.Compare(e.BaseOffset(), base) })
	if !found || !bytes.Equal(w.history[i].View, b) {
		w.t.Fatalf("the log has a batch at offset %d that was never written, or was truncated", b.BaseOffset())
	}
	return i
}

// crash moves to another disk. A crash in the middle of the recovery comes first, now and then.
func (w *world) crash(powerLoss bool) {
	after := (*faultfs.Disk).AfterKill
	if powerLoss {
		after, w.written = (*faultfs.Disk).AfterPowerLoss, w.durable
	}
	disk := after(w.disk)
	w.disk.Cut()
	_ = w.store.Close() // It fails, having no disk.
	if w.random.IntN(3) == 0 {
		disk.CutAfter(w.random.IntN(12))
		if store, err := storage.Open(storage.Options{Dirs: []string{"/data"}, FS: disk, IndexCacheBytes: 1 << 16}); err == nil {
			synctest.Wait()
			_ = store.Close() // It may fail likewise.
		}
		disk = after(disk)
	}
	w.fixture = w.on(disk)
	synctest.Wait()
}

// verify checks that the log is one of the outcomes that the model allows, and makes it the only one.
func (w *world) verify() {
	t, now := w.t, w.Offsets()
	wantAll(t, "the damage", w.Damage())
	if now.Start < w.minStart || now.Start > w.maxStart || now.End < w.written {
		t.Fatalf("offsets are %+v; want a start from %d to %d and an end from %d", now, w.minStart, w.maxStart, w.written)
	}
	if now.Start > now.LastStable || now.LastStable > now.HighWatermark || max(now.HighWatermark, now.Synced) > now.End {
		t.Fatalf("offsets are out of order: %+v", now)
	}
	present := map[int]bool{}
	batches, err := w.consume(now.Start)
	check(t, err)
	for _, b := range batches {
		present[w.find(b)] = true
	}
	undone := false
	for i := range w.history {
		e := &w.history[i]
		if e.end() <= now.Start || e.end() > now.End {
			continue
		}
		switch {
		case e.compacted && present[i], !e.compacted && !e.doomed && !present[i], e.doomed && !present[i] && undone:
			t.Fatalf("batch at %d: present %v, compacted %v, doomed %v; %+v", e.base(), present[i], e.compacted, e.doomed, now)
		case present[i]:
			want(t, "the epoch", w.EpochAt(max(e.base(), now.Start)), storage.LeaderEpoch(e.LeaderEpoch()))
		}
		undone = undone || e.doomed && present[i]
		e.compacted, e.doomed = !present[i], false
	}
	w.history = slices.DeleteFunc(w.history, func(e entry) bool { return e.end() > now.End })
	w.minStart, w.maxStart, w.written = now.Start, now.Start, now.End
	if w.resetting {
		check(t, w.reset())
		return
	}
	w.verifyTimes(present)
	w.verifyProducers(now)
}

func (w *world) verifyTimes(present map[int]bool) {
	ms := 1000 + w.random.Int64N(max(w.clock, 0)+10)
	wanted := storage.NoOffset
	for i, e := range slices.Backward(w.history) {
		if present[i] && e.MaxTimestamp() >= ms {
			wanted = e.base() + offset(max(0, ms-e.BaseTimestamp()))
		}
	}
	got, found, err := w.OffsetForTime(ms)
	check(w.t, err)
	if found != (wanted >= 0) || found && got.Offset != wanted {
		w.t.Fatalf("the first record at %d ms is %+v, want offset %d", ms, got, wanted)
	}
}

func (w *world) verifyProducers(now storage.Offsets) {
	stable := now.End
	for id := range int64(4) {
		last, txnStart := w.producerState(id)
		if txnStart >= 0 {
			stable = min(stable, max(txnStart, now.Start))
		}
		if last != nil && !last.compacted {
			again, err := w.Append(slices.Clone(last.View), w.epoch)
			check(w.t, err)
			want(w.t, "a batch sent again", again, storage.Appended{
				First: last.base(), Last: last.end() - 1, MaxTimestamp: again.MaxTimestamp, Duplicate: true,
			})
		}
	}
	w.SetHighWatermark(everything)
	want(w.t, "the last stable offset", w.Offsets().LastStable, stable)

	from, below := w.pick(), w.pick()
	var aborted []storage.AbortedTxn
	open := map[int64]offset{}
	for _, e := range w.history {
		first, isOpen := open[e.ProducerID()]
		if e.Control() {
			if !must(e.Marker()).Commit && from < below && e.base() >= from && first < below {
				aborted = append(aborted, storage.AbortedTxn{ProducerID: e.ProducerID(), FirstOffset: first, LastOffset: e.base()})
			}
			delete(open, e.ProducerID())
		} else if e.Transactional() && !isOpen {
			open[e.ProducerID()] = e.base()
		}
	}
	got, err := w.Aborted(from, below)
	check(w.t, err)
	wantAll(w.t, "the aborted transactions", got, aborted...)
}

type step func(*world) error

// run takes steps until one fails, which only a power cut may cause.
func (w *world) run(steps ...step) {
	for _, step := range steps {
		err := step(w)
		synctest.Wait()
		if w.disk.IsCut() {
			return
		}
		check(w.t, err)
	}
}
