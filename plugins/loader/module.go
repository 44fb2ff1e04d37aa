// Package loader is the module that brings a broker the plugins that aren't compiled in: the files of plugin.dir,
// and the WASM modules that are installed in the cluster. It also brings the command klamm plugin.
package loader

import (
	"context"
	"errors"
	"sync"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/loader/internal/plugincmd"
	"github.com/klamm/klamm/plugins/loader/internal/store"
)

// Module loads plugins with the runtimes that the build has.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "loader", Needs: []string{"admin"}, Keys: []config.Declared{runtimes.Dir}}
}

// CommandsFor returns the module's part of the command line.
func (module) CommandsFor(build []kernel.Module) []*cobra.Command {
	return []*cobra.Command{plugincmd.New(build)}
}

// A loader is the module's state in one broker.
type loader struct {
	host     *kernel.Host
	link     api.Link
	runtimes *runtimes.Set
	shelf    *shelf
	// started tells this run's log lines from those of another.
	started int64
	// life ends when the module closes.
	life context.Context
	end  context.CancelFunc

	// changing is held to change the catalog or to collect, and loading to use the shelf or to swap a plugin.
	changing, loading *limit.Slots
	applied           wake.Signal

	mu sync.Mutex
	// fromDir is nil until the folder has been read.
	fromDir, installed map[string]*slot
	// catalog is the last that this broker has acted on, and damage is why the latest can't be read.
	catalog store.Catalog
	damage  error
}

// A slot is what the loader has under one name. It never changes: another takes its place.
type slot struct {
	kind runtimes.Kind
	// running is nil if nothing runs.
	running *loaded
	// err is why what should run doesn't.
	err error
}

func (module) Open(h *kernel.Host) error {
	cacheDir := h.LogDirs()[0]
	l := &loader{
		host: h, started: h.Now().UnixNano(), changing: limit.NewSlots(1), loading: limit.NewSlots(1), installed: map[string]*slot{},
		runtimes: runtimes.NewSet(func(runtimes.Kind) runtimes.Options {
			return runtimes.Options{Settings: h.Config().Current().Broker(), CacheDir: cacheDir, Logger: h.Logger()}
		}),
	}
	l.life, l.end = context.WithCancel(context.Background())
	l.shelf = newShelf(l.runtimes, cacheDir, h.Logger())
	l.link, _ = kernel.Lookup[api.Link](h)
	router, _ := kernel.Lookup[*web.Router](h)
	kernel.Provide(h, l.runtimes)
	l.serveQuestions()
	l.addRoutes(router)
	h.FollowTree(l.load, l.follow)
	h.Go(l.tidy)
	h.OnClose(l.close)
	return nil
}

// load reads plugin.dir no sooner, since the runtimes' modules open after this one.
func (l *loader) load(ctx context.Context, s coordination.Session) error {
	if l.fromDir == nil {
		if err := l.loadDir(ctx, runtimes.Dir.Get(l.host.Config().Current().Broker())); err != nil {
			return err
		}
	}
	return l.catchUp(ctx, s)
}

func (l *loader) close() error {
	l.end()
	err := errors.Join(l.loading.Acquire(context.Background()), l.shelf.close())
	for _, s := range l.fromDir {
		if s.running != nil {
			err = errors.Join(err, s.running.Close())
		}
	}
	return errors.Join(err, l.runtimes.Close())
}
