package console_test

import (
	"os"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/brokertest"
)

func TestREADMEExampleSetsTheStepOfCharts(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("README.md")
	check(t, err)
	_, example, _ := strings.Cut(string(readme), "```properties\n")
	example, _, _ = strings.Cut(example, "\n")
	key, value, _ := strings.Cut(example, "=")
	o := options()
	o.Settings[key] = value
	v := visit(t, brokertest.Start(t, o))
	v.get("/api/v1/cluster?window=5m").ok(`"step_ms":1000,`)
	v.get("/api/v1/cluster?window=24h").ok(`"step_ms":30000,`)
}
