// Package embedded adds the coordination backend "embedded", which keeps a standalone broker's
// metadata in a file beside its logs.
package embedded

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/embedded"
	"github.com/klamm/klamm/kernel"
)

// fileName is a plain file's, since Kafka takes every folder in log.dirs for a partition.
const fileName = "klamm-metadata.db"

// Module adds the backend to a build.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest { return kernel.Manifest{Name: "embedded", Backends: true} }

func (module) Open(h *kernel.Host) error {
	h.AddBackend("embedded", kernel.Backend{Private: true, Open: func(context.Context) (coordination.Backend, error) {
		file, err := locate(h.LogDirs())
		if err == nil {
			err = os.MkdirAll(filepath.Dir(file), 0o750) // For a tool that imports into a new folder.
		}
		if err != nil {
			return nil, err
		}
		return embedded.Open(file)
	}})
	return nil
}

// locate finds the file in any of dirs, so that their order may change. A new one goes in the first.
func locate(dirs []string) (string, error) {
	var found []string
	for _, dir := range dirs {
		file := filepath.Join(dir, fileName)
		if _, err := os.Lstat(file); err == nil {
			found = append(found, file)
		}
	}
	switch len(found) {
	case 0:
		return filepath.Join(dirs[0], fileName), nil
	case 1:
		return found[0], nil
	}
	return "", fmt.Errorf("log.dirs holds more than one broker's metadata, in %q: list only one broker's folders", found)
}
