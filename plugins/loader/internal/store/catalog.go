// Package store keeps installed plugins in the cluster's metadata tree. The loader's README has the format.
//
// It takes no lock. A change of the catalog is conditional on the version that was read, and on the chunks of the
// module that it puts in force. The collection of a module is conditional on the catalog, and on nobody claiming it.
package store

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/klamm/klamm/coordination"
)

const (
	// MaxPlugins bounds the installed plugins, and MaxVersions the versions of each, the one in force included.
	MaxPlugins  = 32
	MaxVersions = 4
	// maxStoredBytes bounds the compressed modules, all of which a metadata store keeps in memory.
	maxStoredBytes = 128 << 20

	// CatalogPath is the node to watch.
	CatalogPath = "/klamm/plugins/catalog"
	modulesPath = "/klamm/plugins/modules"

	format = 1
)

var (
	// ErrFull is an install beyond the bounds.
	ErrFull = errors.New("remove a plugin first")
	// ErrDamaged is a node that doesn't hold what it should.
	ErrDamaged = errors.New("damaged")
)

// A Version is one installed file.
type Version struct {
	Module
	Version string `json:"version"`
	// StoredBytes is the size of its chunks.
	StoredBytes int       `json:"stored_bytes"`
	InstalledAt time.Time `json:"installed_at"`
	InstalledBy string    `json:"installed_by"`
}

// A Catalog is the manifest of all installed plugins.
type Catalog struct {
	Format int `json:"format"`
	// Plugins has at least one version for each name, the one in force first.
	Plugins map[string][]Version `json:"plugins"`
	// Revision counts the changes. It is 0 while there is no node.
	Revision int64 `json:"-"`
}

// Read returns the catalog. With [ErrDamaged] it still has its Revision.
func Read(ctx context.Context, s coordination.Session) (Catalog, error) {
	node, err := s.Get(ctx, CatalogPath)
	if errors.Is(err, coordination.ErrNoNode) {
		return Catalog{Format: format, Plugins: map[string][]Version{}}, nil
	}
	if err != nil {
		return Catalog{}, fmt.Errorf("read the installed plugins: %w", err)
	}
	c, err := decode(node.Data)
	if c.Revision = int64(node.Version) + 1; err != nil {
		return Catalog{Revision: c.Revision}, fmt.Errorf("the node %s is %w, or from a newer Klamm: %w", CatalogPath, ErrDamaged, err)
	}
	return c, nil
}

func decode(data []byte) (c Catalog, err error) {
	if err := json.Unmarshal(data, &c); err != nil {
		return c, err
	}
	if c.Format != format || c.Plugins == nil {
		return c, fmt.Errorf("it is no catalog of format %d", format)
	}
	for name, versions := range c.Plugins {
		if len(versions) == 0 || slices.ContainsFunc(versions, func(v Version) bool { return !v.Valid() }) {
			return c, fmt.Errorf("the plugin %q has no valid versions", name)
		}
	}
	return c, nil
}

// InForce returns the zero Version for a plugin that isn't installed.
func (c Catalog) InForce(name string) Version {
	if versions := c.Plugins[name]; len(versions) > 0 {
		return versions[0]
	}
	return Version{}
}

// Install puts a version in force, and forgets the oldest beyond [MaxVersions].
func (c Catalog) Install(name string, v Version) error {
	if c.Plugins[name] == nil && len(c.Plugins) >= MaxPlugins {
		return fmt.Errorf("the cluster has %d installed plugins, which is the most: %w", MaxPlugins, ErrFull)
	}
	if c.InForce(name).Module == v.Module {
		return nil
	}
	older := slices.DeleteFunc(c.Plugins[name], func(old Version) bool { return old.Module == v.Module })
	c.Plugins[name] = append([]Version{v}, older[:min(len(older), MaxVersions-1)]...)
	total := 0
	for _, v := range c.versions() {
		total += v.StoredBytes
	}
	if total > maxStoredBytes {
		return fmt.Errorf("the installed plugins and their older versions would take more than %d MiB: %w", maxStoredBytes>>20, ErrFull)
	}
	return nil
}

// versions returns all of them, by hash.
func (c Catalog) versions() map[string]Version {
	all := map[string]Version{}
	for _, versions := range c.Plugins {
		for _, v := range versions {
			all[v.SHA256] = v
		}
	}
	return all
}

// Update stores what edit makes of the catalog, and returns that. If another change comes between, edit runs again.
// It fails with [coordination.ErrNoNode] if the module that the named plugin is to run is not whole in the tree.
func Update(ctx context.Context, s coordination.Session, name string, edit func(Catalog) error) (Catalog, error) {
	for {
		c, err := Read(ctx, s)
		if err != nil {
			return c, err
		}
		if err := edit(c); err != nil {
			return c, err
		}
		data, err := json.Marshal(c)
		if err != nil {
			return c, err
		}
		ops := []coordination.Op{coordination.Create(CatalogPath, data)}
		if c.Revision > 0 {
			ops[0] = coordination.Set(CatalogPath, data, int32(c.Revision-1))
		}
		for _, chunk := range c.InForce(name).chunkPaths() {
			ops = append(ops, coordination.Check(chunk, coordination.AnyVersion))
		}
		if _, err = s.Commit(ctx, ops...); !errors.Is(err, coordination.ErrBadVersion) && !errors.Is(err, coordination.ErrNodeExists) {
			c.Revision++
			return c, err
		}
	}
}
