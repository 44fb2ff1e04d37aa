package process

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-plugin"
	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/klamm/klamm/internal/plugincall"
	"github.com/klamm/klamm/internal/supervisor"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/abi"
)

// grace is how long a call may run past its deadline. A slow call then costs only itself,
// while an endless one, or a frozen child, costs the process.
const grace = 2 * time.Second

var (
	errStuck   = fmt.Errorf("a call was still running %s after its deadline", grace)
	errChanged = errors.New("the file now has another manifest than the one that was loaded: restart the broker to take it up, or restore the file")
)

// A child is a plugin in a supervised process.
type child struct {
	plugin     sdk.Plugin
	manifest   []byte
	supervisor *supervisor.Supervisor
	// logger is the latest call's, since what a process prints belongs to no call.
	logger atomic.Pointer[slog.Logger]
	calls  sync.WaitGroup
	// closing keeps a call from starting while calls is waited for.
	closing sync.RWMutex
}

func start(ctx context.Context, path string, checksums []string, logger *slog.Logger) (*child, error) {
	path, err := filepath.Abs(path)
	if err != nil {
		return nil, err
	}
	c := &child{}
	c.logger.Store(logger)
	c.supervisor, err = supervisor.Start(ctx, supervisor.Config{
		Path: path, Checksums: checksums, Greet: c.greet, Logger: c.logger.Load,
		Kind: "plugin", BuiltBy: "klamm plugin build --runtime process", Library: "SDK, which klamm plugin new writes",
		Handshake: plugin.HandshakeConfig{ProtocolVersion: abi.Version, MagicCookieKey: abi.CookieKey, MagicCookieValue: abi.CookieValue},
	})
	if err != nil {
		return nil, err
	}
	if c.plugin, err = abi.Connect(sdk.WithLogger(ctx, logger), c.call); err != nil {
		return nil, errors.Join(err, c.close())
	}
	return c, nil
}

func (c *child) close() error {
	c.supervisor.Close()
	c.closing.Lock()
	defer c.closing.Unlock()
	c.calls.Wait()
	return nil
}

// greet holds each process to the manifest of the first, from which the broker has its keys and the parts of records to send.
func (c *child) greet(ctx context.Context, conn *grpc.ClientConn) error {
	var manifest []byte
	_, err := abi.Connect(sdk.WithLogger(ctx, c.logger.Load()), func(ctx context.Context, request []byte, read func([]byte) error) (err error) {
		if manifest, err = exchange(ctx, conn, request); err != nil {
			return err
		}
		return read(manifest)
	})
	switch {
	case err != nil:
		return err
	case c.manifest == nil:
		c.manifest = manifest
	case !bytes.Equal(c.manifest, manifest):
		return errChanged
	}
	return nil
}

// call is an [abi.Transport].
func (c *child) call(ctx context.Context, request []byte, read func([]byte) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	c.logger.Store(sdk.Logger(ctx))
	var reply []byte
	done := make(chan error, 1)
	c.closing.RLock()
	c.calls.Go(func() {
		var err error
		reply, err = c.seeThrough(ctx, request)
		done <- err
	})
	c.closing.RUnlock()
	select {
	case err := <-done:
		if err != nil {
			return err
		}
		return read(reply)
	case <-ctx.Done():
		return fmt.Errorf("its process did not answer in time: %w", ctx.Err())
	}
}

// seeThrough goes on when the caller has given up, to learn whether the child is slow or stuck.
func (c *child) seeThrough(ctx context.Context, request []byte) ([]byte, error) {
	process, err := c.supervisor.Child()
	if err != nil {
		return nil, err
	}
	timeout := plugincall.Timeout
	if deadline, ok := ctx.Deadline(); ok {
		timeout = max(time.Until(deadline), 0)
	}
	ctx = metadata.AppendToOutgoingContext(context.WithoutCancel(ctx), abi.TimeoutKey, strconv.FormatInt(timeout.Milliseconds()+1, 10))
	stuck := time.AfterFunc(timeout+grace, func() { process.Kill(errStuck) })
	defer stuck.Stop()

	reply, err := exchange(ctx, process.Conn, request)
	if code := status.Code(err); code == codes.Unavailable || code == codes.Canceled {
		return nil, process.Lost(err)
	}
	return reply, err
}

// exchange sends a request, logs the lines that come back, and returns the reply that follows them.
func exchange(ctx context.Context, conn *grpc.ClientConn, request []byte) ([]byte, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	stream, err := conn.NewStream(ctx, &grpc.StreamDesc{ServerStreams: true}, "/"+abi.Service+"/"+abi.ServiceMethod,
		grpc.MaxCallRecvMsgSize(abi.MaxMessage+16))
	if err != nil {
		return nil, err
	}
	if err := stream.SendMsg(wrapperspb.Bytes(request)); err != nil && !errors.Is(err, io.EOF) {
		return nil, err
	}
	for {
		var message wrapperspb.BytesValue
		switch err := stream.RecvMsg(&message); {
		case errors.Is(err, io.EOF):
			return nil, fmt.Errorf("%w: the call ended without one", abi.ErrMalformed)
		case err != nil:
			return nil, err
		case !abi.Log(ctx, message.Value):
			return message.Value, nil
		}
	}
}
