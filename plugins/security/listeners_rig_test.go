package security_test

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl"
	"github.com/twmb/franz-go/pkg/sasl/plain"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/quotas"
	"github.com/klamm/klamm/plugins/security"
	"github.com/klamm/klamm/sdk"
)

const (
	plainModule = "org.apache.kafka.common.security.plain.PlainLoginModule required "
	scramModule = "org.apache.kafka.common.security.scram.ScramLoginModule required "
	// outside is the prefix of the listener that clients use.
	outside = "listener.name.out."
)

// whoAmI is a module that answers Heartbeat with the caller's principal.
type whoAmI struct{}

func (whoAmI) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "who", Needs: []string{"kafka"}}
}

func (whoAmI) Open(h *kernel.Host) error {
	table, _ := kernel.Lookup[*api.Table](h)
	api.Serve(table, api.Spec{Max: 4, Public: true}, func(c *api.Call, _ *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse) api.Completion {
		resp.UnknownTags.Set(0, []byte(c.Principal))
		return nil
	})
	return nil
}

func principalAt(ctx context.Context, ask func(context.Context, kmsg.Request) (kmsg.Response, error)) (principal string, _ error) {
	resp, err := ask(ctx, &kmsg.HeartbeatRequest{Version: 4})
	if err == nil {
		resp.(*kmsg.HeartbeatResponse).UnknownTags.Each(func(_ uint32, value []byte) { principal = string(value) })
	}
	return principal, err
}

// A site is a broker with a listener OUT, which is also the one between brokers, and the authority behind it.
type site struct {
	*brokertest.Broker
	t          *testing.T
	ca, server testcert.Identity
}

func guardedModules() []kernel.Module {
	return []kernel.Module{kafka.Module, security.Module, quotas.Module, whoAmI{}}
}

// newSite has not started. Its user ana has the password "secret" under every mechanism.
func newSite(t *testing.T, protocol string, settings ...string) *site {
	s := &site{t: t, ca: testcert.New(t, "ca")}
	s.server = s.ca.Issue(t, "broker")
	s.Broker = brokertest.New(t, brokertest.Options{Modules: guardedModules()})
	s.secure(s.Broker, protocol, settings...)
	return s
}

func (s *site) secure(b *brokertest.Broker, protocol string, settings ...string) {
	maps.Copy(b.Settings, map[string]string{
		"listeners": "OUT://" + b.Addr(), "listener.security.protocol.map": "OUT:" + protocol,
		"ssl.keystore.location": s.server.KeyStore, "ssl.truststore.location": s.ca.TrustStore, "ssl.file.check.interval.ms": "0",
		"sasl.enabled.mechanisms":          "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512",
		outside + "plain.sasl.jaas.config": plainModule + `username="ana" password="secret" user_ana="secret" user_bo="other";`,
		"scram.bootstrap.users":            "SCRAM-SHA-256=[name=ana,password=secret],SCRAM-SHA-512=[name=ana,password=secret]",
		"password.encoder.secret":          "encoder", "connection.failed.authentication.delay.ms": "0",
	})
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		b.Settings[key] = value
	}
}

func startSite(t *testing.T, protocol string, settings ...string) *site {
	s := newSite(t, protocol, settings...)
	s.Start()
	return s
}

func (s *site) must(err error) {
	s.t.Helper()
	if err != nil {
		s.t.Fatal(err)
	}
}

func (s *site) ctx() context.Context {
	ctx, cancel := context.WithTimeout(s.t.Context(), brokertest.Patience)
	s.t.Cleanup(cancel)
	return ctx
}

// dial speaks TLS unless config is nil. The handshake runs with the first request.
func (s *site) dial(config *tls.Config) *rawkafka.Conn {
	s.t.Helper()
	conn, err := rawkafka.Dial(s.t.Context(), s.Addr())
	s.must(err)
	socket := conn.Conn
	s.t.Cleanup(func() { _ = socket.Close() })
	s.must(socket.SetDeadline(time.Now().Add(brokertest.Patience)))
	if config != nil {
		conn.Conn = tls.Client(socket, config)
	}
	return conn
}

// who returns the connection's principal, or the error that it met.
func (s *site) who(conn *rawkafka.Conn) string {
	principal, err := principalAt(s.t.Context(), conn.Do)
	if err != nil {
		return "error: " + err.Error()
	}
	return principal
}

