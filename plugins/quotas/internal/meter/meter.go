// Package meter counts what clients use, and works out how long they must pause.
//
// Each pool of callers has a debt, which a request adds to and time pays off at the quota's rate. A caller pauses
// until the debt is paid. So a request of any size passes, and the rate holds from the first request on.
package meter

import (
	"hash/maphash"
	"maps"
	"math"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/quotas/internal/rules"
)

const (
	// credit is how much unused time a pool saves up. It makes up for round trips and late timers.
	credit = 200 * time.Millisecond
	// fetchSpan sizes a fetch: it may take what the quota allows in this time.
	fetchSpan = 250 * time.Millisecond
	// maxBusyPause is Kafka's cap for request_percentage, which holds up heartbeats too.
	maxBusyPause = time.Second
	// maxDebt keeps the arithmetic within a time.Duration.
	maxDebt = 365 * 24 * time.Hour

	shards = 64
	// maxAccounts bounds a shard. Pools beyond it share one account until others are paid off.
	maxAccounts = 1024
)

// A Meter implements [api.Quotas].
type Meter struct {
	rules  atomic.Pointer[rules.Rules]
	seed   maphash.Seed
	shards [shards]shard
}

type shard struct {
	mu sync.Mutex
	// accounts are kept by the pool's hash, because a client id can be 32 KiB long.
	accounts map[uint64]account
	sweptAt  time.Time
}

type account struct {
	paidAt    time.Time
	perSecond float64
}

// New returns a meter without rules.
func New() *Meter { return &Meter{seed: maphash.MakeSeed()} }

// SetRules puts quotas in force, or none if r is nil.
func (m *Meter) SetRules(r *rules.Rules) {
	m.rules.Store(r)
	if r != nil {
		return
	}
	for i := range m.shards {
		s := &m.shards[i]
		s.mu.Lock()
		s.accounts = nil
		s.mu.Unlock()
	}
}

// Active implements [api.Quotas].
func (m *Meter) Active() bool { return m.rules.Load() != nil }

// Charge implements [api.Quotas]. Only the quotas that a request draws on can hold it up.
func (m *Meter) Charge(c api.Caller, u api.Usage) (pause time.Duration) {
	if u.ProducedBytes > 0 {
		_, pause = m.spend(rules.Produced, c, float64(u.ProducedBytes))
	}
	if u.FetchedBytes > 0 {
		_, debt := m.spend(rules.Fetched, c, float64(u.FetchedBytes))
		pause = max(pause, debt)
	}
	if u.Busy > 0 {
		_, debt := m.spend(rules.Busy, c, u.Busy.Seconds())
		pause = max(pause, min(debt, maxBusyPause))
	}
	return pause
}

// FetchAllowance implements [api.Quotas].
func (m *Meter) FetchAllowance(c api.Caller) (maxBytes int, wait time.Duration) {
	perSecond, debt := m.spend(rules.Fetched, c, 0)
	return int(min(max(perSecond*fetchSpan.Seconds(), 1), math.MaxInt32)), debt
}

// spend returns the caller's rate, which is infinite without a quota, and the time until its debt is paid.
func (m *Meter) spend(resource rules.Resource, c api.Caller, amount float64) (perSecond float64, debt time.Duration) {
	r := m.rules.Load()
	if r == nil {
		return math.Inf(1), 0
	}
	_, user, _ := strings.Cut(c.Principal, ":")
	perSecond, pool, ok := r.Find(resource, user, c.ClientID)
	if !ok {
		return math.Inf(1), 0
	}
	hash, now := maphash.Comparable(m.seed, pool), time.Now()
	s := &m.shards[hash%shards]
	s.mu.Lock()
	defer s.mu.Unlock()
	key := s.place(hash, resource, now)
	a := s.accounts[key].spend(amount, perSecond, now)
	s.accounts[key] = a
	return perSecond, max(a.paidAt.Sub(now), 0)
}

// place returns the key of a pool's account.
func (s *shard) place(hash uint64, resource rules.Resource, now time.Time) uint64 {
	if s.accounts == nil {
		s.accounts = map[uint64]account{}
	}
	if _, ok := s.accounts[hash]; ok || len(s.accounts) < maxAccounts {
		return hash
	}
	if now.Sub(s.sweptAt) >= credit {
		// An account with all its credit is the same as none.
		s.sweptAt = now
		maps.DeleteFunc(s.accounts, func(_ uint64, a account) bool { return now.Sub(a.paidAt) >= credit })
	}
	if len(s.accounts) < maxAccounts {
		return hash
	}
	return uint64(resource)
}

func (a account) spend(amount, perSecond float64, now time.Time) account {
	owed := max(a.paidAt.Sub(now), -credit).Seconds()
	if owed > 0 {
		owed *= a.perSecond / perSecond // What is owed is paid at the rate of today.
	}
	owed = min(owed+amount/perSecond, maxDebt.Seconds())
	return account{paidAt: now.Add(time.Duration(owed * float64(time.Second))), perSecond: perSecond}
}
