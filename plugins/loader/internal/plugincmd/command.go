// Package plugincmd is the command klamm plugin.
package plugincmd

import (
	"context"
	"fmt"
	"net/http"
	"net/url"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/internal/adminclient"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
	"github.com/klamm/klamm/plugins/internal/scaffold"
	"github.com/klamm/klamm/plugins/loader/internal/plugintest"
)

// New returns the command of a build.
func New(build []kernel.Module) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "plugin",
		Short: "Write, test, install and watch plugins",
		Example: `  klamm plugin new keep-week --kind retention
  klamm plugin build keep-week
  klamm plugin test keep-week
  klamm plugin install keep-week/keep-week.wasm`,
		// Without these two, a mistyped subcommand would print the help and succeed.
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	var compiledIn []string
	for _, m := range build {
		for _, p := range m.Manifest().Plugins {
			compiledIn = append(compiledIn, p.Name)
		}
	}
	cmd.AddCommand(scaffold.Commands(compiledIn)...)
	cmd.AddCommand(plugintest.Command(build))
	cmd.AddCommand(installCommand(), rollbackCommand(), removeCommand(), listCommand(), logsCommand())
	return cmd
}

// A remote is the part that the commands which talk to a broker share.
type remote struct {
	cmd   *cobra.Command
	flags *clientflags.Flags
	json  bool
}

func newRemote(cmd *cobra.Command) *remote {
	r := &remote{cmd: cmd, flags: clientflags.Add(cmd)}
	cmd.Flags().BoolVar(&r.json, "json", false, "print JSON")
	if strings.Contains(cmd.Use, "NAME") {
		cmd.ValidArgsFunction = clientflags.Offer(r.names)
	}
	return r
}

func (r *remote) names(ctx context.Context) (names []string, err error) {
	var list pluginreport.List
	err = adminclient.Run(ctx, r.flags, func(ctx context.Context, c *adminclient.Client) error {
		return c.Do(ctx, http.MethodGet, pluginreport.Path, nil, &list)
	})
	for _, p := range list.Plugins {
		names = append(names, p.Name)
	}
	return names, err
}

func (r *remote) do(method, path string, in, out any) error {
	return adminclient.Run(r.cmd.Context(), r.flags, func(ctx context.Context, c *adminclient.Client) error {
		if method != http.MethodGet {
			c = c.Patient(pluginreport.ChangeTimeout)
		}
		return c.Do(ctx, method, path, in, out)
	})
}

func (r *remote) warn(unreached []pluginreport.Outcome) {
	for _, o := range unreached {
		r.cmd.PrintErrf("Broker %d is left out: %s\n", o.Broker, human.Text(o.Error))
	}
}

// oneName accepts what can be a segment of a path.
func oneName(cmd *cobra.Command, args []string) error {
	if len(args) != 1 || strings.Trim(args[0], ".") == "" {
		return fmt.Errorf("name one plugin, as in `%s keep-week`; `klamm plugin list` shows them", cmd.CommandPath())
	}
	return nil
}

func pathOf(name string) string { return pluginreport.Path + "/" + url.PathEscape(name) }
