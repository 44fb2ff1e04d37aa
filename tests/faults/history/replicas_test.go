package history

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/storage/batch"
)

// at returns a batch of one record. An empty value makes a tombstone.
func at(offset int64, key, value string, options ...batch.BuildOptions) []byte {
	record := batch.Record{Key: []byte(key)}
	if value != "" {
		record.Value = []byte(value)
	}
	v := batch.Build(append(options, batch.BuildOptions{})[0], record)
	v.Stamp(offset, 0)
	return v
}

func marker(offset int64, commit bool) []byte {
	v := batch.BuildMarker(7, 0, batch.Marker{Commit: commit}, 0)
	v.Stamp(offset, 0)
	return v
}

func TestReplicasMayDifferOnlyByCompaction(t *testing.T) {
	inTransaction := batch.BuildOptions{Producer: &batch.Producer{ID: 7}, Transactional: true}
	old, fresh, deleted, tombstone := at(0, "k", "1"), at(1, "k", "2"), at(2, "gone", "1"), at(3, "gone", "")
	aborted, committed := at(4, "k", "3", inTransaction), at(6, "t", "1", inTransaction)
	tail := slices.Concat(committed, marker(7, true))
	whole := slices.Concat(old, fresh, deleted, tombstone, aborted, marker(5, false), tail)
	flipped := slices.Clone(whole)
	flipped[len(old)-2] ^= 1
	for _, test := range []struct {
		name      string
		other     []byte
		compacted bool
		want      string
	}{
		{"equal", whole, false, "<nil>"},
		{"compacted", slices.Concat(fresh, tail), true, "<nil>"},
		{"a record is missing", whole[len(old):], false, "are not the same"},
		{"another record", slices.Concat(at(0, "k", "9"), whole[len(old):]), true, "offset 0 holds"},
		{"the last value is missing", slices.Concat(old, tail), true, `key "k"`},
		{"a tombstone is missing", slices.Concat(fresh, deleted, tail), true, `key "gone"`},
		{"a transaction is missing", fresh, true, `key "t"`},
		{"an abort marker is missing", slices.Concat(fresh, aborted, tail), true, `key "k"`},
		{"the last marker is missing", slices.Concat(fresh, committed), true, "hangs from offset 6"},
		{"offsets go back", slices.Concat(fresh, old, tail), true, "offset 0 follows 1"},
		{"a bit is flipped", flipped, true, "corrupt"},
	} {
		for _, err := range []error{CompareReplicas(whole, test.other, test.compacted), CompareReplicas(test.other, whole, test.compacted)} {
			if !strings.Contains(fmt.Sprint(err), test.want) {
				t.Errorf("%s: got %v, want %q", test.name, err, test.want)
			}
		}
	}
}
