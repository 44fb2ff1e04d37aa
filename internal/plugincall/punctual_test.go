package plugincall

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestEveryWayToWatchAPolledContextSeesItsDeadline(t *testing.T) {
	for name, wait := range map[string]func(context.Context){
		"Done": func(ctx context.Context) { <-ctx.Done() },
		"Err": func(ctx context.Context) {
			for ctx.Err() == nil {
				time.Sleep(time.Millisecond)
			}
		},
		"a child": func(ctx context.Context) {
			child, cancel := context.WithTimeout(ctx, time.Hour)
			defer cancel()
			<-child.Done()
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			var callee Callee
			callee.punctual.Store(true)
			began := time.Now()
			err := new(Caller).Within(time.Second, name, &callee, func(ctx context.Context) error {
				if wait(ctx); !errors.Is(context.Cause(ctx), context.DeadlineExceeded) {
					t.Errorf("%s: the cause is %v", name, context.Cause(ctx))
				}
				return nil
			})
			if took := time.Since(began); took != time.Second || !strings.Contains(fmt.Sprint(err), "within 1s") {
				t.Errorf("%s: got %v after %s", name, err, took)
			}
		})
	}
}

func TestOnlyAPromiseTakesTheGuardAway(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var caller Caller
		var silent, promising Callee
		_ = caller.Within(time.Second, 1, &silent, func(context.Context) error { return nil })
		_ = caller.Within(time.Second, 2, &promising, func(ctx context.Context) error { Punctual(ctx); return nil })
		for callee, want := range map[*Callee]time.Duration{&silent: time.Second, &promising: time.Minute} {
			began := time.Now()
			err := caller.Within(time.Second, callee, callee, func(context.Context) error { time.Sleep(time.Minute); return nil })
			if took := time.Since(began); err == nil || took != want {
				t.Errorf("got %v after %s, want an error after %s", err, took, want)
			}
		}
		time.Sleep(time.Minute)
	})
}
