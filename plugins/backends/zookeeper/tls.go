package zookeeper

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/klamm/klamm/kernel/config"
)

var (
	tlsEnable = config.Bool("zookeeper.ssl.client.enable", false, "Connect to ZooKeeper with TLS.")

	keyStore = config.String("zookeeper.ssl.keystore.location", "",
		"A PEM file with the broker's certificate chain and unencrypted key, if ZooKeeper asks for one.")
	keyStoreType     = config.String("zookeeper.ssl.keystore.type", "PEM", "The key store's format. Only PEM can be read.")
	keyStorePassword = config.Password("zookeeper.ssl.keystore.password", "", "Must be empty: an encrypted key can't be read.")

	trustStore = config.String("zookeeper.ssl.truststore.location", "",
		"A PEM file with the certificates that vouch for ZooKeeper. By default, those of the system.")
	trustStoreType     = config.String("zookeeper.ssl.truststore.type", "PEM", "The trust store's format. Only PEM can be read.")
	trustStorePassword = config.Password("zookeeper.ssl.truststore.password", "", "Must be empty: a PEM trust store has no password.")

	tlsProtocol = config.String("zookeeper.ssl.protocol", "TLSv1.2",
		"The oldest TLS version to use with ZooKeeper.", config.OneOf("TLS", "TLSv1.2", "TLSv1.3"))
	tlsProtocols = config.List("zookeeper.ssl.enabled.protocols", nil,
		"The TLS versions to use with ZooKeeper. It overrides zookeeper.ssl.protocol.", config.OneOf("TLSv1.2", "TLSv1.3"))
	cipherSuites = config.List("zookeeper.ssl.cipher.suites", nil,
		"The cipher suites to use with ZooKeeper. By default, all that Go counts as secure.")
	hostCheck = config.String("zookeeper.ssl.endpoint.identification.algorithm", "HTTPS",
		"With HTTPS, ZooKeeper's certificate must name the host dialled. If empty, any trusted certificate will do.",
		config.OneOf("HTTPS", "https", ""))
)

// tlsConfig returns nil if TLS is off.
func tlsConfig(v *config.Values) (*tls.Config, error) {
	if !tlsEnable.Get(v) {
		return nil, nil
	}
	c := &tls.Config{MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS13}
	if versions := tlsProtocols.Get(v); len(versions) > 0 {
		if !slices.Contains(versions, "TLSv1.2") {
			c.MinVersion = tls.VersionTLS13
		} else if !slices.Contains(versions, "TLSv1.3") {
			c.MaxVersion = tls.VersionTLS12
		}
	} else if tlsProtocol.Get(v) == "TLSv1.3" {
		c.MinVersion = tls.VersionTLS13
	}
	if err := errors.Join(loadKeyStore(c, v), loadTrustStore(c, v), limitCipherSuites(c, cipherSuites.Get(v))); err != nil {
		return nil, err
	}
	c.InsecureSkipVerify = hostCheck.Get(v) == "" // The chain is then verified below.
	c.VerifyConnection = func(state tls.ConnectionState) error {
		// Go chooses among TLS 1.3's suites by itself, so the list can only be enforced afterwards.
		if c.CipherSuites != nil && !slices.Contains(c.CipherSuites, state.CipherSuite) {
			return fmt.Errorf("the server chose %s, which is not in %s", tls.CipherSuiteName(state.CipherSuite), cipherSuites.Name())
		}
		if c.InsecureSkipVerify {
			return verifyChain(state.PeerCertificates, c.RootCAs)
		}
		return nil
	}
	return c, nil
}

func verifyChain(chain []*x509.Certificate, roots *x509.CertPool) error {
	options := x509.VerifyOptions{Roots: roots, Intermediates: x509.NewCertPool()}
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	_, err := chain[0].Verify(options)
	return err
}

func limitCipherSuites(c *tls.Config, names []string) error {
	known, forTLS13 := tls.CipherSuites(), false
	for _, name := range names {
		i := slices.IndexFunc(known, func(suite *tls.CipherSuite) bool { return suite.Name == name })
		if i < 0 {
			return fmt.Errorf("%s: %q is unknown or insecure: remove it", cipherSuites.Name(), name)
		}
		c.CipherSuites = append(c.CipherSuites, known[i].ID)
		forTLS13 = forTLS13 || slices.Contains(known[i].SupportedVersions, tls.VersionTLS13)
	}
	if len(names) > 0 && !forTLS13 {
		c.MaxVersion = tls.VersionTLS12
	}
	if c.MinVersion > c.MaxVersion {
		return fmt.Errorf("%s has no suite for TLSv1.3, the only version enabled", cipherSuites.Name())
	}
	return nil
}

func loadKeyStore(c *tls.Config, v *config.Values) error {
	pem, err := readStore(v, keyStore, keyStoreType, keyStorePassword)
	if pem == nil {
		return err
	}
	certificate, err := tls.X509KeyPair(pem, pem)
	if err != nil {
		return fmt.Errorf("%s: %q must hold a certificate and its key: %w", keyStore.Name(), keyStore.Get(v), err)
	}
	c.Certificates = []tls.Certificate{certificate}
	return nil
}

func loadTrustStore(c *tls.Config, v *config.Values) error {
	pem, err := readStore(v, trustStore, trustStoreType, trustStorePassword)
	if pem == nil {
		return err
	}
	if c.RootCAs = x509.NewCertPool(); !c.RootCAs.AppendCertsFromPEM(pem) {
		return fmt.Errorf("%s: %q holds no certificate", trustStore.Name(), trustStore.Get(v))
	}
	return nil
}

// readStore returns a store's PEM text, or nil if there is no store or an error.
func readStore(v *config.Values, location, kind, password config.Key[string]) ([]byte, error) {
	file := location.Get(v)
	if file == "" {
		return nil, nil
	}
	pem, err := os.ReadFile(file)
	switch {
	case err != nil:
	case !bytes.Contains(pem, []byte("-----BEGIN ")):
		err = fmt.Errorf("%q is not PEM, the only format that Klamm reads: convert PKCS12 with `openssl pkcs12 -nodes`, "+
			"and JKS to PKCS12 first with `keytool -importkeystore`", file)
	case bytes.Contains(pem, []byte("-----BEGIN ENCRYPTED")) || bytes.Contains(pem, []byte("Proc-Type: 4,ENCRYPTED")):
		err = fmt.Errorf("%q has an encrypted key: decrypt it with `openssl pkey`", file)
	case kind.Get(v) != "" && !strings.EqualFold(kind.Get(v), "PEM"):
		err = fmt.Errorf("%q is PEM: set %s=PEM", file, kind.Name())
	case password.Get(v) != "":
		err = fmt.Errorf("%q is not encrypted: remove %s", file, password.Name())
	default:
		return pem, nil
	}
	return nil, fmt.Errorf("%s: %w", location.Name(), err)
}
