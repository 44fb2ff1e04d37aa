package link

import (
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"log/slog"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/tlsconfig"
)

// CheckInterval is how often the stores are looked at for a change, at most.
const CheckInterval = 2 * time.Second

// TLS is a node's end of mutual TLS. It follows changes of the stores' files.
type TLS struct {
	settings tlsconfig.Settings
	allow    func(*x509.Certificate) error
	logger   *slog.Logger

	mu      sync.Mutex
	current *tlsconfig.Config
	source  [sha256.Size]byte
	checked time.Time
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
	if time.Since(t.checked) < CheckInterval {
		return t.current
	}
	t.checked = time.Now()
	if source := t.sum(); source != t.source {
		t.source = source
		if next, err := t.load(); err != nil {
			t.logger.Warn("the controller listener keeps its old certificates", "error", err)
		} else {
			t.current = next
			t.logger.Info("loaded the controller listener's certificates", "expires", next.Keys[0].Leaf.NotAfter)
		}
	}
	return t.current
}

// Allow returns why a trusted certificate is still not a node's.
func (t *TLS) Allow(c *x509.Certificate) error { return t.allow(c) }

// Server returns the end that accepts one connection.
func (t *TLS) Server() *tls.Config {
	server, _ := t.Current().Server(tls.RequireAndVerifyClientCert) // load has tried it.
	server.VerifyPeerCertificate = func(_ [][]byte, chains [][]*x509.Certificate) error { return t.allow(chains[0][0]) }
	return server
}
