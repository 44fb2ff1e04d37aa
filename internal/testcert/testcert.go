// Package testcert makes throw-away TLS identities for tests.
package testcert

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"
)

// An Identity is a self-signed certificate for one host name, good for a client or a server.
type Identity struct {
	Certificate, Key []byte // In PEM.
	// KeyStore and TrustStore are PEM files: one with both parts, one with the certificate alone.
	KeyStore, TrustStore string
}

// New returns an identity whose files last as long as the test.
func New(t testing.TB, host string) Identity {
	t.Helper()
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must(err)
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: host}, DNSNames: []string{host},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().Add(24 * time.Hour),
		IsCA: true, BasicConstraintsValid: true,
	}
	certificateDER, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must(err)
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	must(err)

	dir := t.TempDir()
	id := Identity{
		Certificate: pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: certificateDER}),
		Key:         pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: keyDER}),
		KeyStore:    filepath.Join(dir, "keystore.pem"),
		TrustStore:  filepath.Join(dir, "truststore.pem"),
	}
	must(os.WriteFile(id.KeyStore, slices.Concat(id.Key, id.Certificate), 0o600))
	must(os.WriteFile(id.TrustStore, id.Certificate, 0o600))
	return id
}
