package server

import (
	"context"
	"io"
	"net"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/plugins/kafka/api"
)

func TestConnectionsThatHoardMemoryGiveWay(t *testing.T) {
	const limit = 4 << 20
	waiting := &kmsg.SASLAuthenticateRequest{Version: 2, SASLAuthBytes: []byte("wait")}
	for tag := range uint32(2000) {
		waiting.UnknownTags.Set(tag, nil)
	}
	for name, hoard := range map[string][]byte{
		"half a small request": frames(overlapping(strings.Repeat("x", smallBytes/2)))[:smallBytes/4],
		"an unread reply":      frames(overlapping(strings.Repeat("x", 200<<10))),
		"a request that waits": frames(waiting),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t, "connections.max.memory.bytes=4194304")
				normal := f.pipe()
				var hoarders []*rawkafka.Conn
				for range 100 {
					f.wantServed(normal)
					hoarders = append(hoarders, f.pipe())
					_, _ = hoarders[len(hoarders)-1].Write(hoard)
					if time.Sleep(time.Second / 2); f.crowd.used.Load() > limit {
						t.Fatalf("%d bytes are held", f.crowd.used.Load())
					}
				}
				f.wantClosed(hoarders[0])
				f.wantLogged(1, "connections.max.memory.bytes")

				for _, c := range hoarders {
					_ = c.Close()
				}
				f.stop()
				if time.Sleep(time.Minute); f.crowd.used.Load() != 0 || len(f.crowd.conns) != 0 {
					t.Errorf("%d bytes of %d connections are left", f.crowd.used.Load(), len(f.crowd.conns))
				}
			})
		})
	}
}

func TestIdleConnectionHoldsNoBuffer(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, large := newFixture(t), overlapping(strings.Repeat("x", 1<<20))
		c := f.pipe()
		f.send(c, large)
		f.receive(c, large)
		if synctest.Wait(); f.crowd.used.Load() != plainBytes+firstBytes {
			t.Errorf("it holds %d bytes", f.crowd.used.Load())
		}
	})
}

func TestStrangerGivesItsDescriptorToANewClient(t *testing.T) {
	f := newFixture(t)
	f.door.descriptors = 2
	dial := f.listen()
	stranger, client := dial(), dial()
	f.wantServed(client)
	f.wantServed(dial())
	f.wantClosed(stranger)
	f.wantServed(client)
	f.wantLogged(1, "ulimit -n")
}

func TestKnownSenderPassesAFloodOfLargeRequests(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, request := newFixture(t, "queued.max.request.bytes=8388608"), overlapping(strings.Repeat("x", 500<<10))
		known, start := f.pipe(), frames(request)[:smallBytes+1]
		exchange := func(c *rawkafka.Conn) time.Duration {
			began := time.Now()
			f.send(c, request)
			f.receive(c, request)
			return time.Since(began)
		}
		exchange(known)
		for range 200 {
			go func(c net.Conn) { _, _ = c.Write(start) }(f.pipe())
		}
		synctest.Wait()
		if took := exchange(known); took != 0 {
			t.Errorf("a known sender waited for %v", took)
		}
		if took := exchange(f.pipe()); took > 2*patience {
			t.Errorf("a new sender waited for %v", took)
		}
	})
}

// A greeter's handshake is one byte.
type greeter struct {
	api.Guard
	busy atomic.Int32
}

func (g *greeter) Accept(_ context.Context, socket net.Conn, _ api.Caller) (api.Admission, error) {
	g.busy.Add(1)
	defer g.busy.Add(-1)
	_, err := io.ReadFull(socket, make([]byte, 1))
	return api.Admission{Conn: socket}, err
}

func TestHandshakesAreBoundedAndSlowOnesGiveWay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f, g := newFixture(t), &greeter{}
		dial := func() *rawkafka.Conn {
			ours, theirs := net.Pipe()
			c := newConn(f.ctx, f.Server, theirs, "SSL")
			c.guard = g
			f.run(c.serve)
			return &rawkafka.Conn{Conn: ours}
		}
		for range 3 * maxHandshakes {
			dial()
		}
		if synctest.Wait(); g.busy.Load() != maxHandshakes+1 {
			t.Fatalf("%d handshakes are under way", g.busy.Load())
		}
		began, c := time.Now(), dial()
		_, err := c.Write([]byte{0})
		f.must(err)
		if f.wantServed(c); time.Since(began) > patience {
			t.Errorf("a client waited for %v", time.Since(began))
		}
	})
}

func TestSlowRequestsLetOthersGoFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const hogs, each = 20, time.Second
		f := newFixture(t, "num.io.threads=1")
		for range hogs {
			c := f.pipe()
			go func() { _, _ = io.Copy(io.Discard, c) }()
			go func() {
				_, _ = c.Write(frames(exclusive("slow"), exclusive("slow"), exclusive("slow"), exclusive("slow")))
			}()
		}
		time.Sleep((slowStreak*hogs + 2) * each)
		began := time.Now()
		if f.wantServed(f.pipe()); time.Since(began) > 3*each {
			t.Errorf("a quick request waited for %v", time.Since(began))
		}
	})
}
