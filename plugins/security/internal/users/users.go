// Package users keeps the SCRAM users where Kafka does, in each user's config, and serves the APIs that manage them.
package users

import (
	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
)

// A Mechanism is SCRAM-SHA-256 or SCRAM-SHA-512.
type Mechanism = scramcred.Mechanism

// A Credential is what is kept of a password.
type Credential = scramcred.Credential

// The mechanisms.
const (
	SHA256 = scramcred.SHA256
	SHA512 = scramcred.SHA512
)

// Resource is what the audit log calls a user.
const Resource kernel.ResourceType = "User"

// These keys have no check: a value that fails one would leave the last good password in force.
var (
	sha256Key = config.Password(string(SHA256), "", "A user's credential for SCRAM-SHA-256.", config.On(sdk.UserEntity))
	sha512Key = config.Password(string(SHA512), "", "A user's credential for SCRAM-SHA-512.", config.On(sdk.UserEntity))
)

// Keys returns the package's settings.
func Keys() []config.Declared { return []config.Declared{sha256Key, sha512Key, firstUsers} }

// Lookup returns a user's credential. A user whose credential is unreadable has none.
func Lookup(s *config.Snapshot, m Mechanism, name string) (Credential, bool) {
	// The empty name stands for the default user, who has quotas and can't log in.
	c, err := scramcred.Decode(keyOf(m).Get(s.Of(entity(name))))
	return c, err == nil && name != ""
}

func keyOf(m Mechanism) config.Key[string] {
	if m == SHA256 {
		return sha256Key
	}
	return sha512Key
}

func entity(name string) sdk.Entity { return sdk.Entity{Kind: sdk.UserEntity, Name: name} }
