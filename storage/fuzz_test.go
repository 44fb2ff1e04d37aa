package storage_test

import (
	"errors"
	"testing"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/vfs"
)

// FuzzFiles puts any bytes in the place of any file, which reaches every decoder. The store must open or refuse,
// and whatever it then serves must be sound and in order.
func FuzzFiles(f *testing.F) {
	seed := openFixture(f, faultfs.NewDisk(1), small)
	seed.add(transactional(1, 0))
	seed.add(batch.BuildMarker(1, 0, batch.Marker{}, 0))
	check(f, errors.Join(seed.fill(12).AdvanceStart(1), seed.store.Claim("cluster", 1), seed.store.Close()))
	var paths []string
	for _, dir := range []string{"/data", logDir} {
		for _, entry := range must(seed.disk.ReadDir(dir)) {
			if path := dir + "/" + entry.Name(); !entry.IsDir() {
				f.Add(uint8(len(paths)), len(paths)%2 == 0, must(vfs.ReadFile(seed.disk, path)))
				paths = append(paths, path)
			}
		}
	}
	f.Fuzz(func(t *testing.T, which uint8, clean bool, data []byte) {
		disk := seed.disk.AfterKill()
		if !clean {
			check(t, disk.Remove("/data/.kafka_cleanshutdown"))
		}
		check(t, vfs.WriteFile(disk, paths[int(which)%len(paths)], data))
		store, err := storage.Open(storage.Options{FS: disk, Dirs: []string{"/data"}, IndexCacheBytes: 1 << 16})
		if err != nil {
			wantWords(t, err, "meta.properties")
			return
		}
		defer func() { check(t, store.Close()) }()
		l := store.Log(orders)
		_, _, timeErr := l.MaxTimestamp()
		_, abortErr := l.Aborted(0, everything)
		for _, err := range []error{timeErr, abortErr, store.Scan(t.Context(), nil)} {
			if err != nil {
				wantError(t, err, storage.ErrDamaged)
			}
		}
		var next int64
		for b, err := range l.Batches(0, everything) {
			if err != nil {
				wantError(t, err, storage.ErrDamaged)
			} else if check(t, b.Verify()); b.BaseOffset() < next {
				t.Fatalf("offset %d follows %d", b.BaseOffset(), next)
			} else {
				next = b.LastOffset() + 1
			}
		}
	})
}

func FuzzReplicate(f *testing.F) {
	f.Add([]byte(append(at(0, plain(2, 0)), at(9, idempotent(1, 0, 0))...)))
	f.Fuzz(func(t *testing.T, batches []byte) {
		f := newFixture(t, small)
		if err := f.Replicate(batches); err != nil {
			wantError(t, err, storage.ErrBadBatch)
		}
		want(t, "the end after a restart", f.killed().Offsets().End, f.Offsets().End)
	})
}
