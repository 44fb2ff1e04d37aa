package link

import (
	"cmp"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/tlsconfig"
)

const (
	// checkInterval is how often the stores are looked at for a change, at most.
	checkInterval = 2 * time.Second
	// expiryNotice is how long before a certificate expires the daily warnings begin.
	expiryNotice = 30 * 24 * time.Hour
)

// TLS is a node's end of mutual TLS. It follows changes of the stores' files.
type TLS struct {
	settings tlsconfig.Settings
	allow    func(*x509.Certificate) error
	logger   *slog.Logger

	mu      sync.Mutex
	current *tlsconfig.Config
	// source sums up the current stores, and refused the last that were warned of.
	source, refused   [sha256.Size]byte
	checked, reminded time.Time
}

// NewTLS reads the stores. allow has the last word on a client whose certificate is trusted.
func NewTLS(settings tlsconfig.Settings, allow func(*x509.Certificate) error, logger *slog.Logger) (_ *TLS, err error) {
	t := &TLS{settings: settings, allow: allow, logger: logger, checked: time.Now()}
	t.source = t.sum()
	t.current, err = t.load()
	return t, err
}

func (t *TLS) sum() [sha256.Size]byte {
	keys, _ := t.settings.KeyStore.Read() // Load reports the errors.
	trusted, _ := t.settings.TrustStore.Read()
	return sha256.Sum256(slices.Concat(keys, trusted))
}

func (t *TLS) load() (*tlsconfig.Config, error) {
	loaded, err := t.settings.Load()
	if err == nil {
		_, err = loaded.Server(tls.RequireAndVerifyClientCert)
	}
	return loaded, err
}

// Current returns the last stores that could be read.
func (t *TLS) Current() *tlsconfig.Config {
	t.mu.Lock()
	defer t.mu.Unlock()
	if time.Since(t.checked) < checkInterval {
		return t.current
	}
	t.checked = time.Now()
	if source := t.sum(); source != t.source {
		t.renew(source)
	}
	if expires := t.current.Keys[0].Leaf.NotAfter; time.Until(expires) < expiryNotice && time.Since(t.reminded) > 24*time.Hour {
		t.reminded = time.Now()
		t.logger.Warn("the controller listener's certificate expires soon: renew its key store", "expires", expires)
	}
	return t.current
}

// renew keeps the old stores if the other nodes would refuse the new certificate.
func (t *TLS) renew(source [sha256.Size]byte) {
	next, err := t.load()
	if err == nil {
		chain := tlsconfig.Chain(next.Keys[0])
		err = cmp.Or(next.VerifyClient(chain), t.allow(chain[0]))
	}
	switch {
	case err == nil:
		t.current, t.source = next, source
		t.logger.Info("loaded the controller listener's certificates", "expires", next.Keys[0].Leaf.NotAfter)
	case source != t.refused:
		t.refused = source
		t.logger.Warn("the controller listener keeps its old certificates", "error", err)
	}
}

// Allow returns why a trusted certificate is still not a node's.
func (t *TLS) Allow(c *x509.Certificate) error { return t.allow(c) }

// Server returns the end that accepts one connection.
func (t *TLS) Server() *tls.Config {
	server, _ := t.Current().Server(tls.RequireAndVerifyClientCert) // load has tried it.
	server.VerifyPeerCertificate = func(_ [][]byte, chains [][]*x509.Certificate) error { return t.allow(chains[0][0]) }
	return server
}
