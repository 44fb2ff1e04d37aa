package guard

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/klamm/klamm/internal/saslclient"
	"github.com/klamm/klamm/internal/tlsconfig"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/internal/principal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/security/internal/sasl"
	"github.com/klamm/klamm/plugins/security/internal/tlsconn"
)

// A Listener implements [api.Guard]. A connection keeps the certificates that it began with.
type Listener struct {
	api.Listener
	set    *Set
	prefix string

	clientAuth string
	rules      principal.Rules
	policy     sasl.Policy

	// These are nil until the start, and where the protocol has no use for them.
	stores atomic.Pointer[stores]
	logins atomic.Pointer[logins]

	complaint string // the last refusal of its files; the set's lock guards it
}

func (s *Set) add(described api.Listener) *Listener {
	l := &Listener{Listener: described, set: s, prefix: prefixOf(described.Name), clientAuth: "none"}
	v := l.view(s.settings())
	l.rules, _ = principal.ParseRules(get(v, mappingRules)) // The key has checked them.
	switch wanted := strings.ToLower(get(v, clientAuth)); {
	case !l.hasTLS():
	case !l.hasSASL() || clientAuth.Under(l.prefix).IsSet(v.Values):
		l.clientAuth = wanted
	case wanted != "none":
		s.host.Logger().Warn("as in Kafka, ssl.client.auth counts on a SASL_SSL listener only with its prefix", "key", l.prefix+clientAuth.Name())
	}
	s.all = append(s.all, l)
	return l
}

func (l *Listener) hasTLS() bool  { return strings.HasSuffix(l.Protocol, "SSL") }
func (l *Listener) hasSASL() bool { return strings.HasPrefix(l.Protocol, "SASL_") }
func (l *Listener) guarded() bool { return l.hasTLS() || l.hasSASL() }

func (l *Listener) view(v *config.Values) view { return view{v, l.prefix} }

func (l *Listener) blame(err error) error { return fmt.Errorf("listener %s: %w", l.Name, err) }

// reads reports whether the listener's protocol has a use for a key with its prefix.
func (l *Listener) reads(key string) bool {
	if strings.HasPrefix(key, l.prefix+"ssl.") {
		return l.hasTLS()
	}
	return l.hasSASL()
}

// inputs returns those of the listener's settings that can change, in a form that can be compared.
func (l *Listener) inputs(v view) string {
	lines := []string{get(v, jaasLine)}
	for _, mechanism := range l.Mechanisms() {
		lines = append(lines, ofMechanism(v, jaasLine, mechanism).Get(v.Values))
	}
	return fmt.Sprintf("%#v %q", tlsSettings(v), lines)
}

func (l *Listener) start() error {
	v := l.view(l.set.settings())
	if l.hasTLS() && l.clientAuth != "none" && !tlsSettings(v).TrustStore.IsSet() {
		l.set.host.Logger().Warn("without ssl.truststore.location, any public authority can vouch for a client", "listener", l.Name)
	}
	return errors.Join(l.refreshStores(v), l.refreshLogins(v))
}

// Mechanisms is empty without SASL.
func (l *Listener) Mechanisms() []string { return l.policy.Mechanisms }

// ClientAuth is none, requested or required.
func (l *Listener) ClientAuth() string { return l.clientAuth }

// TLSConfig returns a server's config that follows every rotation. Its handshakes fail until the start.
func (l *Listener) TLSConfig() *tls.Config {
	return &tls.Config{GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) {
		if current := l.stores.Load(); current != nil {
			return current.server, nil
		}
		return nil, errors.New("the listener has no certificate yet")
	}}
}

// Principal returns who a client's certificate says it is, or [kernel.Anonymous] if it showed none.
func (l *Listener) Principal(state tls.ConnectionState) (string, error) {
	if len(state.VerifiedChains) == 0 {
		return kernel.Anonymous, nil
	}
	name, err := principal.DistinguishedName(state.PeerCertificates[0].RawSubject)
	if err == nil {
		name, err = l.rules.Apply(name)
	}
	if err != nil {
		return "", err
	}
	return "User:" + name, nil
}

func (l *Listener) Accept(ctx context.Context, socket net.Conn, from api.Caller) (a api.Admission, err error) {
	if a.Conn = socket; l.hasSASL() {
		a.Login = l.policy.NewLogin(from)
	}
	if !l.hasTLS() {
		return a, nil
	}
	secured := tlsconn.Server(socket, l.stores.Load().server)
	if a.Conn, err = secured, secured.HandshakeContext(ctx); err == nil && !l.hasSASL() {
		a.Principal, err = l.Principal(secured.ConnectionState())
	}
	// Health checks connect and leave.
	if err == nil || ctx.Err() != nil || errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
		return a, err
	}
	if _, notTLS := errors.AsType[tls.RecordHeaderError](err); notTLS {
		err = fmt.Errorf("it does not speak TLS: its security.protocol must be %s", l.Protocol)
	}
	from.Principal = ""
	l.set.table.Audit(api.Event{Caller: from, Action: "Authenticate", Detail: "TLS", Err: err})
	return a, fmt.Errorf("the TLS handshake failed: %w", err)
}

func (l *Listener) Connect(ctx context.Context, socket net.Conn, host string) (conn net.Conn, err error) {
	conn = socket
	if l.hasTLS() {
		secured := tlsconn.Client(socket, l.stores.Load().Client(host))
		if conn, err = secured, secured.HandshakeContext(ctx); err != nil {
			return nil, fmt.Errorf("TLS handshake: %w", advised(err))
		}
	}
	if !l.hasSASL() {
		return conn, nil
	}
	own := l.logins.Load().own
	if own == nil {
		return nil, errors.New("this broker has no login of its own")
	}
	keep := context.AfterFunc(ctx, func() { _ = socket.Close() })
	began := time.Now()
	lifetime, err := saslclient.Login(ctx, conn, own)
	switch {
	case !keep():
		return nil, ctx.Err()
	case err != nil:
		return nil, fmt.Errorf("log in with %s: %w", own.Name(), advised(err))
	case lifetime > 0:
		return expiring{conn, began.Add(lifetime / 2)}, nil
	}
	return conn, nil
}

func advised(err error) error {
	if advice := tlsconfig.Advice(err); advice != "" {
		return fmt.Errorf("%w; %s", err, advice)
	}
	return err
}

// expiring is a connection whose login will end. It retires early, so that no request meets the end on its way.
type expiring struct {
	net.Conn
	retires time.Time
}

func (c expiring) Expiring() bool { return time.Now().After(c.retires) }
