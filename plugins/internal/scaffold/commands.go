package scaffold

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/spf13/cobra"
)

// Commands returns `new` and `build`, for `klamm plugin`. They need no broker.
// compiledIn names the plugins of this build, over which none can be installed.
func Commands(compiledIn []string) []*cobra.Command {
	return []*cobra.Command{newCommand(compiledIn), buildCommand()}
}

func newCommand(compiledIn []string) *cobra.Command {
	var kind string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "new NAME",
		Short: "Make a folder with a working plugin and its test",
		Long: "Make a folder with a working plugin and its test. The folder gets its own copy of the SDK,\n" +
			"so testing it and building it as WASM need only Go.",
		Example: "  klamm plugin new keep-recent --kind retention",
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 || args[0] == "" {
				return errors.New("give the plugin one name, as in: klamm plugin new keep-recent --kind retention")
			}
			return nil
		},
		RunE: func(cmd *cobra.Command, args []string) error {
			dir := filepath.Clean(args[0])
			if err := New(dir, kind, compiledIn); err != nil {
				return err
			}
			name, _ := filepath.Abs(dir)
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]string{"name": filepath.Base(name), "kind": kind, "dir": dir})
			}
			_, err := fmt.Fprintf(cmd.OutOrStdout(), "Wrote a %s plugin in %s. In that folder:\n\n"+
				"  go test\n  klamm plugin test\n  klamm plugin build\n  klamm plugin install %s.wasm\n", kind, filepath.Join(dir, "plugin.go"), filepath.Base(name))
			return err
		},
	}
	cmd.Flags().StringVar(&kind, "kind", kinds[0], "the contract that it fills: "+strings.Join(kinds, ", "))
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}

func buildCommand() *cobra.Command {
	var runtime, output string
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "build [DIR]",
		Short: "Compile a Go plugin to NAME.wasm, or to an executable",
		Long: "Compile the Go plugin in DIR, or in this folder, and write NAME.wasm there.\n" +
			"With --runtime process write the executable NAME, for plugin.dir. The first such build downloads gRPC.",
		Example: "  klamm plugin build keep-recent\n  klamm plugin build --runtime process --output /etc/klamm/plugins",
		Args:    cobra.MaximumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			built, err := buildTo(cmd.Context(), output, cmp.Or(strings.Join(args, ""), "."), Runtime(runtime), cmd.ErrOrStderr())
			if err != nil {
				return err
			}
			if asJSON {
				return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]string{"file": built, "runtime": runtime})
			}
			_, err = fmt.Fprintf(cmd.OutOrStdout(), "Wrote %s\n", built)
			return err
		},
	}
	cmd.Flags().StringVar(&runtime, "runtime", string(WASM), "what to build for: wasm or process")
	cmd.Flags().StringVarP(&output, "output", "o", "", "the file or folder to write to, in place of DIR")
	cmd.Flags().BoolVar(&asJSON, "json", false, "print JSON")
	return cmd
}
