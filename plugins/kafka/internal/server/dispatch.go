package server

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/footprint"
	"github.com/klamm/klamm/plugins/kafka/internal/wire"
)

var errPanic = errors.New("the broker failed on its request")

// A route is what requests of one API, version and client id share. A connection mostly repeats its last one.
type route struct {
	entry    *api.Entry
	version  int16
	flexible bool
	metered  bool
	call     *api.Call
}

// serveRequest takes one request from the socket to the outbox. An error ends the connection.
func (c *conn) serveRequest() error {
	prefix, size, err := c.readPrefix()
	if err != nil {
		return err
	}
	if c.login != nil {
		if err := c.login.Admit(prefix.Key, size); err != nil {
			return err
		}
	}
	entry, err := c.server.entryFor(prefix, size)
	if err != nil {
		return err
	}
	if err := c.checkDecodable(entry, prefix.Version, size); err != nil {
		return err
	}
	// The body stays in the socket during these waits, so it takes no memory and TCP slows the client.
	if err := c.awaitTurn(entry); err != nil {
		return err
	}
	frame, err := c.read(wire.SizeBytes + size)
	if err != nil {
		return err
	}
	c.markActive()
	if c.login != nil && isSASL(entry.Key) {
		return c.serveSASL(entry, prefix, frame)
	}
	if entry.Key != kmsg.ApiVersions && !c.seat.known.Load() {
		c.seat.known.Store(true)
	}
	r, err := c.handle(entry, prefix, frame)
	c.in.drop(len(frame))
	if err != nil {
		return fmt.Errorf("%s v%d: %w", entry.Name(), prefix.Version, err)
	}
	switch {
	case r.encoded:
		c.out.flushIfFull()
	case r.response != nil || r.completion != nil:
		exclusive, ok := r.response.(wire.Exclusive)
		c.out.send(r, entry.Overlap && (!ok || !exclusive.Exclusive()))
	default:
		c.count(r)
	}
	return context.Cause(c.reading)
}

// read returns the next n bytes without consuming them.
func (c *conn) read(n int) ([]byte, error) {
	if len(c.in.bytes()) < n {
		// Replies collect for as long as the next request is already here.
		c.out.flushFromReader()
		if err := c.in.fill(n); err != nil {
			return nil, err
		}
	}
	return c.in.bytes()[:n], nil
}

func (c *conn) readPrefix() (p wire.Prefix, size int, err error) {
	head, err := c.read(wire.SizeBytes)
	if err != nil {
		return p, 0, err
	}
	size = wire.FrameSize(head)
	if size < wire.PrefixBytes-wire.SizeBytes || size > c.server.maxRequestBytes {
		return p, 0, fmt.Errorf("it announced a request of %d bytes, and socket.request.max.bytes is %d%s",
			size, c.server.maxRequestBytes, guessProtocol(head))
	}
	if head, err = c.read(wire.PrefixBytes); err != nil {
		return p, 0, err
	}
	return wire.ParsePrefix(head), size, nil
}

func guessProtocol(head []byte) string {
	switch {
	case head[0] == 0x16 && head[1] == 0x03:
		return "; it seems to speak TLS, but the listener does not"
	case slices.Contains([]string{"GET ", "POST", "HEAD", "PUT "}, string(head)):
		return "; it seems to speak HTTP, but the listener speaks Kafka's protocol"
	}
	return ""
}

func (s *Server) entryFor(p wire.Prefix, size int) (*api.Entry, error) {
	switch e := s.table.Entry(p.Key); {
	case e == nil:
		return nil, fmt.Errorf("this build doesn't serve API key %d (%s)", p.Key, p.Key.Name())
	case !serves(e, p.Version) && e.Key != kmsg.ApiVersions:
		return nil, fmt.Errorf("it sent %s v%d, and this build serves v%d to v%d", e.Name(), p.Version, e.Min, e.Max)
	case size > e.MaxBytes:
		return nil, fmt.Errorf("it announced %d bytes of %s, which is capped at %d", size, e.Name(), e.MaxBytes)
	default:
		return e, nil
	}
}

func serves(e *api.Entry, version int16) bool { return e.Min <= version && version <= e.Max }

// awaitTurn waits for the broker to be ready, for the connection's earlier requests, and for its quota.
func (c *conn) awaitTurn(e *api.Entry) error {
	if !e.Early && !isClosed(c.server.ready) {
		c.out.flushFromReader()
		if err := c.await(c.awaitReady); err != nil {
			return err
		}
	}
	if !c.out.admits(e.Overlap) {
		admitted := func() bool { return c.out.admits(e.Overlap) }
		if err := c.await(func() error { return c.out.sent.Until(c.reading, admitted) }); err != nil {
			return err
		}
	}
	if until := c.mutedUntil.Load(); until > 0 {
		c.out.flushFromReader()
		c.in.shrink()
		c.beginWait()
		defer c.endWait()
		// A hang-up doesn't end this wait, or a producer that wants no replies could outrun its quota.
		wake.Sleep(c.reading, time.Duration(until)-c.age())
		c.mutedUntil.CompareAndSwap(until, 0)
		return context.Cause(c.reading)
	}
	return nil
}

