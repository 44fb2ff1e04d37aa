// Package quorum tests clusters of Klamm processes that keep their own metadata.
package quorum

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) {
	_ = flag.Set("test.parallel", "5") // These tests mostly wait for elections and sessions. A flag that is given still wins.
	fixture.Main(m)
}

type cluster struct {
	t        *testing.T
	voters   realklamm.Quorum
	settings []string
	nodes    map[int]*process.Broker
}

// prepare returns three nodes that are brokers and voters, none of them started.
func prepare(t *testing.T, settings ...string) *cluster {
	t.Parallel()
	voters, err := realklamm.NewQuorum(3)
	fixture.Check(t, err)
	c := &cluster{t: t, voters: voters, settings: settings, nodes: map[int]*process.Broker{}}
	for id := range voters {
		c.add(id)
	}
	return c
}

func (c *cluster) add(id int, settings ...string) *process.Broker {
	node, err := fixture.Klamm(c.t).NewQuorumBroker(c.t.TempDir(), id, c.voters, append(c.settings, settings...)...)
	fixture.Check(c.t, err)
	fixture.Own(c.t, &node.Server)
	c.nodes[id] = node
	return node
}

func (c *cluster) start(ids ...int) {
	c.t.Helper()
	var servers []*process.Server
	for _, id := range ids {
		servers = append(servers, &c.nodes[id].Server)
	}
	fixture.Check(c.t, realklamm.StartTogether(fixture.Context(c.t), servers...))
}

func (c *cluster) awaitReady(ids ...int) {
	c.t.Helper()
	for _, id := range ids {
		fixture.Check(c.t, c.nodes[id].AwaitReady(fixture.Context(c.t)))
	}
}

// launch starts a node that can't serve yet, and waits until it says why.
func (c *cluster) launch(id int, reason string) {
	c.t.Helper()
	before := c.nodes[id].Log()
	fixture.Check(c.t, c.nodes[id].Launch())
	fixture.Eventually(c.t, func() error {
		if !strings.Contains(strings.TrimPrefix(c.nodes[id].Log(), before), reason) {
			return fmt.Errorf("node %d does not say %q", id, reason)
		}
		return nil
	})
}

// wantExit waits for a node to end with an error of its own.
func (c *cluster) wantExit(id int, reason string) {
	c.t.Helper()
	if err := c.nodes[id].Wait(fixture.Context(c.t)); fmt.Sprint(err) != "exit status 1" {
		c.t.Fatalf("node %d ended with %v", id, err)
	}
	fixture.WantText(c.t, c.nodes[id].LogTail(), reason)
}

func (c *cluster) wipe(id int) {
	c.nodes[id].Kill()
	fixture.Check(c.t, os.RemoveAll(c.nodes[id].DataDir))
}

// klamm runs a command with a node's config file.
func (c *cluster) klamm(id int, line string) (string, error) {
	return process.Output(fixture.Klamm(c.t).Command(fixture.Context(c.t), append(strings.Fields(line), "--config", c.nodes[id].ConfigFile)...))
}

func (c *cluster) refused(id int, line, reason string) {
	c.t.Helper()
	_, err := c.klamm(id, line)
	fixture.WantText(c.t, fmt.Sprint(err), reason)
}

type status struct {
	Quorum string
	Leader int
	Voters []struct {
		Node  int
		State string
	}
}

// awaitVoters waits until exactly those nodes are voters, and all are well.
func (c *cluster) awaitVoters(ids ...int) (s status) {
	c.t.Helper()
	fixture.Eventually(c.t, func() error {
		out, err := c.klamm(ids[0], "quorum status --json")
		if err != nil {
			return err
		}
		fixture.Check(c.t, json.Unmarshal([]byte(out), &s))
		var well []int
		for _, v := range s.Voters {
			if v.State == "leader" || v.State == "follower" {
				well = append(well, v.Node)
			}
		}
		if len(well) != len(s.Voters) || fmt.Sprint(well) != fmt.Sprint(ids) {
			return errors.New(out)
		}
		return nil
	})
	return s
}

// wantChange creates a topic through one node, which takes a working quorum.
func (c *cluster) wantChange(id int, topic string) {
	c.t.Helper()
	admin := fixture.Admin(c.t, c.nodes[id].Addr)
	fixture.Eventually(c.t, func() error {
		if _, err := admin.CreateTopic(fixture.Context(c.t), 1, 1, nil, topic); !errors.Is(err, kerr.TopicAlreadyExists) {
			return err
		}
		return nil
	})
}

func (c *cluster) bootstrap() string {
	var addrs []string
	for _, node := range c.nodes {
		addrs = append(addrs, node.Addr)
	}
	return strings.Join(addrs, ",")
}

// after returns the id that follows id among three.
func after(id int) int { return id%3 + 1 }
