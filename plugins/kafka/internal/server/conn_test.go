package server

import (
	"encoding/binary"
	"io"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/api"
)

func frames(requests ...kmsg.Request) (b []byte) {
	for i, r := range requests {
		b = append(b, kmsg.NewRequestFormatter().AppendRequest(nil, r, int32(i+1))...)
	}
	return b
}

func TestRequestsOverlapButRepliesKeepTheirOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		c := f.pipe()
		requests := []kmsg.Request{overlapping("wait"), overlapping("note"), overlapping("wait"), exclusive("note")}
		f.send(c, requests...)
		synctest.Wait()
		f.wantHandled(3)
		f.release <- struct{}{}
		f.receive(c, requests[:2]...) // They don't wait behind the third.
		f.wantHandled(3)
		f.release <- struct{}{}
		f.receive(c, requests[2:]...)
	})
}

func TestRepliesInFlightAreBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		_, err := f.pipe().Write(frames(slices.Repeat([]kmsg.Request{overlapping("wait")}, maxReplies+5)...))
		f.must(err)
		synctest.Wait()
		f.wantHandled(maxReplies)
	})
}

func TestOnlyEarlyRequestsAreServedBeforeTheBrokerIsReady(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newUnready(t)
		c := f.pipe()
		_, err := c.Do(t.Context(), &kmsg.ApiVersionsRequest{})
		f.must(err)
		f.send(c, exclusive("note"))
		time.Sleep(time.Hour)
		f.wantHandled(0)
		close(f.ready)
		f.receive(c, exclusive("note"))
	})
}

func TestIOThreadsBoundHandlersButNotWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "num.io.threads=2")
		f.send(f.pipe(), exclusive("wait"))
		synctest.Wait()
		for range 4 {
			f.send(f.pipe(), exclusive("block"))
		}
		synctest.Wait()
		f.wantHandled(1 + 2)
		f.Reconfigure(settings(t, "num.io.threads=100"))
		synctest.Wait()
		f.wantHandled(1 + 4)
		close(f.release)
	})
}

func TestNetworkThreadsBoundEncodingButNotWaitsForClients(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "num.network.threads=1")
		f.send(f.pipe(), overlapping("a reply that is never taken"))
		f.wantServed(f.pipe())

		f.must(f.network.Acquire(t.Context()))
		served := make(chan struct{})
		go func() { f.wantServed(f.pipe()); close(served) }()
		if synctest.Wait(); isClosed(served) {
			t.Fatal("a reply was encoded without a slot")
		}
		f.Reconfigure(settings(t, "num.network.threads=2"))
		<-served
	})
}

func TestIdleConnectionIsClosedButAWaitingOneIsNot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t, "connections.max.idle.ms=1000")
		c := f.pipe()
		f.send(c, exclusive("wait"))
		time.Sleep(5500 * time.Millisecond)
		close(f.release)
		f.receive(c, exclusive("wait"))
		since := time.Now()
		if f.wantClosed(c); time.Since(since) != time.Second {
			t.Errorf("closed after %v", time.Since(since))
		}
	})
}

func TestShutdownEndsLongPollsAndLetsWritesFinish(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		poller, writer := f.pipe(), f.pipe()
		f.send(poller, exclusive("wait"))
		f.send(writer, overlapping("wait"))
		synctest.Wait()
		f.stop()
		f.receive(poller, exclusive("wait"))
		time.Sleep(finishTimeout / 2)
		f.release <- struct{}{}
		f.receive(writer, overlapping("wait"))
		f.wantClosed(poller)
		f.wantClosed(writer)
	})
}

type flatQuota struct{ api.Quotas }

func (flatQuota) Active() bool { return true }

func (flatQuota) Charge(c api.Caller, _ api.Usage) time.Duration {
	return map[string]time.Duration{"greedy": 3 * time.Second}[c.ClientID]
}

func TestThrottledClientIsToldAtOnceAndThenMuted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		f := newFixture(t)
		f.table.SetQuotas(flatQuota{})
		greedy, start := f.pipe(), time.Now()
		greedy.ClientID = "greedy"
		resp, err := greedy.Do(t.Context(), exclusive(""))
		f.must(err)
		f.wantServed(f.pipe())
		if got := resp.(*kmsg.HeartbeatResponse).ThrottleMillis; got != 3000 || time.Since(start) != 0 {
			t.Errorf("told %d ms after %v", got, time.Since(start))
		}
		if f.wantServed(greedy); time.Since(start) != 3*time.Second {
			t.Errorf("muted for %v", time.Since(start))
		}
	})
}

