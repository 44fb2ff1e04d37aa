// Package server accepts connections, and takes each request from its frame through the API table to its reply.
package server

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/klamm/klamm/internal/limit"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/internal/traffic"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// A Listener is a bound socket.
type Listener struct {
	net.Listener
	Name string
	// Reserved exempts it from the broker-wide limits on connections, so that clients can't lock brokers out.
	Reserved bool
	// Guard is nil for PLAINTEXT.
	Guard api.Guard
}

// A Server serves one broker's table.
type Server struct {
	// Requests counts what it has served.
	Requests traffic.Requests

	table  *api.Table
	ready  <-chan struct{}
	logger *slog.Logger

	maxRequestBytes, requestMemory int
	maxDecodedBytes                int // the largest request that kmsg may decode
	maxIdle, maxLogin              time.Duration
	io, slowLane, network          *limit.Slots
	memory, handshakes             *pool
	decoding                       *semaphore.Weighted
	crowd                          *crowd
	door                           *door
	alarms                         *alarms
}

// New returns a server that holds all but early requests until ready is closed.
func New(table *api.Table, settings *config.Values, ready <-chan struct{}, logger *slog.Logger) *Server {
	s := &Server{
		table: table, ready: ready, logger: logger,
		maxRequestBytes: int(maxRequestBytes.Get(settings)), maxIdle: maxIdle.Get(settings), maxLogin: maxLogin.Get(settings),
		io: limit.NewSlots(1), slowLane: limit.NewSlots(1), network: limit.NewSlots(1),
		requestMemory: defaultRequestMemory, handshakes: newPool(maxHandshakes, 0), alarms: newAlarms(logger),
	}
	if bytes := requestMemory.Get(settings); bytes > 0 {
		s.requestMemory = int(bytes)
	}
	s.memory, s.decoding = newPool(s.requestMemory, s.requestMemory/4), semaphore.NewWeighted(int64(s.requestMemory))
	s.maxDecodedBytes = max(s.requestMemory/32, api.DefaultMaxBytes)
	s.crowd = newCrowd(connectionMemory.Get(settings), s.alarms)
	s.door = newDoor(s.alarms, descriptorsForConnections(settings), s.crowd.freeDescriptors)
	s.Reconfigure(settings)
	return s
}

// Reconfigure puts the dynamic settings in force. Calls must come one at a time.
func (s *Server) Reconfigure(settings *config.Values) {
	s.io.Resize(int(ioThreads.Get(settings)))
	s.network.Resize(int(networkThreads.Get(settings)))
	s.door.reconfigure(settings)
}

// Serve runs until ctx ends. It then closes the listeners, writes the replies in flight, and closes the connections.
func (s *Server) Serve(ctx context.Context, listeners ...Listener) {
	var running sync.WaitGroup
	for _, l := range listeners {
		running.Go(func() { s.accept(ctx, l, &running) })
	}
	<-ctx.Done()
	for _, l := range listeners {
		_ = l.Close()
	}
	running.Wait()
}

func (s *Server) accept(ctx context.Context, l Listener, running *sync.WaitGroup) {
	var backoff wake.Backoff
	for ctx.Err() == nil {
		socket, err := l.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		}
		if err != nil {
			s.logger.Warn("cannot accept a connection; if files have run out, raise ulimit -n or lower max.connections",
				"listener", l.Name, "error", err)
			wake.Sleep(ctx, backoff.Next())
			continue
		}
		backoff = wake.Backoff{}

		from := addressOf(socket)
		if err := s.door.enter(ctx, from, l.Reserved); err != nil {
			s.Requests.Refused.Add(1)
			if errors.Is(err, errTooManyFromAddress) {
				s.alarms.raise("refusing connections from an address that has reached max.connections.per.ip", "client", from)
			}
			_ = socket.Close()
			continue
		}
		running.Go(func() {
			defer s.door.leave(from)
			s.Requests.Connections.Add(1)
			defer s.Requests.Connections.Add(-1)
			c := newConn(ctx, s, socket, l.Name)
			c.guard, c.reserved = l.Guard, l.Reserved
			c.serve()
		})
	}
}

// ServeConn serves one connection until it or ctx ends, and closes it.
func (s *Server) ServeConn(ctx context.Context, socket net.Conn, listener string) {
	newConn(ctx, s, socket, listener).serve()
}

func addressOf(socket net.Conn) netip.Addr {
	tcp, _ := socket.RemoteAddr().(*net.TCPAddr)
	return tcp.AddrPort().Addr().Unmap().WithZone("")
}
