package server

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/wire"
)

// maxHandshakes bounds the TLS handshakes under way.
const maxHandshakes = 512

var (
	errLate          = errors.New("it did not authenticate within connection.authentication.timeout.ms")
	errSlowHandshake = fmt.Errorf("its TLS handshake was slow while %d were under way and others waited", maxHandshakes)
)

// authenticate takes a new connection through the guard's handshake, and then serves it until it has logged in.
func (c *conn) authenticate(guard api.Guard) error {
	late := time.AfterFunc(c.server.maxLogin, func() { c.abort(errLate) })
	defer late.Stop()
	in, err := c.shakeHands(guard)
	if err != nil {
		return err
	}
	c.stream, c.login, c.caller.Principal = in.Conn, in.Login, in.Principal
	c.in.readFrom(c.stream)
	if c.stream != c.socket {
		c.hold(secureBytes)
	}
	if c.login == nil {
		return nil
	}
	for c.caller.Principal = ""; c.caller.Principal == ""; c.caller.Principal = c.login.Principal() {
		if err := c.serveRequest(); err != nil {
			return err
		}
	}
	c.route = route{} // Its call is a stranger's.
	return nil
}

// shakeHands takes a place among the handshakes only once the client has spoken, so a silent one holds none.
func (c *conn) shakeHands(guard api.Guard) (api.Admission, error) {
	if err := c.in.awaitBytes(); err != nil {
		return api.Admission{}, err
	}
	place := &claim{evict: func() { c.abort(errSlowHandshake) }}
	defer c.server.handshakes.release(place)
	if err := c.server.handshakes.grow(c.reading, place, 1, 1); err != nil {
		return api.Admission{}, err
	}
	c.hold(handshakeBytes)
	defer c.hold(-handshakeBytes)
	return guard.Accept(c.reading, c.socket, c.caller)
}

func isSASL(key kmsg.Key) bool { return key == kmsg.SASLHandshake || key == kmsg.SASLAuthenticate }

// serveSASL answers a request in place of the table, whose handlers know no connection.
func (c *conn) serveSASL(e *api.Entry, p wire.Prefix, frame []byte) error {
	r, req := c.newReply(p, len(frame)), e.NewRequest()
	req.SetVersion(p.Version)
	body, err := c.follow(e, p.Version, frame)
	if err == nil {
		err = req.ReadFrom(bytes.Clone(body))
	}
	c.in.drop(len(frame))
	if err != nil {
		return fmt.Errorf("decode %s v%d: %w", e.Name(), p.Version, err)
	}
	if r.response, err = c.answerSASL(req); r.response != nil {
		c.out.send(r, false)
	}
	if err == nil && e.Key == kmsg.SASLHandshake && p.Version == 0 {
		err = c.serveBareTokens()
	}
	if err != nil {
		return err
	}
	return context.Cause(c.reading)
}

func (c *conn) answerSASL(req kmsg.Request) (_ kmsg.Response, err error) {
	defer c.contain(&err)
	return c.login.Answer(c.reading, req)
}

// serveBareTokens finishes a login that began with version 0, whose frames have no header. A failure is only a hang-up.
func (c *conn) serveBareTokens() error {
	for c.login.Principal() == "" {
		head, err := c.read(wire.SizeBytes)
		if err != nil {
			return err
		}
		size := wire.FrameSize(head)
		if err := c.login.Admit(kmsg.SASLAuthenticate, size); err != nil {
			return err
		}
		frame, err := c.read(wire.SizeBytes + size)
		if err != nil {
			return err
		}
		req := &kmsg.SASLAuthenticateRequest{SASLAuthBytes: bytes.Clone(frame[wire.SizeBytes:])}
		c.in.drop(len(frame))
		resp, err := c.answerSASL(req)
		if err != nil {
			return err
		}
		if answer, ok := resp.(*kmsg.SASLAuthenticateResponse); ok {
			c.out.output.AddBare(answer.SASLAuthBytes) // No request so far has had a completion, so the output is the reader's.
		}
	}
	return nil
}
