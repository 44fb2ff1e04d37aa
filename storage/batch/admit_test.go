package batch_test

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/klauspost/compress/s2"
	"github.com/klauspost/compress/zstd"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/storage/batch"
)

var now = time.UnixMilli(1_700_000_000_000)

func sample(codec batch.Codec) batch.View {
	return batch.Build(batch.BuildOptions{Codec: codec},
		batch.Record{Timestamp: now.UnixMilli(), Key: []byte("a"), Value: []byte("one"), Headers: batch.Headers(nil).With("h", nil)},
		batch.Record{Timestamp: now.UnixMilli() - 5, Key: []byte("b"), Value: []byte("two")})
}

// events are records of about size bytes that compress as text does.
func events(count, size int) []batch.Record {
	random := rand.New(rand.NewPCG(1, 2))
	records := make([]batch.Record, count)
	for i := range records {
		var value []byte
		for len(value) < size {
			value = fmt.Appendf(value, `{"user":%d,"page":"/item/%d"}`, random.IntN(1000), random.IntN(50))
		}
		records[i] = batch.Record{Offset: int64(i), Timestamp: now.UnixMilli(), Key: fmt.Appendf(nil, "key-%d", i), Value: value[:size]}
	}
	return records
}

func withBody(v batch.View, codec batch.Codec, body []byte) batch.View {
	v = append(slices.Clone(v[:batch.HeaderSize]), body...)
	v[22] = v[22]&^7 | byte(codec)
	return reseal(v)
}

func TestAdmitAnswersAsKafkaDoes(t *testing.T) {
	good := sample(batch.None)
	put := func(at int, n int32) batch.View {
		v := slices.Clone(good)
		binary.BigEndian.PutUint32(v[at:], uint32(n))
		return v
	}
	set := func(at int, b byte) batch.View {
		v := slices.Clone(good)
		v[at] = b
		return v
	}
	count := func(n int32) batch.View {
		v := put(57, n)
		binary.BigEndian.PutUint32(v[23:], uint32(n-1))
		return reseal(v)
	}
	one := func(r batch.Record) batch.View { return batch.Build(batch.BuildOptions{}, r) }
	length := int32(len(good) - 12)
	linked := sample(batch.LZ4)
	linked[batch.HeaderSize+4] &^= 0x20
	repeats := one(batch.Record{Value: bytes.Repeat([]byte("abcdefgh"), 10_000)})

	for _, c := range []struct {
		name    string
		records []byte
		want    error
		message string
	}{
		{"bad CRC", set(17, ^good[17]), batch.ErrCorrupt, "stored crc"},
		{"length 10 too long", put(8, length+10), batch.ErrInvalid, ""},
		{"length 3 too short", put(8, length-3), batch.ErrCorrupt, ""},
		{"length -1", put(8, -1), batch.ErrCorrupt, "Record size -1 is less than the minimum record overhead (14)"},
		{"length 2^31-1", put(8, 1<<31-1), batch.ErrInvalid, ""},
		{"length under a header's", put(8, 20)[:32], batch.ErrCorrupt, ""},
		{"count too high", count(3), batch.ErrInvalid, "record 2 of 3"},
		{"count too low", count(1), batch.ErrInvalid, "more bytes follow"},
		{"count -1", count(-1), batch.ErrInvalid, ""},
		{"count 2e9", count(2e9), batch.ErrInvalid, ""},
		{"count unlike the offsets", reseal(put(23, 7)), batch.ErrInvalid, ""},
		{"empty batch", batch.Build(batch.BuildOptions{}), batch.ErrInvalid, ""},
		{"no bytes", []byte{}, batch.ErrInvalid, ""},
		{"null", nil, batch.ErrInvalid, ""},
		{"two batches", slices.Concat(good, good), batch.ErrInvalid, "only one"},
		{"5 stray bytes", append(slices.Clone(good), 1, 2, 3, 4, 5), nil, ""},
		{"magic 1", set(16, 1), batch.ErrInvalid, "magic"},
		{"magic 3", set(16, 3), batch.ErrCorrupt, "magic"},
		{"base offset 5", set(7, 5), batch.ErrInvalid, "base offset"},
		{"control batch", batch.BuildMarker(1, 0, batch.Marker{}, 0), batch.ErrInvalid, "control"},
		{"producer with no sequence", reseal(put(43, 0)), batch.ErrInvalid, "sequence"},
		{"transaction with no producer", reseal(set(22, 0x10)), batch.ErrInvalid, "producer id"},
		{"codec 5", reseal(set(22, 5)), batch.ErrUnsupportedCodec, ""},
		{"header with a null key", one(batch.Record{Headers: batch.Headers{2, 1, 1}}), batch.ErrInvalid, ""},
		{"bytes after the headers", one(batch.Record{Headers: batch.Headers{0, 0}}), batch.ErrInvalid, ""},
		{"2 MiB", one(batch.Record{Value: make([]byte, 2<<20)}), batch.ErrTooLarge, "max.message.bytes is 1048588"},
		{"not gzip", reseal(set(22, 1)), batch.ErrInvalid, "gzip"},
		{"not snappy", reseal(set(22, 2)), batch.ErrInvalid, "snappy"},
		{"not lz4", reseal(set(22, 3)), batch.ErrInvalid, "lz4"},
		{"not zstd", reseal(set(22, 4)), batch.ErrInvalid, "zstd"},
		{"linked lz4 blocks", reseal(linked), batch.ErrInvalid, "independent"},
		{"S2 for snappy", withBody(repeats, batch.Snappy, s2.Encode(nil, repeats[batch.HeaderSize:])), batch.ErrInvalid, "snappy"},
	} {
		t.Run(c.name, func(t *testing.T) {
			v, err := batch.Admit(c.records, &batch.Rules{MaxBytes: 1048588}, now)
			if !errors.Is(err, c.want) || err != nil && !strings.Contains(err.Error(), c.message) {
				t.Fatalf("got %v, want %v with %q", err, c.want, c.message)
			}
			if err == nil && !bytes.Equal(v, good) {
				t.Errorf("admitted %x, want %x", v, good)
			}
		})
	}
}

