package voter

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"

	"go.etcd.io/etcd/client/pkg/v3/transport"

	"github.com/klamm/klamm/internal/tlsconfig"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

// checkCertificate returns why the other voters would refuse this one, if they have the same settings.
func (v *Voter) checkCertificate() error {
	secure := v.config.Link.TLS
	if secure == nil {
		return nil
	}
	stores := secure.Current()
	host, _, _ := net.SplitHostPort(v.config.Address)
	chain := tlsconfig.Chain(stores.Keys[0])
	if err := chain[0].VerifyHostname(host); err != nil {
		return fmt.Errorf("the controller listener's certificate must have %s among its alternative names, since voters always check that: %w", host, err)
	}
	if err := cmp.Or(stores.VerifyServer(chain, host), stores.VerifyClient(chain), secure.Allow(chain[0])); err != nil {
		return fmt.Errorf("the controller listener would refuse its own certificate, which must serve both a client and a server: %w", err)
	}
	return nil
}

// keyFiles gives etcd the stores as PEM files, which is all that it dials with. It is nil without TLS.
type keyFiles struct {
	source       *link.TLS
	written      *tlsconfig.Config
	key, trusted secretFile
}

func newKeyFiles(source *link.TLS, dir string) (k *keyFiles, err error) {
	if source == nil {
		return nil, nil
	}
	k = &keyFiles{source: source}
	if k.key, err = newSecretFile(filepath.Join(dir, "key.pem")); err == nil {
		k.trusted, err = newSecretFile(filepath.Join(dir, "trusted.pem"))
	}
	if err != nil {
		return nil, errors.Join(err, k.close())
	}
	return k, k.refresh()
}

// refresh may meet etcd halfway through a read. That handshake fails, and etcd dials again.
func (k *keyFiles) refresh() error {
	if k == nil {
		return nil
	}
	stores := k.source.Current()
	if stores == k.written {
		return nil
	}
	k.written = stores
	key, err := x509.MarshalPKCS8PrivateKey(stores.Keys[0].PrivateKey)
	if err != nil {
		return err
	}
	return errors.Join(
		os.WriteFile(k.key.path, append(encode(tlsconfig.Chain(stores.Keys[0])), pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key})...), 0o600),
		os.WriteFile(k.trusted.path, encode(stores.Trusted), 0o600),
	)
}

func encode(certificates []*x509.Certificate) (text []byte) {
	for _, c := range certificates {
		text = append(text, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: c.Raw})...)
	}
	return text
}

func (k *keyFiles) info() transport.TLSInfo {
	if k == nil {
		return transport.TLSInfo{}
	}
	return transport.TLSInfo{CertFile: k.key.path, KeyFile: k.key.path, TrustedCAFile: k.trusted.path, MinVersion: tls.VersionTLS12}
}

func (k *keyFiles) close() error {
	if k == nil {
		return nil
	}
	return errors.Join(k.key.close(), k.trusted.close())
}

// A secretFile has no name in its folder on Linux, so that neither a backup nor a crash keeps a key without its password.
type secretFile struct {
	open *os.File
	path string
}

func newSecretFile(path string) (secretFile, error) {
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_TRUNC, 0o600)
	if err != nil || runtime.GOOS != "linux" {
		return secretFile{f, path}, err
	}
	return secretFile{f, fmt.Sprint("/proc/self/fd/", f.Fd())}, os.Remove(path)
}

func (f secretFile) close() error {
	switch {
	case f.open == nil:
		return nil
	case f.path == f.open.Name():
		return errors.Join(f.open.Close(), os.Remove(f.path))
	}
	return f.open.Close()
}
