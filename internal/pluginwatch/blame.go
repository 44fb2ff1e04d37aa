package pluginwatch

import (
	"context"
	"fmt"
	"log/slog"
	"sync/atomic"
)

// A Blame is how a caller reports an answer that it finds to make no sense, once the call has returned.
type Blame struct{ fail atomic.Pointer[func(error)] }

type blameKey struct{}

// WithBlame returns a context for one review, and its Blame.
func WithBlame(ctx context.Context) (context.Context, *Blame) {
	b := new(Blame)
	return context.WithValue(ctx, blameKey{}, b), b
}

// For counts that review as failed, and returns err.
func (b *Blame) For(err error) error {
	if fail := b.fail.Swap(nil); fail != nil {
		(*fail)(err)
	}
	return err
}

// blamable offers each call that succeeds to its context's Blame.
func blamable[F, A any](w *Watch, v *version, contract string, f func(context.Context, F) (A, error)) func(context.Context, F) (A, error) {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, facts F) (A, error) {
		answer, err := f(ctx, facts)
		if b, ok := ctx.Value(blameKey{}).(*Blame); ok && err == nil {
			b.fail.Store(new(func(err error) {
				w.mu.Lock()
				w.fail(v, contract, "", err)
				w.mu.Unlock()
				w.add(slog.LevelError, fmt.Sprintf("%s failed: %s", contract, err))
			}))
		}
		return answer, err
	}
}
