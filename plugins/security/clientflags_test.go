package security_test

import (
	"context"
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/testcert"
)

// command returns whom the broker takes a command with those client properties for, or the command's error.
func (s *site) command(properties ...string) (result string) {
	cmd := &cobra.Command{}
	flags := clientflags.Add(cmd)
	s.must(cmd.ParseFlags([]string{"--bootstrap-server", s.Addr(), "--command-config", s.write("", []byte(strings.Join(properties, "\n")))}))
	if err := flags.Run(s.ctx(), func(ctx context.Context, client *kgo.Client) (err error) {
		result, err = principalAt(ctx, client.SeedBrokers()[0].Request)
		return err
	}); err != nil {
		return err.Error()
	}
	return result
}

func TestCommandsConnectOrSayWhatToChange(t *testing.T) {
	t.Parallel()
	const (
		ssl, saslPlain, saslSSL = "security.protocol=SSL", "security.protocol=SASL_PLAINTEXT", "security.protocol=sasl_ssl"
		login                   = "sasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config=" + scramModule + "\\\n username=\"ana\" \\\n password=\"secret\";"
	)
	open := startSite(t, "PLAINTEXT")
	open.wantText(open.command(ssl), "that listener speaks PLAINTEXT")
	open.wantText(open.command(saslPlain, login), "that listener speaks PLAINTEXT")

	s := startSite(t, "SASL_SSL", "sasl.enabled.mechanisms=SCRAM-SHA-512")
	trust := "ssl.truststore.location=" + s.ca.TrustStore
	s.wantText(s.command(saslSSL, trust, login), "User:ana")
	s.wantText(s.command(), "security.protocol=SASL_SSL, sasl.mechanism=SCRAM-SHA-512 and sasl.jaas.config")
	s.wantText(s.command(ssl, trust), "wants a login")
	s.wantText(s.command(saslPlain, login), "that listener speaks SASL_SSL")
	s.wantText(s.command(saslSSL, login), "set ssl.truststore.location")
	s.wantText(s.command(saslSSL, trust, login, "sasl.mechanism=PLAIN"), "set sasl.mechanism=SCRAM-SHA-512")
	s.wantText(s.command(saslSSL, trust, strings.Replace(login, "secret", "wrong", 1)), "check the user and password")
	s.wantText(s.command(saslSSL, "sasl.mechanism=GSSAPI"), "no GSSAPI")
	s.wantText(s.command(saslSSL, login, "sasl.login.callback.handler.class=a.B"), "no Java classes")

	for _, version := range []string{"TLSv1.2", "TLSv1.3"} {
		ca := testcert.New(t, "ca")
		nameless := testcert.New(t, "elsewhere")
		s = startSite(t, "SSL", "ssl.client.auth=required", "ssl.enabled.protocols="+version,
			"ssl.keystore.location="+nameless.KeyStore, "ssl.truststore.location="+ca.TrustStore)
		trust, anyHost := "ssl.truststore.location="+nameless.TrustStore, "ssl.endpoint.identification.algorithm="
		key := "ssl.keystore.password=store\nssl.key.password=key\nssl.keystore.location=" + ca.Issue(t, "ana").JKS(t, "store", "key")
		s.wantText(s.command(ssl, trust, key, anyHost), "User:CN=ana")
		s.wantText(s.command(ssl, trust, key), "connect by a name that the certificate has")
		s.wantText(s.command(ssl, trust, anyHost), "ssl.keystore.location")
		s.wantText(s.command(), "speaks TLS and wants a certificate")
	}
}
