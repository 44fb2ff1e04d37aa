package dumplog

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/storage/batch"
)

const stem = "00000000000000000100"

// segment returns three batches of two records, at offsets 100 to 105 and times 1000 to 1005.
func segment() (batches [3][]byte) {
	for i, codec := range []batch.Codec{batch.None, batch.None, batch.Zstd} {
		b := batch.Build(batch.BuildOptions{Codec: codec},
			batch.Record{Timestamp: int64(1000 + 2*i), Key: []byte("k"), Value: fmt.Append(nil, "v", i), Headers: batch.Headers(nil).With("h", nil)},
			batch.Record{Timestamp: int64(1001 + 2*i)})
		b.Stamp(int64(100+2*i), 7)
		batches[i] = b
	}
	return batches
}

func pack(fields ...any) (data []byte) {
	for _, field := range fields {
		data, _ = binary.Append(data, binary.BigEndian, field)
	}
	return data
}

// dump writes a segment's .log file and one more, dumps the latter, and returns both outputs as one.
func dump(t *testing.T, log []byte, suffix string, data []byte, flags string) (string, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), stem)
	for name, content := range map[string][]byte{".log": log, suffix: data} {
		if err := os.WriteFile(path+name, content, 0o400); err != nil {
			t.Fatal(err)
		}
	}
	var out, stderr bytes.Buffer
	cmd := New()
	cmd.SilenceUsage, cmd.SilenceErrors = true, true
	cmd.SetOut(&out)
	cmd.SetErr(&stderr)
	cmd.SetArgs(append(strings.Fields(flags), "--files", path+suffix))
	err := cmd.ExecuteContext(t.Context())
	if after, _ := os.ReadFile(path + suffix); !bytes.Equal(after, data) {
		t.Error("the file has changed")
	}
	for line := range bytes.Lines(out.Bytes()) {
		if strings.Contains(flags, "--json") && !json.Valid(line) {
			t.Errorf("not JSON: %s", line)
		}
	}
	return out.String() + stderr.String(), err
}

