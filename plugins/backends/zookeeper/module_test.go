package zookeeper

import (
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination/zookeeper"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/kernel/config"
)

// read takes settings without their "zookeeper." prefix.
func read(javaOptions string, settings ...string) (zookeeper.Config, error) {
	values := make(map[string]string)
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		values["zookeeper."+key] = value
	}
	live, err := config.NewLive(config.FromMap(values), config.Options{Keys: Module.Manifest().Keys, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		return zookeeper.Config{}, err
	}
	return configure(live.Current().Broker(), javaOptions)
}

func file(t *testing.T, content string) string {
	name := filepath.Join(t.TempDir(), "file")
	if err := os.WriteFile(name, []byte(content), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

const logins = "\ufeff" + `// Client { old.Module required; };
KafkaServer { org.apache.kafka.common.security.plain.PlainLoginModule required username="admin" password="other"; };
Client { /* for ZooKeeper */
  org.apache.zookeeper.server.auth.DigestLoginModule required` + "\r\n" + `
  username = kafka
  password="a;b}//\"c\\";
};`

func TestSettingsReachTheBackend(t *testing.T) {
	got, err := read("", "connect=a:1/kafka", "session.timeout.ms=6000", "connection.timeout.ms=7000", "max.in.flight.requests=10",
		"set.acl=true", "digest.username=ana", "digest.password=secret", "jaas.file="+file(t, logins))
	want := zookeeper.Config{
		Connect: "a:1/kafka", SessionTimeout: 6 * time.Second, ConnectTimeout: 7 * time.Second, MaxInFlight: 10, SetACL: true,
		Digest: &zookeeper.Login{User: "ana", Password: "secret"}, SASL: &zookeeper.Login{User: "kafka", Password: `a;b}//"c\`},
	}
	if err != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("got %+v, %v", got, err)
	}
}

func TestKafkaOptsNameTheLogin(t *testing.T) {
	options := "-Xmx1G -Djava.security.auth.login.config=" + file(t, logins)
	for extra, want := range map[string]string{
		"": "kafka", " -Dzookeeper.sasl.clientconfig=KafkaServer": "admin",
		" -Dzookeeper.sasl.clientconfig=Absent": "", " -Dzookeeper.sasl.client=false": "",
	} {
		c, err := read(options + extra)
		if err != nil || (c.SASL == nil) != (want == "") || c.SASL != nil && c.SASL.User != want {
			t.Errorf("%q gave %+v, %v; want user %q", extra, c.SASL, err, want)
		}
	}
}

func TestWhatCannotBeHonouredIsRefusedWithItsFix(t *testing.T) {
	id, on := testcert.New(t, "broker"), "ssl.client.enable=true"
	for want, settings := range map[string][]string{
		"set both":                              {"digest.password=secret"},
		"no such file":                          {"jaas.file=" + filepath.Join(t.TempDir(), "absent")},
		"no such section":                       {"jaas.file=" + file(t, "")},
		"only with a DigestLogin":               {"jaas.file=" + file(t, `Client { com.sun.security.auth.module.Krb5LoginModule required; };`)},
		`and ";"`:                               {"jaas.file=" + file(t, `Client { a.DigestLoginModule required username="u" password="secret" };`)},
		`name="value"`:                          {"jaas.file=" + file(t, `Client { a.DigestLoginModule required password "secret"; };`)},
		"a username and a password":             {"jaas.file=" + file(t, `Client { a.DigestLoginModule required password="secret"; };`)},
		"damaged JKS":                           {on, "ssl.truststore.type=JKS", "ssl.truststore.location=" + file(t, "\xfe\xed\xfe\xed")},
		"only PEM, PKCS12 and JKS":              {on, "ssl.keystore.type=BCFKS", "ssl.keystore.location=" + id.KeyStore},
		"check zookeeper.ssl.keystore.password": {on, "ssl.keystore.password=secret", "ssl.keystore.location=" + id.PKCS12(t, "other")},
		"certificate and its key":               {on, "ssl.keystore.location=" + id.TrustStore},
		"holds no certificate":                  {on, "ssl.truststore.location=" + file(t, string(id.Key))},
		"unknown or insecure":                   {on, "ssl.cipher.suites=TLS_RSA_WITH_RC4_128_SHA"},
		"no suite for TLSv1.3":                  {on, "ssl.protocol=TLSv1.3", "ssl.cipher.suites=TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256"},
		"zookeeper.ssl.crl.enable":              {on, "ssl.crl.enable=true"},
	} {
		if _, err := read("", settings...); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("%q gave %v, want an error with %q and no password", settings, err, want)
		}
	}
}

func TestTLSSettingsDecideTheHandshake(t *testing.T) {
	serverID, clientID := testcert.New(t, "zk"), testcert.New(t, "broker")
	certificate, err := tls.X509KeyPair(serverID.Certificate, serverID.Key)
	if err != nil {
		t.Fatal(err)
	}
	clients := x509.NewCertPool()
	clients.AppendCertsFromPEM(clientID.Certificate)
	const anyHost, suite = "ssl.endpoint.identification.algorithm=", "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"

	for _, c := range []struct {
		host, want string
		newest     uint16
		settings   []string
	}{
		{host: "zk", want: "TLS 1.3"},
		{host: "zk", want: "TLS 1.2", newest: tls.VersionTLS12},
		{host: "zk", want: "TLS 1.2", settings: []string{"ssl.enabled.protocols=TLSv1.2"}},
		{host: "zk", want: "protocol version", newest: tls.VersionTLS12, settings: []string{"ssl.protocol=TLSv1.3"}},
		{host: "zk", want: "protocol version", newest: tls.VersionTLS12, settings: []string{"ssl.enabled.protocols=TLSv1.3"}},
		{host: "zk", want: suite, settings: []string{"ssl.cipher.suites=" + suite}},
		{host: "zk", want: "is not in zookeeper.ssl.cipher", settings: []string{"ssl.cipher.suites=TLS_AES_256_GCM_SHA384"}},
		{host: "zk", want: "TLS 1.3", settings: []string{"ssl.keystore.location=" + clientID.PKCS12(t, "secret"), "ssl.keystore.password=secret"}},
		{host: "zk", want: "certificate required", settings: []string{"ssl.keystore.location="}},
		{host: "other", want: "not other"},
		{host: "other", want: "TLS 1.3", settings: []string{anyHost}},
		{host: "other", want: "unknown authority", settings: []string{anyHost, "ssl.truststore.location=" + clientID.TrustStore}},
	} {
		configured, err := read("", append([]string{
			"ssl.client.enable=true", "ssl.keystore.location=" + clientID.KeyStore, "ssl.truststore.location=" + serverID.TrustStore,
		}, c.settings...)...)
		if err != nil {
			t.Fatal(err)
		}
		configured.TLS.ServerName = c.host
		server := &tls.Config{Certificates: []tls.Certificate{certificate}, ClientAuth: tls.RequireAndVerifyClientCert, ClientCAs: clients, MaxVersion: c.newest}
		if got := handshake(t, configured.TLS, server); !strings.Contains(got, c.want) {
			t.Errorf("%q to %s gave %q, want %q", c.settings, c.host, got, c.want)
		}
	}
}

// handshake describes the connection that comes about, or why none does.
func handshake(t *testing.T, client, server *tls.Config) string {
	listener, err := tls.Listen("tcp", "127.0.0.1:0", server)
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = conn.Write([]byte{1})
			conn.Close()
		}
	}()
	conn, err := tls.Dial("tcp", listener.Addr().String(), client)
	if err != nil {
		return err.Error()
	}
	defer conn.Close()
	if n, err := conn.Read(make([]byte, 1)); n == 0 {
		return err.Error()
	}
	return tls.VersionName(conn.ConnectionState().Version) + " " + tls.CipherSuiteName(conn.ConnectionState().CipherSuite)
}
