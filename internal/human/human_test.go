package human_test

import (
	"math"
	"testing"

	"github.com/klamm/klamm/internal/human"
)

func TestWording(t *testing.T) {
	for _, c := range [][2]string{
		{human.Count(1, "record"), "1 record"},
		{human.Count(1234567, "record"), "1,234,567 records"},
		{human.Count(-123, "byte"), "-123 bytes"},
		{human.Size(1536), "1.5 KiB"},
		{human.Size(-2 << 20), "-2 MiB"},
		{human.Span(7*86_400_000 - 1), "6d 23h"},
		{human.Span(3_600_500), "1h"},
		{human.Span(20), "20ms"},
		{human.Relative(10_500, 10_000), "now"},
		{human.Relative(4000, 10_000), "6s ago"},
		{human.Relative(math.MaxInt64, 10_000), "in 292471208y 247d"},
		{human.Offsets(0, 100), "offsets 0-99"},
		{human.Offsets(7, 8), "offset 7"},
		{human.Numbered("broker", []int32{3}), "broker 3"},
		{human.Numbered("partition", []int32{0, 1, 2, 7}), "partitions 0-2, 7"},
		{human.Numbered("partition", []int32{0, 2, 4, 6, 8, 10, 12, 14}), "partitions 0, 2, 4, 6, 8, 10 and 2 more"},
		{human.Text("\"é\"\t\x1b[0m"), `"é"\t\x1b[0m`},
	} {
		if c[0] != c[1] {
			t.Errorf("got %q, want %q", c[0], c[1])
		}
	}
}
