package main

import (
	"bytes"
	"fmt"
	"html"
	"math"
	"strings"
)

// The chart's layout, in pixels.
const (
	chartWidth = 900
	labelWidth = 440
	evenX      = 560 // Where both brokers are as good.
	perDecade  = 115
	rowHeight  = 19
)

// chart draws how many times better Klamm is, on a logarithmic scale. It has each row with a goal against Kafka, and each of
// speed that Kafka wins.
func chart(tables []*table) []byte {
	var bars bytes.Buffer
	y := 2 * rowHeight
	for _, t := range tables {
		for _, r := range t.rows {
			better, ok := r.timesBetter()
			if !ok || r.bar.timesBetter == 0 && (better >= 1 || !r.moreIsBetter) {
				continue
			}
			end, color := chartX(better), "#2f7d6b"
			if better < 1 {
				color = "#c2572b"
			}
			unit, _, _ := strings.Cut(r.unit, " until")
			fmt.Fprintf(&bars, `<text x="%d" y="%d" text-anchor="end">%s <tspan fill="#667">(%s)</tspan></text>`, labelWidth, y+12, html.EscapeString(r.work), html.EscapeString(unit))
			fmt.Fprintf(&bars, `<rect x="%.0f" y="%d" width="%.0f" height="13" fill="%s"/>`, min(end, evenX), y+1, math.Abs(end-evenX), color)
			fmt.Fprintf(&bars, `<text x="%.0f" y="%d">%s×</text>`+"\n", max(end, evenX)+5, y+12, figure(better))
			y += rowHeight
		}
	}

	var out bytes.Buffer
	fmt.Fprintf(&out, `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 %d %d" font-family="sans-serif" font-size="12" fill="#222">`+"\n", chartWidth, y+rowHeight)
	out.WriteString(`<title>How many times better Klamm is than Kafka</title><rect width="100%" height="100%" fill="#fff"/>` + "\n")
	fmt.Fprintf(&out, `<text x="%d" y="%d" text-anchor="end" font-weight="bold">How many times better Klamm is than Kafka</text>`+"\n", labelWidth, rowHeight+6)
	for _, tick := range []float64{0.2, 1, 2, 10, 100} {
		fmt.Fprintf(&out, `<path d="M%.0f %dV%d" stroke="#ddd"/><text x="%.0f" y="%d" text-anchor="middle">%g×</text>`+"\n",
			chartX(tick), 2*rowHeight-6, y, chartX(tick), rowHeight+6, tick)
	}
	return fmt.Appendf(out.Bytes(), "%s</svg>\n", &bars)
}

// chartX keeps a bar between the labels and the edge.
func chartX(better float64) float64 {
	return min(max(evenX+perDecade*math.Log10(better), labelWidth+5), chartWidth-50)
}
