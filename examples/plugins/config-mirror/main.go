// Command config-mirror is a config handler that copies the dynamic config to a file, or to its log.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/serve"
)

var plugin = sdk.Plugin{
	Name:    "config-mirror",
	Version: "1.0.0",
	Help:    "Mirrors the config of brokers, topics, clients and users to a file or to its log.",
	Settings: []sdk.Setting{
		{Name: "file", Help: "The JSON file to keep up to date. Without one, changes go to the plugin's log. WASM can't write files."},
	},
	Config: &sdk.ConfigHandler{Apply: apply},
}

func apply(ctx context.Context, c sdk.EntityConfig) error {
	if path := c.Settings["file"]; path != "" {
		return mirror(path, c)
	}
	config, err := json.Marshal(c.Config)
	if len(c.Config) == 0 {
		config = []byte("{}")
	}
	sdk.Logger(ctx).Info(fmt.Sprintf("%s: %s", c.Entity, config))
	return err
}

// mirror keeps no state but the file, so it takes the same news twice, and survives a restart.
func mirror(path string, c sdk.EntityConfig) error {
	all := map[string]sdk.Values{}
	old, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(old, &all)
	}
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%s can't be read as a mirror, so it is left alone: %w", path, err)
	}
	if all[c.Entity.String()] = c.Config; len(c.Config) == 0 {
		delete(all, c.Entity.String())
	}
	text, err := json.MarshalIndent(all, "", "  ")
	if err != nil {
		return err
	}
	if err := os.WriteFile(path+".new", append(text, '\n'), 0o600); err != nil {
		return err
	}
	return os.Rename(path+".new", path) // A reader sees the old file or the new one, whole.
}

func main() { serve.Main(plugin) }
