package wire

import (
	"bytes"
	"testing"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/storage"
)

type countingWriter struct {
	bytes.Buffer
	writes int
}

func (w *countingWriter) Write(p []byte) (int, error) {
	w.writes++
	return w.Buffer.Write(p)
}

func TestSmallRegionsShareOneWriteAndLargeOnesAreNotCopied(t *testing.T) {
	for size, wantWrites := range map[int]int{100: 1, spliceBytes - 1: 1, spliceBytes: 5} {
		var out Output
		records := bytes.Repeat([]byte{7}, size)
		for id := range int32(2) {
			f := out.Begin(id, false)
			if err := f.AppendRegion(storage.RegionOf(records)); err != nil {
				t.Fatal(err)
			}
			f.B = append(f.B, 9)
			f.End()
		}
		var w countingWriter
		if err := out.Flush(&w); err != nil || w.writes != wantWrites || out.Len() != 0 {
			t.Errorf("%d bytes: %d writes, want %d; %v", size, w.writes, wantWrites, err)
		}
		for range 2 {
			frame := w.Next(SizeBytes + FrameSize(w.Bytes()))
			if !bytes.Equal(frame[8:], append(records, 9)) {
				t.Errorf("%d bytes: the frame's body is wrong", size)
			}
		}
	}
}

func TestBufferThatGrewReturnsToTheRightPool(t *testing.T) {
	for _, n := range []int{0, 1, 512, 513, 70_000, 1<<maxClass + 1} {
		b := NewBuffer(n)
		if len(b.B) != 0 || cap(b.B) != Capacity(n) || cap(b.B) < n {
			t.Errorf("asked for %d, got %d of %d", n, len(b.B), cap(b.B))
		}
		b.B = append(b.B, make([]byte, cap(b.B)+1)...)
		b.Release()
	}
}

func FuzzHeader(f *testing.F) {
	f.Add("app", int16(3), []byte{0, 1, 'a', 1, 5, 2, 'x', 'y'})
	f.Add("", int16(12), []byte{0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x0f})
	f.Fuzz(func(t *testing.T, client string, version int16, garbage []byte) {
		req := &kmsg.MetadataRequest{Version: version & 15}
		client = client[:min(len(client), 1<<15-1)]
		frame := kmsg.NewRequestFormatter(kmsg.FormatterClientID(client)).AppendRequest(nil, req, 77)
		id, body, err := SplitHeader(frame, req.IsFlexible())
		if err != nil || string(id) != client || !bytes.Equal(body, req.AppendTo(nil)) ||
			FrameSize(frame) != len(frame)-SizeBytes || ParsePrefix(frame) != (Prefix{kmsg.Metadata, req.Version, 77}) {
			t.Fatalf("misread a header of kmsg's: %q, %v", id, err)
		}
		if _, body, err = SplitHeader(append(frame[:PrefixBytes], garbage...), true); err == nil && !bytes.HasSuffix(garbage, body) {
			t.Fatal("the body is not the end of the frame")
		}
	})
}
