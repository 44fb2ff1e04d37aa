//go:build interop

package interop

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const quickCleaner = "log.cleaner.backoff.ms=100"

// fill creates the topics "plain" and "compacted". Each gets several segments of batches in every codec, from idempotent
// producers. It returns once compaction has thinned the second.
func fill(t *testing.T, addr string) {
	const rounds, perRound = 40, 20
	layout := []string{"segment.ms=10000", "index.interval.bytes=500", "retention.ms=-1"}
	fixture.CreateTopic(t, addr, "plain", 1, 1, layout...)
	fixture.CreateTopic(t, addr, "compacted", 1, 1, append(layout, "cleanup.policy=compact", "min.cleanable.dirty.ratio=0")...)
	var producers []*kgo.Client
	for _, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		producers = append(producers, fixture.Client(t, addr, kgo.ProducerBatchCompression(codec)))
	}
	start := time.Now().Add(-time.Hour)
	for round := range rounds {
		for _, topic := range []string{"plain", "compacted"} {
			var records []*kgo.Record
			for i := range perRound {
				record := &kgo.Record{
					Topic: topic, Key: fmt.Append(nil, "shared-", i), Value: []byte(strings.Repeat(fmt.Sprint(round, i), 30)),
					Timestamp: start.Add(time.Duration(round) * time.Second), Headers: []kgo.RecordHeader{{Key: "round", Value: fmt.Append(nil, round)}},
				}
				switch i {
				case 3: // Every batch keeps a record, and every fourth a tombstone.
					record.Key = fmt.Append(nil, "own-", round)
				case 4 + round%4*perRound:
					record.Key, record.Value = fmt.Append(nil, "deleted-", round), nil
				}
				records = append(records, record)
			}
			fixture.Produce(t, producers[round%len(producers)], records...)
		}
	}
	// A last, much later record closes the segment before it. The log is then final once a pass has covered that.
	fixture.Produce(t, producers[0], &kgo.Record{Topic: "compacted", Key: []byte("last"), Value: []byte("last")})
	const survivors = (perRound - 1) + rounds + rounds/4 + 1
	fixture.Eventually(t, func() error {
		if left := len(fixture.ReadAll(t, addr, "compacted")); left != survivors {
			return fmt.Errorf("compaction has left %d records, want %d", left, survivors)
		}
		return nil
	})
}

// contents lists what a consumer sees of both topics, and the answer to a search by time.
func contents(t *testing.T, addr string) (lines []string) {
	for _, topic := range []string{"plain", "compacted"} {
		records := fixture.ReadAll(t, addr, topic)
		for _, r := range records {
			lines = append(lines, fmt.Sprintln(topic, r.Offset, r.Timestamp.UnixMilli(), r.Attrs.CompressionType(), string(r.Key), r.Value == nil, string(r.Value), r.Headers))
		}
		found, err := fixture.Admin(t, addr).ListOffsetsAfterMilli(fixture.Context(t), records[len(records)/2].Timestamp.UnixMilli(), topic)
		fixture.Check(t, err)
		lines = append(lines, fmt.Sprintln(topic, "by time:", found[topic][0].Offset, found[topic][0].Timestamp, found.Error()))
	}
	return lines
}

func wantContents(t *testing.T, addr string, want []string) {
	t.Helper()
	got := contents(t, addr)
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Fatalf("line %d of the contents is\n%swant\n%s", i, got[i], want[i])
		}
	}
	if len(got) != len(want) {
		t.Fatalf("the contents have %d lines, want %d", len(got), len(want))
	}
}

