// Package builder brings the command that composes a build of Klamm. It adds nothing to a broker.
package builder

import (
	"cmp"
	"encoding/json"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/builder/internal/compose"
)

// Module adds "klamm build" to the command line.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest { return kernel.Manifest{Name: "builder"} }

func (module) Open(*kernel.Host) error { return nil }

// Commands returns the module's subcommand.
func (module) Commands() []*cobra.Command {
	var flags compose.Recipe
	cmd := &cobra.Command{
		Use:   "build [MANIFEST]",
		Short: "Build a broker with the modules and plugins that you choose",
		Long: `Build a broker with the modules and plugins that you choose. It needs Go.

It starts from the standard build, writes a plain main.go and a pinned go.mod, and compiles them. The same inputs and Go
version give the same bytes. GOOS and GOARCH choose another platform.

MANIFEST is a properties file with the keys source, with, without, output and dir. Flags add to it, or win over it.`,
		Example: `  klamm build --source ~/klamm --without console --without process -o klamm-lean
  klamm build --source ~/klamm --with example.com/acme/legalhold=./acme -o klamm-acme
  klamm build --source ~/klamm --without all --with embedded,kafka,groups,delete,compact -o klamm-mini
  klamm build build.properties`,
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().StringVar(&flags.Source, "source", "", "Klamm's source: a checkout, or a git `URL[#REF]` (default: the checkout that you are in)")
	cmd.Flags().StringSliceVar(&flags.With, "with", nil, "a Go package that exports Module or Plugin, as `MODULE[@VERSION][=PATH]`, or a standard module's name")
	cmd.Flags().StringSliceVar(&flags.Without, "without", nil, "the `NAME` of a standard module or plugin to leave out, or all")
	cmd.Flags().StringVarP(&flags.Output, "output", "o", "", "the `FILE` to write (default klamm-custom)")
	cmd.Flags().StringVar(&flags.Dir, "dir", "", "the `folder` for main.go and go.mod (default: FILE with -src added)")
	asJSON := cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		var r compose.Recipe
		if len(args) == 1 {
			if r, err = compose.ReadManifest(args[0]); err != nil {
				return fmt.Errorf("read %s: %w", args[0], err)
			}
		}
		r.With, r.Without = append(r.With, flags.With...), append(r.Without, flags.Without...)
		r.Source, r.Output = cmp.Or(flags.Source, r.Source), cmp.Or(flags.Output, r.Output, "klamm-custom")
		r.Dir = cmp.Or(flags.Dir, r.Dir, r.Output+"-src")
		if err := r.Build(cmd.Context(), cmd.ErrOrStderr()); err != nil {
			return err
		}
		if *asJSON {
			return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]string{"file": r.Output, "dir": r.Dir})
		}
		_, err = fmt.Fprintf(cmd.OutOrStdout(), "Built %s. Its main.go and go.mod are in %s.\n", r.Output, r.Dir)
		return err
	}
	return []*cobra.Command{cmd}
}
