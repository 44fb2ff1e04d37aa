package main

import (
	"fmt"
	"math"
	"runtime"
	"slices"
	"strconv"
	"strings"

	"github.com/klamm/klamm/internal/realkafka"
)

// A measure names a row of the report.
type measure struct {
	work, unit   string
	moreIsBetter bool
	bar          bar
}

// A bar is Klamm's goal for the median of a row. The zero value is no goal.
type bar struct {
	below, atLeast float64 // In the row's unit.
	timesBetter    float64 // Than Kafka.
}

// goals are the bars for the two rows of a load.
type goals struct{ speed, cpu bar }

var asFastAsKafka = goals{speed: times(1)}

func under(limit float64) bar { return bar{below: limit} }

func times(better float64) bar { return bar{timesBetter: better} }

type table struct {
	title string
	rows  []*row   // In the order of their first samples.
	notes []string // Reasons to doubt a row.
}

type row struct {
	measure
	samples map[string][]float64 // By contender.
}

func (t *table) add(m measure, contender string, value float64) {
	i := slices.IndexFunc(t.rows, func(r *row) bool { return r.measure == m })
	if i < 0 {
		i, t.rows = len(t.rows), append(t.rows, &row{m, map[string][]float64{}})
	}
	t.rows[i].samples[contender] = append(t.rows[i].samples[contender], value)
}

func report(p plan, tables []*table) string {
	var out strings.Builder
	fmt.Fprintf(&out, "%s, %d cores, %s/%s, %s, Kafka %s. Rounds: %d of %s.\n",
		machine(), runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version(), realkafka.V4, p.rounds, p.roundTime)
	out.WriteString("A cell has the median, then the lowest and the highest.\n")
	for _, t := range tables {
		fmt.Fprintf(&out, "\n### %s\n\n%s", t.title, t.markdown())
	}
	return out.String()
}

func (t *table) markdown() string {
	var out strings.Builder
	out.WriteString("| Work | Unit | Klamm | Kafka | Times better | Goal |\n|---|---|--:|--:|--:|---|\n")
	previous := ""
	for _, r := range t.rows {
		work, ratio := r.work, ""
		if work == previous {
			work = ""
		}
		previous = r.work
		if better, ok := r.timesBetter(); ok {
			ratio = figure(better)
		}
		fmt.Fprintf(&out, "| %s | %s | %s | %s | %s | %s |\n", work, r.unit, cell(r.samples[klamm]), cell(r.samples[kafka]), ratio, r.verdict())
	}
	for _, note := range t.notes {
		fmt.Fprintf(&out, "\n%s\n", note)
	}
	return out.String()
}

// timesBetter is above 1 where Klamm wins.
func (r *row) timesBetter() (_ float64, ok bool) {
	ours, theirs := r.samples[klamm], r.samples[kafka]
	switch {
	case len(ours) == 0 || len(theirs) == 0 || min(median(ours), median(theirs)) <= 0:
		return 0, false
	case r.moreIsBetter:
		return median(ours) / median(theirs), true
	default:
		return median(theirs) / median(ours), true
	}
}

func (r *row) verdict() string {
	var verdicts []string
	judge := func(goal string, met bool) {
		if met {
			verdicts = append(verdicts, goal+": met")
		} else {
			verdicts = append(verdicts, goal+": **missed**")
		}
	}
	ours := r.samples[klamm]
	if r.bar.below > 0 && len(ours) > 0 {
		judge("under "+limit(r.bar.below), median(ours) < r.bar.below)
	}
	if r.bar.atLeast > 0 && len(ours) > 0 {
		judge("at least "+limit(r.bar.atLeast), median(ours) >= r.bar.atLeast)
	}
	if better, ok := r.timesBetter(); ok && r.bar.timesBetter > 0 {
		judge(fmt.Sprintf("%g× Kafka", r.bar.timesBetter), better >= r.bar.timesBetter)
	}
	return strings.Join(verdicts, "; ")
}

func limit(value float64) string {
	if value < 1000 {
		return fmt.Sprint(value)
	}
	return withCommas(value)
}

func cell(samples []float64) string {
	switch len(samples) {
	case 0:
		return "not run"
	case 1:
		return figure(samples[0])
	}
	return fmt.Sprintf("%s (%s–%s)", figure(median(samples)), figure(slices.Min(samples)), figure(slices.Max(samples)))
}

func median(samples []float64) float64 {
	sorted := slices.Sorted(slices.Values(samples))
	return (sorted[(len(sorted)-1)/2] + sorted[len(sorted)/2]) / 2
}

// figure keeps two decimals of a small number, and none of a large one.
func figure(value float64) string {
	switch {
	case value < 10:
		return strconv.FormatFloat(value, 'f', 2, 64)
	case value < 100:
		return strconv.FormatFloat(value, 'f', 1, 64)
	}
	return withCommas(value)
}

func withCommas(value float64) string {
	digits := strconv.FormatFloat(math.Round(value), 'f', 0, 64)
	for i := len(digits) - 3; i > 0; i -= 3 {
		digits = digits[:i] + "," + digits[i:]
	}
	return digits
}
