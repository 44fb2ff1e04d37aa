// Package zookeeper adds the coordination backend "zookeeper", configured by Kafka's zookeeper.* keys.
package zookeeper

import (
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/zookeeper"
	"github.com/klamm/klamm/internal/zktree"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
)

var (
	connect = config.String("zookeeper.connect", "",
		"The ZooKeeper servers, as host:port,host:port/chroot. Setting it makes the broker a member of the cluster kept there.")
	sessionTimeout = config.Millis("zookeeper.session.timeout.ms", 18*time.Second,
		"How long a broker may be silent before the cluster counts it as dead.", config.Between(1, math.MaxInt32))
	connectionTimeout = config.Millis("zookeeper.connection.timeout.ms", 0,
		"How long to wait for a new session. With 0 it is the session timeout.", config.Between(0, math.MaxInt32))
	maxInFlight = config.Int("zookeeper.max.in.flight.requests", 64,
		"How many requests to ZooKeeper may be unanswered before further ones wait.", config.Between(1, 1<<16))
	setACL = config.Bool("zookeeper.set.acl", false,
		"Let only this broker's ZooKeeper identity change the nodes that it creates, or read those with secrets.")

	jaasFile = config.String("zookeeper.jaas.file", "",
		"A JAAS file whose Client section has a DigestLoginModule, for a SASL login. By default, the file that KAFKA_OPTS names.")
	digestUser     = config.String("zookeeper.digest.username", "", "The user for a login with ZooKeeper's digest scheme.")
	digestPassword = config.Password("zookeeper.digest.password", "", "The password of zookeeper.digest.username.")
)

// Module adds the backend to a build.
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "zookeeper", Backends: true, Keys: []config.Declared{
		connect, sessionTimeout, connectionTimeout, maxInFlight, setACL, jaasFile, digestUser, digestPassword,
		tlsEnable, keyStore, keyStoreType, keyStorePassword, trustStore, trustStoreType, trustStorePassword,
		tlsProtocol, tlsProtocols, cipherSuites, hostCheck,
	}}
}

func (module) Open(h *kernel.Host) error {
	h.AddBackend("zookeeper", kernel.Backend{Open: func(ctx context.Context) (coordination.Backend, error) {
		c, err := configure(h.Config().Current().Broker(), os.Getenv("KAFKA_OPTS"))
		if err != nil {
			return nil, err
		}
		c.Logger, c.LeaveChroot = h.Logger(), zktree.IsLooking(ctx)
		backend, err := zookeeper.New(c)
		if err != nil {
			return nil, fmt.Errorf("check the zookeeper.* settings: %w", err)
		}
		return backend, nil
	}})
	return nil
}

func configure(v *config.Values, javaOptions string) (zookeeper.Config, error) {
	c := zookeeper.Config{
		Connect:        connect.Get(v),
		SessionTimeout: sessionTimeout.Get(v),
		ConnectTimeout: connectionTimeout.Get(v),
		MaxInFlight:    int(maxInFlight.Get(v)),
		SetACL:         setACL.Get(v),
	}
	switch login := (zookeeper.Login{User: digestUser.Get(v), Password: digestPassword.Get(v)}); {
	case login.User != "" && login.Password != "":
		c.Digest = &login
	case login.User != "" || login.Password != "":
		return c, fmt.Errorf("set both %s and %s, or neither", digestUser.Name(), digestPassword.Name())
	}
	var saslErr, tlsErr error
	c.SASL, saslErr = saslLogin(jaasFile.Get(v), javaOptions)
	c.TLS, tlsErr = tlsConfig(v)
	return c, errors.Join(saslErr, tlsErr)
}
