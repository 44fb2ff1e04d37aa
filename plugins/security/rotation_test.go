package security_test

import (
	"crypto/x509"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/sdk"
)

func (s *site) write(path string, parts ...[]byte) string {
	s.t.Helper()
	if path == "" {
		path = filepath.Join(s.t.TempDir(), "store")
	}
	s.must(os.WriteFile(path, slices.Concat(parts...), 0o600))
	return path
}

func TestDynamicConfigRotatesACertificateAndDropsNoConnection(t *testing.T) {
	t.Parallel()
	s := startSite(t, "SSL")
	open := s.dial(s.ca.Client())
	s.wantText(s.who(open), kernel.Anonymous)
	oneLine := func(pem []byte) string { return strings.ReplaceAll(string(pem), "\n", " ") }

	var id testcert.Identity
	for _, settings := range []func() []string{
		func() []string {
			return []string{"ssl.keystore.location=" + s.write(s.server.KeyStore, id.Key, id.Certificate)}
		},
		func() []string {
			return []string{"ssl.keystore.location=" + s.write(s.server.KeyStore, id.Certificate, id.Key)}
		},
		func() []string {
			return []string{"ssl.keystore.location=" + id.JKS(t, "s3cret-store", "s3cret-key"), "ssl.keystore.password=s3cret-store", "ssl.key.password=s3cret-key"}
		},
		func() []string {
			return []string{"ssl.keystore.location=" + id.PKCS12(t, "s3cret-12"), "ssl.keystore.password=s3cret-12"}
		},
		func() []string {
			return []string{"ssl.keystore.location=", "ssl.keystore.type=PEM", "ssl.keystore.key=" + oneLine(id.Key), "ssl.keystore.certificate.chain=" + oneLine(id.Certificate)}
		},
	} {
		id = s.ca.Issue(t, "broker")
		s.must(alter(s.Broker, settings()...))
		s.wantText(s.serial(), serialOf(id))
		s.wantText(s.who(open), kernel.Anonymous)
	}

	described, err := open.Do(s.ctx(), &kmsg.DescribeConfigsRequest{Version: 4, IncludeSynonyms: true, Resources: []kmsg.DescribeConfigsRequestResource{
		{ResourceType: kmsg.ConfigResourceTypeBroker, ResourceName: "1"},
	}})
	s.must(err)
	session, err := s.Host().Session()
	s.must(err)
	node, err := session.Get(s.ctx(), "/config/brokers/1")
	s.must(err)
	for place, text := range map[string]string{"DescribeConfigs": string(described.AppendTo(nil)), "the tree": string(node.Data), "the log": s.Log()} {
		if !strings.Contains(text, outside+"ssl.key.password") || strings.Contains(text, "s3cret") || strings.Contains(text, "PRIVATE KEY") {
			t.Errorf("%s lacks the key's name, or shows a secret", place)
		}
	}

	history, err := s.Host().Config().History(s.ctx())
	s.must(err)
	first := slices.IndexFunc(history, func(r config.Revision) bool { return r.Entity.Kind == sdk.BrokerEntity })
	s.write(s.server.KeyStore, s.server.Key, s.server.Certificate)
	s.must(s.Host().Config().Undo(s.ctx(), history[first], config.Change{}))
	s.wantText(s.serial(), serialOf(s.server))
	s.must(s.Host().Config().Rollback(s.ctx(), history[len(history)-1], config.Change{}))
	s.wantText(s.serial(), serialOf(id))

	s.must(os.Remove(s.server.KeyStore)) // The file that the static settings name is no longer needed.
	s.Restart()
	s.wantText(s.serial(), serialOf(id))
}

func TestABadCertificateIsRefusedAndTheOldOneStays(t *testing.T) {
	t.Parallel()
	s := startSite(t, "SSL")
	issue := func(edit func(*x509.Certificate)) string {
		return "ssl.keystore.location=" + s.ca.Issue(t, "broker", edit).KeyStore
	}
	good, otherCA := s.ca.Issue(t, "broker"), testcert.New(t, "ca")
	refusals := map[string]string{
		"none of PEM, PKCS12 and JKS": "ssl.keystore.location=" + s.write("", []byte("garbage")),
		"no END line":                 "ssl.keystore.location=" + s.write("", good.Key, good.Certificate[:200]),
		"does not match":              "ssl.keystore.location=" + s.write("", good.Key, s.server.Certificate),
		"ssl.keystore.password":       "ssl.keystore.location=" + good.PKCS12(t, "unknown"),
		"expired at":                  issue(func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }),
		"not valid before":            issue(func(c *x509.Certificate) { c.NotBefore = time.Now().Add(time.Hour) }),
		"lacks serverAuth":            issue(func(c *x509.Certificate) { c.ExtKeyUsage = []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth} }),
		"ssl.allow.dn.changes":        issue(func(c *x509.Certificate) { c.Subject.CommonName = "other" }),
		"ssl.allow.san.changes":       issue(func(c *x509.Certificate) { c.DNSNames = []string{"other"} }),
		"to change the authority":     "ssl.keystore.location=" + otherCA.Issue(t, "broker").KeyStore,
		"would not accept each other": "ssl.truststore.location=" + otherCA.TrustStore,
		"every public authority":      "ssl.truststore.location=",
		"dynamically":                 "ssl.client.auth=required",
		"would have no effect":        "plain.sasl.jaas.config=" + plainModule + ";",
	}
	for want, setting := range refusals {
		s.wantText(alter(s.Broker, setting), want)
		s.wantText(s.serial(), serialOf(s.server))
	}
	change := func(broker, key, value string) error {
		return s.Host().Config().Alter(s.ctx(), config.Change{Entity: sdk.Entity{Kind: sdk.BrokerEntity, Name: broker}, Edits: []config.Edit{{Key: key, Value: value}}})
	}
	s.wantText(change("1", "ssl.keystore.location", good.KeyStore), "only per-listener")
	s.wantText(change("", outside+"ssl.keystore.location", good.KeyStore), "broker id must be specified")
	s.wantText(change("1", "listener.name.typo.ssl.keystore.location", good.KeyStore), "would have no effect")

	s.wantText(alter(s.Broker, "ssl.keystore.location="+s.write(s.server.KeyStore)), "it is empty")
	s.must(change("1", "num.io.threads", "4")) // A damaged file holds up no other change.
	s.wantText(s.serial(), serialOf(s.server))

	s.write(s.server.KeyStore, s.server.Key, s.server.Certificate)
	s.Settings["ssl.allow.dn.changes"], s.Settings["ssl.allow.san.changes"] = "true", "true"
	s.Restart()
	s.must(alter(s.Broker, refusals["ssl.allow.dn.changes"]))
	s.must(alter(s.Broker, refusals["ssl.allow.san.changes"]))
}

