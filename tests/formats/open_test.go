package formats

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// versions returns the folders of the fixtures, in order of name.
func versions(t *testing.T) []string {
	t.Helper()
	all, err := filepath.Glob("testdata/v*")
	if fixture.Check(t, err); len(all) == 0 {
		t.Fatal("there is no fixture")
	}
	return all
}

func TestEveryVersionOpensWhole(t *testing.T) {
	t.Parallel()
	for _, version := range versions(t) {
		for name, open := range map[string]func(*testing.T, string){"standalone": openStandalone, "backup": openBackup, "quorum": openQuorum, "plugin": runPlugin} {
			t.Run(filepath.Base(version)+"/"+name, func(t *testing.T) {
				t.Parallel()
				open(t, version)
			})
		}
	}
}

func openStandalone(t *testing.T, version string) {
	b := newBroker(t)
	unpack(t, filepath.Join(version, standaloneFile), b.DataDir)
	b.start()
	b.wantAll()
}

func openBackup(t *testing.T, version string) {
	b := newBroker(t)
	unpack(t, filepath.Join(version, standaloneFile), b.DataDir)
	fixture.Check(t, os.Remove(filepath.Join(b.DataDir, storeFile)))
	b.run("cluster metadata import " + filepath.Join(version, metadataFile) + " --config " + b.ConfigFile)
	b.start()
	b.wantAll()
}

func openQuorum(t *testing.T, version string) {
	b := newBroker(t)
	unpack(t, filepath.Join(version, quorumFile), b.DataDir)
	b.vote()
	b.start()
	b.await("unsettled", "0:=0 1:=1 2:=2")
	b.wantAll()
}

func runPlugin(t *testing.T, version string) {
	b := newBroker(t)
	b.start()
	b.installPlugin(version)
	b.wantPlugin()
}

// complaints are the lines of a broker that has made up for something that it could not read.
var complaints = regexp.MustCompile(`(?m)^.*(level=ERROR|unreadable|rebuil|cutting off|belongs to no partition).*$`)

func (b broker) wantAll() {
	b.wantRecords()
	b.wantTransactions()
	b.wantMetadata()
	b.wantPlugin()
	fixture.Check(b.t, b.Stop(fixture.Context(b.t)))
	if lines := complaints.FindAllString(b.Log(), -1); lines != nil {
		b.t.Errorf("the broker complains:\n%s", strings.Join(lines, "\n"))
	}
}

// orders are the records of that topic. Their values are long enough to be compressed.
func orders() (records []*kgo.Record) {
	for i := range 12 {
		records = append(records, &kgo.Record{
			Topic: "orders", Partition: int32(i / 10), Offset: int64(i % 10), Timestamp: time.UnixMilli(int64(1000 * (i + 1))),
			Key: fmt.Append(nil, i), Value: []byte(strings.Repeat(fmt.Sprint("order ", i), 12)), Headers: []kgo.RecordHeader{{Key: "from", Value: []byte("shop")}},
		})
	}
	return records
}

const compactedUsers = "2:ana=new 3:bo= 4:cy=new"

func listing(records []*kgo.Record) string {
	var words []string
	for _, r := range records {
		words = append(words, fmt.Sprintf("%d:%s=%s", r.Offset, r.Key, r.Value))
	}
	return strings.Join(words, " ")
}

