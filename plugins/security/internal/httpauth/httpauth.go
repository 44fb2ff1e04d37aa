// Package httpauth tells who is calling the admin API's HTTP listener: by HTTP Basic, or by a client certificate.
package httpauth

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"errors"
	"fmt"
	"net/http"
	"net/netip"
	"strconv"
	"sync"
	"time"

	"golang.org/x/sync/singleflight"

	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/security/internal/audit"
)

const (
	failureDelay = 100 * time.Millisecond
	// maxRemembered bounds the logins that need no hashing. When it is reached, all are forgotten.
	maxRemembered = 10_000
)

var (
	errWrongPassword = errors.New("wrong user name or password")
	errTooManyTries  = errors.New("too many failed logins from this address: wait a moment")
)

// Options are the ways to log in. A nil function is a way that is closed.
type Options struct {
	Plain func(user, password string) bool
	// SCRAM returns a user's credentials as they are now, of the mechanisms that count.
	SCRAM func(user string) map[scramcred.Mechanism]scramcred.Credential
	// Certificate returns kernel.Anonymous for a client that showed none.
	Certificate func(tls.ConnectionState) (principal string, err error)

	Audit func(api.Event)
	Now   func() time.Time
	// Exposed is called when a password comes from another host without TLS.
	Exposed func()
}

// An Authenticator is safe for concurrent use.
type Authenticator struct {
	Options
	key      []byte
	tries    *tries
	attempts singleflight.Group
	// hashing lets one password be hashed at a time, so that guessing can't take more than a core.
	hashing sync.Mutex

	mu         sync.Mutex
	remembered map[string]bool // by fingerprint
}

// New returns an authenticator that admits nobody anonymously.
func New(o Options) *Authenticator {
	return &Authenticator{Options: o, key: []byte(rand.Text()), tries: newTries(), remembered: map[string]bool{}}
}

// Authenticate is the function of a [web.Guard]. A password counts before a certificate, as on a SASL_SSL listener.
func (a *Authenticator) Authenticate(reply http.Header, r *http.Request) (string, error) {
	address, _ := netip.ParseAddrPort(r.RemoteAddr)
	host := address.Addr().Unmap().WithZone("")
	refuse := func(claimed, way string, err error) (string, error) {
		from := api.Caller{Principal: claimed, Host: host.String(), Listener: web.Listener}
		a.Audit(api.Event{Caller: from, Action: audit.Authenticate, Detail: way, Err: err})
		if errors.Is(err, errTooManyTries) {
			reply.Set("Retry-After", strconv.Itoa(int(userInterval.Seconds())))
			return "", web.Errorf(http.StatusTooManyRequests, "%w", err)
		}
		if a.takesPasswords() {
			reply.Set("WWW-Authenticate", `Basic realm="Klamm", charset="UTF-8"`)
		}
		return "", web.Errorf(http.StatusUnauthorized, "%w", err)
	}

	if user, password, ok := r.BasicAuth(); ok && a.takesPasswords() {
		if r.TLS == nil && !host.IsLoopback() {
			a.Exposed()
		}
		if err := a.checkPassword(r.Context(), host, user, password); err != nil {
			return refuse("User:"+user, "Basic", err)
		}
		return "User:" + user, nil
	}
	if r.TLS != nil && a.Certificate != nil {
		if principal, err := a.Certificate(*r.TLS); err != nil {
			return refuse("", "TLS", err)
		} else if principal != kernel.Anonymous {
			return principal, nil
		}
	}
	return refuse("", "none", a.errNoLogin())
}

func (a *Authenticator) takesPasswords() bool { return a.Plain != nil || a.SCRAM != nil }

func (a *Authenticator) errNoLogin() error {
	switch {
	case a.takesPasswords():
		return errors.New("log in by HTTP Basic, as one of the broker's users")
	case a.Certificate != nil:
		return errors.New("log in with a client certificate")
	}
	return errors.New("the broker authenticates its clients, but this listener has no way to: " +
		"set admin.ssl.enable=true and listener.name.admin.ssl.client.auth, or admin.sasl.mechanisms")
}

func (a *Authenticator) checkPassword(ctx context.Context, host netip.Addr, user, password string) error {
	var credentials map[scramcred.Mechanism]scramcred.Credential
	if a.SCRAM != nil {
		credentials = a.SCRAM(user)
	}
	// The credentials are part of the fingerprint, so what is remembered ends with them.
	fingerprint := a.fingerprint(user, password, credentials)
	known := a.remembers(fingerprint) || a.Plain != nil && a.Plain(user, password)
	if known && a.tries.open(host, user, a.Now()) {
		return nil
	}
	// Requests that come at once with one password are one try.
	_, err, _ := a.attempts.Do(host.String()+" "+fingerprint, func() (any, error) {
		if known || !a.tries.take(host, user, a.Now()) {
			return nil, errTooManyTries
		}
		if !a.matches(credentials, password) {
			return nil, errWrongPassword
		}
		a.tries.giveBack(host, user)
		a.remember(fingerprint)
		return nil, nil
	})
	if err != nil {
		wake.Sleep(ctx, failureDelay)
	}
	return err
}

// matches hashes once for each mechanism, whether or not the user has it, so that its time doesn't tell who exists.
func (a *Authenticator) matches(credentials map[scramcred.Mechanism]scramcred.Credential, password string) (ok bool) {
	a.hashing.Lock()
	defer a.hashing.Unlock()
	for _, m := range scramcred.Mechanisms() {
		c, has := credentials[m]
		if !has {
			c = scramcred.Credential{Salt: a.key, Iterations: scramcred.MinIterations}
		}
		ok = m.Matches(c, password) || ok
	}
	return ok
}

func (a *Authenticator) fingerprint(user, password string, credentials map[scramcred.Mechanism]scramcred.Credential) string {
	mac := hmac.New(sha256.New, a.key)
	fmt.Fprintf(mac, "%q %q", user, password)
	for _, m := range scramcred.Mechanisms() {
		fmt.Fprintf(mac, " %x", credentials[m].StoredKey)
	}
	return string(mac.Sum(nil))
}

func (a *Authenticator) remembers(fingerprint string) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.remembered[fingerprint]
}

func (a *Authenticator) remember(fingerprint string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if len(a.remembered) >= maxRemembered {
		clear(a.remembered)
	}
	a.remembered[fingerprint] = true
}
