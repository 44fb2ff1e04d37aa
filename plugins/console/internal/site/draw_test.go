package site

import (
	"bytes"
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/klamm/klamm/plugins/console/internal/sample"
)

func FuzzLayOutChangesOnlyWhiteSpace(f *testing.F) {
	for _, seed := range []string{`{"a" : [1e3, "x\\", "y\"]", { }], "a": null}`, `[[{"cut`, `]]}`, `"\`, strings.Repeat("[", 3000)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		var laidOut, want, got bytes.Buffer
		for _, token := range layOutJSON(text) {
			laidOut.WriteString(token.Text)
		}
		if json.Compact(&want, []byte(text)) == nil && (json.Compact(&got, laidOut.Bytes()) != nil || got.String() != want.String()) {
			t.Fatalf("%s became %s", text, &laidOut)
		}
		if laidOut.Len() > len(text)+maxTokens*(2*maxIndent+1) {
			t.Fatalf("%d bytes became %d", len(text), laidOut.Len())
		}
	})
}

func TestChartHasARoundScaleAndLeavesGaps(t *testing.T) {
	c := newChart("", sample.Timeline{StepMillis: 10_000}, bytesPerSecond, values{"In", []float64{0, 3 << 20, -1, 1 << 20, 1 << 20}})
	if want := []string{"4 MiB/s", "2 MiB/s", "0"}; !slices.Equal(c.Levels, want) {
		t.Errorf("the levels are %q", c.Levels)
	}
	if want := "M 0.0,100.0 250.0,25.0M 750.0,75.0 1000.0,75.0"; c.Lines[0].Stroke != want {
		t.Errorf("the line is %s", c.Lines[0].Stroke)
	}
	if want := "00:00:30 · In unknown"; c.Readings[2] != want {
		t.Errorf("the gap reads %q", c.Readings[2])
	}
}
