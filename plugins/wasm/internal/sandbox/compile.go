// Package sandbox runs one WASM plugin: it compiles the module, and calls it in a pool of instances within limits.
package sandbox

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/tetratelabs/wazero"
	"github.com/tetratelabs/wazero/api"
	wasi "github.com/tetratelabs/wazero/imports/wasi_snapshot_preview1"

	"github.com/klamm/klamm/plugins/wasm/internal/cache"
	"github.com/klamm/klamm/plugins/wasm/internal/meter"
	"github.com/klamm/klamm/sdk/abi"
)

// The keys that errors tell the operator to raise.
const (
	MemoryKey    = "wasm.memory.max.bytes"
	InstancesKey = "wasm.instances.max"
)

// Limits are those of one plugin.
type Limits struct {
	MemoryBytes int64 // Of each instance.
	CallTimeout time.Duration
	Instances   int
}

// A Compiler makes pools of modules. It is safe for concurrent use.
type Compiler struct {
	Limits Limits
	Cache  *cache.Cache // Nil keeps no files.
	Logger *slog.Logger

	cold sync.Mutex // Compiling takes a core and about 100 MB, so modules take turns.
}

// Compile returns a pool that has no instance yet. The guest finds name as its only argument.
// wazero's compiler can't be interrupted, so neither can this.
func (c *Compiler) Compile(ctx context.Context, name string, code []byte) (*Pool, error) {
	if err := checkFormat(code); err != nil {
		return nil, err
	}
	p, err := c.compile(ctx, code)
	if err != nil {
		return nil, err
	}
	if err := checkExports(p.module, c.Limits); err != nil {
		p.close()
		return nil, err
	}
	p.name = name
	return newPool(p, c.Limits), nil
}

// compile does without the cache whenever that fails, be it damaged, full or read-only.
func (c *Compiler) compile(ctx context.Context, code []byte) (*program, error) {
	sum := sha256.New()
	meter.Fingerprint(sum)
	sum.Write(code)
	key := sum.Sum(nil)
	if p, err := c.load(ctx, key); err == nil {
		return p, nil
	}

	c.cold.Lock()
	defer c.cold.Unlock()
	switch p, err := c.load(ctx, key); { // The turn before may have been for the same module.
	case err == nil:
		return p, nil
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case !errors.Is(err, cache.ErrMiss):
		c.Logger.Warn("the WASM cache can't be read, so a module is compiled anew", "folder", c.Cache.Dir, "err", err)
	}

	m, err := prepare(code)
	if err != nil {
		return nil, err
	}
	var cacheErr error
	if c.Cache != nil {
		var p *program
		if cacheErr = c.Cache.Store(key, m.Binary, m.Outline, into(ctx, &p, wazero.NewRuntimeConfig())); cacheErr == nil {
			return p, nil
		}
		p.close()
	}
	p, err := newProgram(ctx, m.Binary, wazero.NewRuntimeConfig(), wazero.NewCompilationCache())
	if err != nil {
		return nil, fmt.Errorf("the module is not valid: %.300s: build it again", err.Error())
	}
	if cacheErr != nil {
		c.Logger.Warn("the WASM cache can't be written, so a module will be compiled again at the next start", "folder", c.Cache.Dir, "err", cacheErr)
	}
	return p, nil
}

func (c *Compiler) load(ctx context.Context, key []byte) (p *program, _ error) {
	if c.Cache == nil {
		return nil, cache.ErrMiss
	}
	// wazero's interpreter, which it would choose where it can't compile, would run the outline.
	if err := c.Cache.Load(key, into(ctx, &p, wazero.NewRuntimeConfigCompiler())); err != nil {
		p.close()
		return nil, err
	}
	return p, nil
}

// into returns a function that compiles into *p, and closes what was there.
func into(ctx context.Context, p **program, config wazero.RuntimeConfig) cache.Compile {
	return func(dir string, module []byte) error {
		engine, err := wazero.NewCompilationCacheWithDir(dir)
		if err == nil {
			(*p).close()
			*p, err = newProgram(ctx, module, config, engine)
		}
		return err
	}
}

// A program is a module's machine code, in a wazero runtime of its own: plugins share nothing.
type program struct {
	name    string
	engine  wazero.CompilationCache
	runtime wazero.Runtime
	module  wazero.CompiledModule
}

// newProgram takes the engine over. It compiles on this goroutine, though wazero's workers would
// be faster, because a panic in one of those would end the broker.
func newProgram(ctx context.Context, metered []byte, config wazero.RuntimeConfig, engine wazero.CompilationCache) (_ *program, err error) {
	p := &program{engine: engine}
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("the compiler failed: %v", r)
		}
		if err != nil {
			p.close()
		}
	}()
	p.runtime = wazero.NewRuntimeWithConfig(ctx, config.WithCoreFeatures(api.CoreFeaturesV2).WithDebugInfoEnabled(false).WithCompilationCache(engine))
	if p.module, err = p.runtime.CompileModule(ctx, metered); err != nil {
		return nil, err
	}
	_, wasiErr := wasi.Instantiate(ctx, p.runtime)
	_, err = p.runtime.NewHostModuleBuilder(abi.ImportModule).NewFunctionBuilder().
		WithGoModuleFunction(api.GoModuleFunc(hostLog), []api.ValueType{api.ValueTypeI32, api.ValueTypeI32}, nil).
		Export(abi.ImportLog).Instantiate(ctx)
	if err := errors.Join(wasiErr, err, meter.Provide(ctx, p.runtime)); err != nil {
		return nil, err
	}
	return p, nil
}

// close can't fail, since no file is open.
func (p *program) close() {
	if p == nil || p.runtime == nil {
		return
	}
	_ = p.runtime.Close(context.Background())
	_ = p.engine.Close(context.Background())
}
