package cluster

import (
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka"
)

// A rig is three brokers in this process, and a client for them.
type rig struct {
	*brokertest.Cluster
	t      *testing.T
	client *kgo.Client
	admin  *kadm.Client
}

func start(t *testing.T) *rig {
	c := brokertest.StartCluster(t, 3, brokertest.Options{Modules: []kernel.Module{kafka.Module, Module}, FakeDisk: true})
	client, err := kgo.NewClient(kgo.SeedBrokers(c.Addrs()...), kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.MetadataMinAge(10*time.Millisecond))
	check(t, err)
	t.Cleanup(client.Close)
	return &rig{Cluster: c, t: t, client: client, admin: kadm.NewClient(client)}
}
