package cli

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/capacity"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

// A Preflighter is a module that may refuse "klamm serve" before anything is written.
type Preflighter interface {
	// Preflight changes nothing. It is called with invalid settings too, since it may know better what is wrong with them.
	Preflight(ctx context.Context, static *config.Static, build []kernel.Module, log *slog.Logger) error
}

func prepare(ctx context.Context, static *config.Static, modules []kernel.Module) (*kernel.Broker, error) {
	broker, err := kernel.New(static, modules...)
	log := slog.New(slog.DiscardHandler)
	if err == nil {
		log = broker.Host().Logger()
	}
	for _, m := range modules {
		if p, ok := m.(Preflighter); ok {
			if err := p.Preflight(ctx, static, modules, log); err != nil {
				return nil, err
			}
		}
	}
	return broker, err
}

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
		broker, err := prepare(cmd.Context(), static, modules)
		if cmd.Context().Err() != nil {
			return nil // It was told to stop before it had started.
		} else if err != nil {
			return err
		}
		room.enforce(broker.Host().Logger(), sources.Defaults, static)
		ctx, stop := context.WithCancel(cmd.Context())
		var trimming sync.WaitGroup
		defer trimming.Wait()
		defer stop()
		trimming.Go(func() { capacity.Trim(ctx) })
		return broker.Run(ctx)
	}
	return cmd
}
