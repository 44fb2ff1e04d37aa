package server

import (
	"context"
	"errors"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func (m *pool) inUse() int {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.used
}

func TestAnnouncedFramesTakeNoMemoryAndHoldNobodyUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, start := newFixture(t, "num.io.threads=1", "num.network.threads=1"), time.Now()
		for range 20 {
			_, err := f.pipe().Write([]byte{6, 0x40, 0, 0, 0, 36, 0, 0, 0, 0, 0, 1, 0, 0, 0})
			f.must(err)
		}
		if synctest.Wait(); f.memory.inUse() != 0 {
			t.Fatalf("%d bytes are in use", f.memory.inUse())
		}
		if f.wantServed(f.pipe()); time.Since(start) != 0 {
			t.Error("a client was held up")
		}
	})
}

func TestLargeRequestsPassThroughLittleMemory(t *testing.T) {
	const budget, size = 4 << 20, 3 << 20
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "queued.max.request.bytes=4194304")
		request := overlapping(strings.Repeat("x", size))
		var clients sync.WaitGroup
		for range 6 {
			c := f.pipe()
			clients.Go(func() {
				// Each holds a part before any is whole.
				frame := frames(request)
				_, _ = c.Write(frame[:2*smallBytes])
				time.Sleep(time.Millisecond)
				_, _ = c.Write(frame[2*smallBytes:])
				if used := f.memory.inUse(); used > budget+4<<20 {
					t.Errorf("%d bytes are in use", used)
				}
				f.receive(c, request)
			})
		}
		if clients.Wait(); f.memory.inUse() != 0 {
			t.Errorf("%d bytes are left in use", f.memory.inUse())
		}
	})
}

func TestSlowSenderIsThrownOutOnlyWhenOthersNeedItsMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "queued.max.request.bytes=1")
		request, slow, quick := overlapping(strings.Repeat("x", 1<<20)), f.pipe(), f.pipe()
		frame := frames(request)
		_, _ = slow.Write(frame[:2*smallBytes])
		time.Sleep(time.Minute)
		_, err := slow.Write(frame[2*smallBytes : 3*smallBytes])
		f.must(err)
		f.send(quick, request)
		f.receive(quick, request)
		f.wantClosed(slow)
	})
}

func TestConnectionsPerAddressAreLimitedLive(t *testing.T) {
	f := newFixture(t, "max.connections.per.ip=1")
	dial := f.listen()
	first := dial()
	f.wantServed(first)
	f.wantClosed(dial())
	f.Reconfigure(settings(t, "max.connections.per.ip=1", "max.connections.per.ip.overrides=127.0.0.1:2, [::1]:5"))
	f.wantServed(dial())
	f.wantClosed(dial())
	f.Reconfigure(settings(t, "max.connections.per.ip=0"))
	f.wantServed(first)
	f.wantLogged(1, "max.connections.per.ip")
}

func TestConnectionBeyondTheLimitWaitsUnlessItsListenerIsReserved(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, from := newFixture(t, "max.connections=1"), netip.IPv6Loopback()
		enter := func(reserved bool) error {
			ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
			defer cancel()
			return f.door.enter(ctx, from, reserved)
		}
		f.must(enter(false))
		if err := enter(false); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("the second connection: %v", err)
		}
		time.AfterFunc(time.Second, func() { f.door.leave(from) })
		f.must(enter(false))
		time.AfterFunc(time.Second, func() { f.Reconfigure(settings(t, "max.connections=2")) })
		f.must(enter(false))
		f.must(enter(true))
		f.wantLogged(2, "max.connections") // Once a minute.
	})
}

func TestConnectionsArePaced(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, start := newFixture(t), time.Now()
		f.Reconfigure(settings(t, "max.connection.creation.rate=50"))
		for range 500 {
			f.must(f.door.enter(t.Context(), netip.IPv6Loopback(), false))
		}
		if took := time.Since(start); took.Round(time.Second) != 10*time.Second {
			t.Errorf("500 connections took %v", took)
		}
	})
}

func TestRequestsThatAreSlowToHandleStayOutOfTheReserve(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const size = 1 << 20
		p := newPool(8*size, 2*size)
		use := func(c *claim, handling time.Duration) {
			if p.grow(t.Context(), c, size, size) == nil {
				p.filled(c)
				time.Sleep(handling)
			}
			p.release(c)
		}
		quick := &claim{}
		use(quick, 0)
		var hogs sync.WaitGroup
		for range 20 {
			hogs.Go(func() {
				for c, i := (&claim{}), 0; i < 5; i++ {
					use(c, 5*patience)
				}
			})
		}
		time.Sleep(31 * patience)
		began := time.Now()
		if use(quick, 0); time.Since(began) != 0 {
			t.Errorf("a quick client waited for %v", time.Since(began))
		}
		hogs.Wait()
	})
}
