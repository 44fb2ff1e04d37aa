package storage_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/vfs"
)

// wantDamageAt checks that exactly one batch of those from fill is lost, and loudly.
func (f *fixture) wantDamageAt(segment, base, end offset) {
	f.t.Helper()
	before, err := f.consume(0)
	wantAll(f.t, "the batches before the damage", bases(before), evens(0, base)...)
	var damage *storage.Damage
	if !errors.As(err, &damage) {
		f.t.Fatalf("got error %v, want damage", err)
	}
	want(f.t, "the damage", *damage, storage.Damage{
		File: file(segment, ".log"), Position: int64(base-segment) / 2 * int64(batchBytes), Bytes: int64(batchBytes),
		From: base, Below: max(damage.Below, base+2),
	})
	wantAll(f.t, "the known damage", f.Damage(), *damage)
	if base+2 < end {
		f.wantBatches(base+2, evens(base+2, end)...)
	}
	_, err = collect(f, 0, everything, func() {})
	wantError(f.t, err, storage.ErrDamaged)
	if text := f.logged.String(); !strings.Contains(text, damage.File) || !strings.Contains(text, fmt.Sprint("offsets=", base, "-")) {
		f.t.Fatalf("the log doesn't name the file and the offset: %s", text)
	}
	if now := f.Offsets().End; now < end {
		f.t.Fatalf("the log ends at %d, so offsets below %d would be given out again", now, end)
	}
}

// stopped returns the disk of a log of 50 records in segments at 0, 18 and 36, as each kind of stop leaves it.
func stopped(t *testing.T) map[string]*faultfs.Disk {
	disks := map[string]*faultfs.Disk{}
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, small).fill(25)
		synctest.Wait()
		disks["kill"] = f.disk.AfterKill()
		check(t, errors.Join(f.Sync(), f.store.Checkpoint()))
		disks["kill after a checkpoint"] = f.disk.AfterKill()
		check(t, f.store.Close())
		disks["clean"] = f.disk.AfterKill()
	})
	return disks
}

func TestAnyFlippedByteLosesOnlyItsBatchAndNeverSilently(t *testing.T) {
	const epochAt, epochEnd = 12, 16 // Nothing covers the leader epoch.
	for stop, disk := range stopped(t) {
		for _, base := range []offset{0, 8, 16, 18, 40, 48} {
			t.Run(fmt.Sprint(stop, "/offset ", base), func(t *testing.T) {
				segment := base / 18 * 18
				for position := range batch.HeaderSize + 4 {
					// Only a checkpoint shows that the last batch's offset wasn't a follower's leap.
					if position >= epochAt && position < epochEnd || stop == "kill" && base == 48 && position < 8 {
						continue
					}
					func() {
						defer logOnFailure(t, "byte %d", position)
						disk := disk.AfterKill()
						flip(t, disk, file(segment, ".log"), int(base-segment)/2*batchBytes+position, 1<<(position%7))
						f := openFixture(t, disk, small)
						f.wantDamageAt(segment, base, 50)
						f = f.restarted()
						f.wantDamageAt(segment, base, 50)
						check(t, f.store.Close())
					}()
				}
			})
		}
	}
}

func TestDamagedBytesAreKeptAndTheLogGoesOn(t *testing.T) {
	disk := stopped(t)["kill"]
	flip(t, disk, file(36, ".log"), 7*batchBytes-9, 0xff)
	damaged := must(vfs.ReadFile(disk, file(36, ".log")))
	f := openFixture(t, disk, small).fill(1).killed()
	want(t, "the file", string(must(vfs.ReadFile(f.disk, file(36, ".log")))), string(damaged))
	f.wantBatches(50, 50)

	check(t, f.Sync())
	f.SetHighWatermark(everything)
	check(t, f.AdvanceStart(50)) // What an operator does who accepts the loss.
	wantAll(t, "the damage", f.Damage())
}

func TestTornTailIsCut(t *testing.T) {
	for name, tear := range map[string]func([]byte) []byte{
		"in a header":      func(data []byte) []byte { return data[:2*batchBytes+20] },
		"in the records":   func(data []byte) []byte { return data[:3*batchBytes-1] },
		"zeros at the end": func(data []byte) []byte { return append(data[:2*batchBytes], make([]byte, 5000)...) },
		"a sector lost, and later ones kept": func(data []byte) []byte {
			clear(data[512:1024])
			return data
		},
	} {
		t.Run(name, func(t *testing.T) {
			disk := stopped(t)["kill"]
			edit(t, disk, file(36, ".log"), tear)
			check(t, disk.SyncAll("/"))
			f := openFixture(t, disk.AfterPowerLoss(), small)
			wantAll(t, "the damage", f.Damage())
			want(t, "the end", f.Offsets().End, 40)
			f.fill(1).restarted().wantBatches(0, evens(0, 42)...)
		})
	}
}

func TestZerosInRecordsAreNotTakenForATornWrite(t *testing.T) {
	for _, size := range []int{2000, 9 << 20} {
		f := newFixture(t, large)
		f.add(batch.Build(batch.BuildOptions{}, batch.Record{Value: make([]byte, size)}))
		check(t, f.fill(2).Sync())
		for disk, bits := range map[*faultfs.Disk]byte{f.disk.AfterKill(): 0x5a, f.disk.AfterPowerLoss(): 0x04} {
			flip(t, disk, file(0, ".log"), size-100, bits)
			f := f.on(disk)
			want(t, "the stretches of damage", len(f.Damage()), 1)
			f.wantBatches(1, 1, 3)
		}
	}
}

