//go:build interop

package interop

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// launchConnect runs one of Connect's programs with one replica of everything, and returns it and its REST address.
func launchConnect(t *testing.T, tool string, settings ...string) (*process.Server, string) {
	kafka, err := realkafka.InstallConnect(t.Context())
	fixture.Check(t, err)
	addr, err := process.FreeAddr()
	fixture.Check(t, err)
	settings = append(settings, "listeners=http://"+addr, "plugin.discovery=service_load", "offset.flush.interval.ms=200")
	for _, store := range []string{"config", "offset", "status"} {
		settings = append(settings, store+".storage.replication.factor=1")
	}
	return fixture.Launch(t, kafka, tool, fixture.File(t, strings.Join(settings, "\n"))), "http://" + addr
}

// awaitCopy waits until a topic's committed records are as many as wanted, and fails unless they are those.
func awaitCopy(t *testing.T, addr, topic string, want []string) (records []*kgo.Record) {
	t.Helper()
	fixture.Eventually(t, func() error {
		if records = fixture.ReadCommitted(t, addr, topic); len(records) < len(want) {
			return fmt.Errorf("%s has %d of %d records", topic, len(records), len(want))
		}
		return nil
	})
	if got := fixture.Values(records); !slices.Equal(got, want) {
		t.Fatalf("%s has %d records that are not the %d wanted: %.500q", topic, len(got), len(want), strings.Join(got, " "))
	}
	return records
}

func TestConnectReadsASourceExactlyOnceThroughAKill(t *testing.T) {
	t.Parallel()
	addr := fixture.Broker(t, noRebalanceDelay).Addr
	fixture.CreateTopic(t, addr, "lines", 1, 1)
	const converter = "org.apache.kafka.connect.storage.StringConverter"
	worker, rest := launchConnect(t, "connect-distributed", "bootstrap.servers="+addr, "group.id=connect", "exactly.once.source.support=enabled",
		"config.storage.topic=configs", "offset.storage.topic=offsets", "status.storage.topic=statuses", "key.converter="+converter,
		"value.converter="+converter, "session.timeout.ms=6000", "heartbeat.interval.ms=1000", "offset.storage.partitions=1", "scheduled.rebalance.max.delay.ms=0")

	path := fixture.File(t, "")
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_APPEND, 0)
	fixture.Check(t, err)
	defer file.Close()
	var lines []string
	write := func(count int) {
		for range count {
			lines = append(lines, fmt.Sprint(len(lines)))
		}
		_, err := file.WriteString(strings.Join(lines[len(lines)-count:], "\n") + "\n")
		fixture.Check(t, err)
	}
	write(100)
	fixture.Eventually(t, func() error {
		return put(t, rest+"/connectors/lines/config", map[string]string{
			"connector.class": "FileStreamSource", "file": path, "topic": "lines", "exactly.once.support": "required",
			"batch.size": "1000000", // After a full batch, this connector forgets what it has read ahead until the file grows.
		})
	})
	awaitCopy(t, addr, "lines", lines)

	before := fixture.EndOffsets(t, addr, "lines")[0]
	fixture.Eventually(t, func() error {
		if write(200); fixture.EndOffsets(t, addr, "lines")[0] == before {
			return errors.New("the worker has not begun with the new lines")
		}
		return nil
	})
	worker.Kill()
	write(100)
	fixture.Check(t, worker.Launch())
	if records := awaitCopy(t, addr, "lines", lines); !records[0].Attrs.IsTransactional() {
		t.Error("the worker wrote outside a transaction")
	}
}

func put(t *testing.T, url string, body any) error {
	encoded, err := json.Marshal(body)
	fixture.Check(t, err)
	request, err := http.NewRequestWithContext(fixture.Context(t), http.MethodPut, url, bytes.NewReader(encoded))
	fixture.Check(t, err)
	request.Header.Set("Content-Type", "application/json")
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if text, _ := io.ReadAll(response.Body); response.StatusCode >= http.StatusMultipleChoices {
		return fmt.Errorf("%s: %s", response.Status, text)
	}
	return nil
}

func TestMirrorMakerCopiesRecordsAndOffsetsFromKafka(t *testing.T) {
	t.Parallel()
	source, target := fixture.KafkaBroker(t, "offsets.topic.num.partitions=1").Addr, fixture.Broker(t, noRebalanceDelay).Addr
	fixture.CreateTopic(t, source, "orders", 1, 1)
	want := fixture.ProduceNumbers(t, source, "orders", 0, 0, 500)
	fixture.Commit(t, source, "billing", "orders", int64(len(want)))

	launchConnect(t, "connect-mirror-maker", "clusters=kafka,klamm", "kafka.bootstrap.servers="+source, "klamm.bootstrap.servers="+target,
		"kafka->klamm.enabled=true", "klamm.exactly.once.source.support=enabled", "dedicated.mode.enable.internal.rest=true",
		"emit.heartbeats.enabled=false", "sync.group.offsets.enabled=true", "offset.lag.max=0",
		"sync.group.offsets.interval.seconds=1", "emit.checkpoints.interval.seconds=1", "refresh.groups.interval.seconds=1",
		"replication.factor=1", "checkpoints.topic.replication.factor=1", "offset-syncs.topic.replication.factor=1")
	admin := fixture.Admin(t, target)
	fixture.Eventually(t, func() error {
		if topics, err := admin.ListTopics(fixture.Context(t)); err != nil || !topics.Has("kafka.orders") {
			return errors.Join(err, errors.New("there is no copy yet"))
		}
		return nil
	})
	records := awaitCopy(t, target, "kafka.orders", want)
	if !records[0].Attrs.IsTransactional() {
		t.Error("the copy was written outside a transaction")
	}
	fixture.Eventually(t, func() error {
		if got, behind := fixture.Committed(t, target, "billing", "kafka.orders")[0], records[len(records)-1].Offset+1; got != behind {
			return fmt.Errorf("the group is at %d, want %d", got, behind)
		}
		return nil
	})
}
