// Package transactions lets a producer write to many partitions, and commit offsets, all or not at all.
package transactions

import (
	"context"
	"math"
	"strconv"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/internal/transactional"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/transactions/internal/coordinator"
	"github.com/klamm/klamm/plugins/transactions/internal/courier"
	"github.com/klamm/klamm/plugins/transactions/internal/gate"
	"github.com/klamm/klamm/plugins/transactions/internal/markers"
	"github.com/klamm/klamm/plugins/transactions/internal/txn"
)

// Module serves the transaction APIs, and owns the topic __transaction_state. It needs the modules "kafka" and "groups".
var Module kernel.Module = module{}

var (
	topicPartitions = config.Int("transaction.state.log.num.partitions", 50,
		"How many partitions __transaction_state is created with.", config.AtLeast(1))
	topicReplicas = config.Int("transaction.state.log.replication.factor", 3,
		"How many replicas __transaction_state is created with. Transactions wait until that many brokers are live. "+
			"A standalone broker uses 1 unless this is set.", config.Between(1, math.MaxInt16), config.ClusterWide())
	topicMinISR = config.Int("transaction.state.log.min.isr", 2,
		"The min.insync.replicas that __transaction_state is created with. No more than its replicas are asked for.", config.AtLeast(1))
	topicSegmentBytes = config.Int("transaction.state.log.segment.bytes", 100<<20,
		"The segment.bytes that __transaction_state is created with.", config.AtLeast(1024))
)

type module struct{}

func (module) Manifest() kernel.Manifest {
	return kernel.Manifest{
		Name:  "transactions",
		Needs: []string{"kafka", "groups"},
		Keys:  append(coordinator.Keys(), gate.Enabled, topicPartitions, topicReplicas, topicMinISR, topicSegmentBytes),
	}
}

func (module) Open(h *kernel.Host) error {
	table, _ := kernel.Lookup[*api.Table](h)
	link, _ := kernel.Lookup[api.Link](h)
	offsets, _ := kernel.Lookup[transactional.Offsets](h)
	peers := courier.New(link, h.AwaitImage)

	s := &server{host: h}
	s.groups, _ = table.Coordinator(api.GroupKey)
	s.markers = &markers.Writer{Host: h, Courier: peers, Offsets: offsets, OffsetsTopic: s.groups.Topic}
	s.transactions = coordinator.New(h, func() coordinator.Settings { return coordinator.SettingsFrom(s.settings()) }, s.markers.Send)
	layout := &statetopic.Layout{Host: h, Topic: txn.Topic, Users: "transactions", Partitions: topicPartitions, Replicas: topicReplicas}
	h.OwnTopic(kernel.OwnedTopic{Name: txn.Topic, Layout: layout.Size, Config: s.topicConfig, BeforeDelete: s.transactions.Preserve})
	h.Partitions().WatchLeaders(txn.Topic, s.transactions.Elected)
	h.Go(func(ctx context.Context) error {
		defer peers.Close()
		return s.transactions.Run(ctx)
	})

	writes := &gate.Gate{Host: h, Courier: peers, Peek: s.transactions.Peek}
	kernel.Provide[transactional.Gate](h, writes)
	offsets.ServeCommits(table, writes)
	table.SetCoordinator(api.TransactionKey, api.Coordinator{Topic: txn.Topic, Partition: statetopic.PartitionOf})
	s.register(table)
	return nil
}

// A server turns requests into calls of the coordinator.
type server struct {
	host         *kernel.Host
	transactions *coordinator.Coordinator
	markers      *markers.Writer
	groups       api.Coordinator
}

func (s *server) settings() *config.Values { return s.host.Config().Current().Broker() }

// topicConfig is what __transaction_state is created with.
func (s *server) topicConfig() map[string]string {
	return map[string]string{
		"cleanup.policy":                 "compact",
		"compression.type":               "uncompressed",
		"min.insync.replicas":            strconv.Itoa(int(topicMinISR.Get(s.settings()))),
		"segment.bytes":                  strconv.Itoa(int(topicSegmentBytes.Get(s.settings()))),
		"unclean.leader.election.enable": "false",
	}
}

// The rights that the transaction APIs ask for.
var (
	writeTransaction    = api.TransactionalID(kernel.Write)
	describeTransaction = api.TransactionalID(kernel.Describe)
	writeTopic          = api.Topic(kernel.Write)
	readTopic           = api.Topic(kernel.Read)
	describeTopic       = api.Topic(kernel.Describe)
	readGroup           = api.Group(kernel.Read)
	asBroker            = api.Cluster(kernel.ClusterAction)
	alterCluster        = api.Cluster(kernel.Alter)
)

// maxListingBytes caps the requests between brokers. It holds any transaction whose record has the default size limit.
const maxListingBytes = 4 << 20

// register leaves out the versions of the second transaction protocol: EndTxn 5 and WriteTxnMarkers 2.
func (s *server) register(t *api.Table) {
	s.serveInit(t)
	api.Serve(t, api.Spec{Max: 5, Needs: []api.Need{writeTransaction, writeTopic, asBroker}, MaxBytes: maxListingBytes}, later(s.addPartitions))
	api.Serve(t, api.Spec{Max: 4, Needs: []api.Need{writeTransaction, readGroup}}, later(s.addOffsets))
	api.Serve(t, api.Spec{Max: 4, Needs: []api.Need{writeTransaction}}, later(s.endTxn))
	api.Serve(t, api.Spec{Max: 1, Needs: []api.Need{asBroker, alterCluster}, MaxBytes: maxListingBytes}, s.writeMarkers)

	api.Serve(t, api.Spec{Max: 0, Needs: []api.Need{describeTransaction, describeTopic}}, later(s.describeTransactions))
	api.Serve(t, api.Spec{Max: 2, Needs: []api.Need{describeTransaction}}, later(s.listTransactions))
	api.Serve(t, api.Spec{Max: 0, Needs: []api.Need{readTopic}}, s.describeProducers)
}

// later makes a handler of a function that may wait.
func later[Request, Response any](handle func(context.Context, *api.Call, Request, Response)) api.Handler[Request, Response] {
	return func(c *api.Call, req Request, resp Response) api.Completion {
		return func(ctx context.Context) { handle(ctx, c, req, resp) }
	}
}