func TestRejectedRecordsAreNamed(t *testing.T) {
	at := func(d time.Duration) batch.Record {
		return batch.Record{Key: []byte{}, Timestamp: now.Add(d).UnixMilli()}
	}
	rules := &batch.Rules{RequireKeys: true, MaxAhead: time.Hour, MaxBehind: time.Minute}
	keyless := batch.Record{Timestamp: now.UnixMilli()}
	for _, c := range []struct {
		records []batch.Record
		want    error
		first   batch.Rejected
		count   int
	}{
		{[]batch.Record{at(time.Hour), at(-time.Minute), {Key: []byte{}, Timestamp: -1}}, nil, batch.Rejected{}, 0},
		{[]batch.Record{at(0), keyless}, batch.ErrInvalid, batch.Rejected{Index: 1, Message: "Compacted topic cannot accept message without key"}, 1},
		{[]batch.Record{at(time.Hour + time.Millisecond), at(-2 * time.Minute), keyless}, batch.ErrTimestamp, batch.Rejected{
			Message: "Timestamp 1700003600001 of message with offset 0 is out of range. The timestamp should be within [1699999940000, 1700003600000]",
		}, 3},
		{[]batch.Record{{Key: []byte{}, Timestamp: now.UnixMicro()}}, batch.ErrTimestamp, batch.Rejected{
			Message: "Timestamp 1700000000000000 of message with offset 0 is out of range. The timestamp should be within [1699999940000, 1700003600000]",
		}, 1},
		{slices.Repeat([]batch.Record{keyless}, 5000), batch.ErrInvalid, batch.Rejected{Message: "Compacted topic cannot accept message without key"}, 100},
	} {
		_, err := batch.Admit(batch.Build(batch.BuildOptions{Codec: batch.Zstd}, c.records...), rules, now)
		if !errors.Is(err, c.want) {
			t.Fatalf("got %v, want %v", err, c.want)
		}
		if err == nil {
			continue
		}
		rejected, _ := errors.AsType[*batch.RejectedError](err)
		if len(rejected.Records) != c.count || rejected.Records[0] != c.first || !strings.HasPrefix(err.Error(), "One or more records have been rejected") {
			t.Errorf("%v: got %d records, the first %+v", err, len(rejected.Records), rejected.Records[0])
		}
	}
}