func TestHangUpEndsWaits(t *testing.T) {
	f := newFixture(t)
	dial := f.listen()
	for _, requests := range [][]kmsg.Request{{overlapping("wait")}, {exclusive("wait")}, {exclusive("wait"), exclusive("")}} {
		c := dial()
		f.send(c, requests...)
		<-f.handled
		f.must(c.Close())
		<-f.gaveUp
	}
}

func TestBadRequestClosesItsConnectionAlone(t *testing.T) {
	f := newFixture(t, "socket.request.max.bytes=1000")
	dial := f.listen()
	other := dial()
	size := func(n int32) []byte { return binary.BigEndian.AppendUint32(nil, uint32(n)) }
	for name, bytes := range map[string][]byte{
		"size -1": size(-1), "size 0": size(0), "too large": size(1001), "HTTP": []byte("GET / HTTP/1.1\r\n"),
		"over the API's cap":  append(size(101), 0, 12, 0, 1, 0, 0, 0, 1),
		"key 999":             append(size(10), 3, 231, 0, 0, 0, 0, 0, 1, 0, 0),
		"no client id":        append(size(8), 0, 12, 0, 1, 0, 0, 0, 1),
		"no body":             append(size(10), 0, 12, 0, 1, 0, 0, 0, 1, 0, 0),
		"too old":             frames(&kmsg.HeartbeatRequest{}),
		"too new":             frames(&kmsg.HeartbeatRequest{Version: 99}),
		"panic":               frames(exclusive("panic")),
		"panic in completion": frames(exclusive("panic later")),
	} {
		t.Log(name)
		c := dial()
		_, err := c.Write(bytes)
		f.must(err)
		f.wantClosed(c)
		f.wantServed(other)
	}
}

func TestApiVersionsTooNewIsAnsweredInVersionZero(t *testing.T) {
	f := newFixture(t)
	c := f.listen()()
	f.send(c, &kmsg.ApiVersionsRequest{Version: 99})
	var resp kmsg.ApiVersionsResponse
	f.must(c.Receive(t.Context(), &resp))
	if resp.ErrorCode != 35 || len(resp.ApiKeys) != 1 || resp.ApiKeys[0].ApiKey != 18 || resp.ApiKeys[0].MaxVersion != 3 {
		t.Errorf("got %+v", resp)
	}
	f.wantServed(c)
}

func TestFramesOfAnySizeSurviveAnyCuts(t *testing.T) {
	f := newFixture(t)
	c, random := f.listen()(), rand.New(rand.NewPCG(1, 2))
	var requests []kmsg.Request
	for range 60 {
		payload := make([]byte, []int{0, 100, 9000, smallBytes - 19, smallBytes - 18, 200_000, 2<<20 - 18, 2 << 20}[random.IntN(8)]+random.IntN(2))
		_, _ = rand.NewChaCha8([32]byte{byte(random.Int())}).Read(payload)
		requests = append(requests, &kmsg.SASLAuthenticateRequest{SASLAuthBytes: payload})
	}
	go func() {
		for rest := frames(requests...); len(rest) > 0; {
			n := min(1+random.IntN(1<<random.IntN(20)), len(rest))
			_, _ = c.Write(rest[:n])
			rest = rest[n:]
		}
	}()
	f.receive(c, requests...)
}

func FuzzFraming(f *testing.F) {
	f.Add(frames(overlapping("wait"), exclusive("panic later"), &kmsg.ApiVersionsRequest{Version: 9}), uint8(3))
	f.Add([]byte{6, 0, 0, 0, 0, 36, 0, 2, 0, 0, 0, 1}, uint8(0))
	f.Fuzz(func(t *testing.T, stream []byte, cut uint8) {
		synctest.Test(t, func(t *testing.T) {
			f := newFixture(t)
			close(f.release)
			c := f.pipe()
			go func() { _, _ = io.Copy(io.Discard, c) }()
			for piece := range slices.Chunk(stream[:min(len(stream), 10_000)], int(cut)+1) {
				_, _ = c.Write(piece)
			}
			if synctest.Wait(); f.memory.inUse() != 0 {
				t.Fatal("a short stream took request memory")
			}
			f.wantServed(f.pipe())
		})
	})
}
