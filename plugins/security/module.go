// Package security is the module that decides who a caller is and what they may do.
package security

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/security/internal/guard"
)

// Module brings TLS, SASL, ACLs, SCRAM users and the audit log.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "security", Needs: []string{"kafka"}, Keys: slices.Concat(guard.Keys(), accessKeys())}
}

// Commands returns the module's part of the command line.
func (module) Commands() []*cobra.Command { return accessCommands() }

func (module) Open(h *kernel.Host) error {
	table, _ := kernel.Lookup[*api.Table](h)
	guards, err := guard.Open(h, table, os.Getenv("KAFKA_OPTS"))
	if err != nil {
		return err
	}
	if err := openAdmin(h, table, guards); err != nil {
		return err
	}
	return openAccess(h, table)
}