func TestAdmitCorrectsTheHeaderInPlace(t *testing.T) {
	for _, codec := range codecs {
		sent := sample(codec)
		binary.BigEndian.PutUint64(sent[35:], 1) // A wrong largest timestamp,
		sent[22] |= 0x48                         // a delete horizon and the broker's timestamp type.
		v, err := batch.Admit(reseal(sent), &batch.Rules{}, now)
		if err != nil || &v[0] != &sent[0] || !bytes.Equal(v, sample(codec)) {
			t.Errorf("%s: got %x, %v", codec, v, err)
		}

		later := now.Add(48 * time.Hour)
		rules := &batch.Rules{LogAppendTime: true, MaxBehind: time.Hour}
		if v, err = batch.Admit(sent, rules, later); err != nil || &v[0] != &sent[0] {
			t.Fatalf("%s: %v", codec, err)
		}
		if got := collect(t, v)[1].Timestamp; got != later.UnixMilli() {
			t.Errorf("%s: the timestamp is %d, want the broker's", codec, got)
		}
		if _, err = batch.Admit(v, rules, later); !errors.Is(err, batch.ErrTimestamp) {
			t.Errorf("%s: a producer's own append time gave %v", codec, err)
		}
	}
}

func TestAdmitRenumbersRecords(t *testing.T) {
	sent := sample(batch.None)
	sent[batch.HeaderSize+3] = 2 * 9 // The first record's offset delta.
	if v, err := batch.Admit(reseal(sent), &batch.Rules{}, now); err != nil || !bytes.Equal(v, sample(batch.None)) {
		t.Errorf("got %x, %v", v, err)
	}
}

func TestRecompressionKeepsRecordsAndProducer(t *testing.T) {
	records := events(300, 300)
	for _, from := range codecs {
		for _, to := range codecs {
			sent := batch.Build(batch.BuildOptions{Codec: from, Producer: &batch.Producer{ID: 8, Sequence: 4}}, records...)
			v, err := batch.Admit(sent, &batch.Rules{Recompress: true, Codec: to}, now)
			if err != nil || v.Codec() != to || v.ProducerID() != 8 || v.BaseSequence() != 4 || (&v[0] == &sent[0]) != (from == to) {
				t.Fatalf("%s to %s: %v", from, to, err)
			}
			wantFranzReads(t, v, records)
		}
	}
	sent := batch.Build(batch.BuildOptions{Codec: batch.Zstd}, records...)
	for _, to := range []batch.Codec{batch.None, batch.Snappy} {
		if _, err := batch.Admit(sent, &batch.Rules{Recompress: true, Codec: to, MaxBytes: len(sent)}, now); !errors.Is(err, batch.ErrTooLarge) {
			t.Errorf("growing past the limit as %s gave %v", to, err)
		}
	}
}

func TestHigherLevelsPackTighter(t *testing.T) {
	sent := batch.Build(batch.BuildOptions{}, events(300, 300)...)
	for _, codec := range []batch.Codec{batch.Gzip, batch.LZ4, batch.Zstd} {
		low, err1 := batch.Admit(sent, &batch.Rules{Recompress: true, Codec: codec, GzipLevel: 1, LZ4Level: 9, ZstdLevel: 1}, now)
		high, err2 := batch.Admit(sent, &batch.Rules{Recompress: true, Codec: codec, GzipLevel: 9, LZ4Level: 17, ZstdLevel: 22}, now)
		if err1 != nil || err2 != nil || len(high) >= len(low) {
			t.Errorf("%s: %d bytes at the high level, %d at the low: %v, %v", codec, len(high), len(low), err1, err2)
		}
	}
}

// streamedZstd does not state its size in advance, like Java's producer.
func streamedZstd(t testing.TB, body []byte, copies int) []byte {
	var out bytes.Buffer
	w, err := zstd.NewWriter(&out, zstd.WithEncoderConcurrency(1), zstd.WithEncoderLevel(zstd.SpeedFastest))
	for range copies {
		_, werr := w.Write(body)
		err = errors.Join(err, werr)
	}
	if err = errors.Join(err, w.Close()); err != nil {
		t.Fatal(err)
	}
	return out.Bytes()
}

