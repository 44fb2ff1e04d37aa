package loader

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/plugins/internal/runtimes"
	"github.com/klamm/klamm/plugins/loader/internal/store"
)

const (
	// A module that is not in force stays loaded for spareTime, unless there are maxSpares newer ones. That lets the calls
	// to an old version end, and saves loading a new one again between its check and its install.
	spareTime = time.Minute
	maxSpares = 4

	// maxVersionRunes keeps the catalog within one node.
	maxVersionRunes = 64

	// The copies are plain files, since Kafka won't start on a log folder with a folder that it doesn't know.
	copyPrefix = "klamm-plugin-"
)

// loaded is a plugin, and the hash of its file.
type loaded struct {
	runtimes.Loaded
	hash string
}

// load gives the plugin a version that differs whenever its file does.
func load(ctx context.Context, set *runtimes.Set, file runtimes.File, hash string) (*loaded, error) {
	p, err := set.Load(ctx, file)
	if err != nil {
		return nil, err
	}
	p.Plugin.Version = strings.TrimPrefix(fmt.Sprintf("%.*s+%.12s", maxVersionRunes, p.Plugin.Version, hash), "+")
	return &loaded{p, hash}, nil
}

// A shelf holds the installed modules that a broker has loaded, and a copy of each on disk. It is for one goroutine at a time.
type shelf struct {
	runtimes *runtimes.Set
	dir      string
	logger   *slog.Logger
	modules  map[string]*shelved
}

type shelved struct {
	*loaded
	// spareSince is zero while the module is in force.
	spareSince time.Time
}

func newShelf(set *runtimes.Set, dir string, logger *slog.Logger) *shelf {
	return &shelf{runtimes: set, dir: dir, logger: logger, modules: map[string]*shelved{}}
}

// get returns a module from the shelf, or else from its copy on disk, or else from the tree.
func (sh *shelf) get(ctx context.Context, s coordination.Session, m store.Module) (*loaded, error) {
	if p := sh.touch(m); p != nil {
		return p, nil
	}
	if file, err := runtimes.ReadFile(sh.pathOf(m.SHA256)); err == nil && store.Identify(file.Code) == m {
		return sh.load(ctx, m, file.Code)
	}
	code, err := store.Get(ctx, s, m)
	if err != nil {
		return nil, err
	}
	return sh.put(ctx, code)
}

// put loads a module unless the shelf has it.
func (sh *shelf) put(ctx context.Context, code []byte) (*loaded, error) {
	m := store.Identify(code)
	if p := sh.touch(m); p != nil {
		return p, nil
	}
	p, err := sh.load(ctx, m, code)
	if err != nil {
		return nil, err
	}
	// A copy is verified when it is read, so it needs neither a sync nor a rename.
	if err := os.WriteFile(sh.pathOf(m.SHA256), code, 0o644); err != nil {
		sh.logger.Warn("cannot keep a copy of a plugin, so the next start reads it from the cluster", "error", err)
		_ = os.Remove(sh.pathOf(m.SHA256))
	}
	return p, nil
}

func (sh *shelf) touch(m store.Module) *loaded {
	entry := sh.modules[m.SHA256]
	if entry == nil {
		return nil
	}
	if !entry.spareSince.IsZero() {
		entry.spareSince = time.Now()
	}
	return entry.loaded
}

func (sh *shelf) load(ctx context.Context, m store.Module, code []byte) (*loaded, error) {
	// A file without a path can only ever be WASM.
	p, err := load(ctx, sh.runtimes, runtimes.File{Code: code}, m.SHA256)
	if err == nil {
		sh.modules[m.SHA256] = &shelved{p, time.Now()}
	}
	return p, err
}

func (sh *shelf) pathOf(hash string) string { return filepath.Join(sh.dir, copyPrefix+hash+".wasm") }

// sweep closes the spares that have had their time, and deletes the copies of what isn't on the shelf.
func (sh *shelf) sweep(inForce map[string]bool) {
	now := time.Now()
	newestFirst := slices.SortedFunc(maps.Values(sh.modules), func(a, b *shelved) int { return b.spareSince.Compare(a.spareSince) })
	var spares []*shelved
	for _, entry := range newestFirst {
		switch {
		case inForce[entry.hash]:
			entry.spareSince = time.Time{}
		case entry.spareSince.IsZero():
			entry.spareSince = now
			spares = slices.Insert(spares, 0, entry)
		default:
			spares = append(spares, entry)
		}
	}
	for i, entry := range spares {
		if i >= maxSpares || now.Sub(entry.spareSince) >= spareTime {
			delete(sh.modules, entry.hash)
			if err := entry.Close(); err != nil {
				sh.logger.Warn("cannot close an old version of a plugin", "plugin", entry.Plugin.Name, "error", err)
			}
		}
	}
	files, _ := os.ReadDir(sh.dir) // Storage reports a folder that has failed.
	for _, file := range files {
		if hash, ok := strings.CutPrefix(file.Name(), copyPrefix); ok && file.Type().IsRegular() && sh.modules[strings.TrimSuffix(hash, ".wasm")] == nil {
			_ = os.Remove(filepath.Join(sh.dir, file.Name())) // The next sweep tries again.
		}
	}
}

// hasSpares reports whether a later sweep has something to do.
func (sh *shelf) hasSpares() bool {
	return slices.ContainsFunc(slices.Collect(maps.Values(sh.modules)), func(entry *shelved) bool { return !entry.spareSince.IsZero() })
}

func (sh *shelf) close() (err error) {
	for _, entry := range sh.modules {
		err = errors.Join(err, entry.Close())
	}
	return err
}
