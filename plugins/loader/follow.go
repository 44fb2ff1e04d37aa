package loader

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/loader/internal/store"
)

const (
	// The pause before another try to load a plugin doubles from minRetryPause to maxRetryPause.
	minRetryPause = time.Second
	maxRetryPause = 5 * time.Minute
	// collectEvery bounds how long the chunks of an install stay after its broker died.
	collectEvery   = 10 * time.Minute
	collectTimeout = 10 * time.Second
)

// follow keeps the broker's plugins in line with the catalog for as long as a session lasts.
func (l *loader) follow(ctx context.Context, s coordination.Session) error {
	changed := wake.NewBell()
	if err := s.WatchNode(ctx, store.CatalogPath, changed.Ring); err != nil {
		return err
	}
	changed.Ring()
	l.collectInTurn(ctx, s)
	collections := time.NewTicker(collectEvery)
	defer collections.Stop()
	var retry <-chan time.Time
	for pause := minRetryPause; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-collections.C:
			l.collectInTurn(ctx, s)
			continue
		case <-changed:
			pause = minRetryPause
		case <-retry:
			pause = min(2*pause, maxRetryPause)
		}
		if err := l.catchUp(ctx, s); err != nil {
			return err
		}
		if retry = nil; l.isBehind() {
			retry = time.After(pause)
		}
	}
}

// catchUp fails only if the tree can't be read. A plugin that doesn't load has that in its slot.
func (l *loader) catchUp(ctx context.Context, s coordination.Session) error {
	catalog, err := store.Read(ctx, s)
	if errors.Is(err, store.ErrDamaged) {
		l.host.Logger().Error("the installed plugins stay as they are", "error", err)
		l.mu.Lock()
		defer l.mu.Unlock()
		l.damage = err
		return nil
	}
	if err != nil {
		return err
	}
	if err := l.loading.Acquire(ctx); err != nil {
		return err
	}
	defer l.loading.Release()

	// Only the holder of loading writes installed, so it reads without the lock.
	for name, old := range l.installed {
		if catalog.Plugins[name] == nil {
			l.setSlot(name, l.retire(name, old))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(catalog.Plugins)) {
		next := l.swap(ctx, s, name, catalog.InForce(name))
		if ctx.Err() != nil {
			return ctx.Err()
		}
		l.setSlot(name, next)
	}
	l.sweep()
	l.mu.Lock()
	l.catalog, l.damage = catalog, nil
	l.mu.Unlock()
	l.applied.Broadcast()
	return nil
}

// swap leaves the old version running if the new one can't take its place.
func (l *loader) swap(ctx context.Context, s coordination.Session, name string, want store.Version) *slot {
	old := l.installed[name]
	if old == nil {
		old = &slot{}
	}
	if old.running != nil && old.running.hash == want.SHA256 {
		return &slot{kind: runtimes.WASM, running: old.running}
	}
	p, err := l.fetch(ctx, s, name, want.Module)
	if err == nil {
		err = l.host.InstallPlugin(p.Plugin)
	}
	if err == nil {
		l.host.Logger().Info("loaded a plugin", "plugin", name, "version", p.Plugin.Version)
		return &slot{kind: runtimes.WASM, running: p}
	}
	err = fmt.Errorf("the installed version %s is not in force here: %w", want.Version, err)
	if ctx.Err() == nil && (old.err == nil || old.err.Error() != err.Error()) {
		l.host.Logger().Error("cannot load a plugin", "plugin", name, "error", err)
	}
	return &slot{kind: runtimes.WASM, running: old.running, err: err}
}

// fetch returns a module that may run under the name. Call it while holding loading.
func (l *loader) fetch(ctx context.Context, s coordination.Session, name string, m store.Module) (*loaded, error) {
	if err := l.checkName(name); err != nil {
		return nil, err
	}
	p, err := l.shelf.get(ctx, s, m)
	switch {
	case errors.Is(err, store.ErrDamaged), errors.Is(err, coordination.ErrNoNode):
		return nil, fmt.Errorf("%w; install the file again to mend it", err)
	case err != nil:
		return nil, err
	case p.Plugin.Name != name:
		return nil, fmt.Errorf("its module calls itself %q", p.Plugin.Name)
	}
	return p, nil
}

// checkName keeps an install from hiding what the operator has put into the build or the folder.
func (l *loader) checkName(name string) error {
	l.mu.Lock()
	inDir := l.fromDir[name] != nil
	l.mu.Unlock()
	switch {
	case inDir:
		return fmt.Errorf("a file in %s is the plugin %s: replace that and restart, or give this one another name", runtimes.Dir.Name(), name)
	case slices.ContainsFunc(l.host.Plugins(), func(p kernel.PluginStatus) bool { return p.CompiledIn && p.Plugin.Name == name }):
		return fmt.Errorf("the plugin %s is compiled into this build: give this one another name", name)
	}
	return nil
}

// retire returns nil once the plugin is gone.
func (l *loader) retire(name string, old *slot) *slot {
	if old.running == nil {
		return nil
	}
	if err := l.host.RemovePlugin(name); err != nil {
		return &slot{kind: old.kind, running: old.running, err: fmt.Errorf("it was removed from the cluster, but still runs here: %w", err)}
	}
	l.host.Logger().Info("removed a plugin", "plugin", name)
	return nil
}

func (l *loader) setSlot(name string, s *slot) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.installed[name] = s; s == nil {
		delete(l.installed, name)
	}
}

func (l *loader) isBehind() bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.ContainsFunc(slices.Collect(maps.Values(l.installed)), func(s *slot) bool { return s.err != nil })
}

// sweep is for the holder of loading.
func (l *loader) sweep() {
	inForce := map[string]bool{}
	for _, s := range l.installed {
		if s.running != nil {
			inForce[s.running.hash] = true
		}
	}
	l.shelf.sweep(inForce)
}

// tidy frees the spare modules in time.
func (l *loader) tidy(ctx context.Context) error {
	for wake.Sleep(ctx, spareTime/2) && l.loading.Acquire(ctx) == nil {
		if l.shelf.hasSpares() {
			l.sweep()
		}
		l.loading.Release()
	}
	return nil
}

// collectInTurn leaves the work to a change that is under way for long, since that ends with it too.
func (l *loader) collectInTurn(ctx context.Context, s coordination.Session) {
	moment, cancel := context.WithTimeout(ctx, 100*time.Millisecond)
	defer cancel()
	if l.changing.Acquire(moment) == nil {
		defer l.changing.Release()
		l.collect(ctx, s)
	}
}

// collect is for the holder of changing.
func (l *loader) collect(ctx context.Context, s coordination.Session) {
	bounded, cancel := context.WithTimeout(ctx, collectTimeout)
	defer cancel()
	if err := store.Collect(bounded, s); err != nil && ctx.Err() == nil {
		l.host.Logger().Warn("cannot delete the stored modules that no plugin needs; a later try will", "error", err)
	}
}
