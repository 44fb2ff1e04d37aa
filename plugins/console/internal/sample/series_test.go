package sample

import "testing"

func add(a, b int) int { return a + b }

func TestShelfStaysWithinItsBounds(t *testing.T) {
	s := shelf[int, int]{}
	const slots = 3 * coarsePoints * coarseness
	for at := range slot(slots) {
		s.add(0, at, 1, add)
		s.add(int(at), at, 1, add)
	}
	busy := s[0]
	if len(s) != maxSeries || len(busy.fine) != finePoints+1 || len(busy.coarse) != coarsePoints+1 {
		t.Fatalf("it has %d series, and one has %d and %d points", len(s), len(busy.fine), len(busy.coarse))
	}
	day := window{Coarse: true, First: slots/coarseness - coarsePoints, Count: coarsePoints}
	for i := range day.Count {
		if p, exact := busy.at(day, i); !exact || p.value != coarseness {
			t.Fatalf("step %d of the day is %+v", i, p)
		}
	}
}

func TestSeriesOutlivesAClockThatIsSetBack(t *testing.T) {
	var s series[int]
	for _, at := range []slot{100, 105, 90, 106} {
		s.add(at, 1, add)
	}
	for i, want := range []int{0, 1, 1, 1, 1, 1, 2, 1} {
		if p, _ := s.at(window{First: 99}, i); p == nil && want != 0 || p != nil && p.value != want {
			t.Errorf("slot %d has %+v, and not %d", 99+i, p, want)
		}
	}
}
