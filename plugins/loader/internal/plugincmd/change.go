package plugincmd

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/pluginreport"
	"github.com/klamm/klamm/plugins/internal/runtimes"
)

func installCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "install FILE.wasm",
		Short: "Install or upgrade a WASM plugin on all brokers, with no restart",
		Long: `Install or upgrade a WASM plugin on all brokers, with no restart.

Every live broker checks the module first, and that it fits the topics that use the plugin. The
cluster stores it, so brokers that join later get it too. The command returns once the live brokers
run it, and fails if one of them doesn't.`,
		Example: `  klamm plugin install keep-week.wasm
  klamm plugin install keep-week.wasm --bootstrap-server kafka1:9092 --command-config admin.properties`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 1 {
				return errors.New("name one file, as in `klamm plugin install keep-week.wasm`")
			}
			return nil
		},
	}
	r := newRemote(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		code, err := readModule(args[0])
		var change pluginreport.Change
		if err == nil {
			err = r.do(http.MethodPost, pluginreport.Path, code, &change)
		}
		if err != nil {
			return fmt.Errorf("install %s: %w", args[0], err)
		}
		switch change.Previous {
		case "":
			return r.report(change, "Installed %s %s", change.Name, change.Version)
		case change.Version:
			return r.report(change, "%s %s is installed already", change.Name, change.Version)
		default:
			return r.report(change, "Upgraded %s from %s to %s", change.Name, change.Previous, change.Version)
		}
	}
	return cmd
}

func readModule(path string) ([]byte, error) {
	file, err := runtimes.ReadFile(path)
	switch {
	case errors.Is(err, runtimes.ErrNoPlugin):
		return nil, errors.New("it is not a WASM module: install the NAME.wasm that `klamm plugin build` writes")
	case err == nil && file.Kind() != runtimes.WASM:
		return nil, errors.New("it is not a WASM module, and an executable can only be put into a broker's plugin.dir: " +
			"install the NAME.wasm that `klamm plugin build` writes")
	}
	return file.Code, err
}

func rollbackCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "rollback NAME",
		Short: "Put the previous version of an installed plugin back in force",
		Long: `Put the previous version of an installed plugin back in force, and forget the present one.

The cluster keeps three older versions, which "klamm plugin list NAME" shows.`,
		Example: "  klamm plugin rollback keep-week",
		Args:    oneName,
	}
	r := newRemote(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var change pluginreport.Change
		if err := r.do(http.MethodPost, pathOf(args[0])+"/rollback", nil, &change); err != nil {
			return err
		}
		return r.report(change, "Rolled %s back from %s to %s", change.Name, change.Previous, change.Version)
	}
	return cmd
}

func removeCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "remove NAME",
		Short:   "Remove an installed plugin that nothing uses, with all its versions",
		Example: "  klamm plugin remove keep-week",
		Args:    oneName,
	}
	r := newRemote(cmd)
	cmd.RunE = func(_ *cobra.Command, args []string) error {
		var change pluginreport.Change
		if err := r.do(http.MethodDelete, pathOf(args[0]), nil, &change); err != nil {
			return err
		}
		return r.report(change, "Removed %s", change.Name)
	}
	return cmd
}

// report fails if a broker hasn't followed the change.
func (r *remote) report(change pluginreport.Change, format string, args ...any) error {
	var done []metadata.BrokerID
	var failed []string
	for _, o := range change.Brokers {
		switch {
		case o.Error != "":
			failed = append(failed, fmt.Sprintf("broker %d: %s", o.Broker, o.Error))
		case o.Version != change.Version:
			failed = append(failed, fmt.Sprintf("broker %d: a later change has overtaken it", o.Broker))
		default:
			done = append(done, o.Broker)
		}
	}
	line := human.Text(fmt.Sprintf(format, args...))
	if len(done) > 0 {
		line += " on " + human.Numbered("broker", done)
	}
	var err error
	if r.json {
		err = human.JSON(r.cmd.OutOrStdout(), change)
	} else {
		_, err = fmt.Fprintln(r.cmd.OutOrStdout(), line+".")
	}
	if len(failed) > 0 {
		return fmt.Errorf("the cluster has stored the change, but it is not in force on %s; see `klamm plugin list`", strings.Join(failed, "; "))
	}
	return err
}
