package listeners

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strings"
	"syscall"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/server"
)

// freePortTries bounds the search for a port that is free on both loopback addresses.
const freePortTries = 10

// Bound is a plan that has its sockets.
type Bound struct {
	Sockets    []server.Listener
	Advertised []metadata.Endpoint
}

// Bind opens every listener, or none.
func (p *Plan) Bind() (*Bound, error) {
	b := &Bound{Advertised: slices.Clone(p.Advertise)}
	for _, e := range p.Listen {
		sockets, err := p.open(e)
		if err != nil {
			b.Close()
			return nil, explain(e, err)
		}
		for _, socket := range sockets {
			reserved := e.Listener == p.InterBroker && len(p.Listen) > 1
			b.Sockets = append(b.Sockets, server.Listener{Listener: socket, Name: e.Listener, Reserved: reserved})
		}
		if i := slices.IndexFunc(b.Advertised, named(e.Listener)); i >= 0 && b.Advertised[i].Port == 0 {
			b.Advertised[i].Port = portOf(sockets[0])
		}
	}
	return b, nil
}

// Guard puts the modules' guards before the sockets. It fails if a listener needs one and has none.
func (b *Bound) Guard(described api.Listeners) error {
	for i, socket := range b.Sockets {
		l := described.Named(socket.Name)
		if l.Guard == nil && l.Protocol != plaintext {
			return fmt.Errorf("listener %s asks for %s, but this build lacks the security module and won't serve it unprotected: add security.Module to main.go",
				l.Name, l.Protocol)
		}
		b.Sockets[i].Guard = l.Guard
	}
	return nil
}

// Close closes the sockets that are still open.
func (b *Bound) Close() {
	for _, socket := range b.Sockets {
		_ = socket.Close()
	}
}

func (p *Plan) open(e metadata.Endpoint) ([]net.Listener, error) {
	if !strings.EqualFold(e.Host, "localhost") {
		socket, err := p.listen(e.Host, e.Port)
		return []net.Listener{socket}, err
	}
	// Clients resolve localhost to either address, and not all of them try the other.
	for try := 1; ; try++ {
		four, err := p.listen("127.0.0.1", e.Port)
		if err != nil {
			return nil, err
		}
		six, err := p.listen("::1", portOf(four))
		if err == nil {
			return []net.Listener{four, six}, nil
		}
		if !errors.Is(err, syscall.EADDRINUSE) {
			return []net.Listener{four}, nil // The machine has no IPv6.
		}
		_ = four.Close()
		if e.Port != 0 || try == freePortTries {
			return nil, err
		}
	}
}

func (p *Plan) listen(host string, port int32) (net.Listener, error) {
	lc := net.ListenConfig{Control: p.sizeBuffers}
	lc.SetMultipathTCP(false) // It would cost every connection time, and no Kafka client asks for it.
	return lc.Listen(context.Background(), "tcp", metadata.Endpoint{Host: host, Port: port}.Address())
}

// sizeBuffers acts on the listening socket, because a connection settles its window before it is accepted.
func (p *Plan) sizeBuffers(_, _ string, raw syscall.RawConn) error {
	var failed error
	err := raw.Control(func(fd uintptr) {
		for option, bytes := range map[int]int{syscall.SO_SNDBUF: p.sendBufferBytes, syscall.SO_RCVBUF: p.receiveBufferBytes} {
			if bytes > 0 {
				failed = errors.Join(failed, syscall.SetsockoptInt(int(fd), syscall.SOL_SOCKET, option, bytes))
			}
		}
	})
	return errors.Join(err, failed)
}

func portOf(socket net.Listener) int32 {
	addr, _ := socket.Addr().(*net.TCPAddr)
	return int32(addr.Port)
}

func explain(e metadata.Endpoint, err error) error {
	switch {
	case errors.Is(err, syscall.EADDRINUSE):
		return fmt.Errorf("cannot listen on %s: port %d is already in use; stop what uses it, or set listeners to another port",
			format(e), e.Port)
	case errors.Is(err, syscall.EADDRNOTAVAIL):
		return fmt.Errorf("cannot listen on %s: this machine has no such address; an outside address belongs in advertised.listeners",
			format(e))
	}
	return fmt.Errorf("cannot listen on %s: %w", format(e), err)
}