// serial returns that of the certificate which a new connection is shown.
func (s *site) serial() string {
	s.t.Helper()
	conn, err := tls.Dial("tcp", s.Addr(), &tls.Config{InsecureSkipVerify: true, Certificates: []tls.Certificate{s.server.Pair}})
	s.must(err)
	defer conn.Close()
	return conn.ConnectionState().PeerCertificates[0].SerialNumber.String()
}

func serialOf(id testcert.Identity) string { return id.Pair.Leaf.SerialNumber.String() }

func (s *site) client(protocol string, login sasl.Mechanism, options ...kgo.Opt) *kgo.Client {
	options = append(options, kgo.SeedBrokers(s.Addr()), kgo.DefaultProduceTopic("orders"), kgo.ProducerBatchCompression(kgo.NoCompression()))
	if strings.HasSuffix(protocol, "SSL") {
		options = append(options, kgo.DialTLSConfig(s.ca.Client(s.ca.Issue(s.t, "ana"))))
	}
	if strings.HasPrefix(protocol, "SASL") {
		options = append(options, kgo.SASL(login))
	}
	client, err := kgo.NewClient(options...)
	s.must(err)
	s.t.Cleanup(client.Close)
	return client
}

func mechanism(name, user, password string) sasl.Mechanism {
	switch name {
	case "PLAIN":
		return plain.Auth{User: user, Pass: password}.AsMechanism()
	case "SCRAM-SHA-256":
		return scram.Auth{User: user, Pass: password}.AsSha256Mechanism()
	}
	return scram.Auth{User: user, Pass: password}.AsSha512Mechanism()
}

// login returns the broker's answers, and the last one's error with its message.
func (s *site) login(conn *rawkafka.Conn, m sasl.Mechanism) (answers []*kmsg.SASLAuthenticateResponse, _ error) {
	resp, err := conn.Do(s.t.Context(), &kmsg.SASLHandshakeRequest{Version: 1, Mechanism: m.Name()})
	if err != nil {
		return nil, err
	}
	if err := kerr.ErrorForCode(resp.(*kmsg.SASLHandshakeResponse).ErrorCode); err != nil {
		return nil, err
	}
	session, token, err := m.Authenticate(s.t.Context(), "")
	for done := false; !done && err == nil; {
		if resp, err = conn.Do(s.t.Context(), &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: token}); err != nil {
			break
		}
		answer := resp.(*kmsg.SASLAuthenticateResponse)
		if answers = append(answers, answer); answer.ErrorCode != 0 {
			return answers, fmt.Errorf("%s: %s", kerr.TypedErrorForCode(answer.ErrorCode).Message, *answer.ErrorMessage)
		}
		done, token, err = session.Challenge(answer.SASLAuthBytes)
	}
	return answers, err
}

// alter sets keys of OUT on a broker.
func alter(b *brokertest.Broker, settings ...string) error {
	change := config.Change{Entity: sdk.Entity{Kind: sdk.BrokerEntity, Name: fmt.Sprint(b.ID)}}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		change.Edits = append(change.Edits, config.Edit{Key: outside + key, Value: value})
	}
	return b.Host().Config().Alter(context.Background(), change)
}

func (s *site) wantText(got any, want string) {
	s.t.Helper()
	if !strings.Contains(fmt.Sprint(got), want) {
		s.t.Errorf("got %v, want %q", got, want)
	}
}

// wantClosed reads until the broker hangs up, and fails if it had more to say.
func (s *site) wantClosed(conn net.Conn) {
	s.t.Helper()
	n, err := conn.Read(make([]byte, 1))
	if n > 0 || errors.Is(err, os.ErrDeadlineExceeded) {
		s.t.Errorf("the connection is open: read %d bytes, %v", n, err)
	}
}

func (s *site) until(what string, done func() bool) {
	s.t.Helper()
	for ctx := s.ctx(); !done(); time.Sleep(5 * time.Millisecond) {
		if ctx.Err() != nil {
			s.t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (s *site) untilLogged(text string) {
	s.t.Helper()
	s.until("the log to say "+text, func() bool { return strings.Contains(s.Log(), text) })
}
