// Package producecheck shows produced batches to a topic's checks.
package producecheck

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/klamm/klamm/internal/plugincall"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage/batch"
)

const maxMessageRunes = 1000

// A Check is a plugin's produce check under one topic's settings.
type Check struct {
	Name string
	// ProduceCheck is nil if the broker has no such check, and then every write is refused.
	*sdk.ProduceCheck
	Settings sdk.Values
	Timeout  time.Duration

	callee *plugincall.Callee
}

// New returns a check that lacks only its ProduceCheck, which must be set no more than once.
func New(name string, settings sdk.Values, timeout time.Duration) Check {
	return Check{Name: name, Settings: settings, Timeout: timeout, callee: new(plugincall.Callee)}
}

// A Runner runs the checks of one broker. The zero value is ready.
type Runner struct {
	calls    plugincall.Caller
	suspects suspects
	views    sync.Pool
}

// A subject is one version of a check on one topic.
type subject struct {
	check *sdk.ProduceCheck
	topic string
}

// Run returns nil if every check accepts every record of an admitted batch. write says all but the records and settings.
func (r *Runner) Run(checks []Check, write sdk.Write, b batch.View) error {
	var needs sdk.Fields
	for _, c := range checks {
		if c.ProduceCheck == nil {
			return refusal.PolicyViolation.Because("produce.checks names %.100q, but this broker has no such check: install it, or take it off the topic", c.Name)
		}
		needs |= c.Needs
	}
	v, ok := r.views.Get().(*view)
	if !ok {
		v = new(view)
	}
	err := v.each(b, needs, func(records []sdk.Record) error {
		for _, c := range checks {
			write.Topic.Settings, write.Records = c.Settings, v.only(records, c.Needs, needs)
			if err := r.ask(c, write); err != nil {
				return err
			}
		}
		return nil
	})
	if err == nil && v.small() { // After a failure, a check may still be reading it.
		r.views.Put(v)
	}
	return err
}

func (r *Runner) ask(c Check, write sdk.Write) error {
	about := subject{c.ProduceCheck, write.Topic.Name}
	var rejection *sdk.Rejection // After an error, the check may still write it.
	err := r.suspects.guard(about, c.Timeout, func() error {
		return r.calls.Within(c.Timeout, about, c.callee, func(ctx context.Context) (err error) {
			rejection, err = c.Check(ctx, write)
			return err
		})
	})
	switch {
	case err != nil:
		return refusal.PolicyViolation.Because("produce check %s failed, so the write is refused: %.*s", c.Name, maxMessageRunes, err)
	case rejection == nil:
		return nil
	}
	return &batch.RejectedError{Err: batch.ErrInvalid, Records: []batch.Rejected{{
		Index: int(write.Records[rejection.Record].Offset), Message: fmt.Sprintf("%s: %.*s", c.Name, maxMessageRunes, rejection.Message),
	}}}
}
