package batch_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"reflect"
	"slices"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"pgregory.net/rapid"

	"github.com/klamm/klamm/storage/batch"
)

var codecs = []batch.Codec{batch.None, batch.Gzip, batch.Snappy, batch.LZ4, batch.Zstd}

type failer interface {
	Helper()
	Fatalf(string, ...any)
}

func collect(t failer, v batch.View) []batch.Record {
	t.Helper()
	if err := v.Verify(); err != nil {
		t.Fatalf("verify: %v", err)
	}
	var all []batch.Record
	for r, err := range v.Records() {
		if err != nil {
			t.Fatalf("read: %v", err)
		}
		r.Key, r.Value, r.Headers = bytes.Clone(r.Key), bytes.Clone(r.Value), slices.Clone(r.Headers)
		all = append(all, r)
	}
	return all
}

// reseal makes the length and the CRC match, as a faulty producer would.
func reseal(v []byte) batch.View {
	binary.BigEndian.PutUint32(v[8:], uint32(len(v)-12))
	binary.BigEndian.PutUint32(v[17:], crc32.Checksum(v[21:], crc32.MakeTable(crc32.Castagnoli)))
	return v
}

func drawRecords(t *rapid.T) []batch.Record {
	field := rapid.OneOf(rapid.Just([]byte(nil)), rapid.Just([]byte{}), rapid.SliceOfN(rapid.Byte(), 1, 200))
	records := make([]batch.Record, rapid.IntRange(1, 80).Draw(t, "count"))
	for i := range records {
		r := batch.Record{Offset: int64(i), Timestamp: rapid.Int64Range(-1, 1<<42).Draw(t, "time"), Key: field.Draw(t, "key"), Value: field.Draw(t, "value")}
		for range rapid.IntRange(0, 2).Draw(t, "headers") {
			r.Headers = r.Headers.With(rapid.StringN(0, 5, -1).Draw(t, "name"), field.Draw(t, "header"))
		}
		records[i] = r
	}
	return records
}

// wantFranzReads decodes v with a client that shares no code with this package.
func wantFranzReads(t failer, v batch.View, want []batch.Record) {
	t.Helper()
	fetched, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{},
		&kmsg.FetchResponseTopicPartition{RecordBatches: v}, kgo.DefaultDecompressor(), nil)
	if fetched.Err != nil || len(fetched.Records) != len(want) || next != v.LastOffset()+1 {
		t.Fatalf("franz-go read %d of %d records, up to %d: %v", len(fetched.Records), len(want), next, fetched.Err)
	}
	for i, r := range fetched.Records {
		got := batch.Record{Offset: r.Offset, Timestamp: r.Timestamp.UnixMilli(), Key: r.Key, Value: r.Value}
		for _, h := range r.Headers {
			got.Headers = got.Headers.With(h.Key, h.Value)
		}
		if !reflect.DeepEqual(got, want[i]) {
			t.Fatalf("franz-go read %+v, want %+v", got, want[i])
		}
	}
}

func TestBuiltBatchReadsBack(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		records := drawRecords(t)
		v := batch.Build(batch.BuildOptions{Codec: rapid.SampledFrom(codecs).Draw(t, "codec")}, records...)
		if got := collect(t, v); !reflect.DeepEqual(got, records) {
			t.Fatalf("read %+v, want %+v", got, records)
		}
		wantFranzReads(t, v, records)
		if plain, err := v.Unpacked(nil); err != nil || !bytes.Equal(plain, batch.Build(batch.BuildOptions{}, records...)) {
			t.Fatalf("unpacked to %x: %v", plain, err)
		}
	})
}

func TestHeaderAloneGivesEveryField(t *testing.T) {
	v := batch.Build(batch.BuildOptions{Codec: batch.LZ4, Transactional: true, Producer: &batch.Producer{ID: 7, Epoch: 3, Sequence: math.MaxInt32}},
		batch.Record{Timestamp: 20}, batch.Record{Timestamp: 30}, batch.Record{Timestamp: 10})
	v.Stamp(100, 5)
	h := v[:batch.HeaderSize]
	got := fmt.Sprint(h.Size() == len(v), h.BaseOffset(), h.LastOffset(), h.LeaderEpoch(), h.Magic(), h.Codec(), h.Count(), h.BaseTimestamp(),
		h.MaxTimestamp(), h.ProducerID(), h.ProducerEpoch(), h.BaseSequence(), h.LastSequence(), h.LogAppendTime(), h.Transactional(), h.Control(), v.Verify())
	if want := "true 100 102 5 2 lz4 3 20 30 7 3 2147483647 1 false true false <nil>"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}

