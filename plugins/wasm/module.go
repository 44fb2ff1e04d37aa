// Package wasm is the module that runs plugins built as WebAssembly, inside the broker and within limits.
package wasm

import (
	"cmp"
	"context"
	"path/filepath"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/wasm/internal/cache"
	"github.com/klamm/klamm/plugins/wasm/internal/sandbox"
	"github.com/klamm/klamm/sdk/abi"
)

// Module is the WASM runtime. It does nothing until a module is loaded.
var Module kernel.Module = module{}

var (
	memoryBytes = config.Long(sandbox.MemoryKey, 128<<20,
		"The most memory that one instance of a WASM plugin can have. A call that needs more fails.", config.Between(1<<20, 2<<30))
	callTimeout = config.Millis("wasm.call.timeout.ms", 5*time.Second,
		"How long a call to a WASM plugin can run before it is stopped. A produce check has produce.check.timeout.ms, if that is less.",
		config.Between(10, 10_000))
	instances = config.Int(sandbox.InstancesKey, 4,
		"How many calls one WASM plugin can answer at once, each in an instance of its own. Further calls wait.", config.Between(1, 1024))
	cacheBytes = config.Long("wasm.cache.max.bytes", 256<<20,
		"The most that compiled WASM modules can take of the first log folder. At 0, each start compiles them anew.", config.AtLeast(0))
)

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{
		Name:  string(runtimes.WASM),
		Needs: []string{"loader"},
		Keys:  []config.Declared{memoryBytes, callTimeout, instances, cacheBytes},
	}
}

func (m module) Open(h *kernel.Host) error { return runtimes.Register(h, m) }

func (module) RuntimeKind() runtimes.Kind { return runtimes.WASM }

func (module) OpenRuntime(o runtimes.Options) (runtimes.Runtime, error) {
	compiler := &sandbox.Compiler{Logger: o.Logger, Limits: sandbox.Limits{
		MemoryBytes: memoryBytes.Get(o.Settings),
		CallTimeout: callTimeout.Get(o.Settings),
		Instances:   int(instances.Get(o.Settings)),
	}}
	if o.CacheDir != "" {
		dir, err := filepath.Abs(o.CacheDir)
		if err != nil {
			return nil, err
		}
		files := cache.Cache{Dir: dir, MaxBytes: cacheBytes.Get(o.Settings)}
		if err := files.Trim(); err != nil {
			o.Logger.Warn("the WASM cache can't be trimmed", "err", err)
		}
		if files.MaxBytes > 0 {
			compiler.Cache = &files
		}
	}
	return runtime{compiler}, nil
}

type runtime struct{ compiler *sandbox.Compiler }

func (r runtime) Load(ctx context.Context, f runtimes.File) (runtimes.Loaded, error) {
	pool, err := r.compiler.Compile(ctx, filepath.Base(cmp.Or(f.Path, "plugin.wasm")), f.Code)
	if err != nil {
		return runtimes.Loaded{}, err
	}
	plugin, err := abi.Connect(ctx, pool.Exchange)
	if err != nil {
		_ = pool.Close()
		return runtimes.Loaded{}, err
	}
	return runtimes.Loaded{Plugin: plugin, Close: pool.Close}, nil
}

func (runtime) Close() error { return nil }
