package interbroker

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/klammwire"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/wire"
)

const (
	// actAs is the call after which a connection's requests are another caller's. Its body is an identity.
	actAs = "kafka.act-as"
	// selfAddress seeds a client that dials through the link. It is never resolved.
	selfAddress = "this-broker.invalid:9092"
	// maxPrincipalBytes bounds a name that a connection keeps, and that goes into the config history.
	maxPrincipalBytes = 4 << 10
)

type identity struct {
	Principal string `json:"principal"`
	Host      string `json:"host"`
}

// valid keeps a caller from being given a host that no socket could have.
func (who identity) valid() bool {
	address, err := netip.ParseAddr(who.Host)
	return err == nil && address.Zone() == "" && who.Principal != "" && len(who.Principal) <= maxPrincipalBytes
}

// provideLink offers the link to other modules, and serves its far end.
func provideLink(h *kernel.Host, peers *client, s *server, dialSelf func(api.Caller) (net.Conn, error)) {
	l := &link{
		host: h, client: peers, dialSelf: dialSelf,
		handlers: map[string]func(context.Context, []byte) ([]byte, error){}, pools: map[metadata.BrokerID]*pool{},
	}
	kernel.Provide[api.Link](h, l)
	h.OnClose(l.close)
	spec := api.Spec{MaxBytes: maxLinkBytes, Needs: []api.Need{api.Cluster(kernel.ClusterAction)}}
	s.table.Add(api.Entry{Key: klammwire.BrokerCall, Spec: spec, Handler: func(c *api.Call, body []byte) (kmsg.Response, api.Completion, error) {
		if err := s.authorize(klammwire.BrokerCall, c); err != nil {
			s.logRefusal(klammwire.BrokerCall, c, err)
			return answer(nil, err), nil, nil
		}
		return l.handle(c, body)
	}})
}

func (l *link) Serve(name string, handle func(context.Context, []byte) ([]byte, error)) {
	if l.handlers[name] != nil || name == actAs {
		panic(fmt.Sprintf("api: the call %q is served twice", name))
	}
	l.handlers[name] = handle
}

func (l *link) handle(c *api.Call, frame []byte) (kmsg.Response, api.Completion, error) {
	var req klammwire.Request
	if err := req.ReadFrom(frame); err != nil {
		return nil, nil, fmt.Errorf("decode the request: %w", err)
	}
	if c.Via != "" {
		// A second act-as would put a claimed host in the place of the socket's.
		return answer(nil, api.Errorf(kerr.ClusterAuthorizationFailed, "a connection that acts for another caller makes no calls between brokers")), nil, nil
	}
	if req.Name == actAs {
		var who identity
		if understood := json.Unmarshal(req.Body, &who) == nil && who.valid(); !understood {
			err := api.Errorf(kerr.InvalidRequest, "%s needs an IP address, and a principal of at most %d bytes", actAs, maxPrincipalBytes)
			return answer(nil, err), nil, nil
		}
		return &wire.Assumed{Response: answer(nil, nil), Caller: l.delegate(who, c.Host)}, nil, nil
	}
	handle := l.handlers[req.Name]
	if handle == nil {
		return answer(nil, kerr.UnsupportedVersion), nil, nil
	}
	resp, body := answer(nil, nil), bytes.Clone(req.Body)
	return resp, func(ctx context.Context) { *resp = *answer(handle(ctx, body)) }, nil
}

func answer(body []byte, err error) *klammwire.Response {
	if len(body) > api.MaxCallBytes {
		body, err = nil, fmt.Errorf("the answer has %d bytes, and %d is the most", len(body), api.MaxCallBytes)
	}
	return &klammwire.Response{API: klammwire.BrokerCall, ErrorCode: api.Code(err), ErrorMessage: api.Message(err), Body: body}
}

// delegate has the listener between brokers, so that the addresses that the caller is told are those that the link dials.
func (l *link) delegate(who identity, via string) api.Caller {
	return api.Caller{Principal: who.Principal, Host: who.Host, Listener: l.client.listener, Via: via}
}

func (l *link) DialAs(ctx context.Context, to metadata.BrokerID, as api.Caller) (net.Conn, error) {
	who := identity{Principal: as.Principal, Host: as.Host}
	if to == l.host.ID() {
		return l.dialSelf(l.delegate(who, "127.0.0.1"))
	}
	broker, err := l.find(to)
	if err != nil {
		return nil, err
	}
	body, err := json.Marshal(who)
	if err != nil {
		return nil, err
	}
	ctx, cancel := l.bounded(ctx)
	defer cancel()
	c := &linkConn{conn: conn{client: l.client, to: broker}}
	if _, err = c.call(ctx, actAs, body); err == nil && c.socket == nil {
		err = context.Cause(ctx) // It ended just as the answer came.
	}
	if err == nil {
		err = c.socket.SetDeadline(time.Time{})
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("act as %s on broker %d: %w", as.Principal, to, err)
	}
	return c.socket, nil
}

func (l *link) Dialer(as api.Caller) (string, func(context.Context, string, string) (net.Conn, error)) {
	return selfAddress, func(ctx context.Context, _, address string) (net.Conn, error) {
		if address == selfAddress {
			return l.DialAs(ctx, l.host.ID(), as)
		}
		for _, b := range l.host.Image().Brokers {
			if endpoint, ok := b.Endpoint(l.client.listener); ok && endpoint.Address() == address {
				return l.DialAs(ctx, b.ID, as)
			}
		}
		// Clients retry a failure to dial, and this is one: the broker has left, or is about to be known.
		return nil, &net.OpError{Op: "dial", Net: "tcp", Err: fmt.Errorf("no live broker is at %s", address)}
	}
}
