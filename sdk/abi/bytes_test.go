package abi_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
	"github.com/klamm/klamm/sdk/internal/guest"
)

// A tap records the last exchange of a transport, and can answer in its place.
type tap struct {
	request, reply []byte
	instead        []byte
}

func (tap *tap) to(p sdk.Plugin) abi.Transport {
	inner := loop(p)
	return func(ctx context.Context, request []byte, read func([]byte) error) error {
		if tap.instead != nil {
			return read(tap.instead)
		}
		return inner(ctx, request, func(reply []byte) error {
			tap.request, tap.reply = slices.Clone(request), slices.Clone(reply)
			return read(reply)
		})
	}
}

func quiet(t testing.TB) context.Context {
	return sdk.WithLogger(t.Context(), slog.New(slog.DiscardHandler))
}

// frame builds a struct.
func frame(fields ...any) []byte {
	var b []byte
	for _, field := range fields {
		if text, ok := field.(string); ok {
			field = append(binary.LittleEndian.AppendUint32(nil, uint32(len(text))), text...)
		}
		b, _ = binary.Append(b, binary.LittleEndian, field)
	}
	return append(binary.LittleEndian.AppendUint32(nil, uint32(len(b))), b...)
}

func TestBytesAreThoseInTheManual(t *testing.T) {
	manual, err := os.ReadFile("../../docs/plugin-abi.md")
	if err != nil {
		t.Fatal(err)
	}
	var want [][]byte
	for _, block := range regexp.MustCompile("(?s)```hex\n(.*?)```").FindAllSubmatch(manual, -1) {
		b, err := hex.DecodeString(regexp.MustCompile(`#.*|\s`).ReplaceAllString(string(block[1]), ""))
		if err != nil {
			t.Fatal(err)
		}
		want = append(want, b)
	}

	var tap tap
	p := connect(t, tap.to(checker(sdk.NeedHeaders, func(context.Context, sdk.Write) (*sdk.Rejection, error) {
		return &sdk.Rejection{Message: "no"}, nil
	})))
	got := [][]byte{tap.request, tap.reply}
	_, err = p.Produce.Check(t.Context(), sdk.Write{
		Now: 1000, Topic: sdk.Topic{Name: "t", Settings: sdk.Values{"a": "1"}}, Partition: 2, Principal: "User:b",
		Records: []sdk.Record{{Timestamp: 999, Keyless: true, Value: []byte("unsent"), Headers: []sdk.Header{{Key: []byte("h"), Value: []byte("x")}}}},
	})
	equal(t, "error", err, nil)
	equal(t, "bytes", fmt.Sprintf("%x", append(got, tap.request, tap.reply)), fmt.Sprintf("%x", want))
}

// Plugins that are already built depend on these bytes. A struct may only gain fields at its end.
func TestLayoutIsKept(t *testing.T) {
	var tap tap
	var got strings.Builder
	p := connect(t, tap.to(full(func(any) {})))
	fmt.Fprintf(&got, "%x %x\n", tap.request, tap.reply)
	for _, ask := range questions {
		_, err := ask(t.Context(), p)
		equal(t, "error", err, nil)
		fmt.Fprintf(&got, "%x %x\n", tap.request, tap.reply)
	}
	if want, _ := os.ReadFile("testdata/v1.txt"); string(want) != got.String() {
		t.Errorf("the requests and replies differ from testdata/v1.txt:\n%s", &got)
	}
}

func TestReadersSkipFieldsThatTheyDoNotKnow(t *testing.T) {
	const later = "a later field"
	null, none := int32(-1), uint32(0)
	record := frame(int64(7), int64(8), int64(0), uint8(0x80), "k", null, none, later)
	batch := frame(int64(1), frame("t", none, none, later), int32(2), uint32(2), record, record, later)
	var seen any
	g := guest.Guest{Plugin: new(full(func(facts any) { seen = facts }))}
	g.Answer(t.Context(), append([]byte{3, 0, 0, 0, 0, 0, 0, 0}, batch...))
	want := sdk.Record{Offset: 7, Timestamp: 8, Key: []byte("k")}
	equal(t, "batch", seen, sdk.Batch{Now: 1, Topic: sdk.Topic{Name: "t"}, Partition: 2, Records: []sdk.Record{want, want}})

	var tap tap
	p := connect(t, tap.to(*g.Plugin))
	fate := frame(sdk.Replace, int64(5), "v", later)
	tap.instead = append([]byte{1}, frame(uint32(2), fate, fate, later)...)
	fates, err := questions[2](t.Context(), p)
	equal(t, "error", err, nil)
	equal(t, "fates", fates, slices.Repeat([]sdk.Fate{{Edit: sdk.Replace, Revisit: 5, Value: []byte("v")}}, 2))
}

func TestDamagedReplyIsAnError(t *testing.T) {
	var tap tap
	p := connect(t, tap.to(full(func(any) {})))
	for i, ask := range questions {
		tap.instead = nil
		_, _ = ask(t.Context(), p)
		good := tap.reply
		damaged := [][]byte{append(slices.Clone(good), 0), make([]byte, len(good)), bytes.Repeat([]byte{0xff}, len(good))}
		for n := range good {
			damaged = append(damaged, good[:n:n])
			if n >= 5 { // Short, but with a size that agrees.
				damaged = append(damaged, append([]byte{1}, frame(good[5:n])...))
			}
		}
		for _, count := range []uint32{0, 1, 3, 1 << 31} {
			if i < 3 {
				damaged = append(damaged, append([]byte{1}, frame(count, good[9:])...))
			}
		}
		for _, tap.instead = range damaged {
			if _, err := ask(t.Context(), p); !errors.Is(err, abi.ErrMalformed) {
				t.Errorf("question %d, reply %x: got %v", i, tap.instead, err)
			}
		}
	}
}

func FuzzHost(f *testing.F) {
	var tap tap
	p := connect(f, tap.to(full(func(any) {})))
	f.Add(tap.reply)
	f.Add(append([]byte{3}, frame(int32(4), "line", uint32(1), "k", "v")...))
	for _, ask := range questions {
		_, _ = ask(f.Context(), p)
		f.Add(tap.reply)
	}
	f.Fuzz(func(t *testing.T, reply []byte) {
		tap.instead = append([]byte{}, reply...)
		_, _ = abi.Connect(t.Context(), tap.to(sdk.Plugin{}))
		abi.Log(quiet(t), reply)
		for i, ask := range questions {
			if _, err := ask(t.Context(), p); err == nil && (reply[0] != 1 || int(binary.LittleEndian.Uint32(reply[1:])) != len(reply)-5) {
				t.Errorf("question %d took a reply that is not one whole answer", i)
			}
		}
	})
}

func FuzzGuest(f *testing.F) {
	var tap tap
	plugin := full(func(any) {})
	p := connect(f, tap.to(plugin))
	for _, ask := range questions {
		_, _ = ask(f.Context(), p)
		f.Add(tap.request)
	}
	g := guest.Guest{Plugin: &plugin}
	f.Fuzz(func(t *testing.T, request []byte) {
		if reply := g.Answer(quiet(t), request); reply[0] == 2 && bytes.Contains(reply, []byte("panic")) {
			t.Errorf("%s", reply)
		}
	})
}
