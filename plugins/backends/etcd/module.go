// Package etcd adds the coordination backend "etcd", for an etcd cluster that runs outside Klamm.
package etcd

import (
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/etcd"
	"github.com/klamm/klamm/internal/tlsconfig"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

var (
	endpoints = config.List("etcd.endpoints", nil,
		"The etcd members, as host:port, or as https://host:port for TLS. Setting it makes the broker a member of the cluster kept there.")
	prefix         = config.String("etcd.prefix", "/klamm", "What the cluster's keys start with. Clusters that share an etcd need one each.")
	sessionTimeout = config.Millis("etcd.session.timeout.ms", 9*time.Second,
		"How long a broker may be silent before the cluster counts it as dead. It is rounded up to seconds.", config.Between(1, math.MaxInt32))
	connectionTimeout = config.Millis("etcd.connection.timeout.ms", 0,
		"How long to wait for a new session. With 0 it is the session timeout.", config.Between(0, math.MaxInt32))
	user     = config.String("etcd.username", "", "The user, for an etcd with authentication.")
	password = config.Password("etcd.password", "", "The password of etcd.username.")

	keyStore           = config.String("etcd.ssl.keystore.location", "", "A PEM, PKCS12 or JKS file with the broker's certificate chain and key, if etcd asks for one.")
	keyStorePassword   = config.Password("etcd.ssl.keystore.password", "", "The password of the key store, and of its key.")
	trustStore         = config.String("etcd.ssl.truststore.location", "", "A file with the certificates that vouch for etcd. By default, those of the system.")
	trustStorePassword = config.Password("etcd.ssl.truststore.password", "", "The password of the trust store.")
)

// Module adds the backend to a build.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "etcd", Backends: true, Keys: []config.Declared{
		endpoints, prefix, sessionTimeout, connectionTimeout, user, password, keyStore, keyStorePassword, trustStore, trustStorePassword,
	}}
}

func (module) Open(h *kernel.Host) error {
	h.AddBackend("etcd", kernel.Backend{Open: func(context.Context) (coordination.Backend, error) {
		v := h.Config().Current().Broker()
		secured, err := tlsConfig(v)
		if err != nil {
			return nil, err
		}
		backend, err := etcd.New(etcd.Config{
			Endpoints: endpoints.Get(v), Prefix: prefix.Get(v), SessionTimeout: sessionTimeout.Get(v), ConnectTimeout: connectionTimeout.Get(v),
			User: user.Get(v), Password: password.Get(v), TLS: secured, Logger: h.Logger(),
		})
		if err != nil {
			return nil, fmt.Errorf("check the etcd.* settings: %w", err)
		}
		return backend, nil
	}})
	return nil
}

// tlsConfig returns nil unless an endpoint or a store asks for TLS.
func tlsConfig(v *config.Values) (*tls.Config, error) {
	if keyStore.Get(v)+trustStore.Get(v) == "" && !slices.ContainsFunc(endpoints.Get(v), func(e string) bool { return strings.HasPrefix(e, "https://") }) {
		return nil, nil
	}
	loaded, err := tlsconfig.Settings{
		Prefix:     "etcd.",
		KeyStore:   tlsconfig.Store{Location: keyStore.Get(v), Password: keyStorePassword.Get(v)},
		TrustStore: tlsconfig.Store{Location: trustStore.Get(v), Password: trustStorePassword.Get(v)},
	}.Load()
	if err != nil {
		return nil, err
	}
	return loaded.Client(""), nil
}
