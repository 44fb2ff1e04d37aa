package api

import (
	"bytes"
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/internal/footprint"
)

// A Handler answers a request by filling in resp, which has kmsg's defaults and the request's version.
// Build rows with kmsg's New functions: the zero value of a field is often not its default.
// The handler may keep any part of req.
//
// It runs on the connection's reader and holds one of num.io.threads, so it must not wait for another
// broker, a client, a sync or a timer. It leaves that to the [Completion] that it returns, or returns nil
// if resp is complete. A panic in either closes the one connection.
type Handler[Request, Response any] func(c *Call, req Request, resp Response) Completion

// A Completion waits for what a reply needs, and fills in the rest of it.
//
// It is called exactly once, after the completions of the connection's earlier requests, so replies
// leave in order. It must return soon after ctx ends, which it does when the client hangs up or the broker
// stops, and may have done already. The reply is still sent if it can be.
type Completion func(ctx context.Context)

// A RawHandler is a [Handler] that decodes for itself. body is valid only until it returns.
// A nil response sends no reply, and an error closes the connection.
type RawHandler func(c *Call, body []byte) (kmsg.Response, Completion, error)

// Serve adds the API that the handler's types belong to. It panics as [Table.Add] does.
func Serve[T any, Request interface {
	*T
	kmsg.Request
}, Response kmsg.Response](t *Table, spec Spec, handle Handler[Request, Response]) {
	sample := Request(new(T))
	if _, ok := sample.ResponseKind().(Response); !ok {
		panic(fmt.Sprintf("api: a %T is not answered by a %T", sample, *new(Response)))
	}
	t.Add(Entry{Key: kmsg.Key(sample.Key()), Spec: spec, Handler: func(c *Call, body []byte) (kmsg.Response, Completion, error) {
		req := Request(new(T))
		req.SetVersion(c.Version)
		// kmsg's byte fields point into what they were read from.
		if err := req.ReadFrom(bytes.Clone(body)); err != nil {
			return nil, nil, fmt.Errorf("decode the request: %w", err)
		}
		resp, _ := req.ResponseKind().(Response)
		if completion := t.audited(c, req, resp, handle(c, req, resp)); completion != nil {
			return footprint.Measure(req, len(body), resp), completion, nil
		}
		return resp, nil, nil
	}})
}
