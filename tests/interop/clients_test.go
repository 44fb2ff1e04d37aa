//go:build interop

package interop

import (
	"context"
	"fmt"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const (
	clients = "testdata/clients/"
	python  = "../../.cache/python/bin/python"
)

func TestClientsProduceAndConsumeInAGroup(t *testing.T) {
	broker := fixture.Broker(t, noRebalanceDelay)
	all := fixture.AllCodecs()
	for name, library := range map[string]fixture.Library{
		"java-4":       program(all, fixture.Kafka(t, realkafka.V4).CommandLine(clients+"WithJava.java")...),
		"java-3":       program(all, fixture.Kafka(t, realkafka.V3).CommandLine(clients+"WithJava.java")...),
		"kafka-python": program(all, python, clients+"with_kafka_python.py"),
		"aiokafka":     program(all, python, clients+"with_aiokafka.py"),
		"kafkajs":      program([]string{"none", "gzip"}, "node", clients+"with-kafkajs.js"), // It ships no other codec.
		"kcat":         {Codecs: all, Produce: kcatProduce, Consume: kcatConsume},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			library.RoundTrip(t, broker.Addr)
		})
	}
}

// program drives one of the programs in testdata/clients.
func program(codecs []string, line ...string) fixture.Library {
	command := func(ctx context.Context, args ...string) *exec.Cmd {
		return process.Command(ctx, line[0], slices.Concat(line[1:], args)...)
	}
	return fixture.Library{
		Codecs: codecs,
		Produce: func(t *testing.T, addr, topic string, byCodec map[string][]fixture.Message) {
			var input strings.Builder
			for codec, messages := range byCodec {
				input.WriteString(format(codec+" ", messages))
			}
			run(t, command(fixture.Context(t), "produce", addr, topic), input.String())
		},
		Consume: func(t *testing.T, addr, topic, group string, count int) []fixture.Message {
			return parse(run(t, command(fixture.Context(t), "consume", addr, topic, group, strconv.Itoa(count)), ""))
		},
	}
}

// librdkafka decides from the advertised versions whether to compress, and says nothing when it won't.
func kcatProduce(t *testing.T, addr, topic string, byCodec map[string][]fixture.Message) {
	for codec, messages := range byCodec {
		run(t, process.Command(fixture.Context(t), "kcat", "-b", addr, "-P", "-t", topic, "-K", " ", "-X", "compression.codec="+codec), format("", messages))
	}
}

func kcatConsume(t *testing.T, addr, topic, group string, count int) []fixture.Message {
	return parse(run(t, process.Command(fixture.Context(t), "kcat", "-b", addr, "-G", group, "-X", "auto.offset.reset=earliest",
		"-c", strconv.Itoa(count), "-f", "%k %s\n", topic), ""))
}

func format(prefix string, messages []fixture.Message) string {
	var text strings.Builder
	for _, m := range messages {
		fmt.Fprintf(&text, "%s%s %s\n", prefix, m.Key, m.Value)
	}
	return text.String()
}

func parse(text string) (messages []fixture.Message) {
	for line := range strings.Lines(text) {
		key, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		messages = append(messages, fixture.Message{Key: key, Value: value})
	}
	return messages
}
