//go:build interop

package zookeeper

import (
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
)

func startEnsemble(t *testing.T) (servers []*process.Server, hosts string) {
	kafka, err := realkafka.Install(t.Context(), realkafka.V3)
	must(t, err)
	settings := []string{"initLimit=40", "syncLimit=20"}
	for id := 1; id <= 3; id++ {
		quorum, err1 := process.FreeAddr()
		election, err2 := process.FreeAddr()
		_, electionPort, err3 := net.SplitHostPort(election)
		must(t, errors.Join(err1, err2, err3))
		settings = append(settings, fmt.Sprintf("server.%d=%s:%s", id, quorum, electionPort))
	}
	var addrs []string
	for id := 1; id <= 3; id++ {
		dir := t.TempDir()
		server, err := kafka.NewZooKeeper(dir, settings...)
		must(t, err)
		must(t, os.Mkdir(filepath.Join(dir, "data"), 0o700))
		must(t, os.WriteFile(filepath.Join(dir, "data", "myid"), []byte(strconv.Itoa(id)), 0o600))
		must(t, server.Launch())
		t.Cleanup(server.Kill)
		servers, addrs = append(servers, server), append(addrs, server.Addr)
	}
	for _, server := range servers {
		must(t, server.AwaitReady(t.Context()))
	}
	return servers, strings.Join(addrs, ",")
}

// Killing each server in turn is sure to hit the ensemble's leader, and the server of each session.
func TestEnsembleLosesEachServerUnderLoad(t *testing.T) {
	servers, hosts := startEnsemble(t)
	config := Config{Connect: hosts + "/kafka", SessionTimeout: time.Minute}
	writer, watcher := connect(t, config), connect(t, config)
	commit(t, writer, coordination.CreateEphemeral("/count", nil))
	news := make(chan struct{}, 1)
	must(t, watcher.WatchNode(t.Context(), "/count", func() {
		select {
		case news <- struct{}{}:
		default:
		}
	}))

	version := int32(0)
	for _, server := range servers {
		var restart errgroup.Group
		restarted := make(chan struct{}, 1)
		restart.Go(func() error {
			defer func() { restarted <- struct{}{} }()
			server.Kill()
			return server.Start(t.Context())
		})
		for unsure := false; len(restarted) == 0 || unsure; {
			_, err := writer.Commit(t.Context(), coordination.Set("/count", nil, version))
			switch {
			case err == nil, unsure && errors.Is(err, coordination.ErrBadVersion):
				version, unsure = version+1, false
			case errors.Is(err, coordination.ErrUnknownOutcome):
				unsure = true
			default:
				t.Errorf("the write over version %d gave %v", version, err)
				must(t, restart.Wait())
				return
			}
		}
		must(t, restart.Wait())

		for seen := int32(-1); seen != version; {
			select {
			case <-news:
			case <-time.After(time.Minute):
				t.Fatalf("the watcher saw version %d, and was never told of %d", seen, version)
			}
			node, err := watcher.Get(t.Context(), "/count")
			must(t, err)
			seen = node.Version
		}
	}
}
