//go:build faults

// Package soak shows that a broker's memory, goroutines and descriptors stay level while topics, groups, transactional
// ids and connections come and go.
package soak

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realklamm"
	"github.com/klamm/klamm/tests/internal/fixture"
)

var duration = flag.Duration("duration", 30*time.Minute, "how long the churn lasts; under -short, 6 s")

// The run is cut into periods, and the warm-up fills the brokers' bounded caches. A period is judged by its lowest samples,
// since a voter's raft log grows in memory until its next snapshot.
const periods, warmUpPeriods, sampleEvery = 6, 2, 5 * time.Second

func TestMain(m *testing.M) { fixture.Main(m) }

type broker struct {
	*process.Broker
	admin string
}

func TestMemoryGoroutinesAndDescriptorsStayLevel(t *testing.T) {
	period := *duration / periods
	if testing.Short() {
		period = time.Second
	}
	brokers, bootstrap := startCluster(t)
	c := newChurn(t, bootstrap)
	var baseline []usage
	for p := 1; p <= periods; p++ {
		floors := make([]usage, len(brokers))
		for end := time.Now().Add(period); time.Now().Before(end); {
			c.runFor(t, min(period, sampleEvery))
			c.awaitRest(t)
			for i, b := range brokers {
				floors[i] = b.settle(t).lowest(floors[i])
			}
		}
		for i, floor := range floors {
			t.Logf("by %v and %d cycles, broker %d: %v", time.Duration(p)*period, c.cycles, i+1, floor)
			if baseline != nil && floor.exceeds(baseline[i]) {
				t.Errorf("broker %d has grown since the warm-up, when it had %v", i+1, baseline[i])
			}
		}
		if p == warmUpPeriods {
			baseline = floors
		}
	}
}

func startCluster(t *testing.T) (brokers []broker, bootstrap string) {
	voters, err := realklamm.NewQuorum(3)
	fixture.Check(t, err)
	var servers []*process.Server
	var addrs []string
	for id := 1; id <= len(voters); id++ {
		admin, err := process.FreeAddr()
		fixture.Check(t, err)
		b, err := fixture.Klamm(t).NewQuorumBroker(t.TempDir(), id, voters,
			"admin.listener="+admin, "pprof.enable=true", "auto.create.topics.enable=false", "broker.session.timeout.ms=600000",
			"offsets.topic.num.partitions=3", "transaction.state.log.num.partitions=3",
			// What a broker keeps on purpose for days goes within a second, so that whatever stays is a leak.
			"transactional.id.expiration.ms=500", "transaction.remove.expired.transaction.cleanup.interval.ms=250",
			"offsets.retention.check.interval.ms=250",
			"producer.id.expiration.ms=1000", "producer.id.expiration.check.interval.ms=500",
		)
		fixture.Check(t, err)
		fixture.Own(t, &b.Server)
		brokers, servers, addrs = append(brokers, broker{b, admin}), append(servers, &b.Server), append(addrs, b.Addr)
	}
	fixture.Check(t, realklamm.StartTogether(fixture.Context(t), servers...))
	for _, b := range brokers {
		fixture.Eventually(t, func() error {
			if live := b.scrape(t)["klamm_cluster_brokers"]; live != len(brokers) {
				return fmt.Errorf("%s knows %d brokers", b.Name, live)
			}
			return nil
		})
	}
	return brokers, strings.Join(addrs, ",")
}
