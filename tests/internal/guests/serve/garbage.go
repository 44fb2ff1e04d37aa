//go:build !wasip1

package main

import (
	"context"
	"strings"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/sdk/abi"
)

// serveGarbage tells its manifest, and answers all else with bytes that the SDK would never send.
func serveGarbage(name string) {
	plugin.Serve(&plugin.ServeConfig{
		HandshakeConfig: plugin.HandshakeConfig{ProtocolVersion: abi.Version, MagicCookieKey: abi.CookieKey, MagicCookieValue: abi.CookieValue},
		Plugins:         plugin.PluginSet{"policy": &garbage{Guest: wasmtest.Garbage(name)}},
		GRPCServer:      plugin.DefaultGRPCServer,
	})
}

type garbage struct {
	plugin.NetRPCUnsupportedPlugin
	wasmtest.Guest
}

func (g *garbage) GRPCServer(_ *plugin.GRPCBroker, server *grpc.Server) error {
	server.RegisterService(&grpc.ServiceDesc{
		ServiceName: abi.Service,
		Streams:     []grpc.StreamDesc{{StreamName: abi.ServiceMethod, ServerStreams: true, Handler: g.call}},
	}, nil)
	return nil
}

func (*garbage) GRPCClient(context.Context, *plugin.GRPCBroker, *grpc.ClientConn) (any, error) {
	return nil, nil
}

func (g *garbage) call(_ any, stream grpc.ServerStream) error {
	var request wrapperspb.BytesValue
	if err := stream.RecvMsg(&request); err != nil {
		return err
	}
	if describe := strings.HasPrefix(string(request.Value), "\x00\x00\x00\x00"); describe {
		return stream.SendMsg(wrapperspb.Bytes(g.Manifest))
	}
	return stream.SendMsg(wrapperspb.Bytes(g.Data))
}
