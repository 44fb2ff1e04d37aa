package httpauth

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/scramcred"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// newAuthenticator knows ana by SCRAM and bo by PLAIN. Its clock stands still until it is moved.
func newAuthenticator(t *testing.T) (*Authenticator, *time.Time) {
	salted, err := scramcred.SHA256.Salt("right", scramcred.MinIterations)
	if err != nil {
		t.Fatal(err)
	}
	now := time.Now()
	return New(Options{
		Plain: func(user, password string) bool { return user == "bo" && password == "right" },
		SCRAM: func(user string) map[scramcred.Mechanism]scramcred.Credential {
			if user != "ana" {
				return nil
			}
			return map[scramcred.Mechanism]scramcred.Credential{scramcred.SHA256: scramcred.SHA256.Credential(salted)}
		},
		Audit: func(api.Event) {}, Now: func() time.Time { return now }, Exposed: func() {},
	}), &now
}

func wantStatus(t *testing.T, a *Authenticator, host, user, password string, want int) {
	t.Helper()
	r := httptest.NewRequest(http.MethodGet, "/", nil)
	r.RemoteAddr = host + ":1"
	r.SetBasicAuth(user, password)
	principal, err := a.Authenticate(http.Header{}, r)
	if got := web.Status(err); got != want || (principal == "User:"+user) != (want == http.StatusOK) {
		t.Errorf("%s with %q from %s is %q with status %d, want %d", user, password, host, principal, got, want)
	}
}

func TestGuessingIsSlowedAndLocksOutNobodyElse(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, now := newAuthenticator(t)
		wantStatus(t, a, "10.0.0.1", "ana", "right", http.StatusOK)
		began := time.Now()
		for i := range userBurst {
			wantStatus(t, a, "10.0.0.1", "ana", fmt.Sprint("guess", i), http.StatusUnauthorized)
		}
		if took := time.Since(began); took != userBurst*failureDelay {
			t.Errorf("the failures were held back for %s", took)
		}
		wantStatus(t, a, "10.0.0.1", "ana", "another", http.StatusTooManyRequests)
		wantStatus(t, a, "10.0.0.1", "ana", "right", http.StatusTooManyRequests)
		wantStatus(t, a, "10.0.0.2", "ana", "right", http.StatusOK)
		wantStatus(t, a, "10.0.0.1", "bo", "right", http.StatusOK)
		*now = now.Add(userInterval)
		wantStatus(t, a, "10.0.0.1", "ana", "right", http.StatusOK)
	})
}

func TestTryingManyNamesIsSlowedForAWholeIPv6Network(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, _ := newAuthenticator(t)
		for i := range hostBurst {
			wantStatus(t, a, fmt.Sprintf("[2001:db8::%d]", i), fmt.Sprint("user", i), "guess", http.StatusUnauthorized)
		}
		wantStatus(t, a, "[2001:db8::ffff]", "one more", "guess", http.StatusTooManyRequests)
		wantStatus(t, a, "[2001:db8:1::1]", "one more", "guess", http.StatusUnauthorized)
	})
}

func TestARightPasswordIsHashedOnce(t *testing.T) {
	a, _ := newAuthenticator(t)
	var burst sync.WaitGroup
	for range 5 * userBurst {
		burst.Go(func() { wantStatus(t, a, "10.0.0.1", "ana", "right", http.StatusOK) })
	}
	burst.Wait()
	a.hashing.Lock() // A request that hashed would now never end.
	defer a.hashing.Unlock()
	wantStatus(t, a, "10.0.0.1", "ana", "right", http.StatusOK)
}
