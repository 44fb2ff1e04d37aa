package interbroker_test

import (
	"testing"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka"
)

func startCluster(t *testing.T) (*brokertest.Cluster, *traffic) {
	c := brokertest.StartCluster(t, 3, brokertest.Options{Modules: []kernel.Module{kafka.Module}})
	return c, newTraffic(t, c.Addrs())
}

func TestClusterOverTCPLosesNothingToCrashes(t *testing.T) {
	c, f := startCluster(t)
	for _, offset := range []int32{0, 1} { // The controller, then another broker.
		victim := c.Broker(metadata.BrokerID((f.awaitISR(3)-1+offset)%3 + 1))
		f.produceWhile(victim.Crash)
		f.awaitISR(2)
		f.produceWhile(victim.Start)
	}
	f.awaitISR(3)
	f.wantEveryRecordOnce()
}

func TestClusterOverTCPRestartsAndDeletes(t *testing.T) {
	c, f := startCluster(t)
	for _, broker := range c.Brokers {
		f.produceWhile(broker.Restart)
		f.awaitISR(3)
	}
	f.produceWhile(f.electPreferredLeaders)
	f.wantEveryRecordOnce()
	f.recreateTopic()
	f.wantEveryRecordOnce()
}
