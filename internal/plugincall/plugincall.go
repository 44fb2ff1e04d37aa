// Package plugincall calls code that may panic or never return.
package plugincall

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// Timeout is the deadline of each call, unless its context has an earlier one.
const Timeout = 10 * time.Second

var errStuck = errors.New("an earlier call has not returned")

func errLate(allowed time.Duration) error {
	return fmt.Errorf("it did not answer within %s", allowed.Round(10*time.Millisecond))
}

// A Caller remembers the calls that it gave up on. The zero value is ready.
type Caller struct{ stuck sync.Map }

// Call runs f with a deadline, and turns its panic into an error.
//
// Go can't stop a function that ignores its context, so after an error f may still
// be running, and the caller must not use what f writes to. Until it returns, calls
// about the same subject fail at once, which bounds the goroutines left behind.
func (c *Caller) Call(ctx context.Context, subject any, f func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	if earlier, ok := c.stuck.Load(subject); ok {
		select {
		case <-earlier.(chan struct{}):
			c.stuck.Delete(subject)
		default:
			return errStuck
		}
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	deadline, _ := ctx.Deadline()
	allowed := time.Until(deadline)
	late := time.NewTimer(allowed)
	defer late.Stop()

	done, err := make(chan struct{}), errors.New("it ended its goroutine")
	go func() {
		growStack(0)
		defer close(done)
		defer func() {
			if p := recover(); p != nil {
				err = fmt.Errorf("panic: %v", p)
			}
		}()
		err = f(ctx)
	}()
	select {
	case <-done:
		if !time.Now().Before(deadline) {
			return errLate(allowed) // What it wrote may be only part of an answer.
		}
		if err == nil {
			return ctx.Err()
		}
		return err
	case <-late.C:
		c.stuck.Store(subject, done)
		return errLate(allowed)
	}
}

// growStack gives a new goroutine the stack that a call into WASM needs, while there is one frame to move.
// Growing step by step was nearly a tenth of the broker's work for a small batch under a produce check.
//
//go:noinline
func growStack(i int) byte {
	var frame [8 << 10]byte
	return frame[i]
}
