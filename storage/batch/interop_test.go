//go:build interop

package batch_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/storage/batch"
)

func TestKafkaReadsWhatThisPackageWrites(t *testing.T) {
	const horizon, count = 1_800_000_000_000, 300
	var (
		file []byte
		want []string
		next int64
	)
	add := func(v batch.View) {
		v.Stamp(next, 0)
		for _, r := range collect(t, v) {
			if !v.Control() {
				want = append(want, fmt.Sprintf("| offset: %d CreateTime: %d keySize: %d valueSize: %d ", r.Offset, r.Timestamp, len(r.Key), len(r.Value)),
					fmt.Sprintf(" key: %s payload: %s\n", r.Key, r.Value))
			}
		}
		file, next = append(file, v...), v.LastOffset()+1
	}
	for _, codec := range codecs {
		v := batch.Build(batch.BuildOptions{Codec: codec}, events(count, 500)...) // Several blocks of every codec.
		thin, err := v.Filter(nil, horizon, func(r *batch.Record) bool { return r.Offset%7 == 3 })
		if err != nil {
			t.Fatal(err)
		}
		add(v)
		want = append(want, fmt.Sprintf("deleteHorizonMs: OptionalLong[%d]", horizon))
		add(thin)
		want = append(want, fmt.Sprintf("baseOffset: %d lastOffset: %d count: 0 ", next, next+count-1))
		add(v.Emptied(nil))
	}
	add(batch.BuildMarker(1, 0, batch.Marker{Commit: true, CoordinatorEpoch: 9}, now.UnixMilli()))
	want = append(want, "endTxnMarker: COMMIT coordinatorEpoch: 9")

	path := filepath.Join(t.TempDir(), "00000000000000000000.log")
	if err := os.WriteFile(path, file, 0o600); err != nil {
		t.Fatal(err)
	}
	kafka, err := realkafka.Install(t.Context(), realkafka.V4)
	if err != nil {
		t.Fatal(err)
	}
	dump, err := kafka.Run(t.Context(), "kafka-dump-log", "--print-data-log", "--files", path)
	if err != nil || strings.Contains(dump, "isvalid: false") {
		t.Fatalf("%v\n%.2000s", err, dump)
	}
	for _, part := range want {
		_, rest, found := strings.Cut(dump, part)
		if !found {
			t.Fatalf("want %q next in:\n%.2000s", part, dump)
		}
		dump = rest
	}
}
