package acl

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const standardAuthorizer = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"

var (
	authorizerClass = config.String("authorizer.class.name", "",
		"Turns ACLs on, if it is "+standardAuthorizer+" or kafka.security.authorizer.AclAuthorizer. Both mean the same.",
		config.Check(checkClass))
	superUsers = config.String("super.users", "",
		"The principals that ACLs don't bind, with semicolons between: User:admin;User:CN=broker,O=Example.",
		config.Check(func(text string) error { _, err := parsePrincipals(text); return err }))
	allowUnlisted = config.Bool("allow.everyone.if.no.acl.found", false,
		"Whether a resource that no ACL covers is open to everyone. Otherwise it is open to super users alone.")
)

// Keys returns the package's settings.
func Keys() []config.Declared { return []config.Declared{authorizerClass, superUsers, allowUnlisted} }

func checkClass(name string) error {
	known := []string{"", standardAuthorizer, "kafka.security.authorizer.AclAuthorizer", "kafka.security.auth.SimpleAclAuthorizer"}
	if !slices.Contains(known, name) {
		return errors.New("this build of Klamm cannot enforce another authorizer's rules; for Kafka's own ACLs, set it to " + standardAuthorizer)
	}
	return nil
}

func parsePrincipals(text string) (map[string]bool, error) {
	principals := map[string]bool{}
	for principal := range strings.SplitSeq(text, ";") {
		if principal = strings.TrimSpace(principal); principal == "" {
			continue
		}
		if err := CheckPrincipal(principal); err != nil {
			return nil, err
		}
		if strings.Contains(strings.ReplaceAll(principal, " ", ""), ",User:") {
			return nil, errors.New("put semicolons between the principals, since a name may have commas")
		}
		principals[principal] = true
	}
	return principals, nil
}

// Enforced reports whether the settings turn ACLs on.
func Enforced(settings *config.Values) bool { return authorizerClass.Get(settings) != "" }

// Open makes the cluster's ACLs the broker's authorizer, and serves their APIs, if the settings turn them on.
func Open(h *kernel.Host, table *api.Table) error {
	settings := h.Config().Current().Broker()
	if !Enforced(settings) {
		warnOfUnenforced(h, settings)
		return nil
	}
	a := &authorizer{store: newStore(h.Logger(), h.Now), allowUnlisted: allowUnlisted.Get(settings)}
	a.superUsers, _ = parsePrincipals(superUsers.Get(settings))
	h.SetAuthorizer(a)
	h.FollowTree(a.store.load, a.store.follow)
	serve(h, table, a.store)
	return nil
}

// warnOfUnenforced is for an operator who may believe that the broker has ACLs. If the cluster has any, the kernel stops it.
func warnOfUnenforced(h *kernel.Host, settings *config.Values) {
	var key config.Declared
	switch {
	case superUsers.Get(settings) != "":
		key = superUsers
	case allowUnlisted.IsSet(settings) && !allowUnlisted.Get(settings):
		key = allowUnlisted
	default:
		return
	}
	h.Logger().Warn(fmt.Sprintf("%s: %s is set, but without an authorizer everyone may do everything: set authorizer.class.name=%s, or remove it",
		settings.Origin(key), key.Name(), standardAuthorizer))
}

type authorizer struct {
	store         *store
	superUsers    map[string]bool
	allowUnlisted bool
}

// Allows takes no lock and allocates nothing. Until the ACLs are loaded, it allows super users alone.
func (a *authorizer) Allows(access kernel.Access) bool {
	if a.superUsers[access.Principal] {
		return true
	}
	x := a.store.current.Load()
	return x != nil && x.allows(access, a.allowUnlisted)
}
