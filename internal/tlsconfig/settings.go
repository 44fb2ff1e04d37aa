// Package tlsconfig turns Kafka's ssl.* settings into either end of a TLS connection. Listeners,
// the command line and the ZooKeeper client share it.
package tlsconfig

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/keystore"
)

// maxStoreBytes bounds a store. Java's own, with every public authority, has 150 KiB.
const maxStoreBytes = 8 << 20

// Settings holds the values of the ssl.* keys.
type Settings struct {
	// Prefix stands before "ssl." in messages, such as "zookeeper.".
	Prefix               string
	KeyStore, TrustStore Store
	KeyPassword          string
	// Protocols and CipherSuites allow all that is secure if they are empty.
	Protocols, CipherSuites []string
	// Protocol is the newest version that a client offers.
	Protocol string
	// AnyHost lets a server's certificate name any host. It must still be trusted.
	AnyHost bool
}

// A Store is a file, or PEM text that is written in the settings.
type Store struct{ Location, Type, Password, Inline string }

// IsSet reports whether there is a store.
func (s Store) IsSet() bool { return s.Location != "" || s.Inline != "" }

// InlinePair joins the values of ssl.keystore.key and ssl.keystore.certificate.chain.
func InlinePair(key, chain string) string { return strings.TrimSpace(key + "\n" + chain) }

// Read returns the store's content.
func (s Store) Read() ([]byte, error) {
	switch {
	case !slices.Contains([]string{"", "JKS", "PKCS12", "P12", "PEM"}, strings.ToUpper(s.Type)):
		return nil, fmt.Errorf("its type is %q, but Klamm reads only PEM, PKCS12 and JKS", s.Type)
	case s.Location != "" && s.Inline != "":
		return nil, errors.New("it is given both as a file and as PEM text: leave one of them empty")
	case s.Location == "":
		return []byte(s.Inline), nil
	}
	// Opening a pipe would wait for ever.
	if info, err := os.Stat(s.Location); err == nil && !info.Mode().IsRegular() {
		return nil, errors.New("it is not a file")
	}
	file, err := os.Open(s.Location)
	if err != nil {
		return nil, errors.Unwrap(err) // The caller names the path.
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxStoreBytes+1))
	if len(data) > maxStoreBytes {
		return nil, fmt.Errorf("it is larger than %d MiB", maxStoreBytes>>20)
	}
	return data, err
}

// Load reads the stores, and checks the other settings.
func (s Settings) Load() (*Config, error) {
	c := &Config{settings: s}
	if err := cmp.Or(c.chooseVersions(), c.chooseSuites()); err != nil {
		return nil, err
	}
	var err error
	if c.Keys, err = s.loadKeys(); err != nil {
		return nil, s.blame("keystore", s.KeyStore, err)
	}
	if c.Trusted, err = s.loadTrusted(); err != nil {
		return nil, s.blame("truststore", s.TrustStore, err)
	}
	if c.Trusted != nil {
		c.roots = x509.NewCertPool()
		for _, certificate := range c.Trusted {
			c.roots.AddCert(certificate)
		}
	}
	return c, nil
}

func (s Settings) loadKeys() ([]tls.Certificate, error) {
	if !s.KeyStore.IsSet() {
		return nil, nil
	}
	data, err := s.KeyStore.Read()
	if err != nil {
		return nil, err
	}
	return keystore.Keys(data, s.KeyStore.Password, s.KeyPassword)
}

func (s Settings) loadTrusted() ([]*x509.Certificate, error) {
	if !s.TrustStore.IsSet() {
		return nil, nil
	}
	data, err := s.TrustStore.Read()
	if err != nil {
		return nil, err
	}
	return keystore.Trusted(data, s.TrustStore.Password)
}

func (s Settings) blame(kind string, store Store, err error) error {
	switch {
	case errors.Is(err, keystore.ErrStorePassword):
		err = fmt.Errorf("%w: check %s", err, s.key(kind+".password"))
	case errors.Is(err, keystore.ErrKeyPassword):
		err = fmt.Errorf("%w: check %s", err, s.key("key.password"))
	}
	switch {
	case store.Location != "":
		return fmt.Errorf("%s %q: %w", s.key(kind+".location"), store.Location, err)
	case kind == "keystore":
		return fmt.Errorf("%s and %s: %w", s.key("keystore.key"), s.key("keystore.certificate.chain"), err)
	}
	return fmt.Errorf("%s: %w", s.key("truststore.certificates"), err)
}

func (s Settings) key(name string) string { return s.Prefix + "ssl." + name }
