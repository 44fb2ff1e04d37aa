package cluster

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/cluster/internal/archive"
	"github.com/klamm/klamm/storage/vfs"
)

// mover runs the commands under "klamm cluster metadata". They reach a coordination store as a broker would, from its config file.
type mover struct {
	build     []kernel.Module
	options   *options
	overrides []string
}

func metadataCommand(build []kernel.Module, o *options) *cobra.Command {
	m := &mover{build: build, options: o}
	root := &cobra.Command{
		Use:   "metadata",
		Short: "Back up the cluster's metadata, restore it, or move it to another backend",
		Long: `Back up the cluster's metadata, restore it, or move it to another backend.

That is topics and their replicas, configs, users, ACLs and installed plugins. Records and committed offsets
stay in the brokers' log folders. These commands reach the store by a broker's config file, not through a broker.`,
		Example: "  klamm cluster metadata export --config server.properties backup.jsonl",
		Args:    cobra.NoArgs,
		RunE:    func(cmd *cobra.Command, _ []string) error { return cmd.Help() },

		PersistentPreRunE: refuseClientFlags,
	}
	var from, to string
	export := &cobra.Command{
		Use: "export FILE", Short: "Write the metadata to a file, or with - to standard output", Args: cobra.ExactArgs(1),
		Example: "  klamm cluster metadata export --config server.properties backup.jsonl",
		RunE:    func(cmd *cobra.Command, args []string) error { return m.export(cmd, from, args[0]) },
	}
	restore := &cobra.Command{
		Use: "import FILE", Short: "Fill an empty store from a file, or with - from standard input", Args: cobra.ExactArgs(1),
		Example: "  klamm cluster metadata import --config server.properties backup.jsonl",
		RunE:    func(cmd *cobra.Command, args []string) error { return m.restore(cmd, to, args[0]) },
	}
	migrate := &cobra.Command{
		Use: "migrate", Short: "Move a stopped cluster's metadata to an empty store", Args: cobra.NoArgs,
		Example: "  klamm cluster metadata migrate --from standalone.properties --to cluster.properties",
		RunE:    func(cmd *cobra.Command, _ []string) error { return m.migrate(cmd, from, to) },
	}
	export.Flags().StringVar(&from, "config", "", "a broker's server.properties `file` (default: the settings of a bare klamm serve)")
	restore.Flags().StringVar(&to, "config", "", "a broker's server.properties `file` (default: the settings of a bare klamm serve)")
	for _, cmd := range []*cobra.Command{export, restore} {
		cmd.Flags().StringArrayVar(&m.overrides, "override", nil, "a setting as `key=value`; may be repeated")
	}
	migrate.Flags().StringVar(&from, "from", "", "the server.properties `file` that a broker has had (default: the settings of a bare klamm serve)")
	migrate.Flags().StringVar(&to, "to", "", "the server.properties `file` that it is to have")
	_ = migrate.MarkFlagRequired("to")
	root.AddCommand(export, restore, migrate)
	return root
}

// refuseClientFlags keeps whoever names a cluster by its address from backing up, or filling, some other store unawares.
func refuseClientFlags(cmd *cobra.Command, _ []string) (err error) {
	cmd.InheritedFlags().VisitAll(func(f *pflag.Flag) {
		if f.Changed && f.Name != "json" {
			err = fmt.Errorf("--%s has no effect here: the store is found by a broker's config file; see `%s --help`", f.Name, cmd.CommandPath())
		}
	})
	return err
}

// open calls f with the store that a config file names. The environment counts only where one store is meant.
func (m *mover) open(cmd *cobra.Command, file string, f func(context.Context, archive.Target) error) error {
	sources := config.Sources{File: file, Overrides: m.overrides}
	if cmd.Name() != "migrate" {
		sources.Environ = os.Environ()
	}
	static, err := config.Load(sources)
	if err != nil {
		return err
	}
	if strings.TrimSpace(static.Get("coordination.backend")) == "memory" {
		return errors.New("coordination.backend=memory keeps nothing beyond its own process: choose another backend")
	}
	broker, err := kernel.NewWith(kernel.Edges{Logger: slog.New(slog.DiscardHandler)}, static, m.build...)
	if err != nil {
		return err
	}
	return broker.WithBackend(cmd.Context(), func(backend coordination.Backend) error {
		s, err := backend.Connect(cmd.Context())
		if err != nil {
			return err
		}
		told := time.Now()
		return errors.Join(f(cmd.Context(), archive.Target{Session: s, Limits: backend.Limits(), Progress: func(done, total int) {
			if time.Since(told) > time.Second {
				told = time.Now()
				cmd.PrintErrf("%d of %d nodes written\n", done, total)
			}
		}}), s.Close())
	})
}

func (m *mover) export(cmd *cobra.Command, settings, file string) error {
	return m.open(cmd, settings, func(ctx context.Context, from archive.Target) error {
		a, moved, err := archive.Read(ctx, from)
		if err != nil {
			return err
		}
		if moved {
			cmd.PrintErrln("warning: the cluster has left this store, so it lacks whatever has changed since")
		}
		if file == "-" {
			return a.Encode(cmd.OutOrStdout())
		}
		if err := replaceFile(file, a.Encode); err != nil {
			return fmt.Errorf("write %s: %w", file, err)
		}
		return m.report(cmd, "Exported", a, "It holds credentials: keep it safe.")
	})
}

// replaceFile leaves the old file or the new one, whole, and readable by its owner alone.
func replaceFile(name string, write func(io.Writer) error) error {
	if target, err := filepath.EvalSymlinks(name); err == nil {
		name = target
	}
	if old, err := os.Lstat(name); err == nil && !old.Mode().IsRegular() {
		return errors.New("it is no plain file; for standard output, write -")
	}
	f, err := os.CreateTemp(filepath.Dir(name), ".export-")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	if err := errors.Join(write(f), f.Sync(), f.Close()); err != nil {
		return err
	}
	if err := os.Rename(f.Name(), name); err != nil {
		return err
	}
	return vfs.OS{}.SyncDir(filepath.Dir(name))
}

func (m *mover) restore(cmd *cobra.Command, settings, file string) error {
	in := cmd.InOrStdin()
	if file != "-" {
		f, err := os.Open(file)
		if err != nil {
			return err
		}
		defer f.Close()
		in = f
	}
	a, err := archive.Decode(in)
	if err == nil {
		err = a.SkipAhead(time.Now())
	}
	if err != nil {
		return fmt.Errorf("read %s: %w", file, err)
	}
	if err := m.open(cmd, settings, func(ctx context.Context, to archive.Target) error { return archive.Import(ctx, a, to) }); err != nil {
		return err
	}
	return m.report(cmd, "Imported", a, "The brokers can start.")
}

func (m *mover) migrate(cmd *cobra.Command, source, target string) error {
	return m.open(cmd, source, func(_ context.Context, from archive.Target) error {
		return m.open(cmd, target, func(ctx context.Context, to archive.Target) error {
			a, err := archive.Migrate(ctx, from, to)
			if err != nil {
				return err
			}
			return m.report(cmd, "Moved", a, "Start the brokers with the new settings; the old ones no longer work.")
		})
	})
}

func (m *mover) report(cmd *cobra.Command, verb string, a *archive.Archive, next string) error {
	if m.options.json {
		return json.NewEncoder(cmd.OutOrStdout()).Encode(map[string]any{"cluster": a.Cluster, "nodes": len(a.Nodes)})
	}
	_, err := fmt.Fprintf(cmd.OutOrStdout(), "%s cluster %q: %d nodes. %s\n", verb, a.Cluster, len(a.Nodes), next)
	return err
}
