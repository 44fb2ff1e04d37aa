package limit

import (
	"context"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/wake"
)

// burst is how much unused time a Rate saves up.
const burst = 100 * time.Millisecond

// Rate paces work to a number of bytes a second. Work is paid for after it is done,
// so a piece of any size passes. The zero value has no limit.
type Rate struct {
	mu        sync.Mutex
	perSecond float64
	paidAt    time.Time // when the bytes spent so far will have been earned
	changed   wake.Signal
}

// Set changes the rate, for those who are waiting too. Zero or less means no limit.
func (r *Rate) Set(bytesPerSecond float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if bytesPerSecond == r.perSecond {
		return
	}
	owed := max(time.Until(r.paidAt).Seconds(), 0) * r.perSecond
	r.perSecond, r.paidAt = max(bytesPerSecond, 0), time.Now()
	r.spend(owed)
	r.changed.Broadcast()
}

// Spend records bytes without waiting.
func (r *Rate) Spend(bytes int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.spend(float64(bytes))
}

func (r *Rate) spend(bytes float64) {
	if r.perSecond == 0 {
		return
	}
	if earliest := time.Now().Add(-burst); r.paidAt.Before(earliest) {
		r.paidAt = earliest
	}
	r.paidAt = r.paidAt.Add(time.Duration(bytes / r.perSecond * float64(time.Second)))
}

// Debt returns how long it will take to earn what has been spent.
func (r *Rate) Debt() time.Duration {
	r.mu.Lock()
	defer r.mu.Unlock()
	return max(time.Until(r.paidAt), 0)
}

// Wait records bytes, and returns when the rate allows more.
func (r *Rate) Wait(ctx context.Context, bytes int) error {
	r.Spend(bytes)
	for {
		changed := r.changed.Next()
		debt := r.Debt()
		if debt == 0 {
			return context.Cause(ctx)
		}
		select {
		case <-time.After(debt):
		case <-changed:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}
