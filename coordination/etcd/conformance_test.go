//go:build interop

package etcd_test

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/coordinationtest"
	"github.com/klamm/klamm/coordination/etcd"
	"github.com/klamm/klamm/internal/etcdfaults"
	"github.com/klamm/klamm/internal/realetcd"
)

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

func TestConformance(t *testing.T) {
	t.Parallel()
	cluster := start(t, 1)
	coordinationtest.Run(t, func(t *testing.T) coordinationtest.Store {
		return etcdfaults.Store(t, etcd.Config{Endpoints: cluster.Endpoints(), SessionTimeout: 40 * time.Second}, func() {
			cluster.Kill()
			must(0, cluster.Start(t.Context()))(t)
		})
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
