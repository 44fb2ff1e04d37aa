package quorum

import (
	"context"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"

	"go.etcd.io/etcd/api/v3/version"
	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/internal/etcdfaults"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/backends/quorum/internal/voter"
)

const patience = 2 * time.Minute

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// voters run in the test's process.
type voters struct {
	nodes    []*node
	backends []coordination.Backend
}

func startVoters(t *testing.T, size int, history time.Duration) *voters {
	v := new(voters)
	var seeds []string
	for range size {
		seeds = append(seeds, must(process.FreeAddr())(t))
	}
	for i, address := range seeds {
		v.nodes = append(v.nodes, &node{votes: true, sessionTimeout: 40 * time.Second, Config: voter.Config{
			Node: int32(i + 1), Dir: t.TempDir(), Listen: address, Address: address, Seeds: seeds,
			ElectionTimeout: 2 * time.Second, History: history, Logger: slog.New(slog.DiscardHandler),
		}})
	}
	t.Cleanup(func() { v.stop(t) })
	v.start(t)
	return v
}

func (v *voters) start(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	v.backends = make([]coordination.Backend, len(v.nodes))
	var starting errgroup.Group
	for i, n := range v.nodes {
		starting.Go(func() (err error) {
			v.backends[i], err = n.serve(ctx, func(err error) { panic(err) })
			return err
		})
	}
	must(0, starting.Wait())(t)
}

func (v *voters) stop(t *testing.T) {
	for _, b := range v.backends {
		if b != nil {
			must(0, b.Close())(t)
		}
	}
}

func TestConformance(t *testing.T) {
	t.Parallel()
	v := startVoters(t, 3, time.Second)
	coordinationtest.Run(t, func(t *testing.T) coordinationtest.Store {
		return etcdfaults.Store(t, v.nodes[0].client(v.nodes[0].Address, nil), func() { v.stop(t); v.start(t) })
	})
}

func TestTheStoreStaysLevel(t *testing.T) {
	t.Parallel()
	const rounds, writes, size = 12, 16, 64 << 10
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	v := startVoters(t, 1, 100*time.Millisecond)
	raw := must(clientv3.New(clientv3.Config{Endpoints: v.nodes[0].Seeds, Logger: zap.NewNop()}))(t)
	defer raw.Close()
	s := must(v.backends[0].Connect(ctx))(t)
	defer s.Close()
	must(s.Commit(ctx, coordination.Create("/state", nil)))(t)

	var status *clientv3.StatusResponse
	for range rounds {
		for range writes {
			must(s.Commit(ctx, coordination.Set("/state", make([]byte, size), coordination.AnyVersion)))(t)
		}
		for status = nil; status == nil || status.DbSizeInUse > 4*size; wake.Sleep(ctx, 20*time.Millisecond) {
			must(s.Commit(ctx, coordination.Set("/state", nil, coordination.AnyVersion)))(t) // Only a write frees pages.
			status = must(raw.Status(ctx, v.nodes[0].Address))(t)
		}
	}
	if written := int64(rounds * writes * size); status.DbSize > written/3 {
		t.Errorf("the store has %d bytes after %d were written to one node", status.DbSize, written)
	}
}

// A sender takes 403 for its own removal. etcd names that status here and sends another, which an upgrade may change.
func TestAMessageForAFormerSeatDoesNotStopItsSender(t *testing.T) {
	t.Parallel()
	n := startVoters(t, 1, time.Minute).nodes[0]
	const heartbeatTo7From9 = "\x08\x08\x10\x07\x18\x09"
	request := must(http.NewRequestWithContext(t.Context(), http.MethodPost, "http://"+n.Address+"/raft", strings.NewReader(heartbeatTo7From9)))(t)
	request.Header.Set("X-Server-From", "9")
	request.Header.Set("X-Server-Version", version.Version)
	request.Header.Set("X-Etcd-Cluster-ID", n.Link.Survey(t.Context(), n.Seeds)[0].Quorum)
	response, err := http.DefaultClient.Do(request)
	must(0, err)(t)
	defer response.Body.Close()
	if response.StatusCode != http.StatusInternalServerError {
		t.Errorf("got %s", response.Status)
	}
}

func TestSilentConnectionsMakeRoomForOthers(t *testing.T) {
	t.Parallel()
	n := startVoters(t, 1, time.Minute).nodes[0]
	for range 1000 {
		conn := must(n.Link.Dial(t.Context(), n.Address))(t)
		t.Cleanup(func() { _ = conn.Close() })
	}
	must(0, n.Link.Survey(t.Context(), n.Seeds)[0].Err)(t)
}

func TestTheLargestCommitFits(t *testing.T) {
	t.Parallel()
	b := startVoters(t, 1, time.Minute).backends[0]
	s := must(b.Connect(t.Context()))(t)
	defer s.Close()
	var ops []coordination.Op
	for i := range 2000 {
		ops = append(ops, coordination.Create(fmt.Sprintf("/%0900d", i), nil))
	}
	if ops = ops[:b.Limits().Fit(ops)]; len(ops) != 1024 {
		t.Fatalf("%d operations fit", len(ops))
	}
	must(s.Commit(t.Context(), ops...))(t)
	for i, op := range ops {
		ops[i] = coordination.Delete(op.Path, 0)
	}
	must(s.Commit(t.Context(), ops...))(t)
}
