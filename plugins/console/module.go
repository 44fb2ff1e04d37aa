// Package console is the web console, and the JSON API that has the data of its pages.
package console

import (
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/console/internal/sample"
	"github.com/klamm/klamm/plugins/console/internal/site"
)

// Module serves the console on the admin listener. It needs the module "admin", and draws on
// "groups", "inspect" and "loader" where the build has them.
var Module kernel.Module = module{}

var sampleMillis = config.Int("console.sample.ms", 10_000,
	"How often the console samples throughput and lag for its charts. A broker keeps 360 samples, and 288 that cover 30 times as much each. "+
		"Give all brokers the same value.", config.Between(50, 3_600_000))

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "console", Needs: []string{"kafka", "admin"}, Keys: []config.Declared{sampleMillis}}
}

func (module) Open(h *kernel.Host) error {
	interval := time.Duration(sampleMillis.Get(h.Config().Current().Broker())) * time.Millisecond
	site.Register(h, sample.Open(h, interval))
	return nil
}
