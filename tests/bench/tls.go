package main

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"net"
	"os"
	"path/filepath"
	"time"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/properties"
)

// A secured is a lone broker's second listener, which speaks TLS with the broker's default version and cipher suite.
type secured struct {
	addr   string
	client *tls.Config
}

// overTLS sends a scenario's records through such a listener. The first of a suite restarts the broker to add it.
func overTLS(run step) step {
	return func(ctx context.Context, t *trial) (err error) {
		if t.secured == nil {
			if t.secured, err = addTLS(t.broker(1)); err != nil {
				return err
			}
			if err := errors.Join(t.broker(1).Stop(ctx), t.start(ctx)); err != nil {
				return err
			}
		}
		return run(ctx, t)
	}
}

func addTLS(b *process.Broker) (*secured, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := &x509.Certificate{
		Subject: pkix.Name{CommonName: "bench"}, DNSNames: []string{"bench"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
	}
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return nil, err
	}
	certificate, _ := x509.ParseCertificate(der) // It has just been made.
	store, err := pkcs12.Modern2023.Encode(key, certificate, nil, "bench")
	if err != nil {
		return nil, err
	}
	file := filepath.Join(b.Dir, "keystore.p12")
	if err := os.WriteFile(file, store, 0o600); err != nil {
		return nil, err
	}

	s := &secured{client: &tls.Config{ServerName: "bench", RootCAs: x509.NewCertPool()}}
	s.client.RootCAs.AddCert(certificate)
	if s.addr, err = process.FreeAddr(); err != nil {
		return nil, err
	}
	text, err := os.ReadFile(b.ConfigFile)
	if err != nil {
		return nil, err
	}
	settings, err := properties.ParseMap(text)
	if err != nil {
		return nil, err
	}
	return s, b.Configure("listeners="+settings["listeners"]+",SSL://"+s.addr, "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL",
		"ssl.keystore.location="+file, "ssl.keystore.type=PKCS12", "ssl.keystore.password=bench")
}

// dialForRecords connects to a broker as producers and consumers do, which is over TLS if the suite asks for it.
func (c *cluster) dialForRecords(ctx context.Context, id int32) (*conn, error) {
	if c.secured == nil {
		return dial(ctx, c.broker(id).Addr)
	}
	return dialWith(ctx, &tls.Dialer{Config: c.secured.client}, c.secured.addr)
}

type dialer interface {
	DialContext(ctx context.Context, network, addr string) (net.Conn, error)
}
