package storage_test

import (
	"bytes"
	"io"
	"net"
	"slices"
	"testing"

	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

var batchBytes = len(plain(2, 0))

func TestEveryRangeIsReadFromItsFirstBatchToItsBound(t *testing.T) {
	for name, restart := range restarts {
		t.Run(name, func(t *testing.T) {
			f := newFixture(t, small).fill(25)
			wantEveryRange(f)
			wantEveryRange(restart(f))
		})
	}
}

func wantEveryRange(f *fixture) {
	segments := f.Segments()
	for from := range offset(51) {
		segment := segments[min(slices.IndexFunc(append(segments, storage.SegmentInfo{End: everything}),
			func(s storage.SegmentInfo) bool { return s.End > from }), len(segments)-1)]
		for below := from; below <= 52; below++ {
			data := must(read(f.Log, from, below, 1<<20))
			wantAll(f.t, "the batches", bases(split(f.t, data)), evens(from&^1, min(below&^1, segment.End))...)
			want(f.t, "the bytes beyond whole batches", len(data)%batchBytes, 0)
		}
	}
}

func TestOnlyTheFirstBatchMayExceedTheLimit(t *testing.T) {
	fresh := newFixture(t, large).fill(5)
	for _, f := range []*fixture{fresh, fresh.killed()} {
		for _, c := range []struct {
			maxBytes   int
			atLeastOne bool
			size       int
		}{
			{0, false, 0}, {-1, true, batchBytes}, {batchBytes - 1, false, 0}, {batchBytes - 1, true, batchBytes},
			{batchBytes + 7, false, batchBytes + 7}, {1 << 30, false, 4 * batchBytes},
		} {
			region := must(f.Read(3, everything, c.maxBytes, c.atLeastOne))
			want(t, "the size", region.Len(), c.size)
			region.Release()
		}
	}
}

func TestReadOutsideTheLogIsOutOfRange(t *testing.T) {
	f := newFixture(t, small).fill(25)
	check(t, f.AdvanceStart(21))
	for _, from := range []offset{-5, -1, 0, 20, 51, everything} {
		_, err := f.Read(from, everything, 100, true)
		wantError(t, err, storage.ErrOutOfRange)
	}
	f.wantBatches(21, evens(20, 50)...)
	f.wantBatches(50)
}

func TestReadGoesOnOverGaps(t *testing.T) {
	f := newFixture(t, large)
	check(t, f.Replicate(slices.Concat(at(5, plain(2, 0)), at(20, plain(2, 0)))))
	check(t, f.Roll())
	check(t, f.Replicate(at(1<<40, plain(2, 0))))
	for _, f := range []*fixture{f, f.killed(), f.killed().restarted()} {
		f.wantBatches(0, 5, 20, 1<<40)
		f.wantBatches(7, 20, 1<<40)
		f.wantBatches(22, 1<<40)
		want(t, "the end", f.Offsets().End, 1<<40+2)
	}
}

func TestTailReadsDoNoIO(t *testing.T) {
	f := newFixture(t, large).fill(1000)
	before := f.disk.Counts()
	region := must(f.Read(1901, 1990, 1<<20, true))
	defer region.Release()
	want(t, "the disk's use", f.disk.Counts(), before)
	wantAll(t, "the batches", bases(split(t, must(region.Bytes()))), evens(1900, 1990)...)
}

func TestOldBytesAreCheckedOnce(t *testing.T) {
	f := newFixture(t, large).fill(1000).restarted()
	cost := func() int64 {
		before := f.disk.Counts().ReadBytes
		must(f.Read(100, everything, 100_000, true)).Release()
		return f.disk.Counts().ReadBytes - before
	}
	if first, second := cost(), cost(); first < 100_000 || first > 130_000 || second > 15_000 {
		t.Fatalf("finding 100,000 bytes read %d the first time and %d the second", first, second)
	}
}

func TestRegionOutlivesItsSegment(t *testing.T) {
	f := newFixture(t, small).fill(25)
	region := must(f.Read(0, everything, 1<<20, true))
	before := must(region.Bytes())
	check(t, f.AdvanceStart(50))
	check(t, f.store.Delete(orders))
	check(t, f.store.Close())
	want(t, "the bytes", string(must(region.Bytes())), string(before))
	region.Release()
	want(t, "the open files", f.disk.Counts().OpenFiles, 0)
}

func TestRegionNeverServesWhatReplacedItsBytes(t *testing.T) {
	f := newFixture(t, large).fill(5)
	region := must(f.Read(0, everything, 1<<20, true))
	defer region.Release()
	check(t, f.TruncateTo(4))
	f.fill(5)
	_, err := region.Bytes()
	wantError(t, err, storage.ErrTruncated)
	_, err = region.WriteTo(io.Discard)
	wantError(t, err, storage.ErrTruncated)
}

func TestRegionIsSentToASocket(t *testing.T) {
	l := must(openStore(t, storage.Options{Dirs: []string{t.TempDir()}}).Create(orders, ordersID, large))
	for i := range 100 { // More than a socket buffers.
		must(l.Append(plain(1000, int64(i)), 0))
	}
	region := must(l.Read(1500, everything, 1<<30, true))
	defer region.Release()

	listener := must(net.Listen("tcp", "127.0.0.1:0"))
	defer listener.Close()
	received := make(chan []byte)
	go func() {
		conn := must(listener.Accept())
		defer conn.Close()
		received <- must(io.ReadAll(conn))
	}()
	conn := must(net.Dial("tcp", listener.Addr().String()))
	sent, err := region.WriteTo(conn)
	check(t, conn.Close())
	check(t, err)
	want(t, "the count", sent, int64(region.Len()))
	var copied bytes.Buffer
	must(region.WriteTo(&copied))
	if wanted := must(region.Bytes()); !bytes.Equal(<-received, wanted) || !bytes.Equal(copied.Bytes(), wanted) {
		t.Fatal("other bytes arrived")
	}
}

func collect(f *fixture, from, below offset, each func()) (list []offset, err error) {
	for b, err := range f.Batches(from, below) {
		if err != nil {
			return list, err
		}
		list = append(list, offset(b.BaseOffset()))
		each()
	}
	return list, nil
}

func TestBatchesYieldsARangeAcrossSegments(t *testing.T) {
	f := newFixture(t, small).fill(25).restarted()
	check(t, f.AdvanceStart(4))
	wantAll(t, "the batches", must(collect(f, 0, everything, func() { f.fill(1) })), evens(4, 50)...)
	wantAll(t, "the batches", must(collect(f, 7, 41, func() {})), evens(6, 40)...)
	for b, err := range f.Batches(0, everything) {
		check(t, err)
		want(t, "the first batch", b.BaseOffset(), 4)
		break
	}
}

func TestBatchesSaysWhenTheLogChangesUnderIt(t *testing.T) {
	f := newFixture(t, small).fill(25)
	_, err := collect(f, 0, everything, func() { check(t, f.AdvanceStart(40)) })
	wantError(t, err, storage.ErrOutOfRange)
	_, err = collect(f, 0, everything, func() { check(t, f.TruncateTo(46)) })
	wantError(t, err, storage.ErrTruncated)
}

func TestOffsetForTimeFindsTheFirstRecordThatLate(t *testing.T) {
	f := newFixture(t, small)
	var stamps []int64
	for i := range int64(60) { // Rising, with setbacks.
		timestamp := 1000 + 10*i - 70*(i%4)
		f.BeginEpoch(storage.LeaderEpoch(i / 10))
		f.add(batch.Build(batch.BuildOptions{Codec: batch.Codec(i % 5)}, records(2, timestamp)...))
		stamps = append(stamps, timestamp, timestamp+1)
	}
	f.SetHighWatermark(everything)
	check(t, f.AdvanceStart(9))
	for _, f := range []*fixture{f, f.killed(), f.killed().restarted()} {
		for ms := int64(700); ms < 1600; ms++ {
			var wanted storage.Stamped
			i := slices.IndexFunc(stamps[9:], func(stamp int64) bool { return stamp >= ms })
			if i >= 0 {
				wanted = storage.Stamped{Offset: offset(9 + i), Timestamp: stamps[9+i], Epoch: storage.LeaderEpoch((9 + i) / 20)}
			}
			got, found, err := f.OffsetForTime(ms)
			check(t, err)
			want(t, "found", found, i >= 0)
			want(t, "the record", got, wanted)
		}
		got, _, err := f.MaxTimestamp()
		check(t, err)
		want(t, "the newest record", got, storage.Stamped{Offset: 113, Timestamp: 1561, Epoch: 5})
	}
}

func TestMaxTimestampIgnoresDeletedRecords(t *testing.T) {
	f := newFixture(t, large)
	_, found, err := f.MaxTimestamp()
	check(t, err)
	want(t, "found in an empty log", found, false)
	for _, timestamp := range []int64{900, 100, 300, 200} {
		f.add(plain(1, timestamp))
	}
	f.SetHighWatermark(everything)
	check(t, f.AdvanceStart(1))
	got, _, err := f.MaxTimestamp()
	check(t, err)
	want(t, "the newest record", got, storage.Stamped{Offset: 2, Timestamp: 300})
}
