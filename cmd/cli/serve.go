package cli

import (
	"fmt"
	"os"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

func serveCommand(modules []kernel.Module) *cobra.Command {
	var (
		overrides []string
		ephemeral bool
	)
	cmd := &cobra.Command{
		Use:   "serve [FILE]",
		Short: "Run a broker",
		Long: `Run a broker until SIGINT or SIGTERM.

FILE is a server.properties. Variables such as KLAMM_LOG_DIRS or KAFKA_LOG_DIRS win over it, and
--override wins over both. With no settings, the broker listens on localhost:9092 and keeps its
data in ./klamm-data.`,
		Example: `  klamm serve
  klamm serve configs/standalone.properties --override log.dirs=/srv/klamm
  klamm serve --ephemeral`,
		Args: cobra.MaximumNArgs(1),
	}
	cmd.Flags().StringArrayVar(&overrides, "override", nil, "a setting as `key=value`; may be repeated")
	cmd.Flags().BoolVar(&ephemeral, "ephemeral", false, "keep nothing: metadata stays in memory, and logs go to a temporary folder")

	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		sources := config.Sources{Environ: os.Environ(), Overrides: overrides}
		if len(args) == 1 {
			sources.File = args[0]
		}
		if ephemeral {
			dir, err := os.MkdirTemp("", "klamm-")
			if err != nil {
				return fmt.Errorf("make a folder for --ephemeral: %w", err)
			}
			defer os.RemoveAll(dir)
			sources.Overrides = append(sources.Overrides, "coordination.backend=memory", "log.dirs="+dir)
		}
		room := measureRoom()
		sources.Defaults = room.defaults(modules)
		static, err := config.Load(sources)
		if err != nil {
			return err
		}
		broker, err := kernel.New(static, modules...)
		if err != nil {
			return err
		}
		room.enforce(broker.Host().Logger(), sources.Defaults, static)
		return broker.Run(cmd.Context())
	}
	return cmd
}
