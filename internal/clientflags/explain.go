package clientflags

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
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
		last := withPort(all[len(all)-1], "9092") // The cause is that of the last one.
		found, ok := probe(ctx, last)
		mechanisms := strings.Join(found.mechanisms, " or ")
		switch protocol := protocolName(mechanisms != "", found.tls); {
		case !ok && isZooKeeper(ctx, last):
			return fmt.Errorf("%s is ZooKeeper, not a broker: write --zookeeper %[1]s, or give --bootstrap-server a broker's port, usually 9092", last)
		case !ok:
			return fmt.Errorf("what listens at %s does not answer as a broker (%w); give --bootstrap-server a broker's port, usually 9092", servers, cause)
		case found.wantsCertificate && s.tls == nil:
			return fail("that listener speaks TLS and wants a certificate: give --command-config a file with security.protocol=SSL and ssl.keystore.location")
		case found.wantsCertificate:
			return fail("that listener wants a certificate from an authority that it trusts: check ssl.keystore.location")
		case mechanisms != "" && s.sasl == nil:
			return fail("that listener wants a login: give --command-config a file with security.protocol=%s, sasl.mechanism=%s and sasl.jaas.config", protocol, mechanisms)
		case protocol != s.protocol():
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

// isZooKeeper asks with the one four-letter word that ZooKeeper allows by default. If not allowed, it says that.
func isZooKeeper(ctx context.Context, address string) bool {
	ctx, cancel := context.WithTimeout(ctx, probeTimeout)
	defer cancel()
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return false
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if _, err := io.WriteString(conn, "srvr"); err != nil {
		return false
	}
	answer, _ := io.ReadAll(io.LimitReader(conn, 64)) // What has come is enough.
	text := strings.ToLower(string(answer))
	return strings.Contains(text, "zookeeper") || strings.HasPrefix(text, "srvr is not executed")
}

func withPort(address, port string) string {
	if _, _, err := net.SplitHostPort(address); err != nil {
		return net.JoinHostPort(strings.Trim(address, "[]"), port)
	}
	return address
}
