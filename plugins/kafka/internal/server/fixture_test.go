package server

import (
	"context"
	"log/slog"
	"math"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"
	"go.uber.org/goleak"

	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// A fixture is a server whose APIs do what a request's first word says. SASLAuthenticate overlaps, Heartbeat doesn't,
// and ApiVersions is early.
type fixture struct {
	*Server
	t       testing.TB
	ctx     context.Context
	stop    context.CancelFunc
	ready   chan struct{}
	handled chan string   // the words of requests that block or wait
	release chan struct{} // lets one of them go on
	gaveUp  chan string
	log     logText
}

type logText struct {
	mu   sync.Mutex
	text strings.Builder
}

func (l *logText) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (f *fixture) wantLogged(times int, fragment string) {
	f.t.Helper()
	f.log.mu.Lock()
	defer f.log.mu.Unlock()
	if text := f.log.text.String(); strings.Count(text, fragment) != times {
		f.t.Errorf("want %q %d times in the log:\n%s", fragment, times, text)
	}
}

func settings(t testing.TB, pairs ...string) *config.Values {
	t.Helper()
	values := map[string]string{}
	for _, pair := range pairs {
		key, value, _ := strings.Cut(pair, "=")
		values[key] = value
	}
	live, err := config.NewLive(config.FromMap(values), config.Options{Keys: Keys()})
	if err != nil {
		t.Fatal(err)
	}
	return live.Current().Broker()
}

func newUnready(t testing.TB, pairs ...string) *fixture {
	t.Helper()
	f := &fixture{t: t, ready: make(chan struct{}), handled: make(chan string, 2000), release: make(chan struct{}), gaveUp: make(chan string, 2000)}
	f.ctx, f.stop = context.WithCancel(t.Context())
	table := api.NewTable(nil)
	api.Serve(table, api.Spec{Max: 3, Public: true, Early: true},
		func(*api.Call, *kmsg.ApiVersionsRequest, *kmsg.ApiVersionsResponse) api.Completion { return nil })
	api.Serve(table, api.Spec{Min: 1, Max: 4, Public: true, MaxBytes: 100},
		func(_ *api.Call, req *kmsg.HeartbeatRequest, _ *kmsg.HeartbeatResponse) api.Completion {
			return f.obey(req.Group)
		})
	api.Serve(table, api.Spec{Max: 2, Public: true, Overlap: true, MaxBytes: 200 << 20},
		func(_ *api.Call, req *kmsg.SASLAuthenticateRequest, resp *kmsg.SASLAuthenticateResponse) api.Completion {
			resp.SASLAuthBytes = req.SASLAuthBytes
			return f.obey(string(req.SASLAuthBytes[:min(len(req.SASLAuthBytes), 20)]))
		})
	f.Server = New(table, settings(t, pairs...), f.ready, slog.New(slog.NewTextHandler(&f.log, nil)))
	f.maxDecodedBytes = math.MaxInt // SASLAuthenticate stands in for Produce.
	return f
}

func newFixture(t testing.TB, pairs ...string) *fixture {
	t.Helper()
	f := newUnready(t, pairs...)
	close(f.ready)
	return f
}

func (f *fixture) obey(word string) api.Completion {
	switch word {
	case "panic":
		panic("as asked")
	case "panic later":
		return func(context.Context) { panic("as asked") }
	case "slow":
		time.Sleep(time.Second)
	case "note":
		f.handled <- word
	case "block":
		f.handled <- word
		<-f.release
	case "wait":
		f.handled <- word
		return func(ctx context.Context) {
			select {
			case <-f.release:
			case <-ctx.Done():
				f.gaveUp <- word
			}
		}
	}
	return nil
}

func (f *fixture) run(serve func()) {
	done := make(chan struct{})
	go func() { defer close(done); serve() }()
	f.t.Cleanup(func() { f.stop(); <-done })
}

// pipe connects without a socket, so that synctest can tell when the server is at rest.
func (f *fixture) pipe() *rawkafka.Conn {
	ours, theirs := net.Pipe()
	f.run(func() { f.ServeConn(f.ctx, theirs, "PLAINTEXT") })
	f.t.Cleanup(func() { _ = ours.Close() })
	return &rawkafka.Conn{Conn: ours}
}

// listen returns a function that connects over loopback.
func (f *fixture) listen() func() *rawkafka.Conn {
	l, err := new(net.ListenConfig).Listen(f.ctx, "tcp", "127.0.0.1:0")
	f.must(err)
	f.run(func() { f.Serve(f.ctx, Listener{Listener: l}) })
	return func() *rawkafka.Conn {
		c, err := rawkafka.Dial(f.t.Context(), l.Addr().String())
		f.must(err)
		f.must(c.SetDeadline(time.Now().Add(time.Minute)))
		f.t.Cleanup(func() { _ = c.Close() })
		return c
	}
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func overlapping(word string) kmsg.Request {
	return &kmsg.SASLAuthenticateRequest{SASLAuthBytes: []byte(word)}
}

func exclusive(word string) kmsg.Request { return &kmsg.HeartbeatRequest{Version: 1, Group: word} }

func (f *fixture) send(c *rawkafka.Conn, requests ...kmsg.Request) {
	f.t.Helper()
	for _, r := range requests {
		f.must(c.Send(f.t.Context(), r))
	}
}

// receive checks that the next replies are those to the requests, in their order.
func (f *fixture) receive(c *rawkafka.Conn, requests ...kmsg.Request) {
	f.t.Helper()
	for _, r := range requests {
		resp := r.ResponseKind()
		f.must(c.Receive(f.t.Context(), resp))
		if echo, ok := resp.(*kmsg.SASLAuthenticateResponse); ok && string(echo.SASLAuthBytes) != string(r.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes) {
			f.t.Fatalf("the echo of %d bytes differs", len(echo.SASLAuthBytes))
		}
	}
}

func (f *fixture) wantServed(c *rawkafka.Conn) {
	f.t.Helper()
	f.send(c, overlapping("hello"))
	f.receive(c, overlapping("hello"))
}

func (f *fixture) wantClosed(c *rawkafka.Conn) {
	f.t.Helper()
	n, err := c.Read(make([]byte, 1))
	if !isHangUp(err) {
		f.t.Fatalf("the connection is open: read %d bytes, %v", n, err)
	}
}

func (f *fixture) wantHandled(n int) {
	f.t.Helper()
	if got := len(f.handled); got != n {
		f.t.Fatalf("%d requests were handled, want %d", got, n)
	}
}
