package kernel

import (
	"context"
	"errors"
	"slices"
	"sync"
)

// A teardown undoes a start, last step first.
type teardown []func() error

func (t *teardown) push(undo func() error) { *t = append(*t, undo) }

func (t *teardown) run() error {
	var errs []error
	for _, undo := range slices.Backward(*t) {
		errs = append(errs, undo())
	}
	return errors.Join(errs...)
}

// A failure is a cause for stopping that came from within the broker.
type failure struct{ error }

// start runs tasks until the function that it returns is called. One that fails before then stops the broker.
func (b *Broker) start(tasks ...func(context.Context) error) (stop func() error) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(func() {
			if err := task(ctx); err != nil && ctx.Err() == nil {
				b.fail(failure{err})
			}
		})
	}
	return func() error {
		cancel()
		running.Wait()
		return nil
	}
}
