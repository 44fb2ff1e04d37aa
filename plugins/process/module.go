// Package process is the module that runs plugins as child processes, over go-plugin and gRPC.
package process

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/klamm/klamm/internal/supervisor"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/internal/runtimes"
)

// Module runs the executables in plugin.dir, and starts them again when they end.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "process", Needs: []string{"loader"}, Keys: []config.Declared{runtimes.Checksums}}
}

func (m module) Open(h *kernel.Host) error { return runtimes.Register(h, m) }

func (module) RuntimeKind() runtimes.Kind { return runtimes.Process }

func (module) OpenRuntime(o runtimes.Options) (runtimes.Runtime, error) {
	return runtime{logger: cmp.Or(o.Logger, slog.Default()), checksums: runtimes.Checksums.Get(o.Settings)}, nil
}

type runtime struct {
	logger    *slog.Logger
	checksums []string
}

func (r runtime) Load(ctx context.Context, f runtimes.File) (runtimes.Loaded, error) {
	c, err := start(ctx, f.Path, r.checksums, r.logger.With("file", f.Path))
	if errors.Is(err, supervisor.ErrOtherKind) {
		err = runtimes.ErrBackend
	}
	if err != nil {
		return runtimes.Loaded{}, err
	}
	return runtimes.Loaded{Plugin: c.plugin, Close: c.close, Fault: func() error {
		_, err := c.supervisor.Child()
		return err
	}}, nil
}

func (runtime) Close() error { return nil }
