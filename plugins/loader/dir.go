package loader

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"

	"github.com/klamm/klamm/internal/configkey"
	"github.com/klamm/klamm/plugins/internal/runtimes"
)

// loadDir goes on past a file that doesn't load: the topics that use it are then safe but not cleaned, and all others are served.
func (l *loader) loadDir(ctx context.Context, dir string) error {
	slots := map[string]*slot{}
	defer func() {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.fromDir = slots
	}()
	if dir == "" {
		return nil
	}
	dir, err := filepath.Abs(dir)
	if err != nil {
		return err
	}
	entries, err := os.ReadDir(dir)
	if err != nil {
		return fmt.Errorf("%s: %w: create the folder, or remove the setting", runtimes.Dir.Name(), err)
	}
	backend := l.host.Config().Static().Get(configkey.Backend)
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), ".") || entry.Name() == backend && configkey.MayBeChild(backend) {
			continue
		}
		path := filepath.Join(dir, entry.Name())
		s := l.loadFile(ctx, path, slots)
		switch {
		case s.err == nil:
			slots[s.running.Plugin.Name] = s
			l.host.Logger().Info("loaded a plugin", "plugin", s.running.Plugin.Name, "version", s.running.Plugin.Version, "file", path)
		case ctx.Err() != nil:
			return ctx.Err()
		case errors.Is(s.err, runtimes.ErrBackend):
			l.host.Logger().Info("a coordination backend in plugin.dir is not in use", "file", path)
		case !errors.Is(s.err, runtimes.ErrNoPlugin):
			// No plugin's name has a slash.
			slots["./"+entry.Name()] = s
			l.host.Logger().Error("cannot load a plugin; the broker goes on without it", "file", path, "error", s.err)
		case entry.Type().IsRegular() && filepath.Ext(path) == "":
			l.host.Logger().Warn("a file in plugin.dir is not executable; if it is a plugin, chmod +x it", "file", path)
		}
	}
	return nil
}

func (l *loader) loadFile(ctx context.Context, path string, taken map[string]*slot) *slot {
	file, err := runtimes.ReadFile(path)
	if err != nil {
		return &slot{err: err}
	}
	s := &slot{kind: file.Kind()}
	hash, err := hashFile(file)
	if err != nil {
		return &slot{kind: s.kind, err: err}
	}
	p, err := load(ctx, l.runtimes, file, hash)
	if err != nil {
		return &slot{kind: s.kind, err: err}
	}
	if taken[p.Plugin.Name] != nil {
		s.err = fmt.Errorf("another file in %s is the plugin %s too: remove one", runtimes.Dir.Name(), p.Plugin.Name)
	} else {
		s.err = l.host.InstallPlugin(p.Plugin)
	}
	if s.err != nil {
		s.err = errors.Join(s.err, p.Close())
		return s
	}
	s.running = p
	return s
}

func hashFile(f runtimes.File) (string, error) {
	hash := sha256.New()
	if f.Code != nil {
		hash.Write(f.Code)
		return hex.EncodeToString(hash.Sum(nil)), nil
	}
	file, err := os.Open(f.Path)
	if err != nil {
		return "", err
	}
	defer file.Close()
	_, err = io.Copy(hash, file)
	return hex.EncodeToString(hash.Sum(nil)), err
}
