//go:build interop

package zookeeper

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/testcert"
)

func TestAgainstASecuredServer(t *testing.T) {
	jaas := filepath.Join(t.TempDir(), "jaas.conf")
	must(t, os.WriteFile(jaas, []byte(`Server { org.apache.zookeeper.server.auth.DigestLoginModule required
		user_kafka="sécret" user_other="秘密"; };`), 0o600))
	serverID, clientID := testcert.New(t, "localhost"), testcert.New(t, "broker")
	secure, err := process.FreeAddr()
	must(t, err)
	host, port, _ := net.SplitHostPort(secure)
	_, server := startServer(t, []string{"JAVA_TOOL_OPTIONS=-Djava.security.auth.login.config=" + jaas},
		"authProvider.sasl=org.apache.zookeeper.server.auth.SASLAuthenticationProvider",
		"serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory",
		"secureClientPortAddress="+host, "secureClientPort="+port, "ssl.hostnameVerification=false",
		"ssl.keyStore.location="+serverID.KeyStore, "ssl.trustStore.location="+clientID.TrustStore)

	certificate, err := tls.X509KeyPair(clientID.Certificate, clientID.Key)
	must(t, err)
	trusted := x509.NewCertPool()
	trusted.AppendCertsFromPEM(serverID.Certificate)
	mutual := &tls.Config{RootCAs: trusted, Certificates: []tls.Certificate{certificate}}

	for name, c := range map[string]struct{ owner, stranger Config }{
		"digest": {Config{Digest: &Login{"kafka", "secret"}}, Config{Digest: &Login{"kafka", "guess"}}},
		"sasl":   {Config{SASL: &Login{"kafka", "sécret"}}, Config{SASL: &Login{"other", "秘密"}}},
		"x509":   {Config{TLS: mutual}, Config{}},
	} {
		t.Run("ACLsAreKafkas/"+name, func(t *testing.T) {
			p := newProxy(t, server.Addr)
			c.owner.SetACL, c.owner.Connect, c.stranger.Connect = true, p.addr()+"/"+name, server.Addr+"/"+name
			if c.owner.TLS != nil {
				c.owner.Connect = "localhost:" + port + "/" + name
			}
			owner := connect(t, c.owner)
			must(t, coordination.EnsurePath(t.Context(), owner, "/brokers/ids", "/config/users/ana", "/config/brokers", "/klamm", "/consumers"))

			stranger := connect(t, c.stranger)
			for path, want := range map[string]struct{ read, write bool }{
				"/consumers": {true, true}, "/brokers/ids": {true, false}, "/config": {true, false},
				"/config/users/ana": {}, "/config/brokers": {}, "/klamm": {},
			} {
				_, readErr := stranger.Get(t.Context(), path)
				_, writeErr := stranger.Commit(t.Context(), coordination.Set(path, nil, 0))
				if errors.Is(readErr, coordination.ErrDenied) == want.read || errors.Is(writeErr, coordination.ErrDenied) == want.write {
					t.Errorf("a stranger's read of %s gave %v, and a write %v", path, readErr, writeErr)
				}
			}

			if c.owner.TLS == nil { // The login must be repeated on a new connection.
				p.cut()
				awaitState(t, owner, coordination.InDoubt)
				p.mend()
			}
			commit(t, owner, coordination.Set("/config/users/ana", nil, 0))
		})
	}

	for want, config := range map[string]Config{
		"doesn't know this user and password": {Connect: server.Addr, SASL: &Login{"kafka", "guess"}},
		"unknown authority":                   {Connect: "localhost:" + port, TLS: &tls.Config{}},
		"IP SANs":                             {Connect: secure, TLS: mutual},
		"agree on TLS":                        {Connect: secure},
	} {
		t.Run("RefusalIsExplained/"+want, func(t *testing.T) {
			t.Parallel()
			config.ConnectTimeout = 5 * time.Second
			b, err := New(config)
			must(t, err)
			_, err = b.Connect(t.Context())
			wantErrorWith(t, err, want)
		})
	}
}
