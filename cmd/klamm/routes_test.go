package main

import (
	"bufio"
	"bytes"
	"io"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/accesswalk"
	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// publicRoutes are all that a stranger may call.
var publicRoutes = []string{"GET /healthz", "GET /readyz", "GET /assets/{file}"}

// selfGuarded has a body for each route that changes something and leaves the rights to its handler. The
// console's forms share those of their twins under /api/v1.
func selfGuarded(w accesswalk.World) map[string]string {
	return map[string]string{
		"POST /topics":                   `{"name":"` + w.Topic() + `"}`,
		"POST /group/reset":              `{}`,
		"POST /group/delete":             `{}`,
		"POST /history/{number}/restore": `{"undo":true}`,
	}
}

// TestEveryRouteKeepsOutWhoHasNoRights calls each route of the admin API, by HTTP and through a Kafka listener.
func TestEveryRouteKeepsOutWhoHasNoRights(t *testing.T) {
	g := startGuarded(t)
	router, _ := kernel.Lookup[*web.Router](g.Host())
	routes := slices.DeleteFunc(router.Routes(), func(r web.Route) bool { return !g.isGuarded(r) })
	absent := g.world
	absent.Prefix = accesswalk.Absent
	anonymous, nobody := g.connect(""), g.connect(accesswalk.Nobody)
	ways := map[string]func(*http.Request) (int, string){
		"nobody by HTTP":      func(r *http.Request) (int, string) { return g.byHTTP(r, accesswalk.Nobody) },
		"nobody by Kafka":     func(r *http.Request) (int, string) { return g.byKafka(r, nobody) },
		"a stranger by Kafka": func(r *http.Request) (int, string) { return g.byKafka(r, anonymous) },
	}

	g.unchangedBy(func() {
		for _, route := range routes {
			if route.Need != (api.Need{}) {
				g.byHTTP(g.requestFor(route, g.world), accesswalk.Nobody)
				g.wantRefusalOfNobody(route.Pattern)
			}
		}
		for _, route := range routes {
			if status, body := g.byHTTP(g.requestFor(route, absent), ""); status != http.StatusUnauthorized || strings.Contains(body, accesswalk.Hidden) {
				t.Errorf("%s without a login has the status %d: %.300s", route.Pattern, status, body)
			}
			for way, send := range ways {
				status, _ := send(g.requestFor(route, g.world))
				twinStatus, twinBody := send(g.requestFor(route, absent))
				switch lists := route.Filters && isRead(route); {
				case strings.Contains(twinBody, accesswalk.Hidden):
					t.Errorf("%s leaks a name to %s: %.2000s", route.Pattern, way, twinBody)
				case status != twinStatus:
					t.Errorf("%s tells %s what exists, by the statuses %d and %d", route.Pattern, way, status, twinStatus)
				case status != http.StatusForbidden && (!route.Filters || status != http.StatusNotFound) && (!lists || status != http.StatusOK):
					t.Errorf("%s has the status %d for %s: %.300s", route.Pattern, status, way, twinBody)
				}
			}
		}
	})

	for _, route := range slices.DeleteFunc(routes, func(r web.Route) bool { return !isRead(r) }) {
		if status, _ := g.byHTTP(g.requestFor(route, g.world), accesswalk.Root); status == http.StatusUnauthorized || status == http.StatusForbidden {
			t.Errorf("%s has the status %d for a super user", route.Pattern, status)
		}
	}
}

func isRead(r web.Route) bool { return strings.HasPrefix(r.Pattern, "GET ") }

// isGuarded reports whether a route is one to walk, and fails the test if its access rule is too weak.
func (g *guarded) isGuarded(r web.Route) bool {
	reading := []kernel.Operation{kernel.Describe, kernel.DescribeConfigs, kernel.Read}
	switch {
	case r.Public && !slices.Contains(publicRoutes, r.Pattern):
		g.t.Errorf("%s asks for no right: give it an access rule", r.Pattern)
	case r.Public || isRead(r):
	case strings.Contains(r.Pattern, "/plugins") && r.Need != api.Cluster(kernel.Alter):
		g.t.Errorf("%s changes plugins, so it must need Alter on the cluster", r.Pattern)
	case slices.Contains(reading, r.Need.Operation) && !r.Harmless:
		g.t.Errorf("%s changes something, yet needs only %s", r.Pattern, r.Need)
	case r.Filters && selfGuarded(g.world)[strings.Replace(r.Pattern, "/api/v1", "", 1)] == "":
		g.t.Errorf("%s has no case: add one to selfGuarded", r.Pattern)
	}
	return !r.Public
}

var wildcard = regexp.MustCompile(`\{[^}]*\}`)

// requestFor aims a route at the world's topic and group.
func (g *guarded) requestFor(route web.Route, w accesswalk.World) *http.Request {
	method, path, _ := strings.Cut(route.Pattern, " ")
	path = wildcard.ReplaceAllStringFunc(path, func(name string) string {
		if value, ok := map[string]string{"{$}": "", "{topic}": w.Topic(), "{partition}": "0", "{part}": "value", "{name}": "delete"}[name]; ok {
			return value
		}
		return "1"
	})
	body, kind := selfGuarded(w)[strings.Replace(route.Pattern, "/api/v1", "", 1)], "application/json"
	if !strings.HasPrefix(path, "/api/") && body != "" {
		body, kind = url.Values{"confirmed": {body}, "name": {w.Topic()}}.Encode(), "application/x-www-form-urlencoded"
	}
	r, err := http.NewRequestWithContext(g.ctx, method, admin.URL(g.Host())+path+"?id="+w.Group(), strings.NewReader(body))
	g.must(err)
	r.Header.Set("Content-Type", kind)
	return r
}

// byHTTP logs in, unless there is no user.
func (g *guarded) byHTTP(r *http.Request, user string) (status int, body string) {
	if user != "" {
		r.SetBasicAuth(user, user)
	}
	resp, err := http.DefaultTransport.RoundTrip(r)
	g.must(err)
	defer resp.Body.Close()
	if user == accesswalk.Root {
		return resp.StatusCode, "" // Some routes stream for good.
	}
	return resp.StatusCode, g.read(resp.Body)
}

func (g *guarded) byKafka(r *http.Request, conn *rawkafka.Conn) (status int, body string) {
	r.SetBasicAuth(accesswalk.Root, accesswalk.Root) // The connection's principal counts, whatever the message says.
	var message bytes.Buffer
	g.must(r.Write(&message))
	answer, err := conn.Do(g.ctx, &klammwire.Request{API: klammwire.AdminCall, Body: message.Bytes()})
	g.must(err)
	carried := answer.(*klammwire.Response)
	g.must(kerr.ErrorForCode(carried.ErrorCode))
	resp, err := http.ReadResponse(bufio.NewReader(bytes.NewReader(carried.Body)), r)
	g.must(err)
	defer resp.Body.Close()
	return resp.StatusCode, g.read(resp.Body)
}

func (g *guarded) read(body io.Reader) string {
	all, err := io.ReadAll(body)
	g.must(err)
	return string(all)
}
