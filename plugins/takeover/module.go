// Package takeover is the module for replacing the brokers of a Kafka 3.9 cluster with Klamm, and for going back.
package takeover

import (
	"context"
	"errors"
	"log/slog"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/takeover/internal/survey"
)

// Module brings "klamm check", runs it before "klamm serve", and keeps from a cluster what its Kafka brokers can't do.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest { return kernel.Manifest{Name: "takeover"} }

func (module) Open(h *kernel.Host) error {
	openGuard(h)
	return nil
}

// CommandsFor returns the module's part of the command line.
func (module) CommandsFor(build []kernel.Module) []*cobra.Command {
	return []*cobra.Command{checkCommand(build)}
}

// Preflight refuses what "klamm check" calls a blocker.
func (module) Preflight(ctx context.Context, static *config.Static, build []kernel.Module, log *slog.Logger) error {
	var reasons []string
	for _, f := range survey.BeforeStart(ctx, static, build, log).Findings {
		if f.Level == survey.Blocker {
			reasons = append(reasons, f.String())
		} else {
			log.Warn(f.String())
		}
	}
	if len(reasons) > 0 {
		return errors.New(strings.Join(reasons, ". Also, ") + ". Nothing was changed")
	}
	return nil
}
