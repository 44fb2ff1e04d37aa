package tlsconfig

import (
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"slices"
)

// A Config is settings with their stores read. It never changes.
type Config struct {
	Keys []tls.Certificate
	// Trusted is nil where the system's authorities are trusted.
	Trusted []*x509.Certificate

	settings       Settings
	roots          *x509.CertPool
	oldest, newest uint16
	suites         []uint16 // nil allows all
	suitesFor12    bool
}

// chooseVersions passes over versions before 1.2, which Java disables too.
func (c *Config) chooseVersions() error {
	c.oldest, c.newest = tls.VersionTLS12, tls.VersionTLS13
	if names := c.settings.Protocols; len(names) > 0 {
		if !slices.Contains(names, "TLSv1.2") {
			c.oldest = tls.VersionTLS13
		}
		if !slices.Contains(names, "TLSv1.3") {
			c.newest = tls.VersionTLS12
		}
	}
	if c.oldest > c.newest {
		return fmt.Errorf("%s must list TLSv1.2 or TLSv1.3", c.settings.key("enabled.protocols"))
	}
	return nil
}

// chooseSuites passes over suites that Go lacks: the list says what is allowed, not what is needed.
func (c *Config) chooseSuites() error {
	names, key := c.settings.CipherSuites, c.settings.key("cipher.suites")
	if len(names) == 0 {
		return nil
	}
	suitesFor13 := false
	for _, suite := range tls.CipherSuites() {
		if slices.Contains(names, suite.Name) {
			c.suites = append(c.suites, suite.ID)
			c.suitesFor12 = c.suitesFor12 || slices.Contains(suite.SupportedVersions, tls.VersionTLS12)
			suitesFor13 = suitesFor13 || slices.Contains(suite.SupportedVersions, tls.VersionTLS13)
		}
	}
	switch {
	case c.suites == nil:
		return fmt.Errorf("%s: each of %q is unknown or insecure: list a suite with ECDHE and GCM, or remove the setting", key, names)
	case !suitesFor13 && c.oldest == tls.VersionTLS13:
		return fmt.Errorf("%s has no suite for TLSv1.3, the only version enabled", key)
	case !c.suitesFor12 && c.newest == tls.VersionTLS12:
		return fmt.Errorf("%s has no suite for TLSv1.2, the only version enabled", key)
	case c.suitesFor12 && c.oldest == tls.VersionTLS12 && !slices.Contains(c.suites, tls.TLS_AES_128_GCM_SHA256):
		// Under TLS 1.3 Go picks that suite whatever the list says, so only 1.2 can keep to the list.
		c.newest = tls.VersionTLS12
	}
	return nil
}

func (c *Config) common() *tls.Config {
	return &tls.Config{
		Certificates: c.Keys, MinVersion: c.oldest, MaxVersion: c.newest, CipherSuites: c.suites,
		VerifyConnection: c.verifySuite,
		// Small records let a browser draw sooner. Kafka's clients wait for whole replies.
		DynamicRecordSizingDisabled: true,
	}
}

// verifySuite enforces the list afterwards, since it has no say in TLS 1.3's choice.
func (c *Config) verifySuite(state tls.ConnectionState) error {
	if c.suites != nil && !slices.Contains(c.suites, state.CipherSuite) {
		return fmt.Errorf("the handshake chose %s, which is not in %s", tls.CipherSuiteName(state.CipherSuite), c.settings.key("cipher.suites"))
	}
	return nil
}

// Chain returns the certificates of one of [Config.Keys].
func Chain(key tls.Certificate) []*x509.Certificate {
	chain, _ := x509.ParseCertificates(slices.Concat(key.Certificate...)) // They have been parsed before.
	return chain
}

// Server returns the end that accepts connections.
func (c *Config) Server(clientAuth tls.ClientAuthType) (*tls.Config, error) {
	switch {
	case len(c.Keys) == 0:
		return nil, fmt.Errorf("TLS needs a certificate and its key: set %s", c.settings.key("keystore.location"))
	case c.suites != nil && c.newest == tls.VersionTLS13 && !slices.Contains(c.suites, tls.TLS_AES_128_GCM_SHA256):
		return nil, fmt.Errorf("%s cannot keep TLSv1.3 from choosing TLS_AES_128_GCM_SHA256: add that suite, or enable TLSv1.2 and list a suite for it",
			c.settings.key("cipher.suites"))
	}
	server := c.common()
	server.ClientAuth, server.ClientCAs = clientAuth, c.roots
	// A resumed session would outlive the certificates that it began with.
	server.SessionTicketsDisabled = true
	return server, nil
}

// Client returns the end that connects to host. Without a host, the caller fills in ServerName,
// and the server's certificate must have it among its alternative names.
func (c *Config) Client(host string) *tls.Config {
	client := c.common()
	client.ServerName, client.RootCAs = host, c.roots
	if c.settings.Protocol == "TLSv1.2" && c.oldest == tls.VersionTLS12 {
		client.MaxVersion = tls.VersionTLS12
	}
	if host == "" && !c.settings.AnyHost {
		return client
	}
	client.InsecureSkipVerify = true // VerifyConnection does it instead.
	client.VerifyConnection = func(state tls.ConnectionState) error {
		if err := c.VerifyServer(state.PeerCertificates, host); err != nil {
			return &tls.CertificateVerificationError{UnverifiedCertificates: state.PeerCertificates, Err: err}
		}
		return c.verifySuite(state)
	}
	return client
}

// VerifyClient returns why this end would refuse a client that shows the chain.
func (c *Config) VerifyClient(chain []*x509.Certificate) error {
	_, err := c.verify(chain, x509.ExtKeyUsageClientAuth)
	return err
}

func (c *Config) verify(chain []*x509.Certificate, usage x509.ExtKeyUsage) ([][]*x509.Certificate, error) {
	options := x509.VerifyOptions{Roots: c.roots, Intermediates: x509.NewCertPool(), KeyUsages: []x509.ExtKeyUsage{usage}}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	return chain[0].Verify(options)
}

// VerifyServer returns why this end would refuse a server at host that shows the chain.
func (c *Config) VerifyServer(chain []*x509.Certificate, host string) error {
	verified, err := c.verify(chain, x509.ExtKeyUsageServerAuth)
	if err != nil || c.settings.AnyHost {
		return err
	}
	leaf := *chain[0]
	// Java falls back on the common name, and many of Kafka's certificates have nothing else.
	// Nothing has held that name against the limits of an issuer, so there must be none.
	limited := func(c *x509.Certificate) bool { return len(c.PermittedDNSDomains)+len(c.ExcludedDNSDomains) > 0 }
	if len(leaf.DNSNames) == 0 && leaf.Subject.CommonName != "" && !slices.ContainsFunc(verified[0], limited) {
		leaf.DNSNames = []string{leaf.Subject.CommonName}
	}
	return leaf.VerifyHostname(host)
}
