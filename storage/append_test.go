package storage_test

import (
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/vfs"
)

func TestSegmentsRoll(t *testing.T) {
	for name, c := range map[string]struct {
		config storage.LogConfig
		bases  []offset
	}{
		"by size":       {small, []offset{0, 18, 36}},
		"by age":        {storage.LogConfig{SegmentAge: 200 * time.Millisecond}, []offset{0, 22, 44}},
		"by index size": {storage.LogConfig{IndexBytes: 120}, []offset{0, 20, 40}},
	} {
		t.Run(name, func(t *testing.T) {
			wantAll(t, "the segments", newFixture(t, c.config).fill(25).segmentBases(), c.bases...)
		})
	}
}

func TestJitterSpreadsTheRolls(t *testing.T) {
	f := newFixture(t, storage.LogConfig{SegmentAge: time.Second, SegmentJitter: 600 * time.Millisecond}).fill(1000)
	segments, lengths := f.Segments(), map[offset]bool{}
	for _, seg := range segments[:len(segments)-1] {
		if lengths[seg.End-seg.Base] = true; seg.End-seg.Base < 40 || seg.End-seg.Base > 102 {
			t.Fatalf("a segment spans %d ms", 10*(seg.End-seg.Base))
		}
	}
	if len(lengths) < 3 {
		t.Fatalf("the segments' lengths are %v", lengths)
	}
}

func TestBadAppendsChangeNothing(t *testing.T) {
	f := newFixture(t, small).fill(2)
	_, err := f.Append(plain(100, 0), 0)
	wantError(t, err, storage.ErrBatchOverSegment)
	_, err = f.Append(plain(2, 0)[:100], 0)
	wantError(t, err, storage.ErrBadBatch)
	corrupt := at(6, plain(2, 0))
	corrupt[100]++
	for _, batches := range [][]byte{
		at(3, plain(2, 0)), slices.Concat(at(4, plain(2, 0)), corrupt), slices.Concat(at(4, plain(2, 0)), at(5, plain(2, 0))),
	} {
		wantError(t, f.Replicate(batches), storage.ErrBadBatch)
	}
	f.wantBatches(0, 0, 2)
}

func TestReplicateIsOneWriteAndIgnoresAPartialBatch(t *testing.T) {
	f := newFixture(t, large)
	before := f.disk.Counts().Writes
	check(t, f.Replicate(slices.Concat(at(0, plain(2, 0)), at(2, plain(2, 0)), at(4, plain(2, 0))[:90])))
	want(t, "the writes", f.disk.Counts().Writes-before, 1)
	f.wantBatches(0, 0, 2)
}

func TestEmptyFollowerRestartsAtTheBatchThatHoldsItsStart(t *testing.T) {
	f := newFixture(t, small).fill(25)
	check(t, errors.Join(f.store.Checkpoint(), f.Reset(101), f.store.Checkpoint(), f.Replicate(at(100, plain(2, 0)))))
	f = f.killed()
	want(t, "the offsets", f.Offsets(), storage.Offsets{Start: 100, LastStable: 100, HighWatermark: 100, Synced: 100, End: 102})
}

func TestAppendAndTailReadDoNotAllocate(t *testing.T) {
	l := must(openStore(t, storage.Options{Dirs: []string{t.TempDir()}}).Create(orders, ordersID, storage.LogConfig{IndexIntervalBytes: 4096}))
	b := plain(2, 0)
	want(t, "the allocations", testing.AllocsPerRun(2000, func() {
		appended := must(l.Append(b, 0))
		l.SetHighWatermark(appended.Last + 1)
		must(l.Read(appended.First, everything, 1<<20, true)).Release()
	}), 0)
}

func TestSyncBlocksNeitherAppendsNorReads(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, large).fill(2)
		check(t, f.Sync())
		f.fill(1)
		release, before, results := f.disk.Block(faultfs.Sync, ".log"), f.disk.Counts().Syncs, make(chan error)
		for range 5 {
			go func() { results <- f.Sync() }()
		}
		synctest.Wait()
		f.fill(1).wantBatches(0, 0, 2, 4, 6)
		want(t, "synced during the fsync", f.Offsets().Synced, 4)
		release()
		for range 5 {
			check(t, <-results)
		}
		want(t, "synced", f.Offsets().Synced, 6)
		want(t, "the fsyncs", f.disk.Counts().Syncs-before, 1)
		f.on(f.disk.AfterWorstPowerLoss()).wantBatches(0, 0, 2, 4)
	})
}

func TestWhatAKillLeftIsNotTakenForSynced(t *testing.T) {
	f := newFixture(t, large).fill(3).killed()
	want(t, "synced", f.Offsets().Synced, 0)
	check(t, f.Sync())
	f = f.on(f.disk.AfterWorstPowerLoss())
	f.wantBatches(0, 0, 2, 4)
	want(t, "the topic id", f.TopicID(), ordersID)
}

func TestTruncationThatAKillInterruptedIsSyncedAtTheStart(t *testing.T) {
	for writes, cut := 0, true; cut; writes++ {
		f := newFixture(t, small).fill(12).restarted()
		f.disk.CutAfter(writes)
		cut = f.TruncateTo(4) != nil
		f = f.killed()
		want(t, "the end after a power loss", f.on(f.disk.AfterWorstPowerLoss()).Offsets().End, f.Offsets().End)
	}
}

