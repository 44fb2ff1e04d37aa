package security_test

import (
	"bytes"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// roundTrip writes records from a byte to most of a batch, and reads them back.
func (s *site) roundTrip(client *kgo.Client) {
	s.t.Helper()
	var sent [][]byte
	for _, size := range []int{1, 3000, 70_000, 900_000} {
		value := make([]byte, size)
		rand.Read(value)
		s.must(client.ProduceSync(s.ctx(), kgo.SliceRecord(value)).FirstErr())
		sent = append(sent, value)
	}
	client.AddConsumeTopics("orders")
	for len(sent) > 0 {
		fetches := client.PollFetches(s.ctx())
		s.must(fetches.Err())
		for _, r := range fetches.Records() {
			if !bytes.Equal(r.Value, sent[0]) {
				s.t.Fatalf("the record at %d came back changed", r.Offset)
			}
			sent = sent[1:]
		}
	}
}

// cluster returns the first of two brokers, once both have a topic in sync.
func cluster(t *testing.T, protocol string, settings ...string) (*site, *brokertest.Cluster) {
	s := &site{t: t, ca: testcert.New(t, "ca")}
	s.server = s.ca.Issue(t, "broker")
	c := brokertest.StartCluster(t, 0, brokertest.Options{Modules: guardedModules()})
	for range 2 {
		b := c.Add()
		s.secure(b, protocol, append(settings, "min.insync.replicas=2")...)
		b.Start()
	}
	s.Broker = c.Broker(1)
	c.Await("both brokers", func(im *metadata.Image) bool { return len(im.Brokers) == 2 })
	c.CreateTopic(kernel.NewTopic{Name: "orders", Partitions: 1, ReplicationFactor: 2})
	return s, c
}

func TestBrokersReplicateAndServeOverEachProtocol(t *testing.T) {
	t.Parallel()
	for protocol, name := range map[string]string{"SSL": "PLAIN", "SASL_PLAINTEXT": "SCRAM-SHA-256", "SASL_SSL": "PLAIN"} {
		t.Run(protocol, func(t *testing.T) {
			t.Parallel()
			s, c := cluster(t, protocol, outside+"ssl.client.auth=required", "sasl.mechanism.inter.broker.protocol="+name,
				outside+"scram-sha-256.sasl.jaas.config="+scramModule+`username="ana" password="secret";`)
			s.roundTrip(s.client(protocol, mechanism("SCRAM-SHA-512", "ana", "secret")))
			if first, _ := c.Broker(2).Host().Image().Broker(1); first.Endpoints[0].Protocol != protocol {
				t.Errorf("broker 1 is registered as %+v", first)
			}
		})
	}
}

func TestBrokersLogInAgainBeforeTheirLoginsEnd(t *testing.T) {
	t.Parallel()
	const lifetime = 2 * time.Second
	s, _ := cluster(t, "SASL_PLAINTEXT", "connections.max.reauth.ms=2000")
	link, _ := kernel.Lookup[api.Link](s.Host())
	// The link never sends a request twice, so one that met an expired login would fail.
	for began := time.Now(); time.Since(began) < lifetime*5/4; time.Sleep(lifetime / 10) {
		_, err := link.Send(s.ctx(), 2, &kmsg.MetadataRequest{Version: 4})
		s.must(err)
	}
}

func TestAClientsCertificateIsItsPrincipal(t *testing.T) {
	t.Parallel()
	const rules = "ssl.principal.mapping.rules=RULE:^CN=(.*?),OU=apps$/$1/L,RULE:^CN=root$/boss/"
	inApps := func(c *x509.Certificate) { c.Subject.OrganizationalUnit = []string{"apps"} }
	expired := func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }
	for _, c := range []struct {
		settings                  []string
		none, ana, root, stranger string
	}{
		{nil, kernel.Anonymous, kernel.Anonymous, kernel.Anonymous, kernel.Anonymous},
		{[]string{"ssl.client.auth=requested"}, kernel.Anonymous, "User:CN=Ana,OU=apps", "User:CN=root", "error"},
		{[]string{"ssl.client.auth=none", outside + "ssl.client.auth=REQUIRED", rules}, "error", "User:ana", "User:boss", "error"},
		{[]string{"ssl.client.auth=required", rules, outside + "ssl.principal.mapping.rules=RULE:CN=root/r/U"}, "error", "error", "User:R", "error"},
	} {
		s := startSite(t, "SSL", c.settings...)
		s.wantText(s.who(s.dial(s.ca.Client())), c.none)
		s.wantText(s.who(s.dial(s.ca.Client(s.ca.Issue(t, "Ana", inApps)))), c.ana)
		s.wantText(s.who(s.dial(s.ca.Client(s.ca.Issue(t, "root")))), c.root)
		s.wantText(s.who(s.dial(s.ca.Client(s.ca.Issue(t, "root", expired)))), c.stranger)
		s.wantText(s.who(s.dial(s.ca.Client(testcert.New(t, "ca").Issue(t, "root")))), c.stranger)
		s.wantText(s.who(s.dial(nil)), "error")
		s.untilLogged("it does not speak TLS: its security.protocol must be SSL")
	}
}

