package server

import (
	"context"
	"errors"
	"net"
	"sync"

	"github.com/klamm/klamm/plugins/kafka/api"
)

var errStopped = errors.New("the broker is stopping")

// Inner serves connections from within the process. They pass no door and no handshake.
type Inner struct {
	server  *Server
	ctx     context.Context
	stop    context.CancelFunc
	mu      sync.Mutex // orders Dial and Close
	running sync.WaitGroup
}

// Inner returns a way in that stays open until it is closed.
func (s *Server) Inner() *Inner {
	in := &Inner{server: s}
	in.ctx, in.stop = context.WithCancel(context.Background())
	return in
}

// Dial returns a connection whose requests come from the caller.
func (in *Inner) Dial(from api.Caller) (net.Conn, error) {
	in.mu.Lock()
	defer in.mu.Unlock()
	if in.ctx.Err() != nil {
		return nil, errStopped
	}
	ours, theirs := net.Pipe()
	c := newConn(in.ctx, in.server, theirs, from.Listener)
	c.caller = from
	in.running.Go(c.serve)
	// A pipe can't be polled for a hang-up as a socket is.
	return &pipe{Conn: ours, hangUp: func() { c.abort(net.ErrClosed) }}, nil
}

// Close ends the connections, and waits for them.
func (in *Inner) Close() {
	in.mu.Lock()
	in.stop()
	in.mu.Unlock()
	in.running.Wait()
}

type pipe struct {
	net.Conn
	hangUp func()
}

func (p *pipe) Close() error {
	p.hangUp()
	return p.Conn.Close()
}
