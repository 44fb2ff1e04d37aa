package admin

import (
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka"
)

func TestListenerAnswers(t *testing.T) {
	n := &notes{}
	b := start(t, n, map[string]string{"admin.allowed.hosts": "console.example"})
	for _, c := range []struct {
		line, body string
		headers    []string
		status     int
		answer     string
	}{
		{"GET /healthz", "", nil, 200, "ok"},
		{"GET /readyz", "", nil, 200, "ok"},
		{"GET /api/v1/self", "", nil, 200, `{"broker":1,"url":"` + URL(b.Host()) + `","principal":"User:ANONYMOUS"}`},
		{"POST /notes/t", `{"text":"<b>"}`, nil, 200, `{"text":"\u003cb\u003e"}`},
		{"POST /notes/t", "", nil, 200, `{"text":""}`},
		{"POST /notes/t", `{"text":"lost"}`, nil, 404, `{"error":"there is no such topic"}`},
		{"POST /notes/t", `{"txet":""}`, nil, 400, "txet"},
		{"POST /notes/t", `{"text":`, nil, 400, "not the JSON"},
		{"POST /notes/t", `{}{}`, nil, 400, "more follows"},
		{"POST /notes/t", `{"text":"` + strings.Repeat("x", 100) + `"}`, nil, 413, "100 bytes"},
		{"POST /notes/secret", "", nil, 403, "User:ANONYMOUS lacks the right Write on Topic"},
		{"GET /relay/t", "", nil, 200, "User:ANONYMOUS"},
		{"GET /relay/secret", "", nil, 403, "lacks the right"},
		{"GET /panic", "", nil, 500, "its log says more"},
		{"GET /nothing", "", nil, 404, `{"error":"this broker has no route GET /nothing`},
		{"PUT /notes/t", "", nil, 405, `{"error":`},
		{"GET /healthz", "", []string{"Cookie", strings.Repeat("x", 2*maxHeaderBytes)}, 431, ""},

		{"GET /healthz", "", []string{"Host", "LocalHost:1"}, 200, "ok"},
		{"GET /healthz", "", []string{"Host", "[::1]"}, 200, "ok"},
		{"GET /healthz", "", []string{"Host", "console.example."}, 200, "ok"},
		{"GET /healthz", "", []string{"Host", "localhost.other.example"}, 403, "admin.allowed.hosts"},
		{"POST /notes/t", "", []string{"Origin", URL(b.Host())}, 200, ""},
		{"POST /notes/t", "", []string{"Origin", "http://other.example"}, 403, "another site"},
		{"POST /notes/t", "", []string{"Origin", "null"}, 403, "another site"},
		{"POST /notes/t", "", []string{"Sec-Fetch-Site", "same-site"}, 403, "another site"},
	} {
		if status, answer := fetch(t, b, c.line, c.body, c.headers...); status != c.status || !strings.Contains(answer, c.answer) {
			t.Errorf("%s %s %.60q: got %d %s, want %d with %s", c.line, c.body, c.headers, status, answer, c.status, c.answer)
		}
	}
	events := n.audited()
	if e := events[0]; e.Action != "POST /notes/{topic}" || e.Name != "t" || e.Host != "127.0.0.1" || e.Err != nil {
		t.Errorf("the first change was audited as %+v", e)
	}
	if e := events[7]; e.Name != "secret" || web.Status(e.Err) != http.StatusForbidden {
		t.Errorf("the refusal was audited as %+v", e)
	}
}

func TestBusyPortIsAWarningOnlyIfNobodyAskedForIt(t *testing.T) {
	addr, err := process.FreeAddr()
	if err != nil {
		t.Fatal(err)
	}
	var brokers []*brokertest.Broker
	for range 2 {
		b := newBroker(t, nil, module{fallback: addr})
		delete(b.Settings, "admin.listener")
		b.Start()
		brokers = append(brokers, b)
	}
	if first, second := URL(brokers[0].Host()), URL(brokers[1].Host()); first != "http://"+addr || second != "" {
		t.Errorf("the brokers listen at %q and %q", first, second)
	}
	if log := brokers[1].Log(); !strings.Contains(log, "level=WARN") || !strings.Contains(log, addr) {
		t.Errorf("no warning names the port:\n%s", log)
	}
	if err := command(t, brokers[1].Addr(), http.MethodGet, "/api/v1/self", nil, nil); err != nil {
		t.Errorf("a command doesn't reach the broker without a listener: %v", err)
	}
	wantError(t, newBroker(t, map[string]string{"admin.listener": addr}, Module).TryStart(), "admin.listener: listen tcp "+addr)

	brokers[0].Stop()
	brokers[1].Restart()
	if URL(brokers[1].Host()) == "" {
		t.Error("a broker that has stopped still holds the port")
	}
}

func TestListenerCanBeOffButNotMisspelled(t *testing.T) {
	if url := URL(start(t, &notes{}, map[string]string{"admin.listener": "off"}).Host()); url != "" {
		t.Errorf("it listens at %s", url)
	}
	for _, address := range []string{"9180", "http://localhost:9180", "localhost:99999"} {
		wantError(t, newBroker(t, map[string]string{"admin.listener": address}, Module).TryStart(), "write host:port")
	}
}

