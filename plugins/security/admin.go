package security

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/security/internal/guard"
	"github.com/klamm/klamm/plugins/security/internal/httpauth"
	"github.com/klamm/klamm/plugins/security/internal/users"
)

const (
	// adminListener is the name in the prefix of the admin listener's ssl keys.
	adminListener = "admin"
	plain         = "PLAIN"
)

var (
	adminTLS = config.Bool("admin.ssl.enable", false,
		"Serves the admin API by HTTPS, with the keys listener.name.admin.ssl.* over ssl.*. Setting one of the first turns it on too.")
	adminMechanisms = config.List("admin.sasl.mechanisms", nil,
		"Whose passwords the admin API takes by HTTP Basic. By default, those of every mechanism that a listener has.",
		config.OneOf(plain, string(users.SHA256), string(users.SHA512)))
)

// openAdmin guards the admin API's HTTP listener, if the build has one.
func openAdmin(h *kernel.Host, table *api.Table, guards *guard.Set) error {
	g, err := adminGuard(h, table, guards)
	if err != nil {
		return err
	}
	install := func() bool {
		router, ok := kernel.Lookup[*web.Router](h)
		if ok {
			router.SetGuard(g)
		}
		return ok
	}
	// This module can't need the admin module, so that may open later. It serves nothing before the first load.
	if !install() {
		once := sync.OnceValue(install)
		h.FollowTree(func(context.Context, coordination.Session) error { once(); return nil },
			func(context.Context, coordination.Session) error { return nil })
	}
	return nil
}

// adminGuard wants a login as soon as any listener does, even if another is open. An open one is often for brokers
// alone, with User:ANONYMOUS as a super user.
func adminGuard(h *kernel.Host, table *api.Table, guards *guard.Set) (g web.Guard, _ error) {
	settings, listeners := h.Config().Current().Broker(), guards.Listeners()
	o := httpauth.Options{Audit: table.Audit, Now: h.Now, Exposed: sync.OnceFunc(func() {
		h.Logger().Warn("a password reached the admin API from another host without TLS: set " + adminTLS.Name() + "=true")
	})}

	namesake := slices.ContainsFunc(listeners, func(l *guard.Listener) bool { return strings.EqualFold(l.Name, adminListener) })
	if adminTLS.Get(settings) || !adminTLS.IsSet(settings) && !namesake && overrides(settings, adminListener, "ssl.") {
		l := guards.AddTLS(adminListener)
		if g.TLS = l.TLSConfig(); l.ClientAuth() != "none" && certificatesCount(settings, listeners) {
			o.Certificate = l.Principal
		}
	}

	var enabled []string
	for _, l := range listeners {
		enabled = append(enabled, l.Mechanisms()...)
	}
	mechanisms := enabled
	if adminMechanisms.IsSet(settings) {
		mechanisms = adminMechanisms.Get(settings)
	}
	if slices.Contains(mechanisms, plain) {
		if o.Plain = guards.PlainPassword; !slices.Contains(enabled, plain) {
			return g, errors.New(settings.Origin(adminMechanisms) + ": admin.sasl.mechanisms has PLAIN, whose users are those of the listeners, but no listener has it")
		}
	}
	o.SCRAM = scramUsers(h.Config(), mechanisms)

	asksForCertificate := func(l *guard.Listener) bool { return l.ClientAuth() != "none" }
	if len(enabled)+len(mechanisms) > 0 || o.Certificate != nil || slices.ContainsFunc(listeners, asksForCertificate) {
		g.Authenticate = httpauth.New(o).Authenticate
	}
	return g, nil
}

// certificatesCount reports whether a certificate is a login. Unless the operator says so of the admin listener itself,
// it is only if the same trust store and rules make it one on a Kafka listener.
func certificatesCount(settings *config.Values, listeners []*guard.Listener) bool {
	return overrides(settings, adminListener, "ssl.client.auth") || slices.ContainsFunc(listeners, func(l *guard.Listener) bool {
		return l.Protocol == "SSL" && l.ClientAuth() != "none" &&
			!overrides(settings, l.Name, "ssl.truststore.") && !overrides(settings, l.Name, "ssl.principal.")
	})
}

// overrides reports whether a listener has a key of its own whose name starts so.
func overrides(settings *config.Values, listener, start string) bool {
	prefix := "listener.name." + strings.ToLower(listener) + "." + start
	return slices.ContainsFunc(settings.Describe(), func(e config.Entry) bool {
		return strings.HasPrefix(e.Name, prefix) && e.Source != config.SourceDefault
	})
}

// scramUsers returns nil if none of the mechanisms is SCRAM.
func scramUsers(live *config.Live, mechanisms []string) func(string) map[users.Mechanism]users.Credential {
	counted := slices.DeleteFunc(scramcred.Mechanisms(), func(m users.Mechanism) bool { return !slices.Contains(mechanisms, string(m)) })
	if len(counted) == 0 {
		return nil
	}
	return func(user string) map[users.Mechanism]users.Credential {
		credentials := map[users.Mechanism]users.Credential{}
		for _, m := range counted {
			if c, ok := users.Lookup(live.Current(), m, user); ok {
				credentials[m] = c
			}
		}
		return credentials
	}
}