func TestSyncedRecordsThatAreMissingAreDamage(t *testing.T) {
	for _, size := range []int{0, 2 * batchBytes, 2*batchBytes + 100} {
		disk := stopped(t)["kill after a checkpoint"]
		edit(t, disk, file(36, ".log"), func(data []byte) []byte { return data[:size] })
		f := openFixture(t, disk, small)
		for range 2 {
			batches, err := f.consume(0)
			wantError(t, err, storage.ErrDamaged)
			want(t, "the batches", len(batches), 18+size/batchBytes)
			if end := f.Offsets().End; end < 50 {
				t.Fatalf("the log ends at %d", end)
			}
			f = f.restarted()
		}
	}
}

func TestSealedSegmentThatLostItsEndIsDamage(t *testing.T) {
	disk := stopped(t)["clean"]
	edit(t, disk, file(18, ".log"), func(data []byte) []byte { return data[:3*batchBytes] })
	f := openFixture(t, disk, small)
	for range 2 {
		batches, err := f.consume(0)
		wantError(t, err, storage.ErrDamaged)
		wantAll(t, "the batches", bases(batches), evens(0, 24)...)
		f.wantBatches(36, evens(36, 50)...)
		f = f.restarted()
	}
}

func TestBatchInsideAValueIsNeverServed(t *testing.T) {
	inner := at(3, plain(1, 0))
	outer := batch.Build(batch.BuildOptions{}, batch.Record{Value: inner}, batch.Record{Value: []byte("the end")})
	f := newFixture(t, large).fill(1)
	f.add(outer)
	torn := f.disk.AfterKill()
	edit(t, torn, file(0, ".log"), func(data []byte) []byte { return data[:len(data)-3] })
	f.on(torn).wantBatches(0, 0)

	f.fill(1)
	for _, position := range []int{9, 11, 30} {
		disk := f.disk.AfterKill()
		flip(t, disk, file(0, ".log"), batchBytes+position, 0x10)
		_, err := read(f.on(disk).Log, 3, everything, 1000)
		wantError(t, err, storage.ErrDamaged)
	}
}

func TestBadIndexesAreRebuilt(t *testing.T) {
	clean := stopped(t)["clean"]
	for name, spoil := range map[string]func([]byte) []byte{
		"missing":       nil,
		"empty":         func([]byte) []byte { return nil },
		"cut short":     func(data []byte) []byte { return data[:len(data)-3] },
		"preallocated":  func(data []byte) []byte { return append(data, make([]byte, 2400)...) },
		"reversed":      func(data []byte) []byte { slices.Reverse(data); return data },
		"first flipped": func(data []byte) []byte { data[7] ^= 0x40; return data },
		"last flipped":  func(data []byte) []byte { data[len(data)-5] ^= 0x02; return data },
	} {
		for _, path := range []string{file(18, ".index"), file(18, ".timeindex"), file(36, ".index"), file(36, ".timeindex")} {
			t.Run(name+path, func(t *testing.T) {
				disk := clean.AfterKill()
				if spoil == nil {
					check(t, disk.Remove(path))
				} else {
					edit(t, disk, path, spoil)
				}
				f := openFixture(t, disk, small)
				for _, base := range evens(0, 50) {
					f.wantBatches(base+1, evens(base, 50)...)
					found, _, err := f.OffsetForTime(10 * int64(base))
					check(t, err)
					want(t, "the offset for a time", found.Offset, base)
				}
				check(t, errors.Join(f.store.Scan(t.Context(), nil), f.store.Close()))
				wantAll(t, "the file's bytes", must(vfs.ReadFile(disk, path)), must(vfs.ReadFile(clean, path))...)
			})
		}
	}
}

func TestScanFindsWhatRotsWhileTheBrokerRuns(t *testing.T) {
	f := newFixture(t, small).fill(25)
	var paid int
	check(t, f.store.Scan(t.Context(), func(_ context.Context, bytes int) error {
		paid += bytes
		return nil
	}))
	want(t, "the bytes that were throttled", int64(paid), f.Size())
	want(t, "what a sound log reports", f.logged.String(), "")

	flip(t, f.disk, file(36, ".log"), batchBytes+100, 1)
	check(t, f.store.Scan(t.Context(), nil))
	want(t, "the active segment is damaged", f.Segments()[2].Damaged, true)
	f.fill(1).wantDamageAt(36, 38, 52)

	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	wantError(t, f.store.Scan(ctx, nil), context.Canceled)
}

func TestFollowerCanCutDamageAndFetchAgain(t *testing.T) {
	disk := stopped(t)["clean"]
	flip(t, disk, file(18, ".log"), batchBytes+100, 1)
	f := openFixture(t, disk, small)
	check(t, f.TruncateTo(21))
	check(t, f.Replicate(at(20, plain(2, 0))))
	f.killed().wantBatches(0, evens(0, 22)...)
}
