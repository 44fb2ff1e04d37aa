package sandbox

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/plugincall"
)

// maxIdle is how long a spare instance is kept. The one that was used last is kept for good.
const maxIdle = time.Minute

var errClosed = errors.New("this version of the plugin has been unloaded")

// A Pool has the instances of one module, which it makes as calls need them. It is safe for concurrent use.
type Pool struct {
	program *program
	limits  Limits
	slots   *limit.Slots

	mu     sync.Mutex
	idle   []*instance // The one that was used last is last.
	calls  int         // Running or waiting.
	reaper *time.Timer // Set while there are spares.
	closed bool
}

func newPool(p *program, limits Limits) *Pool {
	return &Pool{program: p, limits: limits, slots: limit.NewSlots(limits.Instances)}
}

// Exchange is an abi.Transport. With all instances busy, it waits for as long as ctx allows.
func (p *Pool) Exchange(ctx context.Context, request []byte, read func(reply []byte) error) error {
	plugincall.Punctual(ctx) // The meter sees to that.
	if !p.enter() {
		return errClosed
	}
	defer p.leave()
	if err := p.slots.Acquire(ctx); err != nil {
		return fmt.Errorf("all its %d instances stayed busy (%s): %w", p.limits.Instances, InstancesKey, err)
	}
	defer p.slots.Release()

	in, err := p.take(ctx)
	if err != nil {
		return err
	}
	if err := in.exchange(ctx, request, read); err != nil {
		in.close()
		return err
	}
	p.put(in)
	return nil
}

// Close refuses new calls, and doesn't wait. Those under way go on, and the last of them frees the module.
func (p *Pool) Close() error {
	if p.enter() {
		p.mu.Lock()
		p.closed = true
		p.mu.Unlock()
		p.leave()
	}
	return nil
}

func (p *Pool) enter() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if !p.closed {
		p.calls++
	}
	return !p.closed
}

func (p *Pool) leave() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.calls--; p.calls > 0 || !p.closed {
		return
	}
	if p.reaper != nil {
		p.reaper.Stop()
	}
	p.closeOldest(len(p.idle))
	p.program.close()
}

func (p *Pool) take(ctx context.Context) (*instance, error) {
	p.mu.Lock()
	last := len(p.idle) - 1
	if last < 0 {
		p.mu.Unlock()
		return newInstance(ctx, p.program, p.limits)
	}
	defer p.mu.Unlock()
	in := p.idle[last]
	p.idle = slices.Delete(p.idle, last, last+1)
	return in, nil
}

func (p *Pool) put(in *instance) {
	in.lastUsed = time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.idle = append(p.idle, in)
	p.watchSpares()
}

func (p *Pool) watchSpares() {
	if len(p.idle) > 1 && p.reaper == nil {
		p.reaper = time.AfterFunc(maxIdle-time.Since(p.idle[0].lastUsed), p.reap)
	}
}

func (p *Pool) reap() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for len(p.idle) > 1 && time.Since(p.idle[0].lastUsed) >= maxIdle {
		p.closeOldest(1)
	}
	p.reaper = nil
	p.watchSpares()
}

func (p *Pool) closeOldest(n int) {
	for _, in := range p.idle[:n] {
		in.close()
	}
	p.idle = slices.Delete(p.idle, 0, n)
}