func TestEachKindOfFileSoundAndDamaged(t *testing.T) {
	b := segment()
	log, second, third := slices.Concat(b[:]...), int32(len(b[0])), int32(len(b[0])+len(b[1]))
	changed := func(data []byte, at int32, to byte) []byte {
		data = slices.Clone(data)
		data[at] = to
		return data
	}
	producers := pack(int32(1), int64(9), int16(2), int32(4), int64(105), int32(1), int64(1005), int32(-1), int64(104))
	snapshot := pack(int16(1), crc32.Checksum(producers, crc32.MakeTable(crc32.Castagnoli)), producers)
	for _, c := range []struct {
		name, suffix string
		data         []byte
		flags        string
		sound        bool
		want, never  string
	}{
		{"batches", ".log", log, "", true, "Log starting offset: 100\nbaseOffset: 100 lastOffset: 101 count: 2 baseSequence: -1", "|"},
		{"records", ".log", log, "--deep-iteration", true, "| offset: 104 CreateTime: 1004 keySize: 1 valueSize: 2 sequence: -1 headerKeys: [h]\n", "payload"},
		{"contents", ".log", log, "--print-data-log --skip-record-metadata", true, "isvalid: true\n| key: k payload: v2\n\n", "keySize"},
		{"JSON", ".log", log, "--print-data-log --json", true, `"headers":[{"key":"h","value":null}],"key":"k","value":"v2"}`, "Dumping"},
		{"a limit", ".log", log, fmt.Sprint("--max-bytes ", third+5), true, "baseOffset: 102", "baseOffset: 104"},
		{"a marker", ".log", batch.BuildMarker(9, 0, batch.Marker{CoordinatorEpoch: 3}, 1), "--deep-iteration", true, "endTxnMarker: ABORT coordinatorEpoch: 3", ""},
		{"a gap", ".log", slices.Concat(b[0], b[2]), "--deep-iteration", true, "101 is followed by 104", ""},
		{"the wrong decoder", ".log", log, "--offsets-decoder", false, "key: Error at offset 104, skipping.", ""},
		{"a flipped bit", ".log", changed(log, second+30, 0xff), "", false, "isvalid: false\nbaseOffset: 104", "invalid bytes"},
		{"a torn end", ".log", log[:third+9], "", false, "Found 9 invalid bytes at the end of " + stem + ".log", ""},
		{"a huge length", ".log", changed(log, second+8, 0x7f), "", false, fmt.Sprintf("at position %d of %s.log\nbaseOffset: 104", second, stem), ""},
		{"a length that swallows", ".log", changed(log, 11, byte(second+20)), "", false, "isvalid: false\nbaseOffset: 102", ""},
		{"a long hole", ".log", slices.Concat(b[0], make([]byte, 200_000), b[2]), "--json", false, `"size":200000}`, ""},
		{"offsets", ".index", pack(int32(3), second, int32(5), third, int64(0)), "", true, fmt.Sprintf("offset: 103 position: %d\noffset: 105 ", second), "offset: 100"},
		{"no offsets", ".index", nil, "", true, "is empty.", ""},
		{"a wrong offset", ".index", pack(int32(4), second), "--verify-index-only", false, "Index offset: 104, log offset: 103", "position"},
		{"order", ".index", pack(int32(3), second), "--index-sanity-check", true, "passed sanity check.", "position"},
		{"disorder", ".index", pack(int32(5), third, int32(3), second), "--index-sanity-check", false, "out of order", "passed"},
		{"half an entry", ".index", pack(int32(3), second, int16(1)), "--index-sanity-check", false, "no whole entry", "passed"},
		{"times", ".timeindex", pack(int64(1001), int32(1), int64(1005), int32(5)), "", true, "timestamp: 1005 offset: 105\n", ""},
		{"a wrong time", ".timeindex", pack(int64(1009), int32(3)), "", false, "Index timestamp: 1009, log timestamp: 1003", ""},
		{"a lost offset", ".timeindex", pack(int64(1001), int32(99), int64(1005), int32(5)), "", false, "Indexed offset: 199, found log offset: -1", "Indexed offset: 105"},
		{"aborts", ".txnindex", pack(int16(0), []int64{9, 100, 102, 103}), "", true, "version: 0 producerId: 9 firstOffset: 100 lastOffset: 102 lastStableOffset: 103\n", ""},
		{"producers", ".snapshot", snapshot, "", true, "OptionalLong[104] lastTimestamp: 1005 firstSequence: 3 lastSequence: 4 lastOffset: 105", ""},
		{"changed producers", ".snapshot", changed(snapshot, 20, 1), "", false, "fails its CRC", ""},
		{"a stranger", ".metadata", nil, "", true, "Ignoring unknown file", ""},
	} {
		t.Run(c.name, func(t *testing.T) {
			got, err := dump(t, log, c.suffix, c.data, c.flags)
			if (err == nil) != c.sound || !strings.Contains(got, c.want) || c.never != "" && strings.Contains(got, c.never) {
				t.Errorf("%v; want %q and no %q in\n%s", err, c.want, c.never, got)
			}
		})
	}
}

func FuzzDamageNeverHidesASoundBatch(f *testing.F) {
	b := segment()
	f.Add(b[0][:40])
	f.Add(bytes.Repeat([]byte{2}, 100))
	f.Add(b[1])
	f.Fuzz(func(t *testing.T, data []byte) {
		log := slices.Concat(data, b[2])
		if got, _ := dump(t, log, ".log", log, "--offsets-decoder"); !strings.Contains(got, "baseOffset: 104 lastOffset: 105") {
			t.Errorf("the last batch is missing from\n%s", got)
		}
		for _, suffix := range []string{".index", ".timeindex", ".txnindex", ".snapshot"} {
			_, _ = dump(t, log, suffix, data, "--json")
		}
	})
}
