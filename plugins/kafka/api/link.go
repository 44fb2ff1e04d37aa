package api

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"sync"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/kernel/metadata"
)

// MaxCallBytes bounds the body of a named call, and of its answer.
const MaxCallBytes = 16 << 20

// ErrNotServed is the answer of a broker that doesn't know a named call: it is Apache Kafka, or its build lacks the module.
var ErrNotServed = errors.New("it is not Klamm, or its build lacks the module")

// A Link reaches the live brokers, this one included, by the listener between brokers. A module that needs "kafka" finds it:
//
//	link, _ := kernel.Lookup[api.Link](h)
//
// A broker's requests to itself touch no socket and need no rights. Those to others carry its own principal.
// Each ends with its context, or after controller.socket.timeout.ms if that has no deadline. None is sent twice.
// Only the kafka module implements Link, and it may gain methods.
type Link interface {
	sealed.Interface
	// Brokers returns the ids of the live brokers, in order.
	Brokers() []metadata.BrokerID
	// Send sends a request that has an answer, at the version set in it.
	Send(ctx context.Context, to metadata.BrokerID, req kmsg.Request) (kmsg.Response, error)

	// Serve answers a named call, which needs ClusterAction. Call it while the module opens. The handler runs
	// once the broker is ready, and may wait. Most modules use a [Question] instead.
	Serve(name string, handle func(ctx context.Context, body []byte) ([]byte, error))
	// Ask makes a named call. The handler's error keeps its text, and whatever [Code] makes of it.
	Ask(ctx context.Context, to metadata.BrokerID, name string, body []byte) ([]byte, error)

	// DialAs opens a connection whose requests have the principal and host of a caller that this broker has
	// authenticated. It needs no TLS or SASL of its user.
	DialAs(ctx context.Context, to metadata.BrokerID, as Caller) (net.Conn, error)
	// Dialer returns DialAs in the form that kgo.SeedBrokers and kgo.Dialer take.
	Dialer(as Caller) (seed string, dial func(ctx context.Context, network, address string) (net.Conn, error))
}

// Itself returns the caller that a broker is to itself, which has every right. No request from a socket has it.
func Itself(id metadata.BrokerID, listener string) Caller {
	return Caller{Principal: fmt.Sprint("Broker:", id), Host: "127.0.0.1", Listener: listener, itself: true}
}

// A Question is a named call whose two bodies are JSON. Its name starts with its module's:
//
//	const status = api.Question[statusRequest, statusReply]("loader.status")
type Question[Request, Reply any] string

// Serve answers the question on this broker, as [Link.Serve] does.
func (q Question[Request, Reply]) Serve(link Link, handle func(context.Context, Request) (Reply, error)) {
	link.Serve(string(q), func(ctx context.Context, body []byte) ([]byte, error) {
		var req Request
		if err := json.Unmarshal(body, &req); err != nil {
			return nil, fmt.Errorf("decode the question %s: %w", q, err)
		}
		reply, err := handle(ctx, req)
		if err != nil {
			return nil, err
		}
		return json.Marshal(reply)
	})
}

// Ask puts the question to one broker.
func (q Question[Request, Reply]) Ask(ctx context.Context, link Link, to metadata.BrokerID, req Request) (reply Reply, err error) {
	body, err := json.Marshal(req)
	if err != nil {
		return reply, err
	}
	if body, err = link.Ask(ctx, to, string(q), body); err != nil {
		return reply, err
	}
	if err := json.Unmarshal(body, &reply); err != nil {
		return reply, fmt.Errorf("decode broker %d's answer to %s: %w", to, q, err)
	}
	return reply, nil
}

// An Answer is one broker's reply, or why there is none.
type Answer[Reply any] struct {
	Broker metadata.BrokerID
	Reply  Reply
	Err    error
}

// AskAll puts the question to all live brokers at once, and returns their answers in order of id.
func (q Question[Request, Reply]) AskAll(ctx context.Context, link Link, req Request) []Answer[Reply] {
	brokers := link.Brokers()
	answers := make([]Answer[Reply], len(brokers))
	var asking sync.WaitGroup
	for i, id := range brokers {
		asking.Go(func() {
			reply, err := q.Ask(ctx, link, id, req)
			answers[i] = Answer[Reply]{id, reply, err}
		})
	}
	asking.Wait()
	return answers
}
