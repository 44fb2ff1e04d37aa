package quorum

import (
	"crypto/x509"
	"errors"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestTheControllerListenerAdmitsOnlyItsOwnNodes(t *testing.T) {
	const ssl = "listener.name.controller.ssl."
	ca, other := testcert.New(t, "ca"), testcert.New(t, "other")
	keyStore := ca.Issue(t, "node").PKCS12(t, "secret")
	c := prepare(t, "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:SSL",
		ssl+"keystore.location="+keyStore, ssl+"keystore.password=secret", "ssl.truststore.location="+ca.TrustStore, ssl+"client.auth=required",
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer", "super.users=User:CN=node;User:ANONYMOUS")
	c.add(4)
	c.start(1, 2, 3, 4)
	c.wantChange(4, "orders")

	for _, stranger := range []string{
		"listener.security.protocol.map=CONTROLLER:PLAINTEXT",
		ssl + "keystore.location=" + other.Issue(t, "node").KeyStore,
		ssl + "keystore.location=" + ca.Issue(t, "client").KeyStore,
	} {
		c.refused(4, "quorum remove 3 --override "+stranger, "no voter of a quorum answers")
		c.refused(4, "cluster metadata export - --override "+stranger, "TLS")
	}
	fixture.WantText(t, c.nodes[1].Log(), "refused a connection")

	// Only a good renewal is taken up, and a wiped voter comes back over TLS too.
	renew := func(validFor time.Duration, logged string) {
		id := ca.Issue(t, "node", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(validFor) })
		renewed, err := os.ReadFile(id.PKCS12(t, "secret"))
		fixture.Check(t, errors.Join(err, os.WriteFile(keyStore, renewed, 0o600)))
		fixture.Eventually(t, func() error {
			if !strings.Contains(c.nodes[1].Log(), logged) {
				return errors.New("node 1 does not say: " + logged)
			}
			return nil
		})
	}
	renew(-time.Minute, "keeps its old certificates")
	renew(time.Hour, "certificate expires soon")
	c.wipe(3)
	nameless := ca.Issue(t, "node", func(c *x509.Certificate) { c.IPAddresses = nil })
	fixture.Check(t, c.nodes[3].Configure(ssl+"keystore.location="+nameless.KeyStore))
	fixture.Check(t, c.nodes[3].Launch())
	c.wantExit(3, "alternative names")
	fixture.Check(t, c.nodes[3].Configure(ssl+"keystore.location="+keyStore))
	c.start(3)
	c.awaitVoters(1, 2, 3)
}
