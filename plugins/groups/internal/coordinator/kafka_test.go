//go:build interop

package coordinator

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

func TestLoadsWhatKafkaWrote(t *testing.T) {
	for _, version := range []realkafka.Version{realkafka.V3, realkafka.V4} {
		t.Run(string(version), func(t *testing.T) {
			segment, topicID := offsetsOfKafka(t, version)
			run(t, func(r *rig) {
				r.depose()
				r.publish(metadata.Delta{Partitions: []metadata.PartitionState{{ID: orders(0), TopicID: topicID}}})
				for len(segment) > 0 {
					b, rest, err := batch.Next(segment)
					r.want(err, nil)
					r.set(func() { r.put(b) })
					segment = rest
				}
				r.elect()

				r.wantGroups("members", "open", "plain", "transactions")
				r.wantOffsets("plain", at{0: 1})
				r.wantOffsets("transactions", at{0: 2})
				r.wantOffsets("open", at{})
				positions, _ := r.Fetch(r.t.Context(), "open", []storage.TopicPartition{orders(0)}, true)
				r.want(positions[0].Err, kerr.UnstableOffsetCommit)
				d, _ := r.Describe(r.t.Context(), "members")
				if d.State != group.Stable || len(d.Members) != 1 || d.Members[0].InstanceID != "static" || len(d.Members[0].Assignment) == 0 {
					t.Errorf("the group with a member is %+v", d)
				}
			})
		})
	}
}

// offsetsOfKafka has real Kafka write an offsets topic of one partition.
func offsetsOfKafka(t *testing.T, version realkafka.Version) (segment []byte, topicID storage.TopicID) {
	ctx, cancel := context.WithTimeout(t.Context(), 5*time.Minute)
	defer cancel()
	must := func(_ any, err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	kafka, err := realkafka.Install(ctx, version)
	must(nil, err)
	broker, err := kafka.NewStandalone(ctx, t.TempDir(), "offsets.topic.num.partitions=1", "transaction.state.log.num.partitions=1")
	must(nil, err)
	defer broker.Kill()
	must(nil, broker.Start(ctx))
	var clients []*kgo.Client
	connect := func(options ...kgo.Opt) *kgo.Client {
		client, err := kgo.NewClient(append(options, kgo.SeedBrokers(broker.Addr))...)
		must(nil, err)
		clients = append(clients, client)
		return client
	}
	defer func() {
		for _, client := range clients {
			client.Close()
		}
	}()

	client := connect()
	admin := kadm.NewClient(client)
	created, err := admin.CreateTopic(ctx, 1, 1, nil, "orders")
	must(nil, err)
	assigned := make(chan bool, 8)
	connect(kgo.ConsumerGroup("members"), kgo.ConsumeTopics("orders"), kgo.InstanceID("static"),
		kgo.OnPartitionsAssigned(func(context.Context, *kgo.Client, map[string][]int32) { assigned <- true }))
	select {
	case <-assigned:
	case <-ctx.Done():
		t.Fatal("the member got no assignment")
	}
	for _, id := range []string{"plain", "deleted"} {
		must(nil, admin.CommitAllOffsets(ctx, id, kadm.Offsets{"orders": {0: {Topic: "orders", At: 1, LeaderEpoch: -1}}}))
	}
	must(admin.DeleteGroup(ctx, "deleted"))

	// Each transaction ends before the next begins, since a new producer waits for the markers of the old.
	transact := func(groupID string, offset int64, commit *bool) {
		id, timeout := "txn", int32(600_000)
		retry := func(send func() (code int16)) {
			for {
				code := send()
				if err := kerr.ErrorForCode(code); !kerr.IsRetriable(err) && code != kerr.ConcurrentTransactions.Code {
					must(nil, err)
					return
				}
			}
		}
		var producer *kmsg.InitProducerIDResponse
		retry(func() int16 {
			producer, err = (&kmsg.InitProducerIDRequest{TransactionalID: &id, TransactionTimeoutMillis: timeout, ProducerID: -1, ProducerEpoch: -1}).RequestWith(ctx, client)
			must(nil, err)
			return producer.ErrorCode
		})
		retry(func() int16 {
			resp, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Group: groupID}).RequestWith(ctx, client)
			must(nil, err)
			return resp.ErrorCode
		})
		retry(func() int16 {
			resp, err := (&kmsg.TxnOffsetCommitRequest{
				TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Group: groupID, Generation: -1,
				Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "orders", TopicID: created.ID, Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: offset}}}},
			}).RequestWith(ctx, client)
			must(nil, err)
			return resp.Topics[0].Partitions[0].ErrorCode
		})
		if commit != nil {
			retry(func() int16 {
				resp, err := (&kmsg.EndTxnRequest{TransactionalID: id, ProducerID: producer.ProducerID, ProducerEpoch: producer.ProducerEpoch, Commit: *commit}).RequestWith(ctx, client)
				must(nil, err)
				return resp.ErrorCode
			})
		}
	}
	transact("transactions", 2, new(true))
	transact("transactions", 3, new(false))
	transact("open", 4, nil)

	segment, err = os.ReadFile(filepath.Join(broker.DataDir, record.Topic+"-0", "00000000000000000000.log"))
	must(nil, err)
	return segment, storage.TopicID(created.ID)
}