func TestSASLOverTLSAsksForACertificateOnlyByTheListenersOwnKey(t *testing.T) {
	t.Parallel()
	for key, want := range map[string]string{"ssl.client.auth": "User:bo", outside + "ssl.client.auth": "error"} {
		s := startSite(t, "SASL_SSL", key+"=required")
		for config, want := range map[*tls.Config]string{s.ca.Client(): want, s.ca.Client(s.ca.Issue(t, "ana")): "User:bo"} {
			conn := s.dial(config)
			_, _ = s.login(conn, mechanism("PLAIN", "bo", "other"))
			s.wantText(s.who(conn), want)
		}
	}
}

func TestVersionsAndSuitesAreEnforced(t *testing.T) {
	t.Parallel()
	const strong = "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384"
	for _, c := range []struct {
		setting string
		newest  uint16
		want    string
	}{
		{"ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1", 0, "TLS 1.2"},
		{"ssl.enabled.protocols=TLSv1.2,TLSv1.1,TLSv1", tls.VersionTLS11, "protocol version"},
		{"ssl.enabled.protocols=TLSv1.3", tls.VersionTLS12, "protocol version"},
		{"ssl.cipher.suites=TLS_AES_256_GCM_SHA384,TLS_DHE_RSA_WITH_AES_256_GCM_SHA384," + strong, 0, strong},
	} {
		s := startSite(t, "SSL", c.setting)
		config := s.ca.Client()
		config.MinVersion, config.MaxVersion = tls.VersionTLS10, c.newest
		conn := s.dial(config)
		got, state := s.who(conn), conn.Conn.(*tls.Conn).ConnectionState()
		if state.HandshakeComplete {
			got = tls.VersionName(state.Version) + " " + tls.CipherSuiteName(state.CipherSuite)
		}
		s.wantText(got, c.want)
	}
}

func TestWhatCannotBeEnforcedStopsTheStart(t *testing.T) {
	t.Parallel()
	ca := testcert.New(t, "ca")
	id, absent := ca.Issue(t, "broker"), filepath.Join(t.TempDir(), "absent")
	expired := ca.Issue(t, "broker", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) })
	for setting, want := range map[string]string{
		"ssl.keystore.location=":                                         "set ssl.keystore.location",
		"ssl.keystore.location=" + absent:                                "no such file",
		"ssl.keystore.location=" + id.JKS(t, "s3cret", "s3cret"):         "check ssl.key.password",
		"ssl.keystore.location=" + id.PKCS12(t, "s3cret"):                "check ssl.keystore.password",
		"ssl.keystore.location=" + expired.KeyStore:                      "expired at",
		"ssl.keystore.key=" + string(id.Key):                             "both as a file and as PEM text",
		"ssl.truststore.type=PKCS11":                                     "only PEM, PKCS12 and JKS",
		"ssl.cipher.suites=TLS_AES_256_GCM_SHA384":                       "add that suite",
		"ssl.enabled.protocols=TLSv1.1":                                  "must list TLSv1.2",
		"ssl.principal.mapping.rules=RULE:(?=a)/b/":                      "no look-around",
		"ssl.client.auth=true":                                           `"required"`,
		"listener.name.OUT.ssl.client.auth=required":                     "in lower case",
		"ssl.client.oauth=required":                                      "cannot enforce",
		"sasl.enabled.mechanisms=":                                       "Kafka's default, GSSAPI",
		"sasl.enabled.mechanisms=PLAIN,GSSAPI":                           "no GSSAPI (Kerberos)",
		"sasl.mechanism.inter.broker.protocol=OAUTHBEARER":               "no OAUTHBEARER",
		outside + "oauthbearer.sasl.jaas.config=s3cret":                  "has no OAUTHBEARER",
		"sasl.kerberos.service.name=kafka":                               "has no GSSAPI",
		"delegation.token.secret.key=s3cret":                             "has no delegation tokens",
		"principal.builder.class=com.example.Builder":                    "Java classes",
		outside + "plain.sasl.server.callback.handler.class=a.B":         "Java classes",
		outside + `plain.sasl.jaas.config=a.Ldap required p="s3cret";`:   "Java classes",
		outside + `plain.sasl.jaas.config=` + plainModule + `p="s3cret"`: `and ";"`,
		outside + "plain.sasl.jaas.config=":                              "PLAIN has no users",
	} {
		s := newSite(t, "SASL_SSL", setting)
		if err := s.TryStart(); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "s3cret") {
			t.Errorf("%.60s gave %v, want %q and no secret", setting, err, want)
		}
	}
}