func TestUnpackLimitIsExactForEveryClientsFraming(t *testing.T) {
	for _, count := range []int{3, 1020, 1026, 1500} { // The last ones outgrow the smallest buffer.
		records := slices.Repeat(events(3, 1000), count/3)
		plain := batch.Build(batch.BuildOptions{}, records...)
		body := plain[batch.HeaderSize:]
		sent := []batch.View{withBody(plain, batch.Zstd, streamedZstd(t, body, 1))}
		for i, theirs := range []kgo.CompressionCodec{kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
			compressor, err := kgo.DefaultCompressor(theirs)
			if err != nil {
				t.Fatal(err)
			}
			packed, _ := compressor.Compress(new(bytes.Buffer), body)
			sent = append(sent, withBody(plain, codecs[i+1], packed), batch.Build(batch.BuildOptions{Codec: codecs[i+1]}, records...))
		}
		for _, v := range sent {
			if _, err := batch.Admit(v, &batch.Rules{MaxUnpackedBytes: len(body) - 1}, now); !errors.Is(err, batch.ErrTooLarge) {
				t.Errorf("%s, one byte over: %v", v.Codec(), err)
			}
			if _, err := batch.Admit(v, &batch.Rules{MaxUnpackedBytes: len(body)}, now); err != nil {
				t.Errorf("%s, at the limit: %v", v.Codec(), err)
			}
			if !reflect.DeepEqual(collect(t, v), collect(t, plain)) {
				t.Errorf("%s: the records differ", v.Codec())
			}
		}
	}
}

func TestBatchTooLargeForThePooledBuffersReadsBack(t *testing.T) {
	records := slices.Repeat(events(10, 1000), 1000)
	want := collect(t, batch.Build(batch.BuildOptions{}, records...))
	for _, codec := range []batch.Codec{batch.LZ4, batch.Zstd} {
		if !reflect.DeepEqual(collect(t, batch.Build(batch.BuildOptions{Codec: codec}, records...)), want) {
			t.Errorf("%s: the records differ", codec)
		}
	}
}

func TestBombsAreRefusedInBoundedMemory(t *testing.T) {
	const limit, callers = 16 << 20, 16
	frame := streamedZstd(t, make([]byte, 1<<20), 32)
	bomb := withBody(sample(batch.None), batch.Zstd, bytes.Repeat(frame, 64)) // 2 GiB.
	var (
		group sync.WaitGroup
		mu    sync.Mutex
		peak  uint64
	)
	for range callers {
		group.Go(func() {
			if _, err := batch.Admit(bomb, &batch.Rules{MaxUnpackedBytes: limit}, now); !errors.Is(err, batch.ErrTooLarge) {
				t.Errorf("got %v", err)
			}
			mu.Lock()
			defer mu.Unlock()
			var stats runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&stats)
			peak = max(peak, stats.HeapAlloc)
		})
	}
	group.Wait()
	if peak > 200<<20 {
		t.Errorf("the heap reached %d MiB", peak>>20)
	}
}

func TestAdmitAllocatesNothing(t *testing.T) {
	sent, rules := sample(batch.None), &batch.Rules{RequireKeys: true, MaxAhead: time.Hour}
	if got := testing.AllocsPerRun(100, func() { _, _ = batch.Admit(sent, rules, now) }); got != 0 {
		t.Errorf("%v allocations", got)
	}
}

func FuzzAdmit(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(sample(codec)), uint8(0))
		f.Add([]byte(sample(codec)), uint8(3))
	}
	f.Fuzz(func(t *testing.T, b []byte, mode uint8) {
		if b = slices.Clone(b); len(b) >= batch.HeaderSize && mode < 200 {
			reseal(b)
		}
		rules := &batch.Rules{MaxUnpackedBytes: 1 << 20, Recompress: mode&1 != 0, LogAppendTime: mode&2 != 0, Codec: codecs[int(mode>>2)%len(codecs)]}
		v, err := batch.Admit(b, rules, now)
		if err != nil {
			return
		}
		latest := int64(-1)
		for i, r := range collect(t, v) {
			if latest = max(latest, r.Timestamp); r.Offset != int64(i) {
				t.Fatalf("record %d has offset %d", i, r.Offset)
			}
		}
		if latest != v.MaxTimestamp() {
			t.Fatalf("the largest timestamp is %d, but the header says %d", latest, v.MaxTimestamp())
		}
	})
}

func BenchmarkAdmit(b *testing.B) {
	run := func(codec batch.Codec, count, size int) {
		b.Run(fmt.Sprintf("%s/%dx%dB", codec, count, size), func(b *testing.B) {
			sent, rules := batch.Build(batch.BuildOptions{Codec: codec}, events(count, size)...), &batch.Rules{MaxAhead: time.Hour}
			b.SetBytes(int64(count * size))
			b.ReportAllocs()
			for b.Loop() {
				if _, err := batch.Admit(sent, rules, now); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
	run(batch.None, 1, 100)
	run(batch.None, 150, 100)
	for _, codec := range codecs {
		run(codec, 500, 1000)
	}
}
