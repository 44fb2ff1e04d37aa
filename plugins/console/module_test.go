package console_test

import (
	"os"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/internal/lag"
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

// spy counts how often the groups' commits are read.
type spy struct{ reads *atomic.Int64 }

func (spy) Manifest() kernel.Manifest { return kernel.Manifest{Name: "spy", Needs: []string{"groups"}} }

func (s spy) Open(h *kernel.Host) error {
	commits, _ := kernel.Lookup[lag.Commits](h)
	kernel.Provide(h, lag.Commits(func() ([]lag.Commit, error) { s.reads.Add(1); return commits() }))
	return nil
}

func TestIdleBrokerStopsMeasuringLagAndStillChartsIt(t *testing.T) {
	t.Parallel()
	var reads atomic.Int64
	b := brokertest.Start(t, options(spy{&reads}))
	b.CreateTopic(topic("orders", 1, 1))
	v := visit(t, b)
	v.produce(&kgo.Record{Topic: "orders"})
	v.commit("billing", "orders", 0, 0)

	// The lag in time goes on rising, for ten samples and more, while nothing is measured.
	var lastReads int64
	var since float64
	v.eventually("the sampler rests", func() bool {
		seconds := fetch[struct{ History struct{ Seconds []float64 } }](v, "/group?id=billing&window=10s").History.Seconds
		if len(seconds) == 0 {
			return false
		}
		latest := seconds[len(seconds)-1]
		if now := reads.Load(); now != lastReads {
			lastReads, since = now, latest
		}
		return latest >= since+2
	})
}
