// Package etcdfaults gives the conformance suite a tree on a running etcd, with the faults that a session on it can suffer.
package etcdfaults

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/coordination/etcd"
)

// Store returns an empty tree. restart stops and starts the servers, which have no TLS.
func Store(t *testing.T, config etcd.Config, restart func()) coordinationtest.Store {
	check := func(err error) {
		if err != nil {
			t.Fatal(err)
		}
	}
	config.Prefix = "/" + rand.Text()
	backend, err := etcd.New(config)
	check(err)
	b := &wired{Backend: backend, config: config}
	return coordinationtest.Store{
		Backend: b,
		Expire: func(s coordination.Session) {
			raw, err := clientv3.New(clientv3.Config{Endpoints: config.Endpoints, Logger: zap.NewNop()})
			check(err)
			defer raw.Close()
			_, err = raw.Revoke(t.Context(), clientv3.LeaseID(s.ID()))
			check(err)
		},
		Disconnect: func(s coordination.Session) func() {
			w := b.wire(s)
			w.with(func() { w.down, _ = true, w.conn.Close() })
			return func() { w.with(func() { w.down = false }) }
		},
		LoseReply: func(s coordination.Session) { w := b.wire(s); w.with(func() { w.doomed = []byte("/session/") }) },
		Restart:   func() coordination.Backend { restart(); return b },
	}
}

// A wire carries one session's connections, and breaks them on request.
type wire struct {
	mu   sync.Mutex
	conn net.Conn
	down bool
	// Once doomed has been sent, the next reply is lost.
	doomed []byte
	losing bool
}

func (w *wire) with(change func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	change()
}

func (w *wire) dial(ctx context.Context, address string) (conn net.Conn, err error) {
	w.with(func() {
		if err = errors.New("the wire is cut"); !w.down {
			w.conn, err = new(net.Dialer).DialContext(ctx, "tcp", address)
			conn = tapped{w.conn, w}
		}
	})
	return conn, err
}

type tapped struct {
	net.Conn
	*wire
}

func (c tapped) Write(p []byte) (int, error) {
	c.with(func() {
		if c.doomed != nil && bytes.Contains(p, c.doomed) {
			c.doomed, c.losing = nil, true
		}
	})
	return c.Conn.Write(p)
}

func (c tapped) Read(p []byte) (n int, err error) {
	for {
		n, err = c.Conn.Read(p)
		var losing, applied bool
		c.with(func() {
			// The session's watch tells of the write, and so names its key.
			losing, applied = c.losing, strings.Contains(string(p[:n]), "/mine")
			c.losing = losing && !applied
		})
		if losing && applied {
			return 0, errors.New("the reply is lost")
		}
		if !losing || err != nil {
			return n, err
		}
	}
}

// wired gives each session a wire of its own.
type wired struct {
	coordination.Backend
	config etcd.Config
	wires  sync.Map
}

func (b *wired) Connect(ctx context.Context) (coordination.Session, error) {
	w, config := new(wire), b.config
	config.Dial = w.dial
	backend, err := etcd.New(config)
	if err != nil {
		return nil, err
	}
	s, err := backend.Connect(ctx)
	b.wires.Store(s, w)
	return s, err
}

func (b *wired) wire(s coordination.Session) *wire {
	w, _ := b.wires.Load(s)
	return w.(*wire)
}
