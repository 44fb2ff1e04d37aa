package storage_test

import (
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/vfs"
)

func wantWords(t *testing.T, err error, words ...string) {
	t.Helper()
	for _, word := range words {
		if err == nil || !strings.Contains(err.Error(), word) || strings.Contains(err.Error(), "\n") {
			t.Fatalf("got error %q, want one line with %q", err, word)
		}
	}
}

func TestFilesAreKafkas(t *testing.T) {
	f := newFixture(t, small)
	check(t, f.store.Claim("cluster", 3))
	f.BeginEpoch(4)
	check(t, errors.Join(f.fill(12).AdvanceStart(3), f.store.Close()))
	for path, content := range map[string]string{
		"/data/meta.properties":                  "version=0\nbroker.id=3\ncluster.id=cluster\ndirectory.id=" + f.store.Identity().DirectoryID + "\n",
		"/data/recovery-point-offset-checkpoint": "0\n1\norders 0 24\n",
		"/data/replication-offset-checkpoint":    "0\n1\norders 0 24\n",
		"/data/log-start-offset-checkpoint":      "0\n1\norders 0 3\n",
		"/data/.kafka_cleanshutdown":             `{"version":0,"brokerEpoch":-1}`,
		logDir + "/leader-epoch-checkpoint":      "0\n1\n4 3\n",
		logDir + "/partition.metadata":           "version: 0\ntopic_id: AQIDAAAAAAAAAAAAAAAAAA",
		file(18, ".index"):                       "\x00\x00\x00\x05\x00\x00\x01\x96",
		file(18, ".timeindex"):                   "\x00\x00\x00\x00\x00\x00\x00\xdd\x00\x00\x00\x05",
	} {
		want(t, path, string(must(vfs.ReadFile(f.disk, path))), content)
	}
	wantAll(t, "the leftovers", append(names(t, f.disk, logDir, ".tmp"), names(t, f.disk, logDir, ".unsynced")...))
}

func TestSecondStoreOnAFolderIsRefused(t *testing.T) {
	options := storage.Options{Dirs: []string{filepath.Join(t.TempDir(), "new", "数据")}}
	first := openStore(t, options)
	_, err := storage.Open(options)
	wantWords(t, err, options.Dirs[0], "locked", "log.dirs")
	check(t, first.Close())
	want(t, "the identity", openStore(t, options).Identity(), first.Identity())
}

func TestKRaftFolderIsRefusedUntouched(t *testing.T) {
	disk := faultfs.NewDisk(1)
	check(t, errors.Join(disk.Mkdir("/data"), vfs.WriteFile(disk, "/data/meta.properties", []byte("#\nnode.id=1\nversion=1\n"))))
	before := disk.Counts().Writes
	_, err := storage.Open(storage.Options{FS: disk, Dirs: []string{"/other", "/data"}})
	wantWords(t, err, "/data/meta.properties", "KRaft")
	want(t, "the writes", disk.Counts().Writes, before)
}

func TestFoldersHaveOneOwner(t *testing.T) {
	disk := faultfs.NewDisk(1)
	a := openStore(t, storage.Options{FS: disk, Dirs: []string{"/a"}})
	fresh := a.Identity()
	want(t, "a new folder's broker", fresh.BrokerID, -1)
	check(t, a.Claim("one", 1))
	wantWords(t, a.Claim("two", 1), `"one"`, `"two"`)
	wantWords(t, a.Claim("one", 2), "broker 1", "broker.id")
	wantWords(t, a.Claim("one\nversion=1", 1), "can't be claimed")
	check(t, openStore(t, storage.Options{FS: disk, Dirs: []string{"/b"}}).Claim("one", 2))

	disk = disk.AfterWorstPowerLoss()
	_, err := storage.Open(storage.Options{FS: disk, Dirs: []string{"/a", "/b"}})
	wantWords(t, err, "/b/meta.properties", "broker 2")
	want(t, "the identity", openStore(t, storage.Options{FS: disk, Dirs: []string{"/a", "/c"}}).Identity(),
		storage.Identity{ClusterID: "one", BrokerID: 1, DirectoryID: fresh.DirectoryID})
}

func partition(i int) storage.TopicPartition {
	return storage.TopicPartition{Topic: "my-topic.v2", Partition: int32(i)}
}