// Kubernetes updates a mounted secret by swapping a link to its folder.
func TestChangedFilesAreTakenUp(t *testing.T) {
	t.Parallel()
	link := filepath.Join(t.TempDir(), "data")
	s := newSite(t, "SSL", "ssl.keystore.location="+filepath.Join(link, "keystore.pem"), "ssl.client.auth=required", "ssl.file.check.interval.ms=10")
	mount := func(id testcert.Identity) {
		s.must(os.Symlink(filepath.Dir(id.KeyStore), link+".new"))
		s.must(os.Rename(link+".new", link))
	}
	mount(s.server)
	s.Start()
	open := s.dial(s.ca.Client(s.ca.Issue(t, "ana")))
	s.wantText(s.who(open), "User:CN=ana")

	mount(s.ca.Issue(t, "broker", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }))
	s.untilLogged("expired at")
	s.wantText(s.serial(), serialOf(s.server))

	soon := s.ca.Issue(t, "broker", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(48 * time.Hour) })
	mount(soon)
	s.until("the new certificate", func() bool { return s.serial() == serialOf(soon) })
	s.untilLogged("a certificate expires soon")
	certificates, _ := kernel.Lookup[api.Certificates](s.Host())
	s.wantText(certificates(), fmt.Sprint(api.Certificate{
		Listener: "OUT", Store: "keystore", Subject: "CN=broker", Serial: soon.Pair.Leaf.SerialNumber.Text(16), NotAfter: soon.Pair.Leaf.NotAfter,
	}))

	partner := testcert.New(t, "partner")
	guest := s.ca.Client(partner.Issue(t, "bo"))
	s.write(s.ca.TrustStore, s.ca.Certificate, partner.Certificate)
	s.until("the new authority to be trusted", func() bool { return s.who(s.dial(guest)) == "User:CN=bo" })
	s.write(s.ca.TrustStore, s.ca.Certificate)
	s.until("it to be trusted no longer", func() bool { return s.who(s.dial(guest)) != "User:CN=bo" })
	s.wantText(s.who(open), "User:CN=ana")
}

func TestAClusterMovesToAnotherAuthorityWhileItRuns(t *testing.T) {
	t.Parallel()
	s, c := cluster(t, "SSL", "ssl.client.auth=required")
	next := testcert.New(t, "next")
	for _, step := range []string{
		"ssl.truststore.location=" + s.write("", s.ca.Certificate, next.Certificate),
		"ssl.keystore.location=" + next.Issue(t, "broker").KeyStore,
		"ssl.truststore.location=" + next.TrustStore,
	} {
		for _, b := range c.Brokers {
			s.must(alter(b, step))
		}
	}
	c.Broker(2).Restart() // Broker 1 has to dial it anew, with the new stores.
	s.ca = next
	s.roundTrip(s.client("SSL", nil))
}

func TestAStoredSettingThatCannotBeUsedStopsTheStart(t *testing.T) {
	t.Parallel()
	s := startSite(t, "SSL")
	s.must(alter(s.Broker, "ssl.truststore.location=", "ssl.truststore.certificates="+string(s.ca.Certificate)))
	s.Stop()
	s.Settings["password.encoder.secret"] = "another"
	s.wantText(s.TryStart(), "has "+outside+"ssl.truststore.certificates, which it cannot use")
	s.Settings["password.encoder.secret"] = "encoder"
	s.Start()

	session, err := s.Host().Session()
	s.must(err)
	asKafkaStoresIt := `{"version":1,"config":{"` + outside + `ssl.client.auth":"required"}}`
	_, err = session.Commit(s.ctx(), coordination.Set("/config/brokers/1", []byte(asKafkaStoresIt), coordination.AnyVersion))
	s.must(err)
	s.Stop()
	s.wantText(s.TryStart(), "set it in the config file too")
	s.Settings[outside+"ssl.client.auth"] = "required"
	s.Start()
}

func TestAnExpiredCertificateForClientsLetsTheBrokerStartAndBeMended(t *testing.T) {
	t.Parallel()
	s := newSite(t, "SSL")
	s.Settings["listeners"] += ",PLAINTEXT://127.0.0.1:0"
	s.Settings["ssl.keystore.location"] = s.ca.Issue(t, "broker", func(c *x509.Certificate) { c.NotAfter = time.Now().Add(-time.Minute) }).KeyStore
	s.Start()
	s.untilLogged("a certificate has expired")
	s.must(alter(s.Broker, "ssl.keystore.location="+s.server.KeyStore))
	s.wantText(s.who(s.dial(s.ca.Client())), kernel.Anonymous)
}
