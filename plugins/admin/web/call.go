package web

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"io"
	"net/http"

	"github.com/klamm/klamm/internal/httpcall"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// A Call is a request and who sent it.
type Call struct {
	api.Caller
	Request *http.Request

	router *Router
	route  Route
	note   string
}

// Context ends when the client hangs up, the route's timeout passes or the broker stops.
func (c *Call) Context() context.Context { return c.Request.Context() }

// Allows reports whether the caller has the right to the named resource. It is for filtering a list.
func (c *Call) Allows(n api.Need, name string) bool {
	return c.router.host.Allows(kernel.Access{Principal: c.Principal, Host: c.Host, Operation: n.Operation, Resource: n.Resource, Name: name})
}

// Authorize is Allows with an error, whose status is 403, and a line in the audit log.
func (c *Call) Authorize(n api.Need, name string) error {
	if c.Allows(n, name) {
		return nil
	}
	err := Errorf(http.StatusForbidden, "%s lacks the right %s", c.Principal, n)
	c.audit(n.Resource, name, "needs "+string(n.Operation), err)
	return err
}

// Note adds to what the audit log says of a change.
func (c *Call) Note(detail string) { c.note = detail }

func (c *Call) audit(resource kernel.ResourceType, name, detail string, err error) {
	c.router.table.Audit(api.Event{Caller: c.Caller, Action: c.route.Pattern, Resource: resource, Name: name, Detail: detail, Err: err})
}

// Decode reads a JSON body into v. An empty body leaves v as it is, and a field that v lacks is an error.
func (c *Call) Decode(v any) error {
	body := json.NewDecoder(c.Request.Body)
	body.DisallowUnknownFields()
	err := body.Decode(v)
	if err == nil {
		_, err = body.Token()
		err = cmp.Or(err, errors.New("more follows the first value"))
	}
	if _, tooLarge := errors.AsType[*http.MaxBytesError](err); tooLarge {
		return err
	}
	if !errors.Is(err, io.EOF) {
		return Errorf(http.StatusBadRequest, "the body is not the JSON that this route takes: %w", err)
	}
	return nil
}

// Do calls another route as the same caller. in is nil, a []byte that is sent as it is, or a value that is
// sent as JSON. The answer is decoded into out, unless that is nil. An error keeps its text and its [Status].
func (c *Call) Do(method, path string, in, out any) error {
	r, err := httpcall.NewRequest(c.Context(), method, path, in)
	if err != nil {
		return err
	}
	reply := httpcall.NewRecorder()
	c.router.ServeAs(reply, r, c.Caller)
	return httpcall.Decode(reply.Response(), out) //nolint:bodyclose // Decode closes it.
}

// JSON makes a handler of a function whose result is the answer.
func JSON[T any](answer func(c *Call) (T, error)) Handler {
	return func(w http.ResponseWriter, c *Call) error {
		result, err := answer(c)
		if err != nil {
			return err
		}
		return WriteJSON(w, http.StatusOK, result)
	}
}

// WriteJSON writes a whole answer. It fails only if v can't be encoded, and has then written nothing.
func WriteJSON(w http.ResponseWriter, status int, v any) error {
	body, err := json.Marshal(v)
	if err != nil {
		return err
	}
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
	_, _ = w.Write(append(body, '\n')) // A client that has gone can't be told so.
	return nil
}
