package tally

import (
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/keymap"
)

func TestOutlineRecallsAnyRecords(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		field := rapid.OneOf(rapid.Int64Range(-1, 2), rapid.Int64())
		records := rapid.SliceOf(rapid.Custom(func(t *rapid.T) gather.Record {
			return gather.Record{
				Offset: field.Draw(t, "offset"), Timestamp: field.Draw(t, "timestamp"), Horizon: field.Draw(t, "horizon"), Tombstone: rapid.Bool().Draw(t, "tombstone"),
			}
		})).Draw(t, "records")
		numbers := rapid.SliceOfN(rapid.Make[keymap.Number](), len(records), len(records)).Draw(t, "numbers")

		var o outline
		o.add(records, numbers)
		if gotRecords, gotNumbers := recall(o.chunks[0], nil, nil); !slices.Equal(gotRecords, records) || !slices.Equal(gotNumbers, numbers) {
			t.Fatalf("got %+v with the numbers %v", gotRecords, gotNumbers)
		}
	})
}
