package security

import (
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/security/internal/acl"
	"github.com/klamm/klamm/plugins/security/internal/aclscmd"
	"github.com/klamm/klamm/plugins/security/internal/audit"
	"github.com/klamm/klamm/plugins/security/internal/users"
)

func accessKeys() []config.Declared {
	return slices.Concat(acl.Keys(), users.Keys(), audit.Keys(), []config.Declared{adminTLS, adminMechanisms})
}

func accessCommands() []*cobra.Command { return []*cobra.Command{aclscmd.New()} }

// openAccess sets up the audit log, the users and the ACLs.
func openAccess(h *kernel.Host, table *api.Table) error {
	if err := audit.Open(h, table); err != nil {
		return err
	}
	users.Open(h, table)
	return acl.Open(h, table)
}
