// Command klamm is the standard build of Klamm. To compose your own, use klamm build, or copy this file and edit the list.
package main

import (
	"github.com/klamm/klamm/cmd/cli"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/backends/child"
	"github.com/klamm/klamm/plugins/backends/embedded"
	"github.com/klamm/klamm/plugins/backends/etcd"
	"github.com/klamm/klamm/plugins/backends/memory"
	"github.com/klamm/klamm/plugins/backends/quorum"
	"github.com/klamm/klamm/plugins/backends/zookeeper"
	"github.com/klamm/klamm/plugins/builder"
	"github.com/klamm/klamm/plugins/cleanup/compact"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
	"github.com/klamm/klamm/plugins/cleanup/diskbudget"
	"github.com/klamm/klamm/plugins/cleanup/erase"
	"github.com/klamm/klamm/plugins/cleanup/highestversion"
	"github.com/klamm/klamm/plugins/cleanup/keeplast"
	"github.com/klamm/klamm/plugins/cleanup/ttl"
	"github.com/klamm/klamm/plugins/cleanup/untilconsumed"
	"github.com/klamm/klamm/plugins/cluster"
	"github.com/klamm/klamm/plugins/console"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/guardrails"
	"github.com/klamm/klamm/plugins/inspect"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/loader"
	"github.com/klamm/klamm/plugins/metrics"
	"github.com/klamm/klamm/plugins/process"
	"github.com/klamm/klamm/plugins/quotas"
	"github.com/klamm/klamm/plugins/security"
	"github.com/klamm/klamm/plugins/takeover"
	"github.com/klamm/klamm/plugins/tools"
	"github.com/klamm/klamm/plugins/transactions"
	"github.com/klamm/klamm/plugins/wasm"
)

func main() { cli.Main(modules()...) }

func modules() []kernel.Module {
	return []kernel.Module{
		embedded.Module,
		memory.Module,
		quorum.Module,
		zookeeper.Module,
		etcd.Module,

		kafka.Module,
		groups.Module,
		transactions.Module,
		quotas.Module,
		security.Module,
		cluster.Module,
		takeover.Module,
		tools.Module,
		admin.Module,
		console.Module,
		loader.Module,
		wasm.Module,
		process.Module,
		child.Module,
		inspect.Module,
		metrics.Module,
		builder.Module,

		kernel.Plugin(deletepolicy.Plugin),
		kernel.Plugin(compact.Plugin),
		kernel.Plugin(diskbudget.Plugin),
		kernel.Plugin(untilconsumed.Plugin),
		kernel.Plugin(highestversion.Plugin),
		kernel.Plugin(ttl.Plugin),
		kernel.Plugin(keeplast.Plugin),
		kernel.Plugin(erase.Plugin),
		kernel.Plugin(guardrails.Plugin),
	}
}
