//go:build interop

package cluster

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/zookeeper"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/properties"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const childExample = "../../examples/plugins/zookeeper-backend"

// throughChild builds the example backend, and returns the settings of its README for that ZooKeeper.
func throughChild(t *testing.T, connect string) (settings []string) {
	dir := filepath.Join(filepath.Dir(string(fixture.Klamm(t))), "plugins") // The next build finds the file up to date.
	_, err := process.Output(process.Command(t.Context(), "go", "build", "-o", dir+"/", childExample))
	fixture.Check(t, err)
	readme, err := os.ReadFile(childExample + "/README.md")
	fixture.Check(t, err)
	_, text, _ := strings.Cut(string(readme), "```properties")
	text, _, _ = strings.Cut(text, "```")
	example, err := properties.ParseMap([]byte(strings.NewReplacer("/etc/klamm/plugins", dir, "localhost:2181/klamm", connect).Replace(text)))
	fixture.Check(t, err)
	for key, value := range example {
		settings = append(settings, key+"="+value)
	}
	return settings
}

// children returns the ids of all the processes that a broker has started, in order.
func children(broker *process.Broker) (pids []int) {
	for _, found := range regexp.MustCompile(`started the plugin's process" .*pid=(\d+)`).FindAllStringSubmatch(broker.Log(), -1) {
		pid, _ := strconv.Atoi(found[1])
		pids = append(pids, pid)
	}
	return pids
}

func signalChild(t *testing.T, broker *process.Broker, signal syscall.Signal) (pid int) {
	t.Helper()
	pids := children(broker)
	pid = pids[len(pids)-1]
	fixture.Check(t, process.Signal(pid, signal))
	return pid
}

// awaitGone counts a zombie as gone, since a container may have nobody to reap it.
func awaitGone(t *testing.T, pid int) {
	t.Helper()
	fixture.Eventually(t, func() error {
		stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
		if syscall.Kill(pid, 0) == nil && !strings.Contains(string(stat), ") Z ") {
			return fmt.Errorf("process %d lives", pid)
		}
		return nil
	})
}

// ZooKeeper's sessions outlast the test's patience, so nothing here can have waited for one to expire.
func TestBrokersWithoutZooKeeperOutliveTheirChildren(t *testing.T) {
	lean := realklamm.Klamm(filepath.Join(t.TempDir(), "klamm-lean"))
	_, err := process.Output(fixture.Klamm(t).Command(t.Context(), "build", "--source", "../..", "--without", "all", "--with", "kafka,groups,delete,compact,child", "-o", string(lean)))
	fixture.Check(t, err)
	if linked, err := process.Output(process.Command(t.Context(), "go", "version", "-m", string(lean))); err != nil || strings.Contains(linked, "zookeeper") {
		t.Fatalf("the build links ZooKeeper's client (%v):\n%s", err, linked)
	}
	c := &cluster{brokers: map[int32]*process.Broker{}}
	c.startStore(t, child)
	for id := 1; id <= 3; id++ {
		broker, err := lean.NewBroker(t.TempDir(), id, append(append(session(longSession), c.joining...), "coordination.child.timeout.ms=4000")...)
		fixture.Check(t, err)
		fixture.Start(t, &broker.Server)
		c.brokers[int32(id)], c.Bootstrap = broker, strings.TrimPrefix(c.Bootstrap+","+broker.Addr, ",")
	}
	c.awaitHealth(t)
	load := c.loadedTopic(t)

	backend, err := zookeeper.New(zookeeper.Config{Connect: c.connect})
	fixture.Check(t, err)
	witness, err := backend.Connect(fixture.Context(t))
	fixture.Check(t, err)
	defer witness.Close()
	registration := func(id int32) (coordination.Node, error) {
		return witness.Get(fixture.Context(t), fmt.Sprint("/brokers/ids/", id))
	}

	topics := 0
	inflict := func(signal syscall.Signal, victims ...int32) {
		before, pids := map[int32]coordination.Node{}, map[int32]int{}
		for _, id := range victims {
			before[id], err = registration(id)
			fixture.Check(t, err)
			pids[id] = signalChild(t, c.brokers[id], signal)
		}
		for _, id := range victims {
			awaitGone(t, pids[id])
			fixture.Eventually(t, func() error {
				if now, err := registration(id); err != nil || now.Owner == before[id].Owner {
					return fmt.Errorf("broker %d has not registered in a new session: %w", id, err)
				}
				return nil
			})
		}
		c.awaitHealth(t)
		load.AwaitProgress(t)
		topics++
		c.awaitCreation(t, fmt.Sprint("after-", topics)) // Only a controller that works can do that.
	}
	inflict(syscall.SIGKILL, after(c.awaitHealth(t).ControllerID))
	inflict(syscall.SIGKILL, c.awaitHealth(t).ControllerID)
	inflict(syscall.SIGSTOP, c.awaitHealth(t).ControllerID)
	inflict(syscall.SIGKILL, 1, 2, 3)
	load.Verify(t)
	c.awaitEqualReplicas(t, "orders")
	fixture.WantText(t, c.tree(t)["/brokers/topics/orders"], `"partitions"`)

	// Frozen brokers can't evict a dead one, so what ends each session is its child: even one that was itself frozen.
	for _, broker := range c.brokers {
		fixture.Check(t, broker.Freeze())
	}
	orphans := []int{signalChild(t, c.brokers[1], 0), signalChild(t, c.brokers[2], syscall.SIGSTOP)}
	c.brokers[1].Kill()
	c.brokers[2].Kill()
	for id := range c.brokers {
		fixture.Eventually(t, func() error {
			if _, err := registration(id); !errors.Is(err, coordination.ErrNoNode) {
				return fmt.Errorf("broker %d is still registered: %w", id, err)
			}
			return nil
		})
	}
	for _, pid := range orphans {
		awaitGone(t, pid)
	}
}

func (c *cluster) awaitCreation(t *testing.T, topic string) {
	t.Helper()
	admin := fixture.Admin(t, c.Bootstrap)
	fixture.Eventually(t, func() error {
		if _, err := admin.CreateTopic(fixture.Context(t), 1, 3, nil, topic); !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
		return nil
	})
	fixture.ProduceNumbers(t, c.Bootstrap, topic, 0, 0, 1)
}
