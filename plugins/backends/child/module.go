// Package child lets coordination.backend name an executable in plugin.dir, which then runs as a child process.
package child

import (
	"context"
	"errors"
	"io/fs"
	"math"
	"os"
	"path/filepath"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/childhost"
	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/internal/runtimes"
)

var timeout = config.Millis("coordination.child.timeout.ms", childhost.DefaultTimeout,
	"How long a broker and the backend in its child process wait for each other before the session ends.", config.Between(1000, math.MaxInt32))

// Module adds such backends to a build.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "child", Backends: true, Keys: []config.Declared{timeout, runtimes.Dir, runtimes.Checksums}}
}

func (module) Open(h *kernel.Host) error {
	static, settings := h.Config().Static(), h.Config().Current().Broker()
	name, dir := static.Get(configkey.Backend), runtimes.Dir.Get(settings)
	if !configkey.MayBeChild(name) || dir == "" {
		return nil
	}
	path := filepath.Join(dir, name)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		return nil // Another module may have it. If none does, the kernel says so.
	}
	h.AddBackend(name, kernel.Backend{Open: func(ctx context.Context) (coordination.Backend, error) {
		return childhost.Start(ctx, childhost.Config{
			Path: path, Checksums: runtimes.Checksums.Get(settings), Settings: static.Under(configkey.PluginPrefix(name)),
			Timeout: timeout.Get(settings), Logger: h.Logger(),
		})
	}})
	return nil
}
