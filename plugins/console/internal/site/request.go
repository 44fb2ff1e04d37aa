package site

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/klamm/klamm/plugins/admin/web"
	"github.com/klamm/klamm/plugins/console/internal/client"
)

// A request is a call with what its handler needs.
type request struct {
	*web.Call
	site  *site
	kafka *client.Client
	form  form
}

// readForm adds a POST's fields to those of the query.
func (r *request) readForm() error {
	if err := r.Request.ParseForm(); err != nil {
		return web.Errorf(http.StatusBadRequest, "the form can't be read: %w", err)
	}
	r.form.values = r.Request.Form
	return nil
}

// topic returns the one that the path names.
func (r *request) topic() (client.Topic, error) {
	return r.kafka.Topic(r.Context(), r.Request.PathValue("topic"))
}

// A form reads named values. A value that is empty or absent gives the fallback, and the first that is wrong sets err.
type form struct {
	values url.Values
	err    error
}

func (f *form) text(name string) string { return f.values.Get(name) }

// lines undoes what a browser does to the line ends of a text area.
func (f *form) lines(name string) string { return strings.ReplaceAll(f.text(name), "\r\n", "\n") }

func (f *form) refuse(format string, args ...any) {
	f.err = cmp.Or(f.err, client.Invalid(format, args...))
}

func (f *form) flag(name string) bool {
	set, err := strconv.ParseBool(cmp.Or(f.text(name), "false"))
	if err != nil {
		f.refuse("%s must be true or false.", name)
	}
	return set
}

func (f *form) number(name string, fallback, least, most int64) int64 {
	text := strings.TrimSpace(f.text(name))
	if text == "" {
		return fallback
	}
	n, err := strconv.ParseInt(text, 10, 64)
	if err != nil || n < least || n > most {
		f.refuse("%s must be a whole number from %d to %d, and not %.40q.", name, least, most, text)
		return fallback
	}
	return n
}

// time reads Unix milliseconds, RFC 3339, or a date and time without a zone, which is UTC.
func (f *form) time(name string) (millis int64) {
	text := strings.TrimSpace(f.text(name))
	if millis, err := strconv.ParseInt(text, 10, 64); err == nil {
		return millis
	}
	for _, layout := range []string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04", time.DateOnly} {
		if t, err := time.Parse(layout, strings.Replace(text, " ", "T", 1)); err == nil {
			return t.UnixMilli()
		}
	}
	f.refuse("%s must be a time such as 2026-03-01T09:30:00Z, or Unix milliseconds.", name)
	return 0
}

// pairs reads one key=value a line.
func (f *form) pairs(name string) (pairs []client.Header) {
	for line := range strings.Lines(f.lines(name)) {
		if key, value, ok := strings.Cut(line, "="); ok {
			pairs = append(pairs, client.Header{Key: strings.TrimSpace(key), Value: strings.TrimSpace(value)})
		} else if line = strings.TrimSpace(line); line != "" {
			f.refuse("Each line of %s must be key=value, and %.60q is not.", name, line)
		}
	}
	return pairs
}

func (f *form) settings(name string) map[string]string {
	settings := map[string]string{}
	for _, pair := range f.pairs(name) {
		settings[pair.Key] = pair.Value
	}
	return settings
}

// defaultWindow is how far back charts look.
const defaultWindow = "15m"

func (f *form) window() time.Duration {
	length, err := time.ParseDuration(cmp.Or(f.text("window"), defaultWindow))
	if err != nil || length <= 0 {
		f.refuse("window must be a length of time such as 15m or 24h.")
	}
	return length
}

// link returns a path with a query, given as names and values in turn. Empty values are left out.
func link(path string, pairs ...string) string { return amend(url.URL{Path: path}, pairs...) }

// amend returns u with some values of its query replaced, and without the notice of a change.
func amend(u url.URL, pairs ...string) string {
	query := u.Query()
	query.Del(noticeField)
	for i := 0; i+1 < len(pairs); i += 2 {
		if query.Del(pairs[i]); pairs[i+1] != "" {
			query.Set(pairs[i], pairs[i+1])
		}
	}
	return (&url.URL{Path: u.Path, RawQuery: query.Encode()}).String()
}

// together runs tasks at once, so that a broker that does not answer delays a page once only.
func together(tasks ...func()) {
	var running sync.WaitGroup
	for _, task := range tasks {
		running.Go(task)
	}
	running.Wait()
}
