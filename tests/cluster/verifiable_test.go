//go:build interop

package cluster

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const verifiedPartitions = 6

// verifiableClients are Kafka's verifiable producer and consumer, which print an event for all that they do.
type verifiableClients struct{ producer, consumer *process.Server }

type event struct {
	Name      string
	Partition int32
	Offset    int64
	Value     string
	Success   bool
	line      string
}

func (c *cluster) startVerifiableClients(t *testing.T) verifiableClients {
	fixture.CreateTopic(t, c.Bootstrap, "orders", verifiedPartitions, 3, "min.insync.replicas=2")
	launch := func(tool, args string, more ...string) *process.Server {
		line := c.Kafka.CommandLine(tool, strings.Fields("--topic orders --bootstrap-server "+c.Bootstrap+" "+args)...)
		client := &process.Server{Name: tool, Command: append(line, more...), LogFile: filepath.Join(t.TempDir(), "events")}
		fixture.Own(t, client)
		fixture.Check(t, client.Launch())
		return client
	}
	// The tool turns retries off. This gives it back the defaults of every other Java producer.
	defaults := fixture.File(t, "enable.idempotence=true\nretries=2147483647\n")
	clients := verifiableClients{
		producer: launch("kafka-verifiable-producer", "--acks -1 --throughput 500 --repeating-keys 100 --command-config", defaults),
		consumer: launch("kafka-verifiable-consumer", "--group-id verifiers --verbose"),
	}
	clients.awaitProgress(t)
	return clients
}

func events(client *process.Server, name string) (list []event) {
	for line := range strings.Lines(client.Log()) {
		e := event{line: line}
		if strings.Contains(line, `"name":"`+name+`"`) && json.Unmarshal([]byte(line), &e) == nil {
			list = append(list, e)
		}
	}
	return list
}

// ends returns the offset after the last event of each partition.
func ends(list []event) (offsets [verifiedPartitions]int64) {
	for _, e := range list {
		offsets[e.Partition] = max(offsets[e.Partition], e.Offset+1)
	}
	return offsets
}

// awaitProgress waits until the consumer has read, in every partition, records that were acknowledged after the call.
func (v verifiableClients) awaitProgress(t *testing.T) {
	t.Helper()
	targets := ends(events(v.producer, "producer_send_success"))
	for partition := range targets {
		targets[partition] += 50
	}
	v.awaitRead(t, targets)
}

func (v verifiableClients) awaitRead(t *testing.T, targets [verifiedPartitions]int64) {
	t.Helper()
	fixture.Eventually(t, func() error {
		for partition, end := range ends(events(v.consumer, "record_data")) {
			if end < targets[partition] {
				return fmt.Errorf("the consumer is at %d in partition %d, short of %d", end, partition, targets[partition])
			}
		}
		return nil
	})
}

// verify stops both. No call may have failed, and the consumer must have read just what was acknowledged.
func (v verifiableClients) verify(t *testing.T) {
	t.Helper()
	v.awaitProgress(t)
	fixture.Check(t, v.producer.Stop(fixture.Context(t)))
	acknowledged := events(v.producer, "producer_send_success")
	v.awaitRead(t, ends(acknowledged))
	fixture.Check(t, v.consumer.Stop(fixture.Context(t)))

	for _, e := range events(v.producer, "producer_send_error") {
		// The tool closes its producer under its own last send.
		if !strings.Contains(e.line, "closed") {
			t.Fatalf("a send failed: %s", e.line)
		}
	}
	for _, e := range events(v.consumer, "offsets_committed") {
		if !e.Success {
			t.Fatalf("a commit failed: %s", e.line)
		}
	}
	type position struct {
		partition int32
		offset    int64
	}
	read := map[position]string{}
	for _, e := range events(v.consumer, "record_data") {
		at := position{e.Partition, e.Offset}
		if earlier, again := read[at]; again && earlier != e.Value {
			t.Fatalf("%+v held %s, and later %s", at, earlier, e.Value)
		}
		read[at] = e.Value
	}
	for _, e := range acknowledged {
		if at := (position{e.Partition, e.Offset}); read[at] != e.Value {
			t.Fatalf("%s was acknowledged at %+v, where the consumer read %q", e.Value, at, read[at])
		}
	}
	if len(read) != len(acknowledged) {
		t.Errorf("the consumer read %d records, but %d were acknowledged", len(read), len(acknowledged))
	}
}
