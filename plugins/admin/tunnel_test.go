package admin

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
)

func TestCommandsReachTheRoutesThroughAKafkaListener(t *testing.T) {
	dead, err := process.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	b := start(t, &notes{}, map[string]string{"admin.listener": "off", "advertised.listeners": "PLAINTEXT://" + dead})
	var echo note
	if err := command(t, b.Addr(), http.MethodPost, "/notes/t", note{"hello"}, &echo); err != nil || echo.Text != "hello" {
		t.Errorf("got %v, %v", echo, err)
	}
	for path, status := range map[string]int{"/notes/secret": http.StatusForbidden, "/nothing": http.StatusNotFound} {
		if err := command(t, b.Addr(), http.MethodPost, path, nil, nil); web.Status(err) != status {
			t.Errorf("%s: got %v, want status %d", path, err, status)
		}
	}
	wantError(t, command(t, b.Addr(), http.MethodPost, "/notes/t", make([]byte, 101), nil), "100 bytes")

	bare := newBroker(t, nil)
	bare.Start()
	wantError(t, command(t, bare.Addr(), http.MethodGet, "/api/v1/self", nil, nil), "without the admin API: add admin.Module")
	if err := command(t, strings.Join([]string{dead, bare.Addr(), b.Addr()}, ","), http.MethodGet, "/api/v1/self", nil, nil); err != nil {
		t.Errorf("the one server of three that has the API is not found: %v", err)
	}
}

// receive hands the API's handler a request as the server would. It returns the HTTP answer, or else the error's text.
func receive(tb testing.TB, b *brokertest.Broker, from api.Caller, message []byte) (finish func() string) {
	table, _ := kernel.Lookup[*api.Table](b.Host())
	entry := table.Entry(klammwire.AdminCall)
	resp, complete, err := entry.Handler(table.NewCall(entry, 0, from), (&klammwire.Request{Body: message}).AppendTo(nil))
	if err != nil {
		tb.Fatal(err)
	}
	return func() string {
		if complete != nil {
			complete(tb.Context())
		}
		if answer := resp.(*klammwire.Response); answer.ErrorMessage == nil {
			return string(answer.Body)
		}
		return *resp.(*klammwire.Response).ErrorMessage
	}
}

const askSelf = "GET /api/v1/self HTTP/1.1\r\nHost: localhost\r\n\r\n"

func TestStrangersOnOtherHostsAreKeptOutUnlessTold(t *testing.T) {
	closed, open := start(t, &notes{}, nil), start(t, &notes{}, map[string]string{"admin.allow.anonymous.remote": "true"})
	for _, c := range []struct {
		broker *brokertest.Broker
		from   api.Caller
		want   string
	}{
		{closed, api.Caller{Principal: kernel.Anonymous, Host: "::1"}, "200 OK"},
		{closed, api.Caller{Principal: kernel.Anonymous, Host: "203.0.113.7"}, "set admin.allow.anonymous.remote=true"},
		{closed, api.Caller{Principal: "User:ana", Host: "203.0.113.7"}, `"principal":"User:ana"`},
		{closed, api.Caller{Principal: "User:ana", Host: "127.0.0.1", Via: "203.0.113.7"}, "no request on another's behalf"},
		{open, api.Caller{Principal: kernel.Anonymous, Host: "203.0.113.7"}, "200 OK"},
	} {
		if got := receive(t, c.broker, c.from, []byte(askSelf))(); !strings.Contains(got, c.want) {
			t.Errorf("%+v got %s, want %s", c.from, got, c.want)
		}
	}

	router, _ := kernel.Lookup[*web.Router](closed.Host())
	for path, want := range map[string]int{"/api/v1/self": http.StatusForbidden, "/healthz": http.StatusOK} {
		r, reply := httptest.NewRequest(http.MethodGet, path, nil), httptest.NewRecorder()
		r.RemoteAddr = "203.0.113.7:40000"
		if router.ServeHTTP(reply, r); reply.Code != want {
			t.Errorf("by HTTP, %s answered %d, want %d", path, reply.Code, want)
		}
	}
}

func TestRequestsUnderWayAreBounded(t *testing.T) {
	const askSlow = "GET /slow HTTP/1.1\r\nHost: localhost\r\n\r\n"
	entered, release := make(chan struct{}), make(chan struct{})
	b := start(t, &notes{more: func(router *web.Router) {
		router.Add(web.Route{Pattern: "GET /slow", Filters: true}, func(http.ResponseWriter, *web.Call) error {
			entered <- struct{}{}
			<-release
			return nil
		})
	}}, nil)
	local := api.Caller{Principal: kernel.Anonymous, Host: "127.0.0.1"}
	var underWay sync.WaitGroup
	for range tunnelMemory / (tunnelOverhead + len(askSlow)) {
		finish := receive(t, b, local, []byte(askSlow))
		underWay.Go(func() { finish() })
		<-entered
	}
	if got := receive(t, b, local, []byte(askSelf))(); !strings.Contains(got, "too many requests") {
		t.Errorf("the request beyond the bound got %s", got)
	}
	close(release)
	underWay.Wait()
	if got := receive(t, b, local, []byte(askSelf))(); !strings.Contains(got, "200 OK") {
		t.Errorf("after the others, a request got %s", got)
	}
}

func TestRequestsBehindUnreadRepliesKeepNobodyOut(t *testing.T) {
	b := start(t, &notes{}, nil)
	for range tunnelMemory / tunnelOverhead {
		receive(t, b, api.Caller{Principal: kernel.Anonymous, Host: "203.0.113.7"}, []byte(askSelf))
	}
	if got := receive(t, b, api.Caller{Principal: kernel.Anonymous, Host: "127.0.0.1"}, []byte(askSelf))(); !strings.Contains(got, "200 OK") {
		t.Errorf("a request got %s", got)
	}
}

func FuzzTunnel(f *testing.F) {
	b := start(f, &notes{}, nil)
	f.Add([]byte(askSelf))
	f.Add([]byte("POST /notes/t HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n\r\n"))
	f.Add([]byte("CONNECT localhost:1 HTTP/1.1\r\n\r\n"))
	f.Fuzz(func(t *testing.T, message []byte) {
		got := receive(t, b, api.Caller{Principal: kernel.Anonymous, Host: "127.0.0.1"}, message)()
		if !strings.HasPrefix(got, "HTTP/1.1 ") && !strings.HasPrefix(got, "the body is no HTTP request") {
			t.Errorf("got %q", got)
		}
	})
}