func (b broker) await(topic, want string) {
	b.t.Helper()
	fixture.Eventually(b.t, func() error {
		if got := listing(fixture.ReadAll(b.t, b.Addr, topic)); got != want {
			return fmt.Errorf("%s has %q, want %q", topic, got, want)
		}
		return nil
	})
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func (b broker) wantRecords() {
	t := b.t
	inFull := func(records []*kgo.Record) string {
		var lines []string
		for _, r := range records {
			lines = append(lines, fmt.Sprintf("%d %d %d %s %s %s\n", r.Partition, r.Offset, r.Timestamp.UnixMilli(), r.Key, r.Value, r.Headers))
		}
		slices.Sort(lines)
		return strings.Join(lines, "")
	}
	equal(t, "orders", inFull(fixture.ReadAll(t, b.Addr, "orders")), inFull(orders()[1:]))
	fixture.WantText(t, b.ask("get-offsets --topic orders --time 6500"), "orders:0:6", "orders:1:0")
	b.await("users", compactedUsers)

	offsets, err := fixture.Admin(t, b.Addr).FetchOffsets(fixture.Context(t), "billing")
	fixture.Check(t, err)
	committed, _ := offsets.Lookup("orders", 0)
	equal(t, "the group's offset", fmt.Sprint(committed.At, " ", committed.Metadata), "4 so far")

	for _, sequence := range []int32{1, 2, 3} { // Two retries, and the next.
		answer := fixture.ProduceBatch(t, b.Addr, "retries", idempotentBatch(sequence))
		fixture.Check(t, kerr.ErrorForCode(answer.ErrorCode))
		equal(t, "the offset of an idempotent batch", answer.BaseOffset, int64(sequence))
	}
}

// wantTransactions commits the one that is open, in the name of its producer.
func (b broker) wantTransactions() {
	t, admin := b.t, fixture.Admin(b.t, b.Addr)
	b.await("payments", "0:=committed 2:=aborted 4:=open")
	equal(t, "the last stable offset", fixture.FetchAt(t, b.Addr, "payments", 0).LastStableOffset, 4)
	described, err := admin.DescribeTransactions(fixture.Context(t), "payer")
	fixture.Check(t, errors.Join(err, described["payer"].Err))
	open := described["payer"]
	equal(t, "the transaction", open.State, "Ongoing")
	ended := fixture.Ask(t, b.Addr, &kmsg.EndTxnRequest{Version: 3, TransactionalID: "payer", ProducerID: open.ProducerID, ProducerEpoch: open.ProducerEpoch, Commit: true})
	fixture.Check(t, kerr.ErrorForCode(ended.(*kmsg.EndTxnResponse).ErrorCode))
	equal(t, "committed payments", listing(fixture.ReadCommitted(t, b.Addr, "payments")), "0:=committed 4:=open")

	id, _, err := fixture.Client(t, b.Addr).ProducerID(fixture.Context(t))
	if fixture.Check(t, err); id <= open.ProducerID {
		t.Errorf("the producer id %d is given out again", id)
	}
}

func (b broker) wantMetadata() {
	t := b.t
	fixture.WantText(t, b.ask("configs --topic orders --describe"), "max.message.bytes=6000", "segment.bytes=400")
	fixture.WantText(t, b.ask("configs --topic orders --history"), "max.message.bytes", "5000", "6000", "User:ANONYMOUS")
	fixture.WantText(t, b.ask("configs --broker-defaults --describe"), "num.partitions=3")
	fixture.WantText(t, b.ask("configs --user ana --describe"), "producer_byte_rate=1048576")

	login := fixture.File(t, "security.protocol=SASL_PLAINTEXT\nsasl.mechanism=SCRAM-SHA-512\n"+
		`sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required username="ana" password="fixture";`)
	equal(t, "the topics that ana may see", strings.Join(strings.Fields(b.run("topics --list --command-config "+login+" --bootstrap-server "+b.loginAddr)), " "), "orders payments")
}

// wantPlugin shows the installed plugin at work under each of the four contracts.
func (b broker) wantPlugin() {
	t := b.t
	fixture.CreateTopic(t, b.Addr, "scratch-pad", 1, 1, "segment.bytes=130") // Its handler adds the policy and the check.
	client := fixture.Client(t, b.Addr, kgo.DefaultProduceTopic("scratch-pad"))
	for _, value := range []string{"1", "2", "three", "4", "5"} {
		fixture.Produce(t, client, kgo.StringRecord(value))
	}
	b.await("scratch-pad", "2:=three 3:=4 4:=5")
	b.ask("configs --alter --topic scratch-pad --add-config plugin.scratch.max.value.bytes=2")
	b.await("scratch-pad", "3:=4 4:=5")
	if err := client.ProduceSync(fixture.Context(t), kgo.StringRecord("six")).FirstErr(); !errors.Is(err, kerr.InvalidRecord) {
		t.Errorf("a large value got %v", err)
	}
	fixture.WantText(t, b.ask("plugin logs scratch"), "a new scratch topic", "topic=scratch-pad")
}
