//go:build interop

package secure

import (
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/internal/testcert"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestClientsWorkOverEachProtocolAndMechanism(t *testing.T) {
	t.Parallel()
	ca := testcert.New(t, "ca")
	broker, err := fixture.Klamm(t).NewStandalone(t.TempDir(), slices.Concat(saslSettings("SASL_PLAINTEXT"), saslSettings("SASL_SSL"), []string{
		scramUsers, "ssl.client.auth=required", "ssl.truststore.location=" + ca.TrustStore,
		"ssl.keystore.location=" + ca.Issue(t, "broker").JKS(t, "store", "key"), "ssl.keystore.password=store", "ssl.key.password=key",
	})...)
	fixture.Check(t, err)
	addrs := listen(t, broker, "SSL", "SASL_PLAINTEXT", "SASL_SSL")
	fixture.Start(t, &broker.Server)
	var ways []way
	for protocol, addr := range addrs {
		mechanisms := []string{""}
		if strings.HasPrefix(protocol, "SASL") {
			mechanisms = []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"}
		}
		for _, name := range mechanisms {
			ways = append(ways, way{addr, protocol, name, ca, ca.Issue(t, "ana")})
		}
	}
	value := strings.Repeat("0123456789", 30_000) // It takes many TLS records.

	for _, w := range ways {
		t.Run(w.String(), func(t *testing.T) {
			t.Parallel()
			// kcat and franz-go each write a record, and each read both.
			topic := w.String()
			fixture.CreateTopic(t, broker.Addr, topic, 1, 1)
			client := fixture.Client(t, w.addr, append(w.options(), kgo.ConsumeTopics(topic), kgo.ProducerBatchCompression(kgo.NoCompression()))...)
			fixture.Check(t, client.ProduceSync(fixture.Context(t), &kgo.Record{Topic: topic, Value: []byte(value)}).FirstErr())
			kcat := func(input string, args ...string) string {
				cmd := process.Command(fixture.Context(t), "kcat", append(w.kcatFlags(), args...)...)
				cmd.Stdin = strings.NewReader(input)
				out, err := process.Output(cmd)
				fixture.Check(t, err)
				return out
			}
			kcat(value, "-P", "-t", topic)
			if out := kcat("", "-C", "-t", topic, "-c", "2", "-X", "fetch.wait.max.ms=10"); out != strings.Repeat(value+"\n", 2) {
				t.Errorf("kcat read %d bytes that are not the two records", len(out))
			}
			for range 2 {
				fetches := client.PollRecords(fixture.Context(t), 1)
				fixture.Check(t, fetches.Err())
				if string(fetches.Records()[0].Value) != value {
					t.Error("franz-go read another value")
				}
			}
			_, err := process.Output(fixture.Klamm(t).Command(fixture.Context(t), "configs", "--command-config", w.properties(t), "--topic", topic, "--describe"))
			fixture.Check(t, err)
		})
	}
	versions := []realkafka.Version{realkafka.V4, realkafka.V3}
	if testing.Short() {
		versions = versions[:1]
	}
	for _, version := range versions {
		t.Run("java-"+string(version), func(t *testing.T) {
			t.Parallel()
			var files []string
			for _, w := range ways {
				files = append(files, w.properties(t))
			}
			roundTripInJava(t, version, "0", files...)
		})
	}
}

// roundTripInJava has a client for each file of properties produce for so many milliseconds, and read all back.
func roundTripInJava(t *testing.T, version realkafka.Version, millis string, files ...string) {
	out, err := process.Output(fixture.Kafka(t, version).Command(fixture.Context(t), "testdata/RoundTrip.java", append([]string{millis}, files...)...))
	fixture.Check(t, err)
	if strings.Count(out, "round trip") != len(files) {
		t.Errorf("Java printed:\n%s", out)
	}
}

func TestJavaLogsInAgainOnTheSameConnection(t *testing.T) {
	t.Parallel()
	ca := testcert.New(t, "ca")
	broker, err := fixture.Klamm(t).NewStandalone(t.TempDir(), append(saslSettings("SASL_PLAINTEXT"), scramUsers, "connections.max.reauth.ms=3000")...)
	fixture.Check(t, err)
	addr := listen(t, broker, "SASL_PLAINTEXT")["SASL_PLAINTEXT"]
	fixture.Start(t, &broker.Server)
	roundTripInJava(t, realkafka.V4, "4000", way{addr, "SASL_PLAINTEXT", "SCRAM-SHA-512", ca, ca}.properties(t))
}
