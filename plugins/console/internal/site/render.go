package site

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"html/template"
	"net/http"
	"time"

	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/kafka/api"
)

//go:embed templates assets/console.css assets/console.js assets/icon.svg
var files embed.FS

// policy lets a page load the console's own assets and nothing else. Inline scripts and styles do not run.
const policy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

// noticeField names what a form has just done. A link can choose among notices, but can't word one.
const noticeField = "done"

var notices = map[string]string{
	"topic-created": "The topic was created.",
	"topic-deleted": "The topic was deleted.",
	"produced":      "The record was written.",
	"group-deleted": "The group was deleted.",
	"reset":         "The offsets were reset.",
	"saved":         "The change was saved.",
	"restored":      "The config was restored.",
}

func parseTemplates() *template.Template {
	return template.Must(template.New("").Funcs(template.FuncMap{
		"bytes": formatBytes, "count": formatCount, "rate": formatRate, "span": formatSpan, "when": formatWhen, "percent": percent,
		"numbered": human.Numbered[int32], "offsets": human.Offsets, "plural": plural, "meaning": meaning, "pretty": pretty, "summary": summary,
		"tone": toneOf, "share": share, "link": link, "groupLink": groupLink, "configLink": configLink,
		"internal": metadata.IsInternal,
		"deref":    func(text *string) string { return *cmp.Or(text, new("")) },
		// only returns the text if the condition holds.
		"only": func(condition any, text string) string {
			if holds, _ := template.IsTrue(condition); holds {
				return text
			}
			return ""
		},
		"list": func(items ...any) []any { return items },
		"json": func(v any) (string, error) { text, err := json.Marshal(v); return string(text), err },
	}).ParseFS(files, "templates/*.html"))
}

// A frame is what a template is given.
type frame struct {
	Data any
	// Body is the page's own part, once that is drawn.
	Body                   template.HTML
	Title, Section         string
	Notice, Refusal        string
	Broker                 int32
	HasCleanup, HasPlugins bool
	Now                    time.Time

	call *web.Call
}

// User is empty for a caller who has not authenticated.
func (f frame) User() string {
	if f.call.Principal == kernel.Anonymous {
		return ""
	}
	return f.call.Principal
}

// Field returns a value of the query or the posted form.
func (f frame) Field(name string) string { return f.call.Request.FormValue(name) }

// With returns the page's link with some values of its query replaced.
func (f frame) With(pairs ...string) string { return amend(*f.call.Request.URL, pairs...) }

// Topic returns the one that the path names.
func (f frame) Topic() string { return f.call.Request.PathValue("topic") }

// Window returns how far back the page's charts look.
func (f frame) Window() string { return cmp.Or(f.Field("window"), defaultWindow) }

// May reports whether the caller has a right. Pages offer only what will not be refused.
func (f frame) May(operation, resource, name string) bool {
	return f.call.Allows(api.Need{Operation: kernel.Operation(operation), Resource: kernel.ResourceType(resource)}, name)
}

// Ago says how far a time in Unix milliseconds is from now.
func (f frame) Ago(millis int64) string { return human.Relative(millis, f.Now.UnixMilli()) }

func (s *site) frame(c *web.Call, l look, data any) frame {
	f := frame{
		Data: data, Title: l.title, Section: l.section, Notice: notices[c.Request.URL.Query().Get(noticeField)],
		Broker: int32(s.host.ID()), Now: s.host.Now(), call: c,
		HasCleanup: s.router.Has(explainRoute), HasPlugins: s.router.Has(pluginsRoute),
	}
	if name := cmp.Or(f.Topic(), c.Request.PathValue("broker"), c.Request.PathValue("plugin"), c.Request.URL.Query().Get("id")); name != "" {
		f.Title = fmt.Sprintf("%.100s · %s", name, f.Title)
	}
	return f
}

// render writes a whole page, or nothing.
func (s *site) render(w http.ResponseWriter, c *web.Call, l look, data any, refusal error) error {
	f, status := s.frame(c, l, data), web.Status(refusal)
	if refusal != nil && l.template != "error" {
		f.Refusal = *api.Message(refusal)
	}
	var body, whole bytes.Buffer
	if err := s.templates().ExecuteTemplate(&body, l.template, f); err != nil {
		return err
	}
	f.Body = template.HTML(body.String()) // A template has escaped it.
	if err := s.templates().ExecuteTemplate(&whole, "layout", f); err != nil {
		return err
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Referrer-Policy", "same-origin")
	w.WriteHeader(status)
	_, _ = whole.WriteTo(w) // A browser that has gone can't be told so.
	return nil
}

// fail draws an error as a page.
func (s *site) fail(w http.ResponseWriter, c *web.Call, status int, err error) {
	if _, shown := errors.AsType[shownError](err); shown {
		return
	}
	data := struct{ Heading, Message string }{"That did not work", *api.Message(err)}
	switch status {
	case http.StatusUnauthorized:
		data.Heading = "Please sign in"
	case http.StatusForbidden:
		data.Heading = "You lack a right"
	case http.StatusNotFound:
		data.Heading = "Not found"
	case http.StatusServiceUnavailable:
		data.Heading = "The cluster can't answer now"
	}
	if s.render(w, c, look{template: "error", title: data.Heading}, data, err) != nil {
		web.WriteError(w, err)
	}
}

func serveAsset(w http.ResponseWriter, c *web.Call) error {
	name := c.Request.PathValue("file")
	content, err := files.ReadFile("assets/" + name)
	if err != nil {
		return web.Errorf(http.StatusNotFound, "the console has no such asset")
	}
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("ETag", fmt.Sprintf(`"%.12x"`, sha256.Sum256(content)))
	http.ServeContent(w, c.Request, name, time.Time{}, bytes.NewReader(content))
	return nil
}
