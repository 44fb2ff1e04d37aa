package cli

import (
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
	"text/tabwriter"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

const modulePath = "github.com/klamm/klamm"

type versions struct {
	Version  string      `json:"version"`
	Go       string      `json:"go"`
	Platform string      `json:"platform"`
	Modules  []component `json:"modules"`
	Plugins  []component `json:"plugins"`
}

type component struct {
	Name    string `json:"name"`
	Version string `json:"version"`
	// From is the Go module of a module that is not Klamm's own.
	From string `json:"from,omitempty"`
}

func versionCommand(modules []kernel.Module) *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:     "version",
		Short:   "Print the version, and the modules and plugins of this build",
		Example: "  klamm version\n  klamm version --json",
		Args:    cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			// It fails for a build whose modules don't fit together, as serve would.
			_, unfit := kernel.NewWith(kernel.Edges{Logger: slog.New(slog.DiscardHandler)}, config.FromMap(nil), modules...)
			v := versionsOf(modules)
			if asJSON {
				return cmp.Or(json.NewEncoder(cmd.OutOrStdout()).Encode(v), unfit)
			}
			out := tabwriter.NewWriter(cmd.OutOrStdout(), 0, 0, 2, ' ', 0)
			fmt.Fprintf(out, "klamm %s (%s, %s)\n", v.Version, v.Go, v.Platform)
			for i, list := range [][]component{v.Modules, v.Plugins} {
				fmt.Fprintf(out, "\n%s:\n", [...]string{"modules", "plugins"}[i])
				for _, entry := range list {
					fmt.Fprintf(out, "  %s\t%s\n", entry.Name, strings.TrimSpace(entry.Version+" "+entry.From))
				}
			}
			return cmp.Or(out.Flush(), unfit)
		},
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func versionsOf(modules []kernel.Module) versions {
	v := versions{Version: stamp(modulePath).Version, Go: runtime.Version(), Platform: runtime.GOOS + "/" + runtime.GOARCH}
	for _, m := range modules {
		manifest := m.Manifest()
		for _, p := range manifest.Plugins {
			v.Plugins = append(v.Plugins, component{Name: p.Name, Version: p.Version})
		}
		if pkg := reflect.Indirect(reflect.ValueOf(m)).Type().PkgPath(); pkg != modulePath+"/kernel" { // Or it only carries a plugin.
			entry := stamp(pkg)
			entry.Name = manifest.Name
			v.Modules = append(v.Modules, entry)
		}
	}
	return v
}

// stamp returns what the go command has recorded of the Go module that a package is in.
func stamp(pkg string) component {
	var found debug.Module
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range slices.Concat(build.Deps, []*debug.Module{&build.Main}) {
			if strings.HasPrefix(pkg+"/", m.Path+"/") && len(m.Path) > len(found.Path) {
				found = *m
			}
		}
	}
	if found.Path == modulePath {
		found.Path = ""
	}
	return component{Version: cmp.Or(found.Version, "(devel)"), From: found.Path}
}
