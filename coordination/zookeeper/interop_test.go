//go:build interop

package zookeeper

import (
	"context"
	"crypto/rand"
	"errors"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func startServer(t testing.TB, env []string, settings ...string) (*realkafka.Kafka, *process.Server) {
	kafka, err := realkafka.Install(t.Context(), realkafka.V3)
	must(t, err)
	server, err := kafka.NewZooKeeper(t.TempDir(), settings...)
	must(t, err)
	server.Env = env
	must(t, server.Start(t.Context()))
	t.Cleanup(server.Kill)
	return kafka, server
}

func connect(t testing.TB, config Config) coordination.Session {
	t.Helper()
	b, err := New(config)
	must(t, err)
	s, err := b.Connect(t.Context())
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func commit(t testing.TB, s coordination.Session, ops ...coordination.Op) {
	t.Helper()
	_, err := s.Commit(t.Context(), ops...)
	must(t, err)
}

func awaitState(t *testing.T, s coordination.Session, want coordination.State) {
	t.Helper()
	for state, changed := s.State(); state != want; state, changed = s.State() {
		select {
		case <-changed:
		case <-time.After(time.Minute):
			t.Fatalf("the session is %v, want %v", state, want)
		}
	}
}

// proxied gives each session a proxy of its own.
type proxied struct {
	coordination.Backend
	t              *testing.T
	server, chroot string
	proxies        map[coordination.Session]*proxy
}

func (b *proxied) Connect(ctx context.Context) (coordination.Session, error) {
	p := newProxy(b.t, b.server)
	// The longest chroot and ACL put the limits to the hardest test.
	through, err := New(Config{Connect: p.addr() + b.chroot, SetACL: true, Digest: &Login{"klamm", "secret"}})
	must(b.t, err)
	s, err := through.Connect(ctx)
	b.proxies[s] = p
	return s, err
}

func TestConformance(t *testing.T) {
	_, server := startServer(t, nil)
	coordinationtest.Run(t, func(t *testing.T) coordinationtest.Store {
		chroot := ("/" + rand.Text() + "/" + strings.Repeat("k", maxChrootBytes))[:maxChrootBytes]
		direct, err := New(Config{Connect: server.Addr + chroot})
		must(t, err)
		b := &proxied{Backend: direct, t: t, server: server.Addr, chroot: chroot, proxies: map[coordination.Session]*proxy{}}
		return coordinationtest.Store{
			Backend:    b,
			Expire:     func(s coordination.Session) { b.proxies[s].expire() },
			Disconnect: func(s coordination.Session) func() { b.proxies[s].cut(); return b.proxies[s].mend },
			LoseReply:  func(s coordination.Session) { p := b.proxies[s]; p.with(func() { p.loseReply = true }) },
			Restart: func() coordination.Backend {
				server.Kill()
				must(t, server.Start(t.Context()))
				return b
			},
		}
	})
}

func TestAgainstOneServer(t *testing.T) {
	kafka, server := startServer(t, nil)

	t.Run("ChrootIsKafkas", func(t *testing.T) {
		root := connect(t, Config{Connect: server.Addr})
		commit(t, connect(t, Config{Connect: server.Addr + "/eu/kafka"}),
			coordination.Create("/json", []byte(`{"version":1}`)), coordination.Create("/empty", []byte{}))
		if names, err := root.Children(t.Context(), "/"); !slices.Equal(names, []string{"eu"}) {
			t.Fatalf("the root has %q, %v", names, err)
		}
		for path, want := range map[string]string{"/json": `{"version":1}`, "/empty": "null"} {
			out, err := kafka.Run(t.Context(), "zookeeper-shell", server.Addr+"/eu/kafka", "get", path)
			if !slices.Contains(strings.Fields(out), want) {
				t.Fatalf("ZooKeeper's shell shows %s as %q, %v", path, out, err)
			}
		}
	})

	t.Run("DeadAndSilentHostsArePassedOver", func(t *testing.T) {
		dead, silent := impostor(t, ""), impostor(t, "")
		must(t, dead.Close())
		_, port, _ := net.SplitHostPort(server.Addr)
		hosts := strings.Join([]string{dead.Addr().String(), silent.Addr().String(), "localhost:" + port}, ",")
		for range 4 { // The order is random.
			commit(t, connect(t, Config{Connect: hosts + "/hosts", SessionTimeout: 4 * time.Second}), coordination.CreateSequential("/n", nil))
		}
	})

	t.Run("SessionMovesToAnotherHost", func(t *testing.T) {
		proxies := []*proxy{newProxy(t, server.Addr), newProxy(t, server.Addr)}
		proxies[1].cut()
		s := connect(t, Config{Connect: proxies[0].addr() + "," + proxies[1].addr() + "/moves"})
		commit(t, s, coordination.CreateEphemeral("/id", nil))
		proxies[0].cut()
		awaitState(t, s, coordination.InDoubt)
		proxies[1].mend()
		commit(t, s, coordination.Check("/id", 0))
	})

	t.Run("SilenceEndsTheSessionForGood", func(t *testing.T) {
		p := newProxy(t, server.Addr)
		// The server grants a second, which is what must count.
		s := connect(t, Config{Connect: p.addr() + "/silence", SessionTimeout: 900 * time.Millisecond, ConnectTimeout: time.Minute})
		if granted := s.(*session).link.sessionTimeout(); granted != time.Second {
			t.Fatalf("the timeout is %v", granted)
		}
		p.stall()
		if _, err := s.Commit(t.Context(), coordination.Create("/sent", nil)); !errors.Is(err, coordination.ErrUnknownOutcome) {
			t.Fatalf("a commit into the void gave %v", err)
		}
		_, err := s.Commit(t.Context(), coordination.Create("/queued", nil))
		awaitState(t, s, coordination.Ended)
		p.mend()
		must(t, s.Close())
		names, _ := connect(t, Config{Connect: server.Addr + "/silence"}).Children(t.Context(), "/")
		if !errors.Is(err, coordination.ErrSessionEnded) || len(names) > 0 {
			t.Fatalf("a commit that waited gave %v, and the tree has %q", err, names)
		}
	})

	t.Run("CommitsArePipelinedUpToTheLimit", func(t *testing.T) {
		p := newProxy(t, server.Addr)
		s := connect(t, Config{Connect: p.addr() + "/pipeline", SessionTimeout: time.Minute, MaxInFlight: 2})
		p.stall()
		for i, wantSent := range []bool{true, true, false} {
			ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
			_, err := s.Commit(ctx, coordination.Create("/n", nil))
			cancel()
			if errors.Is(err, coordination.ErrUnknownOutcome) != wantSent {
				t.Fatalf("unanswered commit %d gave %v", i, err)
			}
		}
	})

	t.Run("SessionAndWatchesSurviveARestart", func(t *testing.T) {
		s := connect(t, Config{Connect: server.Addr + "/restart", SessionTimeout: time.Minute})
		commit(t, s, coordination.CreateEphemeral("/id", nil))
		versions := make(chan struct{}, 100)
		must(t, s.WatchNode(t.Context(), "/id", func() { versions <- struct{}{} }))
		server.Kill()
		awaitState(t, s, coordination.InDoubt)
		must(t, server.Start(context.Background()))
		<-versions // Regaining the connection counts as news.
		commit(t, s, coordination.Set("/id", nil, 0))
		<-versions
	})
}

// BenchmarkFailover writes 10,000 partition states as a controller does: fenced, packed and pipelined.
func BenchmarkFailover(b *testing.B) {
	_, server := startServer(b, nil)
	s := connect(b, Config{Connect: server.Addr})
	var paths []string
	var ops []coordination.Op
	for i := range 10_000 {
		paths = append(paths, "/brokers/topics/orders/partitions/"+strconv.Itoa(i)+"/state")
		ops = append(ops, coordination.Set(paths[i], make([]byte, 80), coordination.AnyVersion))
	}
	must(b, coordination.EnsurePath(b.Context(), s, paths...))
	b.Run("read", func(b *testing.B) {
		for b.Loop() {
			_, err := coordination.GetAll(b.Context(), s, paths)
			must(b, err)
		}
	})
	b.Run("write", func(b *testing.B) {
		for b.Loop() {
			var group errgroup.Group
			for chunk := range slices.Chunk(ops, coordination.PortableLimits().MaxOps-1) {
				group.Go(func() error {
					_, err := s.Commit(b.Context(), append([]coordination.Op{coordination.Check("/brokers", 0)}, chunk...)...)
					return err
				})
			}
			must(b, group.Wait())
		}
	})
}
