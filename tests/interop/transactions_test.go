//go:build interop

package interop

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// transact writes values to a topic, and ends their transaction unless no end is given.
func transact(t *testing.T, client *kgo.Client, topic string, values []string, end ...kgo.TransactionEndTry) {
	t.Helper()
	fixture.Check(t, client.BeginTransaction())
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Value: []byte(value)})
	}
	fixture.Produce(t, client, records...)
	for _, commit := range end {
		fixture.Check(t, client.EndTransaction(fixture.Context(t), commit))
	}
}

func TestClientsCopyInTransactions(t *testing.T) {
	t.Parallel()
	addr := fixture.Broker(t, noRebalanceDelay).Addr
	fixture.CreateTopic(t, addr, "source", 1, 1)
	var want []string
	for source := fixture.Client(t, addr, kgo.TransactionalID("source")); len(want) < 30; {
		values := []string{fmt.Sprint(len(want)), fmt.Sprint(len(want) + 1), fmt.Sprint(len(want) + 2)}
		transact(t, source, "source", []string{"aborted"}, kgo.TryAbort)
		transact(t, source, "source", values, kgo.TryCommit)
		want = append(want, values...)
	}
	sourceRecords := fixture.ReadCommitted(t, addr, "source")

	external := func(line ...string) func(*testing.T, string) string {
		return func(t *testing.T, name string) string {
			return run(t, process.Command(fixture.Context(t), line[0], slices.Concat(line[1:], []string{addr, "source", name, name, strconv.Itoa(len(want))})...), "")
		}
	}
	for name, copyTo := range map[string]func(*testing.T, string) string{
		"java-4":     external(fixture.Kafka(t, realkafka.V4).CommandLine(clients + "CopyWithJava.java")...),
		"java-3":     external(fixture.Kafka(t, realkafka.V3).CommandLine(clients + "CopyWithJava.java")...),
		"librdkafka": external(python, clients+"copy_with_librdkafka.py"),
		"aiokafka":   external(python, clients+"copy_with_aiokafka.py"),
		"franz-go":   func(t *testing.T, name string) string { return copyWithFranz(t, addr, name, len(want)) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			fixture.CreateTopic(t, addr, name, 1, 1)
			fixture.WantText(t, copyTo(t, name), "fenced")
			if got := fixture.Values(fixture.ReadCommitted(t, addr, name)); !slices.Equal(got, want) {
				t.Errorf("the copy has %q, want %q", got, want)
			}
			if all := fixture.ReadAll(t, addr, name); len(all) != 2*len(want)+1 {
				t.Errorf("with what was aborted, the copy has %q", fixture.Values(all))
			}
			if offset := fixture.Committed(t, addr, name, "source")[0]; offset <= sourceRecords[len(want)-1].Offset {
				t.Errorf("the group has only come to offset %d", offset)
			}
		})
	}
}

// copyWithFranz does what the programs in testdata do. An abort takes its session back to the last commit.
func copyWithFranz(t *testing.T, addr, name string, count int) string {
	session, err := kgo.NewGroupTransactSession(kgo.SeedBrokers(addr), kgo.TransactionalID(name), kgo.ConsumerGroup(name),
		kgo.ConsumeTopics("source"), kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.FetchMaxWait(100*time.Millisecond))
	fixture.Check(t, err)
	defer session.Close()
	for ctx, commit := fixture.Context(t), kgo.TryAbort; count > 0; commit = !commit {
		fetches := session.PollRecords(ctx, 10)
		fixture.Check(t, fetches.Err())
		transact(t, session.Client(), name, fixture.Values(fetches.Records()))
		committed, err := session.End(ctx, commit)
		if fixture.Check(t, err); committed {
			count -= fetches.NumRecords()
		}
	}
	transact(t, session.Client(), name, []string{"zombie"})
	_, _, err = fixture.Client(t, addr, kgo.TransactionalID(name)).ProducerID(fixture.Context(t))
	fixture.Check(t, err)
	if err := session.Client().EndTransaction(fixture.Context(t), kgo.TryCommit); !errors.Is(err, kerr.ProducerFenced) {
		return fmt.Sprint("the commit gave ", err)
	}
	return "fenced"
}

