package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
)

const modulePath = "github.com/klamm/klamm"

func versionCommand(modules []kernel.Module) *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version, and the modules of this build",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			names := make([]string, len(modules))
			for i, m := range modules {
				names[i] = m.Manifest().Name
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "klamm %s (%s, %s/%s)\nmodules: %s\n",
				version(), runtime.Version(), runtime.GOOS, runtime.GOARCH, strings.Join(names, ", "))
			return err
		},
	}
}

// version is what the go command stamped on Klamm's module, also where a composed build only
// depends on it.
func version() string {
	if build, ok := debug.ReadBuildInfo(); ok {
		for _, m := range append(build.Deps, &build.Main) {
			if m.Path == modulePath && m.Version != "" {
				return m.Version
			}
		}
	}
	return "(devel)"
}
