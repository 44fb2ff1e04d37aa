package limit

import (
	"context"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestSlotsFollowTheirSize(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := NewSlots(2)
		ctx, cancel := context.WithCancel(t.Context())
		var holders atomic.Int32
		for range 10 {
			go func() {
				if s.Acquire(ctx) == nil {
					holders.Add(1)
				}
			}()
		}
		want := func(n int32) {
			t.Helper()
			if synctest.Wait(); holders.Load() != n {
				t.Fatalf("%d have had a slot, want %d", holders.Load(), n)
			}
		}
		want(2)
		s.Resize(3)
		want(3)
		s.Resize(1)
		s.Release()
		s.Release()
		want(3)
		s.Release()
		want(4)
		cancel()
		want(4)
		s.Release()
		if err := s.Acquire(t.Context()); err != nil {
			t.Fatal(err)
		}
	})
}

func TestRatePacesAndFollowsAChangeAtOnce(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r Rate
		took := func(bytes int) time.Duration {
			began := time.Now()
			if err := r.Wait(t.Context(), bytes); err != nil {
				t.Fatal(err)
			}
			return time.Since(began)
		}
		unlimited := took(1 << 30)
		r.Set(1000)
		paced := took(2000)
		time.AfterFunc(time.Second, func() { r.Set(9000) })
		if changed := took(10_000); unlimited != 0 || paced != 2*time.Second || changed != 2*time.Second {
			t.Fatal(unlimited, paced, changed)
		}
	})
}
