package voter

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/server/v3/etcdserver/api/rafthttp"
	"google.golang.org/grpc"

	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/link"
)

const (
	// greetTimeout bounds a connection's handshake and first bytes, and maxGreeting how many are at that stage.
	greetTimeout = 5 * time.Second
	maxGreeting  = 256
	// readTimeout bounds a request between voters, of which a snapshot is the longest.
	readTimeout = 5 * time.Minute
	// http2Preface starts every gRPC connection.
	http2Preface = "PRI"
)

// A port serves both voters, who speak HTTP/1, and brokers, who speak gRPC.
type port struct {
	tls    *link.TLS
	logger *slog.Logger

	voters, brokers *queue
	http            *http.Server
	grpc            atomic.Pointer[grpc.Server] // nil until the voter serves
	// lastRefusal is when one was last logged, in Unix seconds.
	lastRefusal atomic.Int64

	life  context.Context
	end   context.CancelFunc
	tasks sync.WaitGroup
}

func newPort(routes http.Handler, secure *link.TLS, logger *slog.Logger) *port {
	p := &port{tls: secure, logger: logger, voters: newQueue(), brokers: newQueue(), http: &http.Server{
		Handler: routes, ReadHeaderTimeout: greetTimeout, ReadTimeout: readTimeout, ErrorLog: slog.NewLogLogger(logger.Handler(), slog.LevelDebug),
	}}
	p.life, p.end = context.WithCancel(context.Background())
	return p
}

func (p *port) listen(address string) error {
	socket, err := new(net.ListenConfig).Listen(p.life, "tcp", address)
	if err != nil {
		return fmt.Errorf("open the controller listener: %w; check its entry in listeners", err)
	}
	p.tasks.Go(func() { _ = p.http.Serve(p.voters) })
	p.tasks.Go(func() { <-p.life.Done(); _ = socket.Close() })
	p.tasks.Go(func() {
		var greeting [maxGreeting]atomic.Pointer[net.Conn]
		for turn := 0; p.life.Err() == nil; turn = (turn + 1) % maxGreeting {
			conn, err := socket.Accept()
			if err != nil {
				wake.Sleep(p.life, pollInterval) // It may be out of descriptors.
				continue
			}
			place := &greeting[turn]
			if oldest := place.Swap(&conn); oldest != nil { // If the new one waited, silent strangers could keep voters out.
				_ = (*oldest).Close()
			}
			p.tasks.Go(func() {
				defer place.CompareAndSwap(&conn, nil)
				if p.greet(conn) != nil {
					_ = conn.Close()
				}
			})
		}
	})
	return nil
}

// greet hands a connection to the server that speaks its protocol.
func (p *port) greet(socket net.Conn) error {
	defer context.AfterFunc(p.life, func() { _ = socket.Close() })()
	_ = socket.SetDeadline(time.Now().Add(greetTimeout))
	conn := socket
	if p.tls != nil {
		secured := tls.Server(socket, p.tls.Server())
		if err := secured.HandshakeContext(p.life); err != nil {
			p.refused(socket, err)
			return err
		}
		conn = secured
	}
	reader := bufio.NewReaderSize(conn, len(http2Preface))
	first, err := reader.Peek(len(http2Preface))
	_ = socket.SetDeadline(time.Time{})
	switch conn = (greeted{conn, reader}); {
	case err != nil:
		return err
	case string(first) != http2Preface:
		return p.voters.put(conn)
	case p.grpc.Load() == nil:
		return errors.New("not serving yet")
	}
	return p.brokers.put(conn)
}

// refused logs one refusal a minute.
func (p *port) refused(conn net.Conn, reason error) {
	if now, last := time.Now().Unix(), p.lastRefusal.Load(); now-last >= 60 && p.life.Err() == nil && p.lastRefusal.CompareAndSwap(last, now) {
		p.logger.Warn("the controller listener refused a connection", "from", conn.RemoteAddr(), "reason", reason)
	}
}

// A greeted connection gives its first bytes again, and never waits long for a frozen reader.
type greeted struct {
	net.Conn
	reader *bufio.Reader
}

func (c greeted) Read(p []byte) (int, error) { return c.reader.Read(p) }

func (c greeted) Write(p []byte) (int, error) {
	_ = c.SetWriteDeadline(time.Now().Add(rafthttp.DefaultConnWriteTimeout))
	return c.Conn.Write(p)
}

func (p *port) serveClients(server *grpc.Server) {
	p.grpc.Store(server)
	p.tasks.Go(func() { _ = server.Serve(p.brokers) })
}

// pipe returns a client's end of a connection within the process.
func (p *port) pipe() (net.Conn, error) {
	near, far := net.Pipe()
	return near, p.brokers.put(far)
}

// dropClients sends the brokers to the other voters.
func (p *port) dropClients() {
	if server := p.grpc.Load(); server != nil {
		server.Stop()
	}
	_ = p.brokers.Close()
}

func (p *port) close() {
	p.end()
	p.dropClients()
	_, _ = p.voters.Close(), p.http.Close()
	p.tasks.Wait()
}

// A queue is a listener whose connections have been accepted elsewhere.
type queue struct {
	conns  chan net.Conn
	closed chan struct{}
	once   sync.Once
}

func newQueue() *queue { return &queue{conns: make(chan net.Conn), closed: make(chan struct{})} }

func (q *queue) put(conn net.Conn) error {
	select {
	case q.conns <- conn:
		return nil
	case <-q.closed:
		return net.ErrClosed
	}
}

func (q *queue) Accept() (net.Conn, error) {
	select {
	case conn := <-q.conns:
		return conn, nil
	case <-q.closed:
		return nil, net.ErrClosed
	}
}

func (q *queue) Close() error {
	q.once.Do(func() { close(q.closed) })
	return nil
}

func (q *queue) Addr() net.Addr { return &net.TCPAddr{} }
