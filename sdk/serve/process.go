//go:build !wasip1

package serve

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/hashicorp/go-hclog"
	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
	"github.com/klamm/klamm/sdk/internal/guest"
)

// window lets a batch of records arrive without a wait for flow control.
const window = 4 << 20

func serve(p *sdk.Plugin) {
	if os.Getenv(abi.CookieKey) != abi.CookieValue {
		fmt.Fprintf(os.Stderr, "This is the Klamm plugin %s, version %q, for ABI version %d. %s\n"+
			"A broker runs it: put this file in the folder that plugin.dir names, and start the broker.\n", p.Name, p.Version, abi.Version, p.Help)
		os.Exit(2)
	}
	go endWithBroker()
	// go-plugin sends the output over gRPC, which loses what is printed just before a crash.
	stdout, stderr := os.Stdout, os.Stderr
	restoreOutput := sync.OnceFunc(func() { os.Stdout, os.Stderr = stdout, stderr })
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{ProtocolVersion: abi.Version, MagicCookieKey: abi.CookieKey, MagicCookieValue: abi.CookieValue},
		Plugins:         plugin.PluginSet{"policy": &server{plugin: p, onCall: restoreOutput}},
		Logger:          hclog.New(&hclog.LoggerOptions{Level: hclog.Warn, Output: stderr}),
		GRPCServer: func(options []grpc.ServerOption) *grpc.Server {
			return grpc.NewServer(append(options, grpc.MaxRecvMsgSize(abi.MaxMessage+16), grpc.InitialWindowSize(window), grpc.InitialConnWindowSize(window))...)
		},
	})
}

// endWithBroker exits when the lifeline, a pipe that only the broker holds open, ends.
func endWithBroker() {
	fd, err := strconv.Atoi(os.Getenv(abi.LifelineKey))
	if err != nil {
		return
	}
	syscall.CloseOnExec(fd)
	_, _ = io.Copy(io.Discard, os.NewFile(uintptr(fd), "lifeline"))
	os.Exit(0)
}

type server struct {
	plugin.NetRPCUnsupportedPlugin
	plugin *sdk.Plugin
	onCall func()
	guests sync.Pool
}

func (s *server) GRPCServer(_ *plugin.GRPCBroker, g *grpc.Server) error {
	g.RegisterService(&grpc.ServiceDesc{
		ServiceName: abi.Service,
		Streams:     []grpc.StreamDesc{{StreamName: abi.ServiceMethod, ServerStreams: true, Handler: s.call}},
	}, nil)
	return nil
}

func (*server) GRPCClient(_ context.Context, _ *plugin.GRPCBroker, conn *grpc.ClientConn) (any, error) {
	return conn, nil
}

func (s *server) call(_ any, stream grpc.ServerStream) error {
	s.onCall()
	var request wrapperspb.BytesValue
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	ctx := stream.Context()
	if ms, err := strconv.ParseInt(strings.Join(metadata.ValueFromIncomingContext(ctx, abi.TimeoutKey), ""), 10, 64); err == nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, time.Duration(ms)*time.Millisecond)
		defer cancel()
	}
	g, ok := s.guests.Get().(*guest.Guest)
	if !ok {
		g = &guest.Guest{Plugin: s.plugin}
	}
	defer s.guests.Put(g)

	// The plugin may log from several goroutines, and from one that outlives the call.
	var mu sync.Mutex
	var answered bool
	logger := guest.Logger(guest.Level(request.Value), func(line []byte) {
		mu.Lock()
		defer mu.Unlock()
		if answered || stream.SendMsg(wrapperspb.Bytes(line)) != nil {
			abi.Log(sdk.WithLogger(context.Background(), slog.Default()), line)
		}
	})
	reply := g.Answer(sdk.WithLogger(ctx, logger), request.Value)
	mu.Lock()
	defer mu.Unlock()
	answered = true
	return stream.SendMsg(wrapperspb.Bytes(reply))
}
