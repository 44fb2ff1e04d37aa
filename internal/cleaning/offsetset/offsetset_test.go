package offsetset_test

import (
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm/klamm/internal/cleaning/offsetset"
)

func TestSetAgreesWithAMap(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var set offsetset.Set
		model, offset := map[int64]bool{}, rapid.Int64Range(0, 5000)
		for range 100 {
			added, from, below := offset.Draw(t, "added"), offset.Draw(t, "from"), offset.Draw(t, "below")
			set.Add(added)
			model[added] = true
			want := 0
			for o := range model {
				if from <= o && o < below {
					want++
				}
			}
			if got := set.Count(from, below); got != want || set.Has(from) != model[from] {
				t.Fatalf("counted %d in [%d, %d), want %d; has the first: %t", got, from, below, want, set.Has(from))
			}
		}
	})
}