func TestABrokerThatOthersWouldRefuseDoesNotJoin(t *testing.T) {
	t.Parallel()
	s, c := cluster(t, "SASL_SSL")
	elsewhere := s.ca.Issue(t, "broker", func(c *x509.Certificate) { c.IPAddresses = nil })
	for setting, want := range map[string]string{
		"ssl.keystore.location=" + elsewhere.KeyStore:               "connect by a name that the certificate has",
		"ssl.keystore.location=" + testcert.New(t, "self").KeyStore: "unknown authority",
		"sasl.mechanism.inter.broker.protocol=SCRAM-SHA-512":        outside + "scram-sha-512.sasl.jaas.config: it needs the options username",
	} {
		b := c.Add()
		s.secure(b, "SASL_SSL", setting)
		s.wantText(b.TryStart(), want)
	}

	// A broker that skips the check of the host name starts, but the controller, which doesn't skip it, won't talk to it.
	b := c.Add()
	s.secure(b, "SASL_SSL", "ssl.keystore.location="+elsewhere.KeyStore, "ssl.endpoint.identification.algorithm=")
	started := make(chan error, 1)
	go func() { started <- b.TryStart() }()
	s.untilLogged("doesn't contain any IP SANs")
	s.must(alter(b, "ssl.keystore.location="+s.server.KeyStore))
	s.must(<-started)
}

func TestABuildWithoutTheModuleRefusesASecureListener(t *testing.T) {
	t.Parallel()
	for key, value := range map[string]string{"listener.security.protocol.map": "PLAINTEXT:SSL", "ssl.client.auth": "required"} {
		b := brokertest.New(t, brokertest.Options{Modules: []kernel.Module{kafka.Module}, Settings: map[string]string{key: value}})
		if err := b.TryStart(); err == nil || !strings.Contains(err.Error(), "lacks the security module") {
			t.Errorf("%s gave %v", key, err)
		}
	}
}

func TestKafkasJAASFileNamesTheUsers(t *testing.T) {
	file := filepath.Join(t.TempDir(), "jaas.conf")
	write := func(user string) error {
		return os.WriteFile(file, []byte(`KafkaServer { `+plainModule+`user_all="pw"; };
			out.KafkaServer { `+scramModule+`; `+plainModule+`user_`+user+`="pw"; };`), 0o600)
	}
	t.Setenv("KAFKA_OPTS", "-Djava.security.auth.login.config="+file)
	s := newSite(t, "SASL_PLAINTEXT", outside+"plain.sasl.jaas.config=", "ssl.file.check.interval.ms=10")
	s.write(file, []byte("KafkaServer { com.example.LdapLoginModule required; };"))
	s.wantText(s.TryStart(), "runs no Java classes")
	s.must(write("cy"))
	s.Start()
	admitted := func(user string) bool {
		_, err := s.login(s.dial(nil), mechanism("PLAIN", user, "pw"))
		return err == nil
	}
	if !admitted("cy") || admitted("all") {
		t.Error("the listener's own section does not stand in for KafkaServer")
	}
	s.must(write("di"))
	s.until("the file's new user", func() bool { return admitted("di") && !admitted("cy") })
}

func TestOnlyKeysThatNoListenerReadsAreWarnedOf(t *testing.T) {
	t.Parallel()
	const stray, ofQuorum = "listener.name.typo.ssl.client.auth", "listener.name.controller.ssl.client.auth"
	log := startSite(t, "SSL", "controller.listener.names=CONTROLLER", stray+"=required", ofQuorum+"=required").Log()
	if !strings.Contains(log, "key="+stray) || strings.Contains(log, "key="+ofQuorum) {
		t.Errorf("want a warning of %s alone:\n%s", stray, log)
	}
}
