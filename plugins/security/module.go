// Package security is the module that decides who a caller is and what they may do.
package security

import (
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/security/internal/acl"
	"github.com/klamm/klamm/plugins/security/internal/aclscmd"
	"github.com/klamm/klamm/plugins/security/internal/audit"
	"github.com/klamm/klamm/plugins/security/internal/guard"
	"github.com/klamm/klamm/plugins/security/internal/users"
)

// Module brings TLS, SASL, ACLs, SCRAM users and the audit log.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	keys := slices.Concat(guard.Keys(), acl.Keys(), users.Keys(), audit.Keys(), []config.Declared{adminTLS, adminMechanisms})
	return kernel.Manifest{Name: "security", Needs: []string{"kafka"}, Keys: keys}
}

// Commands returns the module's part of the command line.
func (module) Commands() []*cobra.Command { return []*cobra.Command{aclscmd.New()} }

func (module) Open(h *kernel.Host) error {
	table, _ := kernel.Lookup[*api.Table](h)
	guards, err := guard.Open(h, table, os.Getenv("KAFKA_OPTS"))
	if err != nil {
		return err
	}
	if err := openAdmin(h, table, guards); err != nil {
		return err
	}
	if err := audit.Open(h, table); err != nil {
		return err
	}
	users.Open(h, table)
	return acl.Open(h, table)
}
