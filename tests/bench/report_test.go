package main

import "testing"

func TestTableShowsMediansRatiosAndVerdicts(t *testing.T) {
	var results table
	add := func(m measure, contender string, values ...float64) {
		for _, value := range values {
			results.add(m, contender, value)
		}
	}
	speed := measure{work: "Produce", unit: "MB/s", moreIsBetter: true, bar: times(1)}
	cost := measure{work: "Produce", unit: "CPU s/GiB"}
	add(speed, klamm, 1500, 400, 500)
	add(cost, klamm, 1, 2)
	add(measure{work: "Start", unit: "ms", bar: under(1000)}, klamm, 12.34)
	add(speed, kafka, 1000)
	add(cost, kafka, 4.5)

	const want = `| Work | Unit | Klamm | Kafka | Times better | Goal |
|---|---|--:|--:|--:|---|
| Produce | MB/s | 500 (400–1,500) | 1,000 | 0.50 | 1× Kafka: **missed** |
|  | CPU s/GiB | 1.50 (1.00–2.00) | 4.50 | 3.00 |  |
| Start | ms | 12.3 | not run |  | under 1,000: met |
`
	if got := results.markdown(); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}
