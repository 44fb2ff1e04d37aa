// Command held is until-consumed under a name that no build has.
package main

import (
	"github.com/klamm/klamm/plugins/cleanup/untilconsumed"
	"github.com/klamm/klamm/sdk/serve"
)

func main() {
	plugin := untilconsumed.Plugin
	plugin.Name = "held"
	serve.Main(plugin)
}
