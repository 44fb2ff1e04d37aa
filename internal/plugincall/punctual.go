package plugincall

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// A Callee is what calls have shown of one function. The zero value is ready.
type Callee struct{ punctual atomic.Bool }

type calleeKey struct{}

// Punctual is a runtime's promise that the function which was given ctx returns soon after any context of its ends,
// whatever the plugin does, and never ends its goroutine. No plugin can make it, since this package is internal.
func Punctual(ctx context.Context) {
	if callee, ok := ctx.Value(calleeKey{}).(*Callee); ok {
		callee.punctual.Store(true)
	}
}

// Within is [Caller.Call] for a hot path. Once the callee is known to be [Punctual] there is nothing to guard against,
// so f runs on the caller's goroutine, and with no timer unless it waits for something.
func (c *Caller) Within(timeout time.Duration, subject any, callee *Callee, f func(context.Context) error) (err error) {
	if !callee.punctual.Load() {
		ctx, cancel := context.WithTimeout(context.WithValue(context.Background(), calleeKey{}, callee), timeout)
		defer cancel()
		return c.Call(ctx, subject, f)
	}
	timeout = min(timeout, Timeout)
	ctx := &polled{deadline: time.Now().Add(timeout)}
	defer func() {
		if p := recover(); p != nil {
			err = fmt.Errorf("panic: %v", p)
		}
		if ctx.release(); ctx.late() {
			err = errLate(timeout)
		}
	}()
	return f(ctx)
}

// A polled context reads the clock when it is asked. It becomes an ordinary one when that is not enough.
type polled struct {
	deadline time.Time
	mu       sync.Mutex
	timed    context.Context
	cancel   context.CancelFunc
}

func (p *polled) late() bool { return time.Until(p.deadline) <= 0 }

// current returns the context that answers for p, which has a timer if it has or had to.
func (p *polled) current(needsTimer bool) context.Context {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case p.timed != nil:
	case needsTimer:
		p.timed, p.cancel = context.WithDeadline(context.Background(), p.deadline)
	default:
		return context.Background()
	}
	return p.timed
}

func (p *polled) release() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.cancel != nil {
		p.cancel()
	}
}

func (p *polled) Deadline() (time.Time, bool) { return p.deadline, true }
func (p *polled) Done() <-chan struct{}       { return p.current(true).Done() }
func (p *polled) Err() error                  { return p.current(p.late()).Err() }
func (p *polled) Value(key any) any           { return p.current(false).Value(key) }
