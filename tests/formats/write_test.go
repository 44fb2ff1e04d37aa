package formats

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

var keep = flag.String("write", "", "keep what today's binary writes as a new version in testdata, with this name; needs cargo")

// TestWhatIsWrittenTodayOpens keeps the writer of fixtures working. Without -write it borrows the newest plugin.
func TestWhatIsWrittenTodayOpens(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if *keep == "" {
		all := versions(t)
		compress(t, filepath.Join(dir, pluginFile), decompress(t, filepath.Join(all[len(all)-1], pluginFile)))
	} else {
		if _, err := os.Lstat(filepath.Join("testdata", *keep)); err == nil {
			t.Fatalf("testdata/%s exists, and a version is never written again: choose a new name", *keep)
		}
		compress(t, filepath.Join(dir, pluginFile), buildPlugin(t))
	}
	if !t.Run("write", func(t *testing.T) { write(t, dir) }) {
		return
	}
	t.Run("standalone", func(t *testing.T) { openStandalone(t, dir) })
	if *keep != "" && !t.Failed() {
		fixture.Check(t, os.CopyFS(filepath.Join("testdata", *keep), os.DirFS(dir))) // It overwrites nothing.
	}
}

func buildPlugin(t *testing.T) []byte {
	root, err := filepath.Abs("../..")
	fixture.Check(t, err)
	target := t.TempDir()
	cargo := process.Command(fixture.Context(t), "cargo", "build", "--locked", "--offline", "--release", "--target", "wasm32-unknown-unknown", "--target-dir", target)
	cargo.Dir, cargo.Env = filepath.Join(root, "examples/plugins/scratch-rust"), append(process.Environ(), "RUSTFLAGS=--remap-path-prefix="+root+"=klamm")
	_, err = process.Output(cargo)
	fixture.Check(t, err)
	module, err := os.ReadFile(filepath.Join(target, "wasm32-unknown-unknown/release/scratch.wasm"))
	fixture.Check(t, err)
	return module
}

// write furnishes a standalone broker and stops it. Then it moves that into a quorum, and kills it.
func write(t *testing.T, dir string) {
	b := newBroker(t)
	b.start()
	b.writeRecords()
	b.writeTransactions()
	b.writeMetadata()
	b.installPlugin(dir)
	fixture.Check(t, b.Stop(fixture.Context(t)))
	pack(t, filepath.Join(dir, standaloneFile), b.DataDir)
	b.run("cluster metadata export " + filepath.Join(dir, metadataFile) + " --config " + b.ConfigFile)

	standalone, err := os.ReadFile(b.ConfigFile)
	fixture.Check(t, err)
	b.vote()
	b.run("cluster metadata migrate --from " + fixture.File(t, string(standalone)) + " --to " + b.ConfigFile)
	b.start()
	fixture.CreateTopic(t, b.Addr, "unsettled", 1, 1)
	fixture.ProduceNumbers(t, b.Addr, "unsettled", 0, 0, 3)
	b.Kill()
	pack(t, filepath.Join(dir, quorumFile), b.DataDir)
}

func (b broker) writeRecords() {
	t := b.t
	fixture.CreateTopic(t, b.Addr, "orders", 2, 1, "segment.bytes=400", "index.interval.bytes=50")
	codecs := []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()}
	for i, r := range orders() {
		client := fixture.Client(t, b.Addr, kgo.ProducerBatchCompression(codecs[i%len(codecs)]), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		fixture.Produce(t, client, r)
		client.Close()
	}
	var offsets kadm.Offsets
	offsets.Add(kadm.Offset{Topic: "orders", At: 4, LeaderEpoch: -1, Metadata: "so far"})
	fixture.Check(t, fixture.Admin(t, b.Addr).CommitAllOffsets(fixture.Context(t), "billing", offsets))

	// Each record has a segment of its own, and the last is the active one.
	fixture.CreateTopic(t, b.Addr, "users", 1, 1, "cleanup.policy=compact", "segment.bytes=100", "delete.retention.ms=9000000000000")
	client := fixture.Client(t, b.Addr, kgo.DefaultProduceTopic("users"))
	for _, r := range []*kgo.Record{
		kgo.KeyStringRecord("ana", "old"), kgo.KeyStringRecord("bo", "old"), kgo.KeyStringRecord("ana", "new"), {Key: []byte("bo")}, kgo.KeyStringRecord("cy", "new"),
	} {
		fixture.Produce(t, client, r)
	}
	b.await("users", compactedUsers)

	// The batches are deleted, so that only a snapshot knows of their producer.
	fixture.CreateTopic(t, b.Addr, "retries", 1, 1)
	for sequence := range int32(3) {
		fixture.Check(t, kerr.ErrorForCode(fixture.ProduceBatch(t, b.Addr, "retries", idempotentBatch(sequence)).ErrorCode))
	}
	b.deleteRecords("retries", 3)
	b.deleteRecords("orders", 1) // This start lies inside a segment.
}

func (b broker) deleteRecords(topic string, below int) {
	b.ask("delete-records --offset-json-file " + fixture.File(b.t, fmt.Sprintf(`{"partitions": [{"topic": %q, "partition": 0, "offset": %d}]}`, topic, below)))
}

func (b broker) writeTransactions() {
	t := b.t
	fixture.CreateTopic(t, b.Addr, "payments", 1, 1)
	client := fixture.Client(t, b.Addr, kgo.TransactionalID("payer"), kgo.DefaultProduceTopic("payments"))
	for _, fate := range []string{"committed", "aborted", "open"} {
		fixture.Check(t, client.BeginTransaction())
		fixture.Produce(t, client, kgo.StringRecord(fate))
		if fate != "open" {
			fixture.Check(t, client.EndTransaction(fixture.Context(t), fate == "committed"))
		}
	}
}

func (b broker) writeMetadata() {
	for line := range strings.Lines(`configs --topic orders --alter --add-config max.message.bytes=5000
		configs --topic orders --alter --add-config max.message.bytes=6000
		configs --broker-defaults --alter --add-config num.partitions=3
		configs --user ana --alter --add-config SCRAM-SHA-512=[password=fixture]
		configs --user ana --alter --add-config producer_byte_rate=1048576
		acls --add --allow-principal User:ana --operation Read --topic orders
		acls --add --allow-principal User:ana --operation Describe --topic pay --resource-pattern-type prefixed`) {
		b.ask(line)
	}
}

func (b broker) installPlugin(version string) {
	b.ask("plugin install " + fixture.File(b.t, string(decompress(b.t, filepath.Join(version, pluginFile)))))
	b.ask("configs --broker-defaults --alter --add-config config.handlers=scratch")
}
