// Package web is how a module adds routes to the admin API. There is one [Router] for a broker. It serves
// the HTTP listener and the commands that come in by a Kafka listener alike.
//
// A module that needs "admin" finds the router while it opens:
//
//	router, _ := kernel.Lookup[*web.Router](h)
//	router.Add(web.Route{Pattern: "GET /api/v1/topics/{topic}/size", Need: api.Topic(kernel.Describe), Of: "topic"}, web.JSON(s.size))
package web

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"net/http"
	"net/netip"
	"runtime/debug"
	"slices"
	"strings"
	"time"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// Listener is the [api.Caller.Listener] of a request that came in by HTTP.
const Listener = "ADMIN"

// The bounds of a route that states none.
const (
	defaultMaxBytes = 1 << 20
	defaultTimeout  = time.Minute
)

// A Route is what the router knows of a path, apart from its handler.
type Route struct {
	// Pattern is one of [http.ServeMux], with a method. A GET changes nothing.
	Pattern string

	// The access rule is one of Need, Filters and Public.
	//
	// Need is checked before the handler runs. Unless it is a right to the cluster, Of is the wildcard that names the resource.
	Need api.Need
	Of   string
	// Filters admits anyone who has authenticated. The handler shows and does only what that caller may.
	Filters bool
	// Public admits anyone.
	Public bool

	// Early serves the route before the broker is ready. Others answer 503 until then.
	Early bool
	// Harmless keeps a route that is no GET out of the audit log, since it changes nothing.
	Harmless bool
	// MaxBytes caps the body. Zero means 1 MiB.
	MaxBytes int
	// Timeout ends the request's context. Zero means a minute. Only the HTTP listener can stream an answer meanwhile.
	Timeout time.Duration
	// Fail writes an error, for a route whose errors aren't JSON.
	Fail func(w http.ResponseWriter, c *Call, status int, err error)
}

// A Handler writes an answer, or else returns an error, whose status is that of [Status].
type Handler func(w http.ResponseWriter, c *Call) error

// A Guard secures the HTTP listener.
type Guard struct {
	// Authenticate returns who sent a request. An error, made by [Errorf], refuses it, with the headers that were added to reply.
	// If it is nil, every caller is [kernel.Anonymous].
	Authenticate func(reply http.Header, r *http.Request) (principal string, err error)
	// TLS is nil for plain HTTP.
	TLS *tls.Config
}

// A Router holds a broker's routes. Change it only while modules open.
type Router struct {
	host   *kernel.Host
	table  *api.Table
	admit  func(api.Caller) error
	mux    *http.ServeMux
	routes map[string]Route
	guard  Guard
}

// NewRouter is for the admin module. admit may turn a caller away from all routes that aren't public.
func NewRouter(h *kernel.Host, table *api.Table, admit func(api.Caller) error) *Router {
	return &Router{host: h, table: table, admit: admit, mux: http.NewServeMux(), routes: map[string]Route{}}
}

// Add panics if the route is malformed or its pattern is taken: that is a mistake in the build, not in its input.
func (rt *Router) Add(route Route, handle Handler) {
	if fault := route.fault(); fault != "" {
		panic(fmt.Sprintf("web: the route %q %s", route.Pattern, fault))
	}
	route.MaxBytes, route.Timeout = cmp.Or(route.MaxBytes, defaultMaxBytes), cmp.Or(route.Timeout, defaultTimeout)
	rt.mux.HandleFunc(route.Pattern, func(w http.ResponseWriter, r *http.Request) { rt.serve(w, r, route, handle) })
	rt.routes[route.Pattern] = route
}

func (r Route) fault() string {
	needs := r.Need != api.Need{}
	switch {
	case !strings.Contains(r.Pattern, " /"):
		return "must start with a method"
	case needs == (r.Filters || r.Public) || r.Filters && r.Public:
		return "must state its access rule: one of Need, Filters and Public"
	case needs && r.Need.Resource != kernel.ClusterResource && !strings.Contains(r.Pattern, "{"+r.Of+"}") && !strings.Contains(r.Pattern, "{"+r.Of+"...}"):
		return "must say by Of which wildcard names the resource"
	}
	return ""
}

// Routes returns every route, in order of pattern.
func (rt *Router) Routes() []Route {
	routes := make([]Route, 0, len(rt.routes))
	for _, route := range rt.routes {
		routes = append(routes, route)
	}
	slices.SortFunc(routes, func(a, b Route) int { return cmp.Compare(a.Pattern, b.Pattern) })
	return routes
}

// Has reports whether a route has exactly this pattern.
func (rt *Router) Has(pattern string) bool {
	_, ok := rt.routes[pattern]
	return ok
}