func TestKafkasToolsShowAndAbortTransactions(t *testing.T) {
	t.Parallel()
	versions := []realkafka.Version{realkafka.V4, realkafka.V3}
	if testing.Short() {
		versions = versions[:1]
	}
	for _, version := range versions {
		t.Run(string(version), func(t *testing.T) {
			t.Parallel()
			broker := fixture.Broker(t, "transaction.state.log.num.partitions=1", "transaction.partition.verification.enable=false")
			useTransactionTools(t, fixture.Tools{Kafka: fixture.Kafka(t, version), Bootstrap: broker.Addr}, broker)
		})
	}
}

func useTransactionTools(t *testing.T, tools fixture.Tools, broker *process.Broker) {
	fixture.CreateTopic(t, broker.Addr, "orders", 1, 1)
	client := fixture.Client(t, broker.Addr, kgo.TransactionalID("billing"), kgo.TransactionTimeout(10*time.Minute))
	transact(t, client, "orders", []string{"kept"}, kgo.TryCommit)
	transact(t, client, "orders", []string{"dropped"}, kgo.TryAbort)
	transact(t, client, "orders", []string{"open"})
	id, _, err := client.ProducerID(fixture.Context(t))
	fixture.Check(t, err)
	hanging := hang(t, broker.Addr, "orders", 4711)

	fixture.WantText(t, tools.Run(t, "kafka-transactions list"), fmt.Sprintf("billing 1 %d Ongoing", id))
	fixture.WantText(t, tools.Run(t, "kafka-transactions describe --transactional-id billing"), fmt.Sprintf("1 billing %d 0 Ongoing 600000", id), "orders-0")
	fixture.WantText(t, tools.Run(t, "kafka-transactions describe-producers --topic orders --partition 0"), fmt.Sprintf("\n%d 0 0 2 ", id), "\n4711 0 -1 0 ")
	found := tools.Run(t, "kafka-transactions find-hanging --broker-id 1")
	if fixture.WantText(t, found, fmt.Sprint("orders 0 4711 0 -1 ", hanging)); strings.Count(found, "orders") != 1 {
		t.Errorf("want one hanging transaction in:\n%s", found)
	}
	tools.Run(t, "kafka-transactions abort --topic orders --partition 0 --start-offset", fmt.Sprint(hanging))
	fixture.Check(t, client.EndTransaction(fixture.Context(t), kgo.TryCommit))
	if got := fixture.Values(fixture.ReadCommitted(t, broker.Addr, "orders")); !slices.Equal(got, []string{"kept", "open"}) {
		t.Errorf("the topic has %q", got)
	}

	fixture.Check(t, broker.Stop(fixture.Context(t)))
	dump := func(folder string, suffixes []string, flag string) string {
		var files []string
		for _, suffix := range suffixes {
			files = append(files, filepath.Join(broker.DataDir, folder, "00000000000000000000"+suffix))
		}
		return run(t, tools.Kafka.Command(fixture.Context(t), "kafka-dump-log", flag, "--files", strings.Join(files, ",")), "")
	}
	fixture.WantText(t, dump("orders-0", []string{".log", ".txnindex"}, "--print-data-log"),
		"endTxnMarker: COMMIT coordinatorEpoch: 0", "endTxnMarker: ABORT coordinatorEpoch: 0",
		fmt.Sprintf("producerId: %d firstOffset: 2 lastOffset: 3 lastStableOffset: 4", id))
	fixture.WantText(t, dump("__transaction_state-0", []string{".log"}, "--transaction-log-decoder"), "billing", "orders", "600000")
}

// hang writes an hour-old batch in a transaction that no coordinator knows of, and returns its offset.
func hang(t *testing.T, addr, topic string, producerID int64) int64 {
	const transactional = 0x10
	then := time.Now().Add(-time.Hour).UnixMilli()
	records := fixture.Seal(kmsg.RecordBatch{
		Magic: 2, Attributes: transactional, NumRecords: 1, FirstTimestamp: then, MaxTimestamp: then, ProducerID: producerID,
		Records: fixture.AppendRecord(nil, kmsg.Record{Value: []byte("hanging")}),
	})
	response := fixture.Ask(t, addr, &kmsg.ProduceRequest{Version: 9, TransactionID: new("gone"), Acks: -1, TimeoutMillis: 60_000, Topics: []kmsg.ProduceRequestTopic{
		{Topic: topic, Partitions: []kmsg.ProduceRequestTopicPartition{{Records: records}}},
	}})
	row := response.(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	fixture.Check(t, kerr.ErrorForCode(row.ErrorCode))
	return row.BaseOffset
}
