// Package site has the console's routes. A page and its twin under /api/v1 share the function that loads their data.
//
// That function asks Kafka's handlers, as the caller. Whatever it takes from the host or the sampler,
// it takes only for what those handlers have shown, or after it has checked the right itself.
package site

import (
	"encoding/json"
	"html/template"
	"net/http"
	"sync"

	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/console/internal/client"
	"github.com/klamm/klamm/plugins/console/internal/sample"
	"github.com/klamm/klamm/plugins/internal/lag"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	apiPrefix = "/api/v1"
	// maxFormBytes has room for the moves of a reset of 10,000 partitions.
	maxFormBytes = 8 << 20
)

type site struct {
	host    *kernel.Host
	router  *web.Router
	link    api.Link
	samples *sample.Sampler
	meter   *lag.Meter
	// templates are parsed for the first visitor, so they cost a start nothing.
	templates func() *template.Template
	scans     *limit.Slots
	tails     chan struct{}
}

// Register adds the routes. Call it while the module opens.
func Register(h *kernel.Host, samples *sample.Sampler) {
	s := &site{
		host: h, samples: samples, meter: lag.Open(h), templates: sync.OnceValue(parseTemplates),
		scans: limit.NewSlots(maxScans), tails: make(chan struct{}, maxTails),
	}
	s.router, _ = kernel.Lookup[*web.Router](h)
	s.link, _ = kernel.Lookup[api.Link](h)
	s.router.Add(web.Route{Pattern: "GET /assets/{file}", Public: true, Early: true}, serveAsset)
	s.addCluster()
	s.addTopics()
	s.addMessages()
	s.addSegments()
	s.addGroups()
	s.addConfig()
	s.addHistory()
	s.addPlugins()
}

// A place is a path with its access rule. Without a need, its handler shows only what the caller may see.
type place struct {
	path string
	need api.Need
}

func (p place) route(method, prefix string) web.Route {
	route := web.Route{Pattern: method + " " + prefix + p.path, Need: p.need, Filters: p.need == api.Need{}}
	if p.need.Resource == kernel.TopicResource {
		route.Of = "topic"
	}
	if method != http.MethodGet {
		route.MaxBytes = maxFormBytes
	}
	return route
}

// A page is a template with the function that loads its data.
type page[T any] struct {
	look
	load func(*request) (T, error)
}

// A look says how a page is drawn: by which template, under which title, and in which section of the menu.
type look struct{ template, title, section string }

// add gives a handler a client that acts as the caller.
func (s *site) add(route web.Route, handle func(http.ResponseWriter, *request) error) {
	s.router.Add(route, func(w http.ResponseWriter, c *web.Call) error {
		kafka, err := client.New(s.link, c.Caller)
		if err != nil {
			return err
		}
		defer kafka.Close()
		return handle(w, &request{Call: c, site: s, kafka: kafka, form: form{values: c.Request.URL.Query()}})
	})
}

func (s *site) addHTML(route web.Route, handle func(http.ResponseWriter, *request) error) {
	route.Fail = s.fail
	s.add(route, func(w http.ResponseWriter, r *request) error {
		if err := r.readForm(); err != nil {
			return err
		}
		return handle(w, r)
	})
}

// addPage serves a page, and its data as JSON.
func addPage[T any](s *site, at place, p page[T]) {
	addHTMLPage(s, at, p)
	addJSON(s, at.route(http.MethodGet, apiPrefix), p.load)
}

// addHTMLPage serves a form, or a page whose JSON another module serves.
func addHTMLPage[T any](s *site, at place, p page[T]) {
	s.addHTML(at.route(http.MethodGet, ""), func(w http.ResponseWriter, r *request) error { return p.show(w, r, nil) })
}

func addJSON[T any](s *site, route web.Route, answer func(*request) (T, error)) {
	s.add(route, func(w http.ResponseWriter, r *request) error {
		result, err := answer(r)
		if err != nil {
			return err
		}
		return web.WriteJSON(w, http.StatusOK, result)
	})
}

// show draws the page. A refusal, if there is one, stands above it and gives it its status.
func (p page[T]) show(w http.ResponseWriter, r *request, refusal error) error {
	data, err := p.load(r)
	if err != nil {
		return err
	}
	return r.site.render(w, r.Call, p.look, data, refusal)
}

// An action is a POST that takes a form at its path, and JSON under /api/v1.
type action[In, Out any] struct {
	// parse reads the form.
	parse func(*request) (In, error)
	do    func(*request, In) (Out, error)
	// harmless says that it changes nothing.
	harmless bool
	// then answers a form that was accepted, and again one that was refused.
	then  func(http.ResponseWriter, *request, Out) error
	again func(http.ResponseWriter, *request, error) error
}

func addAction[In, Out any](s *site, at place, a action[In, Out]) {
	html, data := at.route(http.MethodPost, ""), at.route(http.MethodPost, apiPrefix)
	html.Harmless, data.Harmless = a.harmless, a.harmless
	addJSON(s, data, func(r *request) (out Out, err error) {
		var in In
		if err := r.Decode(&in); err != nil {
			return out, err
		}
		return a.do(r, in)
	})
	s.addHTML(html, func(w http.ResponseWriter, r *request) error {
		var out Out
		in, err := a.parse(r)
		if err == nil {
			out, err = a.do(r, in)
		}
		switch r.form.err = nil; {
		case err == nil:
			return a.then(w, r, out)
		case a.again != nil && a.again(w, r, err) == nil:
			return shownError{err}
		}
		return err
	})
}

// A shownError is one that the caller has been shown. It is still returned, for the audit log.
type shownError struct{ error }

func (e shownError) Unwrap() error { return e.error }

// confirmed reads the field in which a preview's form carries the JSON of exactly what was previewed.
func confirmed[In any](r *request) (in In, err error) {
	if json.Unmarshal([]byte(r.form.text("confirmed")), &in) != nil {
		return in, client.Invalid("The form does not say what was previewed. Go back and preview it again.")
	}
	return in, nil
}

// redirect ends a form with a GET, so that reloading repeats nothing.
func redirect(w http.ResponseWriter, r *request, to string) error {
	http.Redirect(w, r.Request, to, http.StatusSeeOther)
	return nil
}