func TestManyLogsCostFewFsyncsAndDescriptors(t *testing.T) {
	const logs = 300
	options := storage.Options{FS: faultfs.NewDisk(1), MaxOpenFiles: 20}
	disk := options.FS.(*faultfs.Disk)
	store := openStore(t, options)
	for i := range logs {
		l := must(store.Create(partition(i), ordersID, small))
		l.BeginEpoch(1)
		must(l.Append(idempotent(1, 0, 0), 1))
	}
	check(t, errors.Join(store.SyncDirs(), store.Checkpoint()))
	if use := disk.Counts(); use.Syncs > 10 || use.OpenFiles > 21 {
		t.Fatalf("%d logs cost %+v", logs, use)
	}
	before := disk.Counts()
	check(t, store.Checkpoint())
	want(t, "the use by an idle checkpoint", disk.Counts(), before)

	crashed, killed := disk.AfterWorstPowerLoss(), disk.AfterKill()
	check(t, store.Close())
	for after, end := range map[*faultfs.Disk]offset{crashed: 0, killed: 2, disk.AfterWorstPowerLoss(): 2} {
		options.FS = after
		store := openStore(t, options)
		want(t, "the logs", len(store.Logs()), logs)
		for _, l := range store.Logs() {
			want(t, "the end", l.Offsets().End, end)
			l.BeginEpoch(2)
		}
		check(t, store.Close())
		if syncs := disk.Counts().Syncs + after.Counts().Syncs; syncs > 40 {
			t.Fatalf("restarting took %d fsyncs", syncs)
		}
	}
}

func worthSettling() batch.View {
	return batch.Build(batch.BuildOptions{}, batch.Record{Timestamp: 1000, Value: make([]byte, 17<<10)})
}

func TestStopOnlySyncsManyLogsWithLittleNew(t *testing.T) {
	const slight = 64
	f := newFixture(t, large)
	f.add(worthSettling())
	for i := range slight {
		must(must(f.store.Create(partition(i), ordersID, large)).Append(idempotent(1, 0, 0), 3))
	}
	check(t, f.store.Close())
	want(t, "the large log's snapshots", len(names(t, f.disk, logDir, ".snapshot")), 1)
	wantAll(t, "a slight log's snapshots", names(t, f.disk, "/data/"+partition(0).String(), ".snapshot"))
	wantAll(t, "the marks of a clean shutdown", names(t, f.disk, "/data", "cleanshutdown"))

	store := f.on(f.disk.AfterWorstPowerLoss()).store
	for i := range slight {
		l := store.Log(partition(i))
		want(t, "the recovery point", l.Offsets().Synced, 2)
		want(t, "the epoch", l.LatestEpoch(), 3)
		want(t, "a duplicate is known", must(l.Append(idempotent(1, 0, 0), 3)).Duplicate, true)
	}
}

func TestPowerCutAtEveryWriteOfABulkShutdown(t *testing.T) {
	f := newFixture(t, large)
	for i := range 64 {
		l := must(f.store.Create(partition(i), ordersID, large))
		must(l.Append(idempotent(1, 0, 0), 3))
		must(l.Append(worthSettling(), 3))
		check(t, l.Sync())
	}
	check(t, f.store.Checkpoint())
	for writes, cut := 0, true; cut; writes += 23 {
		disk := f.disk.AfterKill()
		store := f.on(disk).store
		disk.CutAfter(writes)
		cut = store.Close() != nil
		store = f.on(disk.AfterPowerLoss()).store
		for i := range 64 {
			want(t, "the epoch", store.Log(partition(i)).LatestEpoch(), 3)
			want(t, "a duplicate is known", must(store.Log(partition(i)).Append(idempotent(1, 0, 0), 3)).Duplicate, true)
		}
		check(t, store.Close())
	}
}

func TestCreateBalancesAndMindsAnOfflineFolder(t *testing.T) {
	disk := faultfs.NewDisk(1)
	options := storage.Options{FS: disk, Dirs: []string{"/a", "/b"}}
	store := openStore(t, options)
	for i, dir := range []string{"/a", "/b", "/a", "/b"} {
		want(t, "the folder", must(store.Create(partition(i), ordersID, small)).Dir(), dir)
	}
	_, err := store.Create(partition(0), ordersID, small)
	wantError(t, err, storage.ErrExists)
	check(t, store.Close())

	disk.Fail(faultfs.Look, "/a", syscall.EIO)
	store = openStore(t, options)
	wantError(t, store.Dirs()[0].Err, storage.ErrOffline)
	want(t, "the logs", len(store.Logs()), 2)
	_, err = store.Create(partition(0), ordersID, small)
	wantError(t, err, storage.ErrOffline)
	want(t, "the folder", must(store.CreateNew(orders, ordersID, small)).Dir(), "/b")

	_, err = storage.Open(storage.Options{FS: disk, Dirs: []string{"/a"}})
	wantError(t, err, storage.ErrOffline)
}

