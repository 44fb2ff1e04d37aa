package quorum

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestTheShippedFileFormsAClusterInAnyOrder(t *testing.T) {
	c := prepare(t)
	shipped, err := os.ReadFile("../../configs/quorum.properties")
	fixture.Check(t, err)
	for id, node := range c.nodes {
		text := strings.NewReplacer("localhost:9092", node.Addr, "CONTROLLER://localhost:9093", "CONTROLLER://"+c.voters[id],
			"localhost:9093", c.voters[1], "localhost:29093", c.voters[2], "localhost:39093", c.voters[3]).Replace(string(shipped))
		fixture.Check(t, os.WriteFile(node.ConfigFile, []byte(text), 0o600))
		fixture.Check(t, node.Configure(fmt.Sprint("node.id=", id), "log.dirs="+node.DataDir, "admin.listener=127.0.0.1:0"))
	}
	c.add(4)
	c.launch(4, "waiting for the quorum")
	c.launch(3, c.voters[1]+": connect: connection refused")
	c.launch(1, c.voters[2]+": connect: connection refused")
	for _, id := range []int{4, 3} {
		fixture.Check(t, c.nodes[id].Stop(fixture.Context(t)))
	}
	c.start(4, 3, 2)
	c.awaitReady(1)
	c.awaitVoters(1, 2, 3)
	fixture.CreateTopic(t, c.bootstrap(), "orders", 1, 3)
	fixture.Produce(t, fixture.Client(t, c.bootstrap()), &kgo.Record{Topic: "orders", Value: []byte("hello")})

	for id := 4; id > 0; id-- {
		fixture.Check(t, c.nodes[id].Stop(fixture.Context(t)))
		for _, unwanted := range []string{"level=ERROR", "unknown key", "ignores these"} {
			if log := c.nodes[id].Log(); strings.Contains(log, unwanted) {
				t.Errorf("node %d logged %q", id, unwanted)
			}
		}
	}
	c.launch(2, "waiting for a majority of the voters")
	fixture.Check(t, c.nodes[2].Stop(fixture.Context(t)))
	c.start(1, 2, 3, 4)
	if got := fixture.Values(fixture.ReadAll(t, c.bootstrap(), "orders")); len(got) != 1 {
		t.Errorf("after a restart the topic holds %q", got)
	}
}

func TestControllersFoundByTheirAddressesServeABroker(t *testing.T) {
	t.Parallel()
	voters, err := realklamm.NewQuorum(3)
	fixture.Check(t, err)
	folder := t.TempDir()
	c := &cluster{t: t, voters: voters, nodes: map[int]*process.Broker{}, settings: []string{
		"controller.quorum.voters=", "controller.quorum.bootstrap.servers=" + voters[1] + "," + voters[2] + "," + voters[3],
	}}
	for id := range voters {
		c.add(id, "process.roles=controller", "listeners=CONTROLLER://"+voters[id], "metadata.log.dir="+filepath.Join(folder, fmt.Sprint(id)), "log.level=debug")
		fixture.Check(t, c.nodes[id].Launch())
	}
	c.add(4)
	c.start(4)
	c.wantChange(4, "orders")
	c.awaitVoters(1, 2, 3)

	out, err := c.klamm(1, "cluster metadata export -")
	fixture.Check(t, err)
	fixture.WantText(t, out, "/brokers/topics/orders")
	fixture.WantText(t, c.nodes[1].Log(), `level=DEBUG msg="etcd: `, "serves no Kafka client")
	if _, err := os.Stat(filepath.Join(folder, "1", "klamm-quorum", "voter.json")); err != nil {
		t.Error(err)
	}
	if brokers, err := fixture.Admin(t, c.nodes[4].Addr).ListBrokers(fixture.Context(t)); err != nil || len(brokers) != 1 {
		t.Errorf("the brokers are %v: %v", brokers, err)
	}
	fixture.Check(t, c.nodes[1].Stop(fixture.Context(t)))
}
