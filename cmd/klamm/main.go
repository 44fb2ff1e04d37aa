// Klamm is a Kafka-compatible broker. This is its default build: a list of modules.
package main

import (
	"github.com/klamm/klamm/cmd/cli"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/backends/embedded"
	"github.com/klamm/klamm/plugins/backends/memory"
	"github.com/klamm/klamm/plugins/backends/zookeeper"
	"github.com/klamm/klamm/plugins/cleanup/compact"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
	"github.com/klamm/klamm/plugins/cluster"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/kafka"
)

func main() { cli.Main(modules()...) }

func modules() []kernel.Module {
	return []kernel.Module{
		kafka.Module,
		groups.Module,
		cluster.Module,
		embedded.Module,
		memory.Module,
		zookeeper.Module,
		kernel.Plugin(deletepolicy.Plugin),
		kernel.Plugin(compact.Plugin),
	}
}
