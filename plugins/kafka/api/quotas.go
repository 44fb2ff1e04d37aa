package api

import "time"

// Usage is what one request cost.
type Usage struct {
	ProducedBytes, FetchedBytes int
	// Busy is the time spent working on it, without any waiting.
	Busy time.Duration
}

// Quotas slows down clients that use too much. Its methods are called concurrently, on the path of requests.
// Requests between brokers are exempt.
type Quotas interface {
	// Active reports whether any quota is set. While none is, the other methods aren't called.
	Active() bool
	// Charge records what a request cost, and returns how long the caller must now pause.
	// The reply carries that as its throttle time, and no request of the connection is handled meanwhile.
	Charge(c Caller, u Usage) time.Duration
	// FetchAllowance returns how large the caller's next fetch may be, and how long until it may start.
	FetchAllowance(c Caller) (maxBytes int, wait time.Duration)
}

// SetQuotas fills the hook that otherwise limits nobody.
func (t *Table) SetQuotas(q Quotas) { t.quotas = q }

// Quotas returns nil while no quota is set.
func (t *Table) Quotas() Quotas {
	if t.quotas == nil || !t.quotas.Active() {
		return nil
	}
	return t.quotas
}
