package process

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/klamm/klamm/internal/wasmtest"
	"github.com/klamm/klamm/sdk/abi"
)

// serveBare is a plugin as docs/plugin-abi.md has it written in another language: plain gRPC, with neither go-plugin nor the SDK.
func serveBare() error {
	listener, err := net.Listen("unix", filepath.Join(os.Getenv("PLUGIN_UNIX_SOCKET_DIR"), "socket"))
	if err != nil {
		return err
	}
	fmt.Printf("1|1|unix|%s|grpc\n", listener.Addr())
	server := grpc.NewServer()
	server.RegisterService(&grpc.ServiceDesc{ServiceName: "klamm.plugin.v1.Plugin", Streams: []grpc.StreamDesc{{
		StreamName: "Call", ServerStreams: true,
		Handler: func(_ any, stream grpc.ServerStream) error {
			var request wrapperspb.BytesValue
			switch err := stream.RecvMsg(&request); {
			case err != nil, bytes.Contains(request.Value, []byte("silence")):
				return err
			case request.Value[0] == 0:
				return stream.SendMsg(wrapperspb.Bytes(wasmtest.Manifest(1, "bare", wasmtest.Retain|wasmtest.Decide|wasmtest.Review|wasmtest.Check)))
			case bytes.Contains(request.Value, []byte("garbage")):
				return stream.SendMsg(wrapperspb.Bytes(request.Value))
			}
			return stream.SendMsg(wrapperspb.Bytes(wasmtest.Reply([]byte("\x01\x00\x00\x00\x00\x02\x00\x00\x00no"))))
		},
	}}}, nil)
	return server.Serve(listener)
}

func TestPluginNeedsOnlyWhatTheManualSays(t *testing.T) {
	t.Parallel()
	p := load(t, selfAs(t, "bare"))
	for _, what := range []string{"silence", "garbage"} {
		if _, err := ask(p.ctx, p.Plugin, what); !errors.Is(err, abi.ErrMalformed) {
			t.Errorf("%s gave %v", what, err)
		}
	}
	if got, err := ask(p.ctx, p.Plugin, "anything"); got != "no" {
		t.Errorf("got %q and %v", got, err)
	}
}
