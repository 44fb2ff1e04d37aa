//go:build interop

package interop

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestKafkaTopics(t *testing.T) {
	eachRelease(t, func(t *testing.T, tools fixture.Tools, _ *process.Broker) {
		tools.Run(t, "kafka-topics --create --topic orders --partitions 2 --config retention.ms=3600000")
		fixture.WantText(t, tools.Refused(t, "kafka-topics --create --topic orders"), "already exists")
		tools.Run(t, "kafka-topics --alter --topic orders --partitions 3")
		fixture.WantText(t, tools.Run(t, "kafka-topics --describe --topic orders"),
			"PartitionCount: 3 ReplicationFactor: 1", "retention.ms=3600000", "Partition: 2 Leader: 1 Replicas: 1 Isr: 1")
		tools.Run(t, "kafka-topics --delete --topic orders")
		if list := tools.Run(t, "kafka-topics --list"); strings.Contains(list, "orders") {
			t.Errorf("the deleted topic is listed:\n%s", list)
		}
	})
}

func TestConsoleClientsAndTheToolsForOffsets(t *testing.T) {
	eachRelease(t, func(t *testing.T, tools fixture.Tools, broker *process.Broker) {
		const lines = "one\ntwo\nthree\nfour\nfünf\n"
		run(t, tools.Command(t, "kafka-console-producer --topic greetings"), lines) // Creates the topic.
		if got := tools.Run(t, "kafka-console-consumer --topic greetings --group readers --from-beginning --max-messages 3"); !strings.HasSuffix(got, "one\ntwo\nthree\n") {
			t.Errorf("the console consumer printed %q", got)
		}
		fixture.WantText(t, tools.Run(t, "kafka-consumer-groups --list --state"), "readers Empty")
		fixture.WantText(t, tools.Run(t, "kafka-consumer-groups --describe --group readers"), "readers greetings 0 3 5 2")
		stored := len(fixture.ReadAll(t, broker.Addr, "__consumer_offsets"))
		fixture.WantText(t, tools.Run(t, "kafka-console-consumer --topic __consumer_offsets --from-beginning",
			"--max-messages", strconv.Itoa(stored), "--formatter", "org.apache.kafka.tools.consumer.OffsetsMessageFormatter"),
			`{"group":"readers","topic":"greetings","partition":0}`, `"offset":3`)

		deletion := fixture.File(t, `{"version":1,"partitions":[{"topic":"greetings","partition":0,"offset":2}]}`)
		fixture.WantText(t, tools.Run(t, "kafka-delete-records --offset-json-file", deletion), "low_watermark: 2")
		fixture.WantText(t, tools.Run(t, "kafka-get-offsets --topic greetings --time earliest"), "greetings:0:2")
		tools.Run(t, "kafka-consumer-groups --reset-offsets --group readers --topic greetings --to-earliest --execute")
		if got := fixture.Committed(t, broker.Addr, "readers", "greetings")[0]; got != 2 {
			t.Errorf("the group is at %d after its reset, want 2", got)
		}
		fixture.WantText(t, tools.Run(t, "kafka-consumer-groups --delete --group readers"), "successful")
		fixture.WantText(t, tools.Run(t, "kafka-log-dirs --describe --topic-list greetings"), `"partition":"greetings-0"`, broker.DataDir)
	})
}

func TestKafkaConfigsChangesEveryKindOfEntityForGood(t *testing.T) {
	eachRelease(t, func(t *testing.T, tools fixture.Tools, broker *process.Broker) {
		fixture.CreateTopic(t, broker.Addr, "orders", 1, 1)
		changes := []struct{ entity, config, shown string }{
			{"--topic orders", "cleanup.policy=[compact,delete]", "cleanup.policy=compact,delete sensitive=false synonyms={DYNAMIC_TOPIC_CONFIG"},
			{"--broker-defaults", "log.retention.ms=7200000", "log.retention.ms=7200000 sensitive=false synonyms={DYNAMIC_DEFAULT_BROKER_CONFIG"},
			{"--broker 1", "log.cleaner.threads=2", "log.cleaner.threads=2 sensitive=false synonyms={DYNAMIC_BROKER_CONFIG"},
			{"--client app", "producer_byte_rate=1024", "client-id 'app' are producer_byte_rate=1024"},
			{"--user ann", "consumer_byte_rate=2048", "user-principal 'ann' are consumer_byte_rate=2048"},
			{"--user bob --client-defaults", "request_percentage=50", "request_percentage=50"},
		}
		for _, change := range changes {
			tools.Run(t, "kafka-configs --alter "+change.entity, "--add-config", change.config)
		}
		fixture.WantText(t, tools.Refused(t, "kafka-configs --alter --topic orders --add-config retention.ms=soon"), "InvalidConfigurationException", "retention.ms")

		broker.Kill()
		fixture.Check(t, broker.Start(fixture.Context(t)))
		for _, change := range changes {
			fixture.WantText(t, tools.Run(t, "kafka-configs --describe "+change.entity), change.shown)
		}
		tools.Run(t, "kafka-configs --alter --topic orders --delete-config cleanup.policy")
		fixture.WantText(t, tools.Run(t, "kafka-configs --describe --all --topic orders"), "cleanup.policy=delete ", "retention.ms=7200000 ")
	})
}

// The tool gives itself 10 s from its start, so it runs alone.
func TestKafkasClientCompatibilityTest(t *testing.T) {
	broker := fixture.Broker(t, noRebalanceDelay)
	tools := fixture.Tools{Kafka: fixture.Kafka(t, realkafka.V4), Bootstrap: broker.Addr}
	line := "org.apache.kafka.tools.ClientCompatibilityTest --topic compatibility --num-cluster-nodes 1 --expect-record-too-large-exception false"
	for _, feature := range []string{"offsets-for-times", "cluster-id", "create-topics", "describe-acls", "describe-configs", "idempotent-producer"} {
		line += fmt.Sprintf(" --%s-supported true", feature)
	}
	fixture.WantText(t, tools.Run(t, line), "SUCCESS")
}

func TestKafkasLogCompactionTester(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t, noRebalanceDelay, "log.roll.ms=200", "log.cleaner.backoff.ms=100", "log.cleaner.min.cleanable.ratio=0.01")
	tools := fixture.Tools{Kafka: fixture.Kafka(t, realkafka.V4), Bootstrap: broker.Addr}
	out := tools.Run(t, "org.apache.kafka.tools.LogCompactionTester --messages 300000 --duplicates 10 --percent-deletes 10 --compression-type lz4 --sleep 3")
	fixture.WantText(t, out, "0 mismatches", "Data verification is completed")
	if strings.Contains(out, "(0.0% reduction)") {
		t.Errorf("nothing was compacted:\n%s", out)
	}
}
