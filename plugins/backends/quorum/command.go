package quorum

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/voter"
)

// flags say how a command reaches the voters.
type flags struct {
	build         []kernel.Module
	file          string
	controllers   []string
	overrides     []string
	json, execute bool
}

// CommandsFor returns the module's subcommands.
func (module) CommandsFor(build []kernel.Module) []*cobra.Command {
	f := &flags{build: build}
	root := &cobra.Command{
		Use:   "quorum",
		Short: "Show a quorum's voters, remove one, or recover from the loss of most",
		Long: `Show a quorum's voters, remove one, or recover from the loss of most.

These commands talk to the controller listener, so they work while no broker does. With TLS, they need a node's config file.`,
		Example: "  klamm quorum status --config server.properties",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root.PersistentFlags().StringVar(&f.file, "config", "", "a node's server.properties `file`")
	root.PersistentFlags().StringArrayVar(&f.overrides, "override", nil, "a setting as `key=value`; may be repeated")
	root.PersistentFlags().BoolVar(&f.json, "json", false, "print JSON")
	status := &cobra.Command{
		Use: "status", Short: "Show the voters and their health; fails without a leader", Args: cobra.NoArgs,
		Example: "  klamm quorum status --config server.properties\n  klamm quorum status --bootstrap-controller localhost:9093",
		RunE:    f.run(f.status),
	}
	remove := &cobra.Command{
		Use: "remove NODE", Short: "Take a voter's seat away, for good", Args: cobra.ExactArgs(1),
		Example: "  klamm quorum remove 3 --config server.properties",
		RunE:    f.run(f.remove),
	}
	for _, cmd := range []*cobra.Command{status, remove} {
		cmd.Flags().StringSliceVar(&f.controllers, "bootstrap-controller", nil, "voters as `host:port`, in place of those in the file")
	}
	rescue := &cobra.Command{
		Use: "recover", Short: "Make a stopped voter the only one, once most of the others are lost for good", Args: cobra.NoArgs,
		Example: "  klamm quorum recover --config server.properties --execute",
		RunE:    f.run(f.rescue),
	}
	rescue.Flags().BoolVar(&f.execute, "execute", false, "carry it out; without it, nothing changes")
	root.AddCommand(status, remove, rescue)
	return []*cobra.Command{root}
}

func (f *flags) run(command func(*cobra.Command, *node) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, _ []string) error {
		sources := config.Sources{File: f.file, Environ: os.Environ(), Overrides: f.overrides}
		if len(f.controllers) > 0 {
			sources.Overrides = append(sources.Overrides, "process.roles=broker", "controller.quorum.voters=",
				"controller.quorum.bootstrap.servers="+strings.Join(f.controllers, ","))
		}
		static, err := config.Load(sources)
		if err != nil {
			return err
		}
		if f.file+static.Get("controller.quorum.voters")+static.Get("controller.quorum.bootstrap.servers") == "" {
			return errors.New("name the quorum, by a node's file in --config, or by --bootstrap-controller")
		}
		broker, err := kernel.NewWith(kernel.Edges{Logger: slog.New(slog.DiscardHandler)}, static, f.build...)
		if err != nil {
			return err
		}
		n, err := readSettings(broker.Host())
		if err != nil {
			return err
		}
		return command(cmd, n)
	}
}

func (f *flags) status(cmd *cobra.Command, n *node) error {
	s, err := n.status(cmd.Context())
	switch {
	case err != nil:
		return err
	case f.json:
		err = json.NewEncoder(cmd.OutOrStdout()).Encode(s)
	default:
		err = s.print(cmd.OutOrStdout())
	}
	if err == nil && s.Leader < 0 {
		return errors.New("the quorum has no leader, so nothing in the cluster can change: start the voters that are down")
	}
	return err
}

func (f *flags) remove(cmd *cobra.Command, n *node) error {
	id, err := strconv.ParseInt(cmd.Flags().Arg(0), 10, 32)
	if err != nil {
		return fmt.Errorf("%q is not a node's id: klamm quorum status lists them", cmd.Flags().Arg(0))
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), 3*commandPatience)
	defer cancel()
	answers, err := n.askAll(ctx)
	if err != nil {
		return err
	}
	through, err := led(answers)
	if err != nil {
		return fmt.Errorf("the quorum has no leader: %w", err)
	}
	for _, a := range answers { // One that stays can tell how it went.
		if a.Leader != 0 && a.Node != int32(id) {
			through = a
		}
	}
	left, err := n.Link.Remove(ctx, through.Address, int32(id))
	if err != nil {
		return err
	}
	var ids []int32
	for _, m := range left {
		ids = append(ids, m.Node)
	}
	text := fmt.Sprintf("Removed voter %d. The quorum now has %s.", id, human.Numbered("voter", ids))
	return f.report(cmd, text, map[string]any{"removed": id, "voters": ids})
}

func (f *flags) rescue(cmd *cobra.Command, n *node) error {
	if !n.votes {
		return errors.New("these settings are not a voter's: run this on a voter that has kept its disk")
	}
	for _, a := range n.Link.Survey(cmd.Context(), n.Seeds) {
		if a.Err == nil && !a.Blank {
			return fmt.Errorf("voter %d is running at %s, so nothing was changed: stop every voter that still has its folder", a.Node, a.Address)
		}
	}
	text := fmt.Sprintf("This would make node %d the only voter, with the metadata in %s. Changes that had not reached it are lost.\n"+
		"No other voter may ever start with its old %s folder, or there would be two clusters. To go on, add --execute.", n.Node, n.Dir, folderName)
	if f.execute {
		if err := voter.Recover(cmd.Context(), n.Config); err != nil {
			return err
		}
		text = fmt.Sprintf("Node %d is now the only voter. Start it, and then the others without their %s folders; they join it.", n.Node, folderName)
	}
	return f.report(cmd, text, map[string]any{"node": n.Node, "folder": n.Dir, "executed": f.execute})
}

func (f *flags) report(cmd *cobra.Command, text string, fields map[string]any) error {
	if f.json {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(fields)
	}
	_, err := fmt.Fprintln(cmd.OutOrStdout(), text)
	return err
}