func (c *conn) awaitReady() error {
	c.beginWait()
	defer c.endWait()
	select {
	case <-c.server.ready:
		return nil
	case <-c.waits.Done():
		return context.Cause(c.waits)
	case <-c.reading.Done():
		return context.Cause(c.reading)
	}
}

func isClosed(ch <-chan struct{}) bool {
	select {
	case <-ch:
		return true
	default:
		return false
	}
}

// newReply begins the answer to a request whose frame has just been read.
func (c *conn) newReply(p wire.Prefix, frameBytes int) reply {
	return reply{key: p.Key, arrived: time.Duration(c.activeAt.Load()), correlationID: p.CorrelationID, footprint: frameBytes}
}

func (c *conn) count(r reply) { c.server.Requests.Served(r.key, c.age()-r.arrived, r.throttle) }

func (c *conn) handle(e *api.Entry, p wire.Prefix, frame []byte) (r reply, err error) {
	r = c.newReply(p, len(frame))
	if !serves(e, p.Version) {
		r.response = unsupportedVersion(e)
		return r, nil
	}
	body, err := c.follow(e, p.Version, frame)
	if err != nil {
		return r, err
	}
	turn, err := c.takeTurn(e, len(frame))
	if err != nil {
		return r, err
	}
	defer c.endTurn(turn)
	defer c.contain(&err)

	r.call, r.quotas = c.route.call, c.server.table.Quotas()
	r.response, r.completion, err = e.Handler(r.call, body)
	if measured, ok := r.response.(*footprint.Measured); ok {
		r.response, r.footprint = measured.Response, measured.Bytes
	}
	if assumed, ok := r.response.(*wire.Assumed); ok {
		c.caller, c.route.call = assumed.Caller, nil
	}

	usage, metered := api.Usage{}, c.route.metered
	tuned, isTuned := r.response.(wire.Tuned)
	if isTuned {
		usage, metered = tuned.Usage()
		r.footprint = tuned.Footprint()
	}
	if !metered {
		r.quotas = nil
	}
	if r.quotas != nil {
		usage.Busy = c.age() - turn.began
		c.charge(&r, usage)
	}
	// A response can be far larger than its request, and only its encoded form is counted. So the turn lasts until then.
	if err == nil && !isTuned && r.response != nil && r.completion == nil && c.out.hasNone() {
		c.out.encode(r)
		r.response, r.encoded = nil, true
	}
	return r, err
}

// follow reads the frame's header into c.route, and returns its body.
func (c *conn) follow(e *api.Entry, version int16, frame []byte) ([]byte, error) {
	if c.route.entry != e || c.route.version != version {
		request := e.NewRequest()
		request.SetVersion(version)
		c.route = route{entry: e, version: version, flexible: request.IsFlexible(), metered: !betweenBrokers(e, version) && !e.Early}
	}
	clientID, body, err := wire.SplitHeader(frame, c.route.flexible)
	if string(clientID) != c.caller.ClientID {
		c.caller.ClientID, c.route.call = string(clientID), nil
	}
	if c.route.call == nil {
		c.route.call = c.server.table.NewCall(e, version, c.caller)
	}
	return body, err
}

// betweenBrokers reports whether a request is the cluster's own, which no client's quota may hold up.
func betweenBrokers(e *api.Entry, version int16) bool {
	return slices.Equal(e.Needs, []api.Need{api.Cluster(kernel.ClusterAction)}) ||
		e.Key == kmsg.WriteTxnMarkers || e.Key == kmsg.AddPartitionsToTxn && version >= 4
}

// unsupportedVersion tells a client which versions of ApiVersions to try, in the one layout that all can read.
func unsupportedVersion(e *api.Entry) kmsg.Response {
	resp := kmsg.NewPtrApiVersionsResponse()
	resp.ErrorCode = kerr.UnsupportedVersion.Code
	resp.ApiKeys = []kmsg.ApiVersionsResponseApiKey{{ApiKey: e.Key.Int16(), MinVersion: e.Min, MaxVersion: e.Max}}
	return resp
}

// charge mutes the connection for as long as the caller's quotas ask, and notes that for the reply.
func (c *conn) charge(r *reply, u api.Usage) {
	if pause := r.quotas.Charge(r.call.Caller, u); pause > r.throttle {
		r.throttle = pause
		c.mutedUntil.Store(int64(c.age() + pause))
	}
}

// contain turns a panic into an error, so that it costs one connection and not the broker. Defer it.
func (c *conn) contain(err *error) {
	if value := recover(); value != nil {
		c.server.logger.Error("a request caused a panic; this is a bug in the broker",
			"client", c.socket.RemoteAddr().String(), "panic", value, "stack", string(debug.Stack()))
		*err = errPanic
	}
}
