package groups

import (
	"testing"

	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

func FuzzInput(f *testing.F) {
	for _, seed := range []string{"t,0,1\n\"a,b\",t,1,2\n", "P1DT2H3M4.5S", "P99999999999999999999D", ""} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if plans, err := parseCSV([]byte(text), []string{"g"}); (err == nil) == (len(plans) == 0) {
			t.Errorf("got %v and %v, want either offsets or an error", plans, err)
		}
		if d, _ := tool.ParseDuration(text); d < 0 {
			t.Errorf("%q is %v ago", text, d)
		}
	})
}
