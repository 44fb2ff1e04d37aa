package api

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
)

// An Event is a change or a refusal, for the audit log. Its text may be a stranger's, but never holds a secret.
type Event struct {
	// Caller's Principal is whoever a failed login claimed to be, if that is known.
	Caller
	// Action is the name of an API, a route of the admin API, or "Authenticate".
	Action string
	// Resource and Name say what was acted on, if anything was.
	Resource kernel.ResourceType
	Name     string
	Detail   string
	// Err is nil for a change that was made.
	Err error
}

// An Auditor keeps the audit log. Its methods are called concurrently, on the path of requests, and must not wait.
type Auditor interface {
	Record(e Event)
	// Watches reports whether Served is to be told of an API's requests. Those of a [RawHandler] it never is.
	Watches(key kmsg.Key) bool
	// Served is given a request and its complete response, before that is sent.
	Served(from Caller, req kmsg.Request, resp kmsg.Response)
}

// SetAuditor fills the hook that otherwise records nothing.
func (t *Table) SetAuditor(a Auditor) { t.auditor = a }

// Audit records an event. A handler rarely needs to: [Call.Authorize] records refusals, and the auditor reads the
// changes off the responses.
func (t *Table) Audit(e Event) {
	if t.auditor != nil {
		t.auditor.Record(e)
	}
}

// audited returns a completion that also shows the auditor how the request ended.
func (t *Table) audited(c *Call, req kmsg.Request, resp kmsg.Response, complete Completion) Completion {
	if t.auditor == nil || !t.auditor.Watches(c.entry.Key) {
		return complete
	}
	return func(ctx context.Context) {
		if complete != nil {
			complete(ctx)
		}
		t.auditor.Served(c.Caller, req, resp)
	}
}
