package pluginwatch

import (
	"context"
	"fmt"

	"github.com/klamm/klamm/sdk"
)

// Wrap returns p with every call watched, and a function that makes it the version whose health counts.
func (w *Watch) Wrap(p sdk.Plugin) (watched sdk.Plugin, adopt func()) {
	v := &version{faults: map[string]error{}}
	if p.Retention != nil {
		r := *p.Retention
		r.Decide = filling(w, v, "retention", r.Decide, func(sdk.Disk) string { return "" })
		p.Retention = &r
	}
	if p.Compaction != nil {
		c, topic := *p.Compaction, func(b sdk.Batch) string { return b.Topic.Name }
		c.Rank, c.Decide = filling(w, v, "ranking", c.Rank, topic), filling(w, v, "compaction", c.Decide, topic)
		p.Compaction = &c
	}
	if p.Config != nil {
		h := *p.Config
		h.Review = blamable(w, v, "review", answering(w, v, "review", h.Review, func(sdk.Change) string { return "" }))
		if apply := h.Apply; apply != nil {
			h.Apply = func(ctx context.Context, c sdk.EntityConfig) error {
				return w.call(ctx, v, "apply", "", func(ctx context.Context) error { return apply(ctx, c) })
			}
		}
		p.Config = &h
	}
	if p.Produce != nil {
		c := *p.Produce
		c.Check = answering(w, v, "produce check", inRange(c.Check), func(write sdk.Write) string { return write.Topic.Name })
		p.Produce = &c
	}
	return p, func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.current = v
	}
}

// filling watches a function that fills in its answers. Nil stays nil.
func filling[F, A any](w *Watch, v *version, contract string, f func(context.Context, F, []A) error, topic func(F) string) func(context.Context, F, []A) error {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, facts F, answers []A) error {
		return w.call(ctx, v, contract, topic(facts), func(ctx context.Context) error { return f(ctx, facts, answers) })
	}
}

// answering watches a function that returns its answer. Nil stays nil.
func answering[F, A any](w *Watch, v *version, contract string, f func(context.Context, F) (A, error), topic func(F) string) func(context.Context, F) (A, error) {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, facts F) (answer A, _ error) {
		err := w.call(ctx, v, contract, topic(facts), func(ctx context.Context) (err error) {
			answer, err = f(ctx, facts)
			return err
		})
		return answer, err
	}
}

type check = func(context.Context, sdk.Write) (*sdk.Rejection, error)

// inRange makes the rejection of a record that isn't there a failure. Nil stays nil.
func inRange(f check) check {
	if f == nil {
		return nil
	}
	return func(ctx context.Context, write sdk.Write) (*sdk.Rejection, error) {
		r, err := f(ctx, write)
		if err == nil && r != nil && (r.Record < 0 || r.Record >= len(write.Records)) {
			return nil, fmt.Errorf("it rejected record %d, but was shown %d", r.Record, len(write.Records))
		}
		return r, err
	}
}
