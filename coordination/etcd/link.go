package etcd

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"sync/atomic"

	"go.etcd.io/etcd/api/v3/v3rpc/rpctypes"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"google.golang.org/grpc"

	"github.com/klamm/klamm/coordination"
)

var errHungUp = errors.New("the connection has ended")

// A link is one connection to one member. etcd's client would spread calls over all members, and a frozen
// one would then hold up its share of them.
type link struct {
	*clientv3.Client
	address string
	// ctx ends when the link is of no more use.
	ctx  context.Context
	drop context.CancelCauseFunc
}

// dial returns a link that has logged in. It lives until it is dropped; ctx bounds only the attempt.
func (b *backend) dial(ctx context.Context, address string) (*link, error) {
	conn, err := b.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	l := &link{address: address}
	l.ctx, l.drop = context.WithCancelCause(context.Background())
	context.AfterFunc(l.ctx, func() { _ = conn.Close() })
	defer context.AfterFunc(ctx, func() { l.drop(ctx.Err()) })()

	secured := conn
	if b.TLS != nil {
		if secured, err = b.handshake(ctx, conn, address); err != nil {
			l.drop(err)
			return nil, err
		}
	}
	var used atomic.Bool
	l.Client, err = clientv3.New(clientv3.Config{
		Endpoints: []string{address}, Username: b.User, Password: b.Password, Context: l.ctx, Logger: zap.NewNop(),
		MaxCallSendMsgSize: math.MaxInt32, // The server has the bound that counts.
		DialOptions: []grpc.DialOption{grpc.WithNoProxy(), grpc.WithContextDialer(func(context.Context, string) (net.Conn, error) {
			if used.Swap(true) {
				l.drop(errHungUp)
				return nil, errHungUp
			}
			return watchedConn{secured, l}, nil
		})},
	})
	if err != nil {
		err = l.explain(err)
		l.drop(err)
		return nil, err
	}
	return l, nil
}

func (b *backend) handshake(ctx context.Context, conn net.Conn, address string) (net.Conn, error) {
	config := b.TLS.Clone()
	if config.NextProtos = []string{"h2"}; config.ServerName == "" {
		config.ServerName, _, _ = net.SplitHostPort(address)
	}
	secured := tls.Client(conn, config)
	return secured, secured.HandshakeContext(ctx)
}

// A watchedConn drops its link as soon as it fails, so that no call waits for a timeout.
type watchedConn struct {
	net.Conn
	link *link
}

func (c watchedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	if err != nil {
		c.link.drop(fmt.Errorf("%w: %w", errHungUp, err))
	}
	return n, err
}

func (l *link) close() {
	l.drop(errHungUp)
	_ = l.Close()
}

// bound returns a context that ends with ctx or with the link, and whose calls fail on a member that has no leader.
func (l *link) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(ctx)
	stop := context.AfterFunc(l.ctx, cancel)
	return clientv3.WithRequireLeader(ctx), func() { stop(); cancel() }
}

// explain gives a call's error in the contract's terms, or as the reason why the link was dropped.
func (l *link) explain(err error) error {
	is := func(targets ...error) bool {
		return slices.ContainsFunc(targets, func(target error) bool { return errors.Is(rpctypes.Error(err), target) })
	}
	switch {
	case err == nil:
		return nil
	case is(rpctypes.ErrAuthFailed, rpctypes.ErrPermissionDenied, rpctypes.ErrUserEmpty):
		return refused{fmt.Errorf("%w: %w", coordination.ErrDenied, err)}
	case is(rpctypes.ErrTooManyOps, rpctypes.ErrRequestTooLarge):
		return refused{fmt.Errorf("%w: %w; etcd's --max-txn-ops and --max-request-bytes must be at least their defaults", coordination.ErrTooLarge, err)}
	case is(rpctypes.ErrNoSpace):
		return refused{fmt.Errorf("%w; compact and defragment etcd, then clear its alarm", err)}
	case l.ctx.Err() != nil:
		return context.Cause(l.ctx)
	}
	return err
}

// A refused call had no effect, and would fare no better if it were repeated.
type refused struct{ error }

func (r refused) Unwrap() error { return r.error }

func isRefused(err error) bool {
	_, ok := errors.AsType[refused](err)
	return ok
}