func TestHeadersKeepOrderAndNulls(t *testing.T) {
	var got []string
	for key, value := range batch.Headers(nil).With("a", []byte("1")).With("", nil).With("a", []byte{}).All() {
		got = append(got, fmt.Sprintf("%s=%s,%t", key, value, value == nil))
	}
	if want := []string{"a=1,false", "=,true", "a=,false"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestMarkerReadsBack(t *testing.T) {
	for _, want := range []batch.Marker{{Commit: true, CoordinatorEpoch: 9}, {CoordinatorEpoch: -1}} {
		v := batch.BuildMarker(4, 2, want, 1000)
		if got, err := v.Marker(); err != nil || got != want || !v.Control() || !v.Transactional() || v.Verify() != nil {
			t.Errorf("got %+v, %v, want %+v", got, err, want)
		}
		var theirs kmsg.EndTxnMarker
		if err := theirs.ReadFrom(collect(t, v)[0].Value); err != nil || theirs.CoordinatorEpoch != want.CoordinatorEpoch {
			t.Errorf("kmsg read %+v, %v", theirs, err)
		}
		if _, err := v.Emptied(nil).Marker(); err == nil {
			t.Error("an emptied batch gave a marker")
		}
	}
}

func TestFilterKeepsOffsetsProducerAndTimestamps(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		codec := rapid.SampledFrom(codecs).Draw(t, "codec")
		v := batch.Build(batch.BuildOptions{Codec: codec, Producer: &batch.Producer{ID: 1, Epoch: 2, Sequence: 3}}, drawRecords(t)...)
		v.Stamp(500, 6)
		horizon := rapid.SampledFrom([]int64{0, 1 << 41}).Draw(t, "horizon")
		var want []batch.Record
		edits := map[int64]string{}
		for _, r := range collect(t, v) {
			switch edits[r.Offset] = rapid.SampledFrom([]string{"keep", "drop", "replace"}).Draw(t, "edit"); edits[r.Offset] {
			case "replace":
				r.Value = []byte("new")
				fallthrough
			case "keep":
				want = append(want, r)
			}
		}
		thin, err := v.Filter(nil, horizon, func(r *batch.Record) bool {
			if edits[r.Offset] == "replace" {
				r.Value = []byte("new")
			}
			return edits[r.Offset] != "drop"
		})
		if err != nil {
			t.Fatal(err)
		}
		if got := collect(t, thin); !reflect.DeepEqual(got, want) {
			t.Fatalf("read %+v, want %+v", got, want)
		}
		wantFranzReads(t, thin, want)
		if thin.BaseOffset() != 500 || thin.LastOffset() != v.LastOffset() || thin.LastSequence() != v.LastSequence() || thin.LeaderEpoch() != 6 || thin.ProducerID() != 1 {
			t.Fatalf("the header changed: %x", thin[:batch.HeaderSize])
		}
		if len(want) == 0 {
			if len(thin) != batch.HeaderSize || thin.BaseTimestamp() != -1 || thin.MaxTimestamp() != v.MaxTimestamp() {
				t.Fatalf("not a bare header: %x", thin)
			}
			return
		}
		again, err := thin.Filter(nil, 0, func(*batch.Record) bool { return true })
		if got, _ := again.DeleteHorizon(); err != nil || got != horizon || again.Codec() != codec {
			t.Fatalf("a second pass left horizon %d and %s: %v", got, again.Codec(), err)
		}
	})
}

func FuzzRead(f *testing.F) {
	for _, codec := range codecs {
		f.Add([]byte(sample(codec)))
	}
	f.Add([]byte(batch.BuildMarker(1, 1, batch.Marker{}, 1)))
	f.Fuzz(func(t *testing.T, b []byte) {
		v, rest, err := batch.Next(b)
		if err != nil {
			return
		}
		if len(v)+len(rest) != len(b) {
			t.Fatalf("split %d bytes into %d and %d", len(b), len(v), len(rest))
		}
		_, _ = v.Marker()
		thin, err := v.Filter(nil, 0, func(r *batch.Record) bool {
			for range r.Headers.All() {
			}
			return true
		})
		if err == nil && thin.Count() != v.Count() {
			t.Fatalf("kept %d of %d records", thin.Count(), v.Count())
		}
	})
}
