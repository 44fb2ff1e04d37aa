// Package groups is the coordinator of consumer groups and their offsets, for Kafka's classic protocol.
package groups

import (
	"context"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/groups/internal/coordinator"
	"github.com/klamm/klamm/plugins/internal/lag"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// Module serves the group APIs, and owns the topic __consumer_offsets. It needs the module "kafka".
var Module kernel.Module = module{}

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{
		Name:  "groups",
		Needs: []string{"kafka"},
		Keys:  append(coordinator.Keys(), topicPartitions, topicReplicas, topicSegmentBytes),
	}
}

func (module) Open(h *kernel.Host) error {
	s := &server{host: h}
	s.groups = coordinator.New(h, s.settings)
	layout := &statetopic.Layout{Host: h, Topic: record.Topic, Users: "consumer groups", Partitions: topicPartitions, Replicas: topicReplicas}
	h.OwnTopic(kernel.OwnedTopic{Name: record.Topic, Layout: layout.Size, Config: s.topicConfig, BeforeDelete: s.groups.Preserve})
	h.Partitions().WatchLeaders(record.Topic, s.groups.Elected)
	h.Go(s.groups.Run)
	kernel.Provide[transactional.Offsets](h, s)
	kernel.Provide(h, lag.Commits(s.groups.Commits))

	table, _ := kernel.Lookup[*api.Table](h)
	table.SetCoordinator(api.GroupKey, api.Coordinator{Topic: record.Topic, Partition: statetopic.PartitionOf})
	s.register(table)
	s.servePolicies()
	return nil
}

// A server turns requests into calls of the coordinator.
type server struct {
	host   *kernel.Host
	groups *coordinator.Coordinator
}

// The rights that the group APIs ask for.
var (
	readGroup       = api.Group(kernel.Read)
	describeGroup   = api.Group(kernel.Describe)
	deleteGroup     = api.Group(kernel.Delete)
	readTopic       = api.Topic(kernel.Read)
	describeTopic   = api.Topic(kernel.Describe)
	describeCluster = api.Cluster(kernel.Describe)
)

// largeRequestBytes caps the requests that may name every partition of a large group.
const largeRequestBytes = 8 << 20

func (s *server) register(t *api.Table) {
	member := []api.Need{readGroup}
	api.Serve(t, api.Spec{Max: 9, Needs: member}, later(s.joinGroup))
	api.Serve(t, api.Spec{Max: 5, Needs: member, MaxBytes: largeRequestBytes}, later(s.syncGroup))
	api.Serve(t, api.Spec{Max: 4, Needs: member}, later(s.heartbeat))
	api.Serve(t, api.Spec{Max: 5, Needs: member}, later(s.leaveGroup))

	// Version 0 of these two kept offsets in ZooKeeper.
	api.Serve(t, api.Spec{Min: 1, Max: 10, Needs: []api.Need{readGroup, readTopic}, MaxBytes: largeRequestBytes, Overlap: true}, s.offsetCommit)
	api.Serve(t, api.Spec{Min: 1, Max: 10, Needs: []api.Need{describeGroup, describeTopic}}, later(s.offsetFetch))
	api.Serve(t, api.Spec{Max: 0, Needs: []api.Need{deleteGroup, readTopic}}, later(s.offsetDelete))

	api.Serve(t, api.Spec{Max: 5, Needs: []api.Need{describeCluster, describeGroup}}, later(s.listGroups))
	api.Serve(t, api.Spec{Max: 6, Needs: []api.Need{describeGroup}}, later(s.describeGroups))
	api.Serve(t, api.Spec{Max: 3, Needs: []api.Need{deleteGroup}}, later(s.deleteGroups))
}

// later makes a handler of a function that may wait. It runs after the connection's earlier commits are answered.
func later[Request, Response any](handle func(context.Context, *api.Call, Request, Response)) api.Handler[Request, Response] {
	return func(c *api.Call, req Request, resp Response) api.Completion {
		return func(ctx context.Context) { handle(ctx, c, req, resp) }
	}
}

func (s *server) settings() coordinator.Settings {
	return coordinator.SettingsFrom(s.host.Config().Current().Broker())
}
