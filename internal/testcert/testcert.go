// Package testcert makes throw-away TLS identities for tests.
package testcert

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	jks "github.com/pavlo-v-chernykh/keystore-go/v4"
	"software.sslmate.com/src/go-pkcs12"
)

// An Identity is a certificate and its key, good for a client or a server.
type Identity struct {
	Certificate, Key []byte // In PEM.
	// KeyStore and TrustStore are PEM files: one with both parts, one with the certificate alone.
	KeyStore, TrustStore string
	Pair                 tls.Certificate
}

// New returns a self-signed identity for one host name, which can issue others. Its files last as long as the test.
func New(t testing.TB, host string) Identity {
	t.Helper()
	template := newTemplate(host)
	template.DNSNames, template.IsCA = []string{host}, true
	return sign(t, template, nil)
}

// Issue returns an identity that is valid on loopback for a year, unless edits change that.
func (id Identity) Issue(t testing.TB, commonName string, edits ...func(*x509.Certificate)) Identity {
	t.Helper()
	template := newTemplate(commonName)
	template.DNSNames, template.IPAddresses = []string{"localhost"}, []net.IP{net.IPv4(127, 0, 0, 1)}
	for _, edit := range edits {
		edit(template)
	}
	return sign(t, template, &id.Pair)
}

// Client returns the TLS config of a client that trusts id, and shows the identities that it is given.
func (id Identity) Client(identities ...Identity) *tls.Config {
	c := &tls.Config{RootCAs: x509.NewCertPool(), ServerName: "localhost"}
	c.RootCAs.AddCert(id.Pair.Leaf)
	for _, shown := range identities {
		// Go would withhold a certificate whose issuer the server does not name.
		c.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &shown.Pair, nil }
	}
	return c
}

// PKCS12 returns the path of a new key store.
func (id Identity) PKCS12(t testing.TB, password string) string {
	t.Helper()
	data, err := pkcs12.Modern2023.Encode(id.Pair.PrivateKey, id.Pair.Leaf, nil, password)
	must(t, err)
	return write(t, "keystore.p12", data)
}

// JKS returns the path of a new key store.
func (id Identity) JKS(t testing.TB, storePassword, keyPassword string) string {
	t.Helper()
	key, _ := pem.Decode(id.Key)
	entry := jks.PrivateKeyEntry{PrivateKey: key.Bytes, CertificateChain: []jks.Certificate{{Type: "X.509", Content: id.Pair.Leaf.Raw}}}
	store := jks.New()
	must(t, store.SetPrivateKeyEntry("key", entry, []byte(keyPassword)))
	var data bytes.Buffer
	must(t, store.Store(&data, []byte(storePassword)))
	return write(t, "keystore.jks", data.Bytes())
}

func newTemplate(commonName string) *x509.Certificate {
	return &x509.Certificate{
		Subject: pkix.Name{CommonName: commonName}, BasicConstraintsValid: true,
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
	}
}

func sign(t testing.TB, template *x509.Certificate, issuer *tls.Certificate) Identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(t, err)
	if issuer == nil {
		issuer = &tls.Certificate{Leaf: template, PrivateKey: key}
	}
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, issuer.Leaf, key.Public(), issuer.PrivateKey)
	must(t, err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(t, err)

	id := Identity{
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER}),
		Key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
	}
	id.KeyStore = write(t, "keystore.pem", slices.Concat(id.Key, id.Certificate))
	id.TrustStore = write(t, "truststore.pem", id.Certificate)
	id.Pair, err = tls.X509KeyPair(id.Certificate, id.Key)
	must(t, err)
	return id
}

func write(t testing.TB, name string, data []byte) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), name)
	must(t, os.WriteFile(path, data, 0o600))
	return path
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
