package tlsconfig

import (
	"crypto/tls"
	"crypto/x509"
	"testing"

	"github.com/klamm/klamm/internal/testcert"
)

func TestHostNamesAreCheckedAsJavaChecksThem(t *testing.T) {
	ca := testcert.New(t, "ca")
	limited := ca.Issue(t, "limited", func(c *x509.Certificate) { c.IsCA, c.PermittedDNSDomains = true, []string{"localhost"} })
	bare := func(c *x509.Certificate) { c.DNSNames, c.IPAddresses = nil, nil }
	loaded, err := Settings{TrustStore: Store{Location: ca.TrustStore}}.Load()
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		id   testcert.Identity
		host string
		ok   bool
	}{
		{ca.Issue(t, "broker"), "127.0.0.1", true},
		{ca.Issue(t, "broker"), "broker", false}, // It has alternative names, so its common name doesn't count.
		{ca.Issue(t, "broker", bare), "broker", true},
		{ca.Issue(t, "*.example.com", bare), "a.example.com", true},
		{ca.Issue(t, "broker", bare), "other", false},
		{ca.Issue(t, "127.0.0.1", bare), "127.0.0.1", false},
		{limited.Issue(t, "broker", bare), "broker", false},
	} {
		if err := loaded.VerifyServer([]*x509.Certificate{c.id.Pair.Leaf, limited.Pair.Leaf}, c.host); (err == nil) != c.ok {
			t.Errorf("%s at %s gave %v", c.id.Pair.Leaf.Subject, c.host, err)
		}
	}
}

func TestTheProtocolKeyCapsWhatAClientOffers(t *testing.T) {
	for protocol, want := range map[string]uint16{"TLSv1.2": tls.VersionTLS12, "TLS": tls.VersionTLS13} {
		if loaded, err := (Settings{Protocol: protocol}).Load(); err != nil || loaded.Client("broker").MaxVersion != want {
			t.Errorf("%s gave %+v, %v", protocol, loaded, err)
		}
	}
}