func TestLogInTwoFoldersStopsTheStart(t *testing.T) {
	disk := faultfs.NewDisk(1)
	for _, dir := range []string{"/a", "/a/orders-0", "/b", "/b/orders-0"} {
		check(t, disk.Mkdir(dir))
	}
	_, err := storage.Open(storage.Options{FS: disk, Dirs: []string{"/a", "/b"}})
	wantWords(t, err, "/a/orders-0", "/b/orders-0")
	want(t, "the open files", disk.Counts().OpenFiles, 0)
}

func TestIllegalNamesNeverReachTheDisk(t *testing.T) {
	f := newFixture(t, small)
	before := f.disk.Counts()
	for _, topic := range []string{"", ".", "..", "../x", "a b", "a\nb", "主题", strings.Repeat("x", 250)} {
		_, err := f.store.Create(storage.TopicPartition{Topic: topic}, ordersID, small)
		wantWords(t, err, "not a legal partition")
	}
	want(t, "the disk's use", f.disk.Counts(), before)
}

func TestRecreatedLogInheritsNothing(t *testing.T) {
	for writes, cut := 0, true; cut; writes++ {
		synctest.Test(t, func(t *testing.T) {
			defer logOnFailure(t, "cut after %d writes", writes)
			f := openFixture(t, faultfs.NewDisk(uint64(writes)), small).fill(12)
			check(t, errors.Join(f.AdvanceStart(3), f.Sync(), f.store.Checkpoint()))
			synctest.Wait()
			f.disk.CutAfter(writes)
			err := f.store.Delete(orders)
			if err == nil {
				_, err = f.store.Create(orders, storage.TopicID{9}, small)
			}
			synctest.Wait()
			cut = err != nil || f.disk.IsCut()

			f = f.on(f.disk.AfterPowerLoss())
			synctest.Wait()
			wantAll(t, "the deleted folders", names(t, f.disk, "/data", "-delete"))
			wantAll(t, "the damage", f.Damage())
			if f.Offsets().End > 0 {
				want(t, "the old log's start", f.Offsets().Start, 3)
				f.wantBatches(3, evens(2, 24)...)
			}
		})
	}
}

func TestSetAsideKeepsTheBytes(t *testing.T) {
	store := openStore(t, storage.Options{Dirs: []string{t.TempDir()}})
	dir, longest := store.Dirs()[0].Path, storage.TopicPartition{Topic: strings.Repeat("x", 249), Partition: 12345}
	l := must(store.Create(longest, ordersID, small))
	must(l.Append(plain(2, 0), 0))
	check(t, errors.Join(store.SetAside(longest), store.Delete(longest)))
	_, err := l.Append(plain(2, 0), 0)
	wantError(t, err, storage.ErrClosed)
	check(t, store.Close())

	want(t, "the logs", len(openStore(t, storage.Options{Dirs: []string{dir}}).Logs()), 0)
	stray := filepath.Join(dir, names(t, vfs.OS{}, dir, "-stray")[0], fmt.Sprintf("%020d.log", 0))
	want(t, "the bytes kept", len(must(vfs.ReadFile(vfs.OS{}, stray))), batchBytes)
}

func TestUnreadableSideFilesLoseNoRecord(t *testing.T) {
	clean := stopped(t)["clean"]
	for _, path := range []string{
		"/data/recovery-point-offset-checkpoint", "/data/replication-offset-checkpoint",
		logDir + "/leader-epoch-checkpoint", logDir + "/partition.metadata", file(50, ".snapshot"),
	} {
		disk := clean.AfterKill()
		edit(t, disk, path, func(data []byte) []byte { return data[:len(data)-3] })
		f := openFixture(t, disk, small)
		f.wantBatches(0, evens(0, 50)...)
		want(t, "the epoch", f.EpochAt(0), 0)
		check(t, f.SetTopicID(ordersID))
		want(t, path+" is named in a warning", strings.Contains(f.logged.String(), path), true)
	}
}

func TestLogIsNotMadeAgainWhileAnotherFolderMayBringItBack(t *testing.T) {
	disk := faultfs.NewDisk(1)
	options := storage.Options{FS: disk, Dirs: []string{"/one", "/two"}}
	store := openStore(t, options)
	must(store.Create(orders, ordersID, small))
	check(t, store.SyncDirs())
	disk.Fail(faultfs.Sync, "/one", syscall.EIO)
	check(t, store.SetAside(orders))
	wantError(t, store.SyncDirs(), storage.ErrOffline)
	_, err := store.CreateNew(orders, storage.TopicID{9}, small)
	wantError(t, err, storage.ErrOffline)

	// Nor does it count as deleted while that folder can't be listed.
	disk = disk.AfterWorstPowerLoss()
	disk.Fail(faultfs.Look, "/one", syscall.EIO)
	options.FS = disk
	wantError(t, openStore(t, options).Delete(orders), storage.ErrOffline)
}
