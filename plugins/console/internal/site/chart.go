package site

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/plugins/console/internal/sample"
)

// A chart is drawn in a box of this size, which the browser stretches.
const chartWidth, chartHeight = 1000, 100

// A chart has lines over one timeline and one scale. It has none until there are two samples.
type chart struct {
	Title string
	Lines []line
	// Levels label the top, the middle and the bottom, and Times the left, the middle and the right.
	Levels, Times []string
	// Readings has the text that pointing at each step shows.
	Readings []string
}

type line struct{ Name, Latest, Stroke, Area string }

// A unit says how values are written, and which of them make a round scale.
type unit struct {
	format func(any) string
	// bases are the sizes of the unit's multiples, in rising order.
	bases []float64
}

var (
	bytesPerSecond = unit{func(v any) string { return formatBytes(v) + "/s" }, []float64{1, 1 << 10, 1 << 20, 1 << 30}}
	perSecond      = unit{func(v any) string { return formatRate(v) + "/s" }, []float64{1}}
	records        = unit{formatRate, []float64{1}}
	seconds        = unit{formatSpan, []float64{1, 60, 3600, 86400}}
)

// ceiling returns a round value at or above peak, whose half is round too.
func (u unit) ceiling(peak float64) float64 {
	base := u.bases[0]
	for _, b := range u.bases {
		if peak > b {
			base = b
		}
	}
	scale := base * math.Pow(10, math.Floor(math.Log10(max(peak/base, 1))))
	for _, factor := range []float64{1.2, 1.6, 2, 3, 4, 6, 8} {
		if factor*scale >= peak && (scale > base || math.Mod(factor, 2) == 0) {
			return factor * scale
		}
	}
	return 10 * scale
}

type values struct {
	name   string
	values []float64
}

// newChart takes series of one length. A negative value is a gap.
func newChart(title string, t sample.Timeline, u unit, series ...values) chart {
	c, steps := chart{Title: title}, len(series[0].values)
	if steps < 2 {
		return c
	}
	var peak float64
	for _, s := range series {
		peak = max(peak, slices.Max(s.values))
	}
	top := u.ceiling(peak)
	c.Levels = []string{u.format(top), u.format(top / 2), "0"}
	clock := func(step float64) string {
		return time.UnixMilli(t.StartMillis + int64((step+1)*float64(t.StepMillis))).UTC().Format(time.TimeOnly)
	}
	c.Times = []string{clock(0), clock(float64(steps-1) / 2), clock(float64(steps-1)) + " UTC"}
	reading := func(v float64) string {
		if v < 0 {
			return "unknown"
		}
		return u.format(v)
	}
	for _, s := range series {
		l := line{Name: s.name, Latest: reading(s.values[steps-1])}
		l.Stroke, l.Area = paths(s.values, top)
		c.Lines = append(c.Lines, l)
	}
	for i := range steps {
		parts := []string{clock(float64(i))}
		for _, s := range series {
			parts = append(parts, s.name+" "+reading(s.values[i]))
		}
		c.Readings = append(c.Readings, strings.Join(parts, " · "))
	}
	return c
}

// paths returns the SVG of a line, and of the area below it.
func paths(values []float64, top float64) (stroke, area string) {
	x := func(i int) float64 { return float64(i) * chartWidth / float64(len(values)-1) }
	var strokes, areas strings.Builder
	for i := 0; i < len(values); i++ {
		var points strings.Builder
		first := i
		for ; i < len(values) && values[i] >= 0; i++ {
			fmt.Fprintf(&points, " %.1f,%.1f", x(i), chartHeight*(1-values[i]/top))
		}
		if i > first {
			fmt.Fprintf(&strokes, "M%s", &points)
			fmt.Fprintf(&areas, "M%.1f,%d%s %.1f,%[2]dZ", x(first), chartHeight, &points, x(i-1))
		}
	}
	return strokes.String(), areas.String()
}

// throughput and lagHistory give templates the charts of their samples.
type (
	throughput struct{ sample.Throughput }
	lagHistory struct{ sample.LagHistory }
)

func (t throughput) Charts() []chart {
	return []chart{
		newChart("Bytes", t.Timeline, bytesPerSecond, values{"In", t.BytesIn}, values{"Out", t.BytesOut}),
		newChart("Records", t.Timeline, perSecond, values{"In", t.RecordsIn}),
	}
}

func (h lagHistory) Charts() []chart {
	return []chart{
		newChart("Lag in records", h.Timeline, records, values{"Behind", h.Records}),
		newChart("Lag in time", h.Timeline, seconds, values{"Behind", h.Seconds}),
	}
}
