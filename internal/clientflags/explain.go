package clientflags

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/saslclient"
	"github.com/klamm/klamm/internal/tlsconfig"
)

const probeTimeout = 5 * time.Second

// explain says why no broker could be reached, and what to do. A listener that is spoken to in
// the wrong protocol only hangs up, so explain finds out which it speaks.
func (s security) explain(ctx context.Context, servers string, cause error) error {
	fail := func(format string, args ...any) error {
		return fmt.Errorf("cannot connect to %s (%w); %s", servers, cause, fmt.Sprintf(format, args...))
	}
	if errors.Is(cause, kerr.SaslAuthenticationFailed) {
		return fail("check the user and password in sasl.jaas.config")
	}
	if _, notTLS := errors.AsType[tls.RecordHeaderError](cause); !notTLS && tlsconfig.Advice(cause) != "" {
		return fail("%s", tlsconfig.Advice(cause))
	}
	dial, _ := errors.AsType[*net.OpError](cause)
	if all := configtype.Split(servers); len(all) > 0 && ctx.Err() == nil && (dial == nil || dial.Op != "dial") {
		found, ok := probe(ctx, all[len(all)-1]) // The cause is that of the last one.
		mechanisms := strings.Join(found.mechanisms, " or ")
		switch protocol := protocolName(mechanisms != "", found.tls); {
		case !ok:
			return fmt.Errorf("no broker answers at %s (%w); is that a broker's port, and not ZooKeeper's?", servers, cause)
		case found.wantsCertificate && s.tls == nil:
			return fail("that listener speaks TLS and wants a certificate: give --command-config a file with security.protocol=SSL and ssl.keystore.location")
		case found.wantsCertificate:
			return fail("that listener wants a certificate from an authority that it trusts: check ssl.keystore.location")
		case mechanisms != "" && s.sasl == nil:
			return fail("that listener wants a login: give --command-config a file with security.protocol=%s, sasl.mechanism=%s and sasl.jaas.config", protocol, mechanisms)
		case protocol != protocolName(s.sasl != nil, s.tls != nil):
			return fail("that listener speaks %s: give --command-config a file with security.protocol=%[1]s", protocol)
		case s.sasl != nil && !slices.Contains(found.mechanisms, s.sasl.Name()):
			return fail("that listener does not have %s: set sasl.mechanism=%s", s.sasl.Name(), mechanisms)
		}
	}
	return fmt.Errorf("no broker answers at %s (%w); is a broker running there?", servers, cause)
}

// A listener is what a probe found out.
type listener struct {
	tls, wantsCertificate bool
	mechanisms            []string
}

// probe reports false if what listens is no broker. It sends no credentials, so it need trust nobody.
func probe(ctx context.Context, address string) (found listener, ok bool) {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	if _, _, err := net.SplitHostPort(address); err != nil {
		address = net.JoinHostPort(address, "9092")
	}
	asked := false
	conn, err := (&tls.Dialer{Config: &tls.Config{
		InsecureSkipVerify: true,
		GetClientCertificate: func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
			asked = true
			return &tls.Certificate{}, nil
		},
	}}).DialContext(ctx, "tcp", address)
	if found.tls = err == nil || asked; !found.tls {
		conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
	}
	if err == nil {
		defer conn.Close()
		defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
		found.mechanisms, err = saslclient.Handshake(conn, "")
	}
	_, answered := errors.AsType[*kerr.Error](err)
	found.wantsCertificate = asked && !answered
	return found, answered || asked
}
