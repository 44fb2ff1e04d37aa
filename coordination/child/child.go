// Package child makes a coordination backend into an executable, which a broker runs as its child process.
// Package childtest runs the conformance suite on the result, and docs/backend-protocol.md says what passes between the two.
package child

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"os/signal"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/childwire"
	"github.com/klamm/klamm/sdk/abi"
)

// exitTimeout is how long a process whose broker is gone tries to close its sessions.
const exitTimeout = 2 * time.Second

// Config is what a broker hands its backend.
type Config struct {
	// Settings are the broker's keys plugin.NAME.*, without that prefix. NAME is the executable's.
	// The broker shows them nowhere and checks none, so refuse those that you don't know, and keep secrets out of errors.
	Settings map[string]string
	// Logger writes to the broker's log, from level Info.
	Logger *slog.Logger
}

// Main is all that the executable's main function calls. It serves the backend that open returns, and exits when the broker
// stops or dies, having closed the sessions and the backend.
//
// open has 10 seconds, and ctx ends when it returns. Leave waiting for the store to Connect. An error stops the broker's start.
func Main(open func(ctx context.Context, c Config) (coordination.Backend, error)) {
	handshake := childwire.Handshake()
	switch os.Getenv(handshake.MagicCookieKey) {
	case handshake.MagicCookieValue:
	case "":
		fmt.Fprintf(os.Stderr, "This is a coordination backend for Klamm, in protocol version %d.\n"+
			"A broker runs it: put this file in the folder that plugin.dir names, and set coordination.backend to the file's name.\n", handshake.ProtocolVersion)
		os.Exit(2)
	default: // The broker is looking for policies.
		fmt.Printf("%s=%s\n", handshake.MagicCookieKey, handshake.MagicCookieValue)
		os.Exit(0)
	}
	// A service manager sends SIGTERM to the broker and to this process at once, but the broker needs its session to hand over.
	// The other two come of a broker's death. Unlike signal.Ignore, this is not inherited.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)

	s := &server{open: open, output: output{os.Stdout, os.Stderr}}
	life, stop := context.WithCancel(context.Background())
	s.life = life
	go func() {
		if fd, err := strconv.Atoi(os.Getenv(abi.LifelineKey)); err == nil {
			syscall.CloseOnExec(fd)
			_, _ = io.Copy(io.Discard, os.NewFile(uintptr(fd), "lifeline"))
			stop()
		}
	}()
	go func() {
		defer stop()
		plugin.Serve(&plugin.ServeConfig{
			HandshakeConfig: handshake,
			Plugins:         plugin.PluginSet{handshake.MagicCookieValue: s},
			Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, Output: s.output.stderr}),
			GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
				return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(childwire.MaxFrame))...)
			},
		})
	}()
	<-life.Done()
	time.AfterFunc(exitTimeout, func() { os.Exit(1) })
	if err := s.close(); err != nil {
		fmt.Fprintln(s.output.stderr, "close the backend:", err)
		os.Exit(1)
	}
	os.Exit(0)
}

// output sorts log lines into the stream that the broker logs as Info, and the one that it logs as Warn.
type output struct{ stdout, stderr *os.File }

func (o output) Write(line []byte) (int, error) {
	if rest, ok := bytes.CutPrefix(line, []byte("level=INFO ")); ok {
		_, err := o.stdout.Write(rest)
		return len(line), err
	}
	return o.stderr.Write(line)
}

func (o output) logger() *slog.Logger {
	return slog.New(slog.NewTextHandler(o, &slog.HandlerOptions{ReplaceAttr: func(groups []string, a slog.Attr) slog.Attr {
		if len(groups) == 0 && a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}}))
}

type server struct {
	plugin.NetRPCUnsupportedPlugin
	open   func(context.Context, Config) (coordination.Backend, error)
	output output
	// life ends when the process is to exit.
	life context.Context

	// mu is shared by the sessions, for as long as each lasts.
	mu      sync.RWMutex
	backend coordination.Backend
	terms   childwire.Open
}

func (s *server) GRPCServer(_ *plugin.GRPCBroker, g *grpc.Server) error {
	g.RegisterService(&grpc.ServiceDesc{ServiceName: childwire.Service, Streams: []grpc.StreamDesc{
		childwire.Describe(childwire.OpenMethod, s.serveOpen), childwire.Describe(childwire.SessionMethod, s.serveSession),
	}}, nil)
	return nil
}

func (*server) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

func (s *server) serveOpen(_ any, stream grpc.ServerStream) error {
	terms, err := childwire.Receive[childwire.Open](stream)
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.backend != nil || terms.BeatMillis <= 0 {
		return errors.New("a backend is opened once, and with a beat")
	}
	// go-plugin sends the output over gRPC, which loses what is printed just before a crash.
	os.Stdout, os.Stderr = s.output.stdout, s.output.stderr
	backend, err := s.open(stream.Context(), Config{Settings: terms.Settings, Logger: s.output.logger()})
	if err != nil {
		return childwire.Send(stream, childwire.Opened{Error: childwire.Pack(err)})
	}
	s.backend, s.terms = backend, terms
	limits := backend.Limits()
	return childwire.Send(stream, childwire.Opened{MaxOps: limits.MaxOps, MaxBytes: limits.MaxBytes})
}

func (s *server) serveSession(_ any, stream grpc.ServerStream) error {
	s.mu.RLock()
	defer s.mu.RUnlock()
	if s.backend == nil {
		return errors.New("the backend is not open")
	}
	return serveSession(s.life, s.backend, s.terms, stream)
}

func (s *server) close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	backend := s.backend
	if s.backend = nil; backend == nil {
		return nil
	}
	return backend.Close()
}