// SetGuard fills the hook that otherwise leaves the listener plain and its callers anonymous.
func (rt *Router) SetGuard(g Guard) { rt.guard = g }

// Guard returns what SetGuard was given.
func (rt *Router) Guard() Guard { return rt.guard }

// knownCaller keys the api.Caller of a request that needs no authenticating.
type knownCaller struct{}

// ServeAs serves a request from a caller who has been authenticated already.
func (rt *Router) ServeAs(w http.ResponseWriter, r *http.Request, from api.Caller) {
	rt.ServeHTTP(w, r.WithContext(context.WithValue(r.Context(), knownCaller{}, from)))
}

func (rt *Router) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if _, pattern := rt.mux.Handler(r); pattern == "" {
		w = &unrouted{ResponseWriter: w, request: r}
	}
	rt.mux.ServeHTTP(w, r)
}

// unrouted turns the mux's own 404 and 405 into JSON.
type unrouted struct {
	http.ResponseWriter
	request *http.Request
}

func (u *unrouted) Write(text []byte) (int, error) { return len(text), nil }

func (u *unrouted) WriteHeader(status int) {
	WriteError(u.ResponseWriter, Errorf(status, "this broker has no route %s %s: check the path, and that its build has the module",
		u.request.Method, u.request.URL.EscapedPath()))
}

func (rt *Router) serve(w http.ResponseWriter, r *http.Request, route Route, handle Handler) {
	ctx, cancel := context.WithTimeout(r.Context(), route.Timeout)
	defer cancel()
	c := &Call{Request: r.WithContext(ctx), router: rt, route: route}
	err := rt.let(w, c)
	if err == nil {
		// A client that neither sends nor reads can't hold the handler for longer than its route allows.
		deadline, control := time.Now().Add(route.Timeout+time.Second), http.NewResponseController(w)
		_, _ = control.SetReadDeadline(deadline), control.SetWriteDeadline(deadline)
		c.Request.Body = http.MaxBytesReader(w, r.Body, int64(route.MaxBytes))
		err = rt.contained(handle, w, c)
		if r.Method != http.MethodGet && r.Method != http.MethodHead && !route.Harmless {
			c.audit(route.Need.Resource, r.PathValue(route.Of), strings.TrimSpace(r.URL.EscapedPath()+" "+c.note), err)
		}
	}
	switch {
	case err == nil:
	case route.Fail != nil:
		route.Fail(w, c, Status(err), err)
	default:
		WriteError(w, err)
	}
}

// contained turns a panic into an error, so that it costs one request and is logged as the bug that it is.
func (rt *Router) contained(handle Handler, w http.ResponseWriter, c *Call) (err error) {
	defer func() {
		if value := recover(); value != nil {
			rt.host.Logger().Error("a request caused a panic; this is a bug in the broker",
				"route", c.route.Pattern, "panic", value, "stack", string(debug.Stack()))
			err = Errorf(http.StatusInternalServerError, "the broker failed on this request; its log says more")
		}
	}()
	return handle(w, c)
}

// let fills in the caller, and says why the handler may not run.
func (rt *Router) let(w http.ResponseWriter, c *Call) error {
	r, route := c.Request, c.route
	from, known := r.Context().Value(knownCaller{}).(api.Caller)
	if c.Caller = from; !known {
		address, _ := netip.ParseAddrPort(r.RemoteAddr)
		c.Caller = api.Caller{Principal: kernel.Anonymous, Host: address.Addr().Unmap().WithZone("").String(), Listener: Listener}
	}
	if !route.Early && !rt.ready() {
		return Errorf(http.StatusServiceUnavailable, "the broker is starting: try again in a moment")
	}
	if !route.Public {
		if err := rt.identify(w, c, known); err != nil {
			return err
		}
	}
	if route.Need != (api.Need{}) {
		if err := c.Authorize(route.Need, r.PathValue(route.Of)); err != nil {
			return err
		}
	}
	if r.ContentLength > int64(route.MaxBytes) {
		return &http.MaxBytesError{Limit: int64(route.MaxBytes)}
	}
	return nil
}

func (rt *Router) identify(w http.ResponseWriter, c *Call, known bool) error {
	if !known && rt.guard.Authenticate != nil {
		principal, err := rt.guard.Authenticate(w.Header(), c.Request)
		if err != nil {
			return err
		}
		c.Principal = principal
	}
	err := rt.admit(c.Caller)
	if err != nil {
		c.audit("", "", "", err)
	}
	return err
}

func (rt *Router) ready() bool {
	select {
	case <-rt.host.Ready():
		return true
	default:
		return false
	}
}
