//go:build interop

// Package secure runs real clients, Kafka's tools and Kafka itself against Klamm over TLS and SASL.
package secure

import (
	"crypto/tls"
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

const (
	plainModule = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	scramModule = "org.apache.kafka.common.security.scram.ScramLoginModule required "
	// The user ana has the password "secret" under every mechanism.
	asAna      = `username="ana" password="secret"`
	scramUsers = "scram.bootstrap.users=SCRAM-SHA-256=[name=ana,password=secret],SCRAM-SHA-512=[name=ana,password=secret]"
)

// saslSettings are those of one listener, in a form that Kafka takes too.
func saslSettings(listener string) []string {
	prefix := "listener.name." + strings.ToLower(listener) + "."
	return []string{
		"sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		prefix + "plain.sasl.jaas.config=" + plainModule + asAna + ` user_ana="secret" user_bo="other";`,
		prefix + "scram-sha-256.sasl.jaas.config=" + scramModule + asAna + ";",
		prefix + "scram-sha-512.sasl.jaas.config=" + scramModule + asAna + ";",
	}
}

// A way is how ana reaches a listener.
type way struct {
	addr, protocol, mechanism string
	ca, id                    testcert.Identity
}

func (w way) String() string { return strings.TrimSuffix(w.protocol+"-"+w.mechanism, "-") }

// properties returns a file for a Java client or for klamm.
func (w way) properties(t *testing.T) string {
	lines := []string{
		"bootstrap.servers=" + w.addr, "security.protocol=" + w.protocol,
		"ssl.truststore.type=PEM", "ssl.truststore.location=" + w.ca.TrustStore,
		"ssl.keystore.location=" + w.id.PKCS12(t, "secret"), "ssl.keystore.password=secret",
	}
	if module := scramModule; w.mechanism != "" {
		if w.mechanism == "PLAIN" {
			module = plainModule
		}
		lines = append(lines, "sasl.mechanism="+w.mechanism, "sasl.jaas.config="+module+asAna+";")
	}
	return fixture.File(t, strings.Join(lines, "\n"))
}

func (w way) kcatFlags() []string {
	flags := []string{"-b", w.addr, "-X", "security.protocol=" + w.protocol}
	if w.tls() != nil {
		flags = append(flags, "-X", "ssl.ca.location="+w.ca.TrustStore, "-X", "ssl.certificate.location="+w.id.TrustStore, "-X", "ssl.key.location="+w.id.KeyStore)
	}
	if w.mechanism != "" {
		flags = append(flags, "-X", "sasl.mechanism="+w.mechanism, "-X", "sasl.username=ana", "-X", "sasl.password=secret")
	}
	return flags
}

func (w way) tls() *tls.Config {
	if !strings.HasSuffix(w.protocol, "SSL") {
		return nil
	}
	return w.ca.Client(w.id)
}

func (w way) options() (options []kgo.Opt) {
	if config := w.tls(); config != nil {
		options = append(options, kgo.DialTLSConfig(config))
	}
	if w.mechanism != "" {
		options = append(options, kgo.SASL(mechanism(w.mechanism, "ana", "secret")))
	}
	return options
}

func mechanism(name, user, password string) sasl.Mechanism {
	switch name {
	case "PLAIN":
		return plain.Auth{User: user, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	}
	return scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
}

// listen gives a broker more listeners beside its PLAINTEXT one, and returns their addresses by name.
func listen(t *testing.T, b *process.Broker, names ...string) map[string]string {
	addrs, listeners := map[string]string{"PLAINTEXT": b.Addr}, "listeners=PLAINTEXT://"+b.Addr
	for _, name := range names {
		addr, err := process.FreeAddr()
		fixture.Check(t, err)
		addrs[name], listeners = addr, fmt.Sprintf("%s,%s://%s", listeners, name, addr)
	}
	fixture.Check(t, b.Configure(listeners))
	return addrs
}