func TestKafkaDumpLogVerifiesOurFiles(t *testing.T) {
	t.Parallel()
	broker := fixture.Broker(t, quickCleaner)
	fill(t, broker.Addr)
	fixture.Commit(t, broker.Addr, "test", "plain", 123)
	records := len(fixture.ReadAll(t, broker.Addr, "plain")) + len(fixture.ReadAll(t, broker.Addr, "compacted"))
	fixture.Check(t, broker.Stop(fixture.Context(t)))

	dump := func(version realkafka.Version, pattern string, flags ...string) string {
		files, err := filepath.Glob(filepath.Join(broker.DataDir, pattern))
		fixture.Check(t, err)
		if len(files) == 0 {
			t.Fatalf("no file matches %s", pattern)
		}
		args := append([]string{"--files", strings.Join(files, ",")}, flags...)
		out, err := fixture.Kafka(t, version).Command(fixture.Context(t), "kafka-dump-log", args...).CombinedOutput()
		// The tool reports what it finds wrong, and exits with 0.
		complaint := regexp.MustCompile(`(?i).*(mismatch|isvalid: false|invalid bytes|out of order|not found|exception|corrupt|crc \d+ is).*`)
		if found := complaint.Find(out); err != nil || found != nil {
			t.Fatalf("kafka-dump-log %s on %s: %v %s", version, pattern, err, found)
		}
		return string(out)
	}
	for _, version := range []realkafka.Version{realkafka.V4, realkafka.V3} {
		logs := dump(version, "[pc]*-0/*.log", "--deep-iteration")
		if got := strings.Count(logs, "\n| offset: "); got != records {
			t.Errorf("kafka-dump-log %s shows %d records, want %d", version, got, records)
		}
		fixture.WantText(t, logs, "compresscodec: zstd", "compresscodec: snappy", "deleteHorizonMs: OptionalLong[")
	}
	fixture.WantText(t, dump(realkafka.V4, "[pc]*-0/*.index"), "position: ")
	fixture.WantText(t, dump(realkafka.V4, "[pc]*-0/*.timeindex"), "timestamp: ")
	fixture.WantText(t, dump(realkafka.V4, "[pc]*-0/*index", "--index-sanity-check"), "passed sanity check")
	fixture.WantText(t, dump(realkafka.V4, "[pc]*-0/*.snapshot"), "producerEpoch: 0", "lastSequence: 159")
	fixture.WantText(t, dump(realkafka.V4, "__consumer_offsets-48/*.log", "--offsets-decoder"), `"group":"test"`, `"offset":123`)
}

// A standalone broker serves only the topics that its metadata names, so the files move into topics of the same names.
func TestPartitionsMoveBetweenKafka4AndKlamm(t *testing.T) {
	t.Parallel()
	kafka, klamm := fixture.KafkaBroker(t, quickCleaner), fixture.Broker(t, quickCleaner)
	brokers := []*process.Broker{kafka, klamm}
	var written [2][]string
	for i, broker := range brokers {
		fill(t, broker.Addr)
		written[i] = contents(t, broker.Addr)
		fixture.Check(t, broker.Stop(fixture.Context(t)))
	}
	for _, partition := range []string{"plain-0", "compacted-0"} {
		a, b := filepath.Join(kafka.DataDir, partition), filepath.Join(klamm.DataDir, partition)
		swap(t, a, b)
		swap(t, filepath.Join(a, "partition.metadata"), filepath.Join(b, "partition.metadata"))
	}
	for i, broker := range brokers {
		fixture.Check(t, broker.Start(fixture.Context(t)))
		wantContents(t, broker.Addr, written[1-i])
	}
	if complaint := regexp.MustCompile(`.*(Found a corrupted|Corruption found|Could not find offset index).*`).FindString(kafka.Log()); complaint != "" {
		t.Errorf("Kafka finds fault with our files: %s", complaint)
	}
}

func swap(t *testing.T, a, b string) {
	fixture.Check(t, os.Rename(a, a+".aside"))
	fixture.Check(t, os.Rename(b, a))
	fixture.Check(t, os.Rename(a+".aside", b))
}

func TestKlammAndKafka3TakeTurnsOnOneFolderAndZooKeeper(t *testing.T) {
	t.Parallel()
	zooKeeper := fixture.ZooKeeper(t)
	kafka, err := fixture.Kafka(t, realkafka.V3).NewZooKeeperBroker(t.TempDir(), 1, zooKeeper.Addr, quickCleaner, "offsets.topic.replication.factor=1")
	fixture.Check(t, err)
	fixture.Start(t, &kafka.Server)
	fill(t, kafka.Addr)
	klamm, err := fixture.Klamm(t).NewZooKeeperBroker(t.TempDir(), 1, zooKeeper.Addr, "log.dirs="+kafka.DataDir)
	fixture.Check(t, err)
	fixture.Own(t, &klamm.Server)

	for turn, turns := range [][2]*process.Broker{{kafka, klamm}, {klamm, kafka}} {
		from, to := turns[0], turns[1]
		fixture.Produce(t, fixture.Client(t, from.Addr), &kgo.Record{Topic: "plain", Value: []byte(from.Name)})
		want, committed := contents(t, from.Addr), int64(100+turn)
		fixture.Commit(t, from.Addr, "test", "plain", committed)
		fixture.Check(t, from.Stop(fixture.Context(t)))
		fixture.Check(t, to.Start(fixture.Context(t)))
		wantContents(t, to.Addr, want)
		if got := fixture.Committed(t, to.Addr, "test", "plain")[0]; got != committed {
			t.Errorf("%s reads offset %d from a commit of %d", to.Name, got, committed)
		}
	}
}
