package configkey

import (
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/configlayer"
	"github.com/klamm/klamm/sdk"
)

// Backend is the key that chooses a coordination backend.
const Backend = "coordination.backend"

// MayBeChild reports whether a value of [Backend] can stand for an executable in plugin.dir: it is a file's name,
// and not that of a standard backend, whether or not the build has it.
func MayBeChild(backend string) bool {
	return !slices.Contains([]string{"", "embedded", "memory", "zookeeper", "etcd", "quorum"}, backend) && !strings.Contains(backend, "/")
}

// PluginPrefix starts the keys of a plugin's settings.
func PluginPrefix(plugin string) string { return pluginPrefix + plugin + "." }

// toJudge leaves out the settings of a backend in a child process, which judges them itself.
func (c *Catalog) toJudge(static *configlayer.Static) []configlayer.Setting {
	backend, _ := static.Winner(Backend)
	return slices.DeleteFunc(static.Winners(), func(s configlayer.Setting) bool {
		_, known := c.Names[sdk.BrokerEntity][s.Name]
		return !known && MayBeChild(backend.Value) && strings.HasPrefix(s.Name, PluginPrefix(backend.Value))
	})
}
