//go:build interop

package interbroker_test

import (
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/realklamm"
)

// A processCluster is real brokers of either kind on a real ZooKeeper. Broker n is at index n-1.
type processCluster struct {
	t         *testing.T
	zookeeper *process.Server
	brokers   []*process.Broker
	*traffic
}

// startProcesses starts brokers in order, so the first is the controller. Their sessions last so long
// that no test can pass by waiting for one to expire.
func startProcesses(t *testing.T, kinds ...string) *processCluster {
	kafka, err := realkafka.Install(t.Context(), realkafka.V3)
	must(t, err)
	klamm, err := realklamm.Build(t.Context(), t.TempDir())
	must(t, err)
	c := &processCluster{t: t}
	c.zookeeper, err = kafka.NewZooKeeper(t.TempDir(), "maxSessionTimeout=600000")
	must(t, err)
	c.start(c.zookeeper)

	var addrs []string
	for i, kind := range kinds {
		newBroker := klamm.NewZooKeeperBroker
		if kind == "kafka" {
			newBroker = kafka.NewZooKeeperBroker
		}
		broker, err := newBroker(t.TempDir(), i+1, c.zookeeper.Addr+"/cluster", "zookeeper.session.timeout.ms=600000", "auto.leader.rebalance.enable=false")
		must(t, err)
		c.start(&broker.Server)
		c.brokers, addrs = append(c.brokers, broker), append(addrs, broker.Addr)
	}
	c.traffic = newTraffic(t, addrs)
	return c
}

func (c *processCluster) start(server *process.Server) {
	must(c.t, server.Start(c.t.Context()))
	c.t.Cleanup(func() {
		if server.Running() && c.t.Failed() {
			c.t.Logf("%s:\n%s", server.Name, server.LogTail())
		}
		server.Kill()
	})
}

func TestProcessesOnZooKeeperLoseNothingToCrashes(t *testing.T) {
	c := startProcesses(t, "klamm", "klamm", "klamm")
	for _, offset := range []int32{0, 1, 0} { // The controller, another broker, the next controller.
		victim := c.brokers[(c.awaitISR(3)-1+offset)%3]
		c.produceWhile(victim.Kill)
		c.awaitISR(2)
		c.produceWhile(func() { c.start(&victim.Server) })
	}
	c.awaitISR(3)

	c.zookeeper.Kill()
	c.produceWhile(func() {})
	c.start(c.zookeeper)
	for _, broker := range c.brokers {
		c.produceWhile(func() { must(t, broker.Stop(t.Context())) })
		c.start(&broker.Server)
		c.awaitISR(3)
	}
	c.wantEveryRecordOnce()
}

// Each kind of broker sends and serves every request: a restart makes it hand over its leaderships,
// follow, and rejoin the ISR, and a deletion makes it stop its replicas.
func TestKafkaAndKlammShareACluster(t *testing.T) {
	for _, kinds := range [][]string{{"kafka", "klamm", "klamm"}, {"klamm", "kafka", "klamm"}} {
		t.Run(kinds[0]+" as controller", func(t *testing.T) {
			c := startProcesses(t, kinds...)
			for _, broker := range []*process.Broker{c.brokers[1], c.brokers[2], c.brokers[0]} {
				c.produceWhile(func() { must(t, broker.Stop(t.Context())) })
				c.produceWhile(func() { c.start(&broker.Server) })
				c.awaitISR(3)
				c.produceWhile(c.electPreferredLeaders)
				c.wantEveryRecordOnce()
				c.recreateTopic()
			}
		})
	}
}
