// Package sasl is the broker's end of SASL: the order of a login's requests, and the mechanisms PLAIN and SCRAM.
package sasl

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/saslclient"
	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// A Policy is how one listener's clients log in. Its functions are called concurrently.
type Policy struct {
	Mechanisms []string
	// MaxBytes caps each request of a login.
	MaxBytes int
	// Lifetimes says for each mechanism how long a login lasts. Zero is for ever.
	Lifetimes    map[string]time.Duration
	FailureDelay time.Duration

	Passwords  func() Passwords
	Credential func(m scramcred.Mechanism, user string) (scramcred.Credential, bool)
	// DecoyKey is unknown to strangers, and the same on every broker and after a restart.
	DecoyKey func() []byte
	Audit    func(api.Event)
}

// An exchange is one run of a mechanism.
type exchange interface {
	step(token []byte) (answer []byte, done bool, err error)
	// user is whoever the client has claimed to be so far.
	user() string
}

// A refusal is an error whose text, Kafka's, the client is shown. Of any other it learns only that the login failed.
type refusal string

func (r refusal) Error() string { return string(r) }

const errOtherIdentity = refusal("Authentication failed: Client requested an authorization id that is different from username")

var errExpired = errors.New("its login is older than connections.max.reauth.ms, and it did not log in again")

// A Login implements [api.Login].
type Login struct {
	policy *Policy
	from   api.Caller

	mechanism string
	exchange  exchange // nil between logins
	principal string
	expires   time.Time // zero for never
}

// NewLogin returns the state of a connection that has just been accepted.
func (p *Policy) NewLogin(from api.Caller) *Login { return &Login{policy: p, from: from} }

func (l *Login) Principal() string { return l.principal }

func (l *Login) Admit(key kmsg.Key, size int) error {
	partOfLogin := key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate
	switch {
	case l.exchange == nil && l.principal != "" && !partOfLogin:
		if !l.expires.IsZero() && time.Now().After(l.expires) {
			return errExpired
		}
		return nil
	case l.exchange != nil && key != kmsg.SASLAuthenticate:
		return l.record(fmt.Errorf("it sent %s in the middle of its login", key.Name()))
	case l.exchange == nil && l.principal == "" && key != kmsg.ApiVersions && key != kmsg.SASLHandshake:
		return l.record(fmt.Errorf("it sent %s without a login: its security.protocol must be the listener's", key.Name()))
	case size < 0 || size > l.policy.MaxBytes:
		return l.record(fmt.Errorf("it announced %d bytes for its login, and sasl.server.max.receive.size is %d", size, l.policy.MaxBytes))
	}
	return nil
}

func (l *Login) Answer(ctx context.Context, req kmsg.Request) (_ kmsg.Response, err error) {
	resp := req.ResponseKind()
	switch req := req.(type) {
	case *kmsg.SASLHandshakeRequest:
		err = l.handshake(req, resp.(*kmsg.SASLHandshakeResponse))
	case *kmsg.SASLAuthenticateRequest:
		err = l.authenticate(req, resp.(*kmsg.SASLAuthenticateResponse))
	}
	if err != nil {
		err = l.record(err)
		wake.Sleep(ctx, l.policy.FailureDelay)
	}
	return resp, err
}

func (l *Login) handshake(req *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) error {
	again := l.principal != ""
	if again && (l.expires.IsZero() || req.Version == 0) {
		lateHandshake(nil, req, resp)
		return nil
	}
	resp.SupportedMechanisms = l.policy.Mechanisms
	switch {
	case !slices.Contains(l.policy.Mechanisms, req.Mechanism):
		resp.ErrorCode = kerr.UnsupportedSaslMechanism.Code
		return fmt.Errorf("it asked for the mechanism %.40q, which is not in sasl.enabled.mechanisms", req.Mechanism)
	case again && req.Mechanism != l.mechanism:
		return fmt.Errorf("it changed its mechanism to %s", req.Mechanism)
	case req.Mechanism == saslclient.Plain:
		l.exchange = &plain{passwords: l.policy.Passwords}
	default:
		l.exchange = &scram{policy: l.policy, mechanism: scramcred.Mechanism(req.Mechanism)}
	}
	l.mechanism = req.Mechanism
	return nil
}

func (l *Login) authenticate(req *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) error {
	if l.exchange == nil {
		lateAuthenticate(nil, req, resp)
		return nil
	}
	answer, done, err := l.exchange.step(req.SASLAuthBytes)
	principal := "User:" + l.exchange.user()
	if done && l.principal != "" && l.principal != principal {
		err = refusal(fmt.Sprintf("Cannot change principals during re-authentication from User.%s: User.%s", l.principal[len("User:"):], l.exchange.user()))
	}
	if err != nil {
		shown, ok := errors.AsType[refusal](err)
		if !ok {
			shown = refusal(fmt.Sprintf("Authentication failed during %s due to invalid credentials with SASL mechanism %s", l.stage(), l.mechanism))
		}
		resp.ErrorCode, resp.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new(string(shown))
		return err
	}
	if resp.SASLAuthBytes = answer; done {
		l.principal, l.exchange = principal, nil
		if lifetime := l.policy.Lifetimes[l.mechanism]; lifetime > 0 {
			l.expires, resp.SessionLifetimeMillis = time.Now().Add(lifetime), lifetime.Milliseconds()
		}
	}
	return nil
}

func (l *Login) stage() string {
	if l.principal != "" {
		return "re-authentication"
	}
	return "authentication"
}

// record tells the audit log of a failure, and returns it.
func (l *Login) record(err error) error {
	event := api.Event{Caller: l.from, Action: "Authenticate", Detail: l.mechanism, Err: err}
	if event.Principal = l.principal; l.exchange != nil && l.exchange.user() != "" {
		event.Principal = fmt.Sprintf("User:%.200s", l.exchange.user())
	}
	l.policy.Audit(event)
	return fmt.Errorf("%s failed: %w", l.stage(), err)
}

// Register puts SASL's two APIs in the table. These handlers answer where no login is due.
func Register(table *api.Table) {
	api.Serve(table, api.Spec{Max: 1, Public: true, Early: true}, lateHandshake)
	api.Serve(table, api.Spec{Max: 2, Public: true, Early: true}, lateAuthenticate)
}

func lateHandshake(_ *api.Call, _ *kmsg.SASLHandshakeRequest, resp *kmsg.SASLHandshakeResponse) api.Completion {
	resp.ErrorCode = kerr.IllegalSaslState.Code
	return nil
}

func lateAuthenticate(_ *api.Call, _ *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) api.Completion {
	resp.ErrorCode, resp.ErrorMessage = kerr.IllegalSaslState.Code, new("SaslAuthenticate request received after successful authentication")
	return nil
}