func TestRecoveryReadsOnlyWhatIsUnsettled(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, storage.LogConfig{IndexIntervalBytes: 4096})
		for b := plain(1000, 0); f.Size() < 6<<20; {
			f.add(b)
		}
		for range 2 {
			time.Sleep(time.Minute)
			check(t, f.store.Checkpoint())
			synctest.Wait()
		}
		end := f.fill(3).Offsets().End
		disk := f.disk.AfterKill()
		want(t, "the end", f.on(disk).Offsets().End, end)
		if read := disk.Counts().ReadBytes; read > 300<<10 {
			t.Fatalf("recovery read %d bytes", read)
		}
	})
}

func TestFailedFsyncTakesTheFolderOfflineForGood(t *testing.T) {
	disk, told := faultfs.NewDisk(1), make(chan string, 10)
	store := openStore(t, storage.Options{FS: disk, Dirs: []string{"/a", "/b"}, OnDirOffline: func(dir string, _ error) { told <- dir }})
	other := storage.TopicPartition{Topic: "other"}
	failing, healthy := must(store.Create(orders, ordersID, small)), must(store.Create(other, ordersID, small))
	must(failing.Append(plain(2, 0), 0))
	heal := disk.Fail(faultfs.Sync, "/a/", syscall.ENOSPC)
	wantError(t, failing.Sync(), storage.ErrOffline)
	heal()

	_, appendErr := failing.Append(plain(2, 0), 0)
	_, readErr := failing.Read(0, everything, 100, true)
	_, createErr := store.Create(orders, ordersID, small)
	for _, err := range []error{failing.Sync(), failing.Err(), appendErr, readErr, createErr, store.Delete(orders), store.Dirs()[0].Err} {
		wantError(t, err, storage.ErrOffline)
	}
	want(t, "synced", failing.Offsets().Synced, 0)
	must(healthy.Append(plain(2, 0), 0))
	check(t, store.Close())
	want(t, "the folder that failed", <-told, "/a")
	want(t, "further calls", len(told), 0)
	wantAll(t, "the marks of a clean shutdown", names(t, disk, "/a", "clean"))
}

func TestFullDiskRefusesWritesServesReadsAndRecovers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, small).fill(25)
		synctest.Wait()
		total, free, _ := f.disk.Space("/")
		f.disk.SetCapacity(total - free + 50)
		_, err := f.Append(plain(2, 0), 0)
		wantError(t, err, storage.ErrDiskFull)
		want(t, "the file's size", len(must(vfs.ReadFile(f.disk, file(36, ".log")))), 7*batchBytes)
		wantError(t, f.Room(), storage.ErrDiskFull)

		f.disk.SetCapacity(total - free)
		wantError(t, f.store.Checkpoint(), storage.ErrDiskFull)
		f = f.restarted()
		f.wantBatches(0, evens(0, 50)...)
		wantError(t, f.Room(), storage.ErrDiskFull)

		f.SetHighWatermark(everything)
		check(t, f.AdvanceStart(21))
		time.Sleep(time.Second)
		check(t, f.Room())
		for _, words := range []string{"refuses writes", "has room again"} {
			want(t, "the lines with "+words, strings.Count(f.logged.String(), words), 1)
		}
		f = f.fill(1).killed()
		want(t, "the start", f.Offsets().Start, 21)
		f.wantBatches(21, evens(20, 52)...)
	})
}

func TestStartNeverPassesTheWatermarkNorGoesBack(t *testing.T) {
	f := newFixture(t, small).fill(25)
	f.SetHighWatermark(23)
	check(t, errors.Join(f.AdvanceStart(40), f.AdvanceStart(5)))
	f = f.on(f.disk.AfterWorstPowerLoss())
	want(t, "the start", f.Offsets().Start, 23)
	want(t, "the first segment", f.segmentBases()[0], 18)

	end := f.fill(1).Offsets().End
	check(t, f.AdvanceStart(everything))
	f = f.on(f.disk.AfterWorstPowerLoss())
	want(t, "the offsets", f.Offsets(), storage.Offsets{Start: end, LastStable: end, HighWatermark: end, Synced: end, End: end})
}

func TestEpochsAnswerAsKafkaDoes(t *testing.T) {
	f := newFixture(t, small)
	want(t, "an empty log's answer", f.EpochEnd(0), storage.EpochEnd{Epoch: -1, End: -1})
	for _, epoch := range []storage.LeaderEpoch{2, 3, 6} {
		f.BeginEpoch(epoch)
		f.fill(8)
	}
	for name, restart := range restarts {
		f := restart(f.killed())
		for asked, answer := range map[storage.LeaderEpoch]storage.EpochEnd{
			-1: {Epoch: -1, End: -1}, 1: {Epoch: 1, End: 0}, 2: {Epoch: 2, End: 16}, 3: {Epoch: 3, End: 32},
			5: {Epoch: 3, End: 32}, 6: {Epoch: 6, End: 48}, 7: {Epoch: -1, End: -1},
		} {
			want(t, "the answer after "+name, f.EpochEnd(asked), answer)
		}
	}
	f.BeginEpoch(9)
	check(t, f.TruncateTo(48))
	want(t, "the latest epoch once an empty one is cut", f.LatestEpoch(), 6)
	f = f.restarted()
	check(t, f.TruncateTo(31))
	f.BeginEpoch(4)
	want(t, "the end of epoch 3", f.fill(5).killed().EpochEnd(3), storage.EpochEnd{Epoch: 3, End: 30})
}
