package httpauth

import (
	"crypto/sha256"
	"maps"
	"net/netip"
	"sync"
	"time"
)

// A host may fail a burst of logins at once, and then one in each interval: for one user, and for all together.
// The first bound stops guessing. The second stops trying one password on many names.
const (
	userBurst, userInterval = 10, 2 * time.Second
	hostBurst, hostInterval = 50, 200 * time.Millisecond
	// maxAccounts bounds the memory. While that many are in debt, whoever has no account must wait.
	maxAccounts = 100_000
)

// An account is the failures of one user from one host, or of all users from it.
type account struct {
	host netip.Prefix
	user [sha256.Size]byte
	all  bool
}

func accounts(host netip.Addr, user string) (one, all account) {
	// Whoever has one IPv6 address has the whole network of it.
	network, _ := host.Prefix(min(host.BitLen(), 64))
	return account{host: network, user: sha256.Sum256([]byte(user))}, account{host: network, all: true}
}

func (a account) limits() (burst int, interval time.Duration) {
	if a.all {
		return hostBurst, hostInterval
	}
	return userBurst, userInterval
}

// tries keeps, for each account, the time by which its failures are paid off.
type tries struct {
	mu      sync.Mutex
	paidOff map[account]time.Time
	swept   time.Time
}

func newTries() *tries { return &tries{paidOff: map[account]time.Time{}} }

func (t *tries) inCredit(a account, now time.Time) bool {
	burst, interval := a.limits()
	if now.Sub(t.swept) > time.Second {
		t.swept = now
		maps.DeleteFunc(t.paidOff, func(_ account, paidOff time.Time) bool { return paidOff.Before(now) })
	}
	paidOff, exists := t.paidOff[a]
	return (exists || len(t.paidOff) < maxAccounts) && paidOff.Sub(now) <= time.Duration(burst-1)*interval
}

// open reports whether a password that is known to be right may be accepted. If it always were, a guesser could
// tell it from the others without ever waiting. Other users of the host stay logged in while one is guessed at.
func (t *tries) open(host netip.Addr, user string, now time.Time) bool {
	one, _ := accounts(host, user)
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.inCredit(one, now)
}

// take counts a try as failed in advance, and reports whether it may be made.
func (t *tries) take(host netip.Addr, user string, now time.Time) bool {
	one, all := accounts(host, user)
	t.mu.Lock()
	defer t.mu.Unlock()
	// The user's account pays even if the host's then refuses, since the password was compared with those known.
	return t.charge(one, now) && t.charge(all, now)
}

func (t *tries) charge(a account, now time.Time) bool {
	if !t.inCredit(a, now) {
		return false
	}
	paidOff := t.paidOff[a]
	if paidOff.Before(now) {
		paidOff = now
	}
	_, interval := a.limits()
	t.paidOff[a] = paidOff.Add(interval)
	return true
}

// giveBack undoes take for a try that succeeded.
func (t *tries) giveBack(host netip.Addr, user string) {
	one, all := accounts(host, user)
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, a := range []account{one, all} {
		if paidOff, exists := t.paidOff[a]; exists {
			_, interval := a.limits()
			t.paidOff[a] = paidOff.Add(-interval)
		}
	}
}
