//go:build interop

package interbroker

import (
	"context"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/coordination/zookeeper"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

// startKafka returns a line to a lone Kafka 3.9 broker with id 1, its epoch, and its data folder.
func startKafka(t *testing.T) (*conn, metadata.BrokerEpoch, string) {
	kafka, err := realkafka.Install(t.Context(), realkafka.V3)
	must(t, err)
	server, err := kafka.NewZooKeeper(t.TempDir())
	must(t, err)
	must(t, server.Start(t.Context()))
	t.Cleanup(server.Kill)
	broker, err := kafka.NewZooKeeperBroker(t.TempDir(), 1, server.Addr)
	must(t, err)
	must(t, broker.Start(t.Context()))
	t.Cleanup(broker.Kill)

	tree, err := zookeeper.New(zookeeper.Config{Connect: server.Addr})
	must(t, err)
	session, err := tree.Connect(t.Context())
	must(t, err)
	defer session.Close()
	registration, err := session.Get(t.Context(), "/brokers/ids/1")
	must(t, err)

	addr := netip.MustParseAddrPort(broker.Addr)
	peers := &client{self: func() metadata.BrokerID { return 2 }, listener: plaintext, protocol: plaintext, controlTimeout: time.Minute, replicaTimeout: time.Minute}
	c := &conn{client: peers, to: metadata.Broker{ID: 1, Endpoints: []metadata.Endpoint{
		{Listener: plaintext, Protocol: plaintext, Host: addr.Addr().String(), Port: int32(addr.Port())},
	}}}
	t.Cleanup(c.Close)
	return c, metadata.BrokerEpoch(registration.Created), broker.DataDir
}

// The test poses as broker 2: first as a member of Kafka's cluster, then as its next controller.
func TestKafkaUnderstandsEveryRequest(t *testing.T) {
	c, epoch, dataDir := startKafka(t)
	ctx, kafka := t.Context(), peer.Sender{ID: 1, Epoch: epoch}

	block, err := c.AllocateProducerIDs(ctx, kafka)
	wantEqual(t, []any{block, err}, []any{peer.ProducerIDs{First: 0, Count: 1000}, nil})
	results, err := c.AlterPartition(ctx, kafka, []peer.ISRChange{{TopicID: storage.TopicID{9}, ISR: ids{1}}})
	must(t, err)
	wantAll(t, []error{results[0].Err}, refusal.UnknownTopicID)
	_, err = c.ControlledShutdown(ctx, peer.Sender{ID: 1, Epoch: epoch - 1})
	wantAll(t, []error{err}, refusal.StaleBrokerEpoch)

	fence, a := peer.Fence{Controller: 2, ControllerEpoch: 50, BrokerEpoch: epoch}, state("a", 0)
	a.Replicas, a.Leader, a.ISR = ids{1, 2}, 1, ids{1, 2}
	delta := metadata.Delta{Full: true, Brokers: []metadata.Broker{c.to}, Partitions: []metadata.PartitionState{a}}
	failures, err := c.LeaderAndISR(ctx, peer.LeaderAndISR{Fence: fence, Full: true, Partitions: []peer.Role{{PartitionState: a, New: true}}})
	wantEqual(t, []any{failures, err}, []any{peer.Failures{}, nil})
	must(t, c.UpdateMetadata(ctx, peer.UpdateMetadata{Fence: fence, Delta: delta}))
	wantAll(t, []error{c.UpdateMetadata(ctx, peer.UpdateMetadata{Fence: peer.Fence{ControllerEpoch: 49, BrokerEpoch: epoch}})}, refusal.StaleControllerEpoch)

	followKafka(t, c)

	_, err = c.StopReplica(ctx, peer.StopReplica{Fence: peer.Fence{ControllerEpoch: 49, BrokerEpoch: epoch}})
	wantAll(t, []error{err}, refusal.StaleControllerEpoch)
	failures, err = c.StopReplica(ctx, peer.StopReplica{Fence: fence, Partitions: []peer.Stop{{ID: a.ID, LeaderEpoch: peer.TopicDeleted, Delete: true}}})
	wantEqual(t, []any{failures, err}, []any{peer.Failures{}, nil})
	if _, err := os.Stat(filepath.Join(dataDir, "a-0")); !errors.Is(err, os.ErrNotExist) {
		t.Fatalf("the deleted replica's folder gives %v", err)
	}
}

func followKafka(t *testing.T, c *conn) {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	producer, err := kgo.NewClient(kgo.SeedBrokers(c.to.Endpoints[0].Address()), kgo.RequiredAcks(kgo.LeaderAck()), kgo.DisableIdempotentWrite())
	must(t, err)
	defer producer.Close()
	must(t, producer.ProduceSync(ctx, &kgo.Record{Topic: "a", Value: []byte("order-17")}).FirstErr())

	reader := partition.Reader{Isolation: partition.Follower, Replica: 2, BrokerEpoch: unknownBrokerEpoch}
	end, err := c.ListOffset(ctx, reader, tp("a", 0), 5, partition.Latest)
	wantEqual(t, []any{end, err}, []any{storage.Offset(1), nil}) // Only a replica sees past the watermark.

	s := c.NewFetchSession(reader)
	defer s.Close()
	from := func(offset storage.Offset, lastEpoch storage.LeaderEpoch) []partition.Fetched {
		p := at("a", 0, offset)
		p.LastFetchedEpoch = lastEpoch
		s.Want(p)
		fetched, err := s.Fetch(ctx, partition.Limits{MinBytes: 1, MaxBytes: 1 << 20, MaxWait: time.Millisecond})
		must(t, err)
		return fetched
	}
	if got := from(0, storage.NoEpoch)[0]; got.Records.Len() == 0 || got.HighWatermark != 0 {
		t.Fatalf("the first fetch gave %+v", got)
	}
	wantEqual(t, from(1, 5)[0].HighWatermark, storage.Offset(1))
	wantEqual(t, len(from(1, 5)), 0)
	wantEqual(t, from(7, 5)[0].Diverging, &storage.EpochEnd{Epoch: 5, End: 1})
}
