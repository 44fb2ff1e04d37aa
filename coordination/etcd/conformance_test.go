//go:build interop

package etcd_test

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/coordination/etcd"
	"github.com/klamm/klamm/internal/realetcd"
)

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
		if c.doomed != nil && strings.Contains(string(p), string(c.doomed)) {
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

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func start(t *testing.T, size int, flags ...string) realetcd.Cluster {
	cluster := must(realetcd.NewCluster(t.TempDir(), size, flags...))(t)
	t.Cleanup(cluster.Kill)
	must(0, cluster.Start(t.Context()))(t)
	return cluster
}

func rawClient(t *testing.T, cluster realetcd.Cluster) *clientv3.Client {
	client := must(clientv3.New(clientv3.Config{Endpoints: cluster.Endpoints(), Logger: zap.NewNop()}))(t)
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func TestConformance(t *testing.T) {
	t.Parallel()
	cluster := start(t, 1)
	raw := rawClient(t, cluster)
	coordinationtest.Run(t, func(t *testing.T) coordinationtest.Store {
		config := etcd.Config{Endpoints: cluster.Endpoints(), Prefix: "/" + rand.Text(), SessionTimeout: 40 * time.Second}
		b := &wired{Backend: must(etcd.New(config))(t), config: config}
		return coordinationtest.Store{
			Backend: b,
			Expire:  func(s coordination.Session) { must(raw.Revoke(t.Context(), clientv3.LeaseID(s.ID())))(t) },
			Disconnect: func(s coordination.Session) func() {
				w := b.wire(s)
				w.with(func() { w.down, _ = true, w.conn.Close() })
				return func() { w.with(func() { w.down = false }) }
			},
			LoseReply: func(s coordination.Session) { w := b.wire(s); w.with(func() { w.doomed = []byte("/session/") }) },
			Restart: func() coordination.Backend {
				cluster.Kill()
				must(0, cluster.Start(t.Context()))(t)
				return b
			},
		}
	})
}

func TestASessionOutlivesAnyOneMember(t *testing.T) {
	t.Parallel()
	cluster := start(t, 3)
	backend := must(etcd.New(etcd.Config{Endpoints: cluster.Endpoints(), SessionTimeout: 12 * time.Second}))(t)
	s := must(backend.Connect(t.Context()))(t)
	defer s.Close()
	must(s.Commit(t.Context(), coordination.CreateEphemeral("/mine", nil)))(t)
	// The session begins at the first member, and each fault meets it at the next.
	for i, member := range cluster {
		if i == 1 {
			must(0, member.Freeze())(t)
		} else {
			member.Kill()
		}
		for {
			if _, err := s.Commit(t.Context(), coordination.Set("/mine", nil, int32(i))); !errors.Is(err, coordination.ErrUnknownOutcome) {
				break
			}
		}
		if node := must(s.Get(t.Context(), "/mine"))(t); node.Version != int32(i+1) || node.Owner != s.ID() {
			t.Fatalf("after the loss of member %d the node is %+v", i, node)
		}
		if i == 1 {
			must(0, member.Thaw())(t)
		} else {
			must(0, member.Start(t.Context()))(t)
		}
	}
}

func TestASessionThatHearsNothingGivesItselfUp(t *testing.T) {
	t.Parallel()
	cluster := start(t, 1)
	s := must(must(etcd.New(etcd.Config{Endpoints: cluster.Endpoints(), SessionTimeout: 3 * time.Second, ConnectTimeout: time.Minute}))(t).Connect(t.Context()))(t)
	defer s.Close()
	must(0, cluster[0].Freeze())(t)
	if _, err := s.Commit(t.Context(), coordination.Create("/late", nil)); !errors.Is(err, coordination.ErrSessionEnded) {
		t.Errorf("got %v, want the session ended", err)
	}
}

func TestASequenceStepsOverNamesThatAreTaken(t *testing.T) {
	t.Parallel()
	s := must(must(etcd.New(etcd.Config{Endpoints: start(t, 1).Endpoints()}))(t).Connect(t.Context()))(t)
	defer s.Close()
	must(s.Commit(t.Context(), coordination.Create("/n0000000000", nil), coordination.Create("/n0000000002", nil)))(t)
	must(s.Commit(t.Context(), coordination.CreateSequential("/n", nil), coordination.CreateSequential("/n", nil)))(t)
	if names := must(s.Children(t.Context(), "/"))(t); !slices.Equal(names, []string{"n0000000000", "n0000000001", "n0000000002", "n0000000003"}) {
		t.Errorf("got %q", names)
	}
}
