// Package tools brings the commands that stand in for Kafka's scripts. They speak only Kafka's protocol,
// so they work on Apache Kafka too. The module adds nothing to a broker.
package tools

import (
	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/tools/internal/configs"
	"github.com/klamm/klamm/plugins/tools/internal/console/consumer"
	"github.com/klamm/klamm/plugins/tools/internal/console/producer"
	"github.com/klamm/klamm/plugins/tools/internal/dumplog"
	"github.com/klamm/klamm/plugins/tools/internal/election"
	"github.com/klamm/klamm/plugins/tools/internal/groups"
	"github.com/klamm/klamm/plugins/tools/internal/logdirs"
	"github.com/klamm/klamm/plugins/tools/internal/offsets"
	"github.com/klamm/klamm/plugins/tools/internal/reassign"
	"github.com/klamm/klamm/plugins/tools/internal/topics"
)

// Module adds "klamm topics" and its like to the command line.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest { return kernel.Manifest{Name: "tools"} }

func (module) Open(*kernel.Host) error { return nil }

// Commands returns the module's subcommands.
func (module) Commands() []*cobra.Command {
	return []*cobra.Command{
		topics.New(),
		configs.New(),
		groups.New(),
		offsets.Get(),
		offsets.Delete(),
		reassign.New(),
		election.New(),
		logdirs.New(),
		producer.New(),
		consumer.New(),
		dumplog.New(),
	}
}