func TestListenerStaysOnLoopbackUnlessGuardedOrTold(t *testing.T) {
	for _, address := range []string{"0.0.0.0:0", ":0", "[::]:0"} {
		wantError(t, newBroker(t, map[string]string{"admin.listener": address}, Module).TryStart(), "admin.allow.anonymous.remote=true")
		if _, err := resolve(address, true); err != nil {
			t.Error(err)
		}
	}
}

func TestGuardDecidesWhoCalls(t *testing.T) {
	sample := httptest.NewTLSServer(nil)
	defer sample.Close()
	b := start(t, &notes{guard: web.Guard{
		TLS: &tls.Config{Certificates: sample.TLS.Certificates},
		Authenticate: func(reply http.Header, r *http.Request) (string, error) {
			if name, _, ok := r.BasicAuth(); ok {
				return "User:" + name, nil
			}
			reply.Set("WWW-Authenticate", "Basic")
			return "", web.Errorf(http.StatusUnauthorized, "who are you?")
		},
	}}, nil)
	url := URL(b.Host())
	for target, want := range map[string]string{
		url + "/healthz": "ok\n",
		url + "/relay/t": `Basic{"error":"who are you?"}` + "\n",
		strings.Replace(url, "//", "//ana@", 1) + "/relay/t": `{"text":"User:ana"}` + "\n",
	} {
		resp, err := sample.Client().Get(target)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(resp.Body)
		if got := resp.Header.Get("WWW-Authenticate") + string(body); resp.Body.Close() != nil || got != want {
			t.Errorf("%s: got %s, want %s", target, got, want)
		}
	}
}

// atStart is a module that acts between the broker's first contact with its cluster and its registration.
type atStart func() error

func (atStart) Manifest() kernel.Manifest {
	return kernel.Manifest{Name: "at-start", Needs: []string{"admin"}}
}
func (f atStart) Open(h *kernel.Host) error { h.OnStart(f); return nil }

func TestStartingBrokerIsHealthyButNotReady(t *testing.T) {
	var c *brokertest.Cluster
	cutOff, started := make(chan struct{}), make(chan error)
	c = brokertest.StartCluster(t, 0, brokertest.Options{Modules: []kernel.Module{kafka.Module, Module, atStart(func() error {
		c.Tree.Disconnect(c.Broker(1).Session())
		close(cutOff)
		return nil
	})}})
	b := c.Add()
	go func() { started <- b.TryStart() }()
	<-cutOff
	for line, want := range map[string]int{"GET /healthz": 200, "GET /readyz": 503, "GET /api/v1/self": 503} {
		if status, answer := fetch(t, b, line, ""); status != want {
			t.Errorf("%s: got %d %s, want %d", line, status, answer, want)
		}
	}
	c.Tree.Reconnect(b.Session())
	if err := <-started; err != nil {
		t.Fatal(err)
	}
	if status, _ := fetch(t, b, "GET /readyz", ""); status != http.StatusOK {
		t.Errorf("a ready broker answers %d", status)
	}
}

func TestClosedConnectionsFreeTheirPlaces(t *testing.T) {
	b := start(t, &notes{}, nil)
	for range maxConnections + 10 {
		if status, _ := fetch(t, b, "GET /healthz", ""); status != http.StatusOK {
			t.Fatal("connections that have closed still count")
		}
	}
}

func TestRequestEndsWithItsTimeoutOrItsBroker(t *testing.T) {
	waiting := make(chan struct{})
	b := start(t, &notes{more: func(r *web.Router) {
		r.Add(web.Route{Pattern: "POST /brief", Filters: true, Timeout: time.Millisecond}, func(_ http.ResponseWriter, c *web.Call) error {
			_, err := io.ReadAll(c.Request.Body)
			return errors.Join(err, c.Context().Err())
		})
		r.Add(web.Route{Pattern: "GET /long", Filters: true, Timeout: time.Hour}, func(_ http.ResponseWriter, c *web.Call) error {
			close(waiting)
			<-c.Context().Done()
			return c.Context().Err()
		})
	}}, nil)
	send := func(request string) net.Conn {
		conn, err := net.Dial("tcp", strings.TrimPrefix(URL(b.Host()), "http://"))
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
		_ = conn.SetDeadline(time.Now().Add(brokertest.Patience))
		_, _ = io.WriteString(conn, request)
		return conn
	}
	if _, err := io.ReadAll(send("POST /brief HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\nhalf")); err != nil {
		t.Errorf("a body that never ends holds its connection: %v", err)
	}
	long := send("GET /long HTTP/1.1\r\nHost: localhost\r\n\r\n")
	<-waiting
	b.Stop()
	if answer, err := io.ReadAll(long); err != nil || !strings.HasPrefix(string(answer), "HTTP/1.1 503") {
		t.Errorf("at the stop, a request got %q, %v", answer, err)
	}
}
