//go:build interop

package tools

import (
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

const serialization = "org.apache.kafka.common.serialization."

// exact wants both to succeed and to print the same bytes, and returns Klamm's result.
func (d duel) exact(args ...string) result {
	d.t.Helper()
	theirs, ours := d.scripts.run(d.t, "", args...), klamm(d.t, "", args...)
	if theirs.code != 0 || ours.code != 0 || theirs.out != ours.out {
		d.t.Errorf("%v: Kafka exits with %d, Klamm with %d\n%s\n%.600s\n%s", args, theirs.code, ours.code, difference(theirs.out, ours.out), theirs.err, ours.err)
	}
	return ours
}

func difference(theirs, ours string) string {
	same := 0
	for same < min(len(theirs), len(ours)) && theirs[same] == ours[same] {
		same++
	}
	from := max(0, same-150)
	return fmt.Sprintf("they differ at byte %d\nKafka: %.400q\nKlamm: %.400q", same, theirs[from:], ours[from:])
}

func TestConsoleToolsAndDumpsAreKafkasByteForByte(t *testing.T) {
	t.Parallel()
	scripts := startScripts(t)
	broker := fixture.KafkaBroker(t, "group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=1",
		"transaction.state.log.num.partitions=1", "log.index.interval.bytes=100", "log.cleaner.enable=false")
	with := func(test func(duel)) func(*testing.T) {
		return func(t *testing.T) { test(duel{t, scripts, broker.Addr}) }
	}
	t.Run("producer", with(sameRecordsFromLines))
	t.Run("formatter", with(sameColumns))
	t.Run("commits", with(sameCommits))
	t.Run("internal topics", with(sameStateRecords))
	t.Run("active files", with(func(d duel) { sameDumps(d, broker.DataDir, "mixed-0") }))
	fixture.Check(t, broker.Stop(fixture.Context(t)))
	t.Run("closed files", with(func(d duel) {
		sameDumps(d, broker.DataDir, "mixed-0", "odd-0", "stamped-0", "__consumer_offsets-0", "__transaction_state-0")
		sameDumpsOfDamage(d, filepath.Join(broker.DataDir, "mixed-0"))
	}))
}

func sameRecordsFromLines(d duel) {
	var keyed strings.Builder
	for i := range 30 {
		fmt.Fprintf(&keyed, "kéy-%d:a:b\n", i)
	}
	for i, c := range []struct{ partitions, input, flags string }{
		{"1", "plain\n\ncrlf\r\ncr\rünï\t \nlast", ""},
		{"7", keyed.String() + ":empty key\n", "--reader-property parse.key=true --reader-property key.separator=: --compression-codec"},
		{"1", "a:1,b:,c:N,a:x:y,\tk\tv\tw\nN\tN\tN\nbare\tk\t\nnothing\n\tk\tv\n",
			"--reader-property parse.key=true --reader-property parse.headers=true --reader-property null.marker=N --reader-property ignore.error=true"},
		{"1", "a=1|b=2;v\n", `--reader-property parse.headers=true --reader-property headers.separator=\| --reader-property headers.delimiter=; ` +
			"--reader-property headers.key.separator== --request-required-acks 1"},
	} {
		var stored [2][]string
		for j, run := range []func(*testing.T, string, ...string) result{d.scripts.run, klamm} {
			topic := fmt.Sprintf("lines-%d-%d", i, j)
			d.do("topics --create --topic " + topic + " --partitions " + c.partitions)
			if r := run(d.t, c.input, d.words("console-producer --sync --timeout 0 --topic "+topic+" "+c.flags)...); r.code != 0 {
				d.t.Fatalf("%s: %s", topic, r.err)
			}
			for _, r := range fixture.ReadAll(d.t, d.addr, topic) {
				stored[j] = append(stored[j], fmt.Sprintf("%d %03d %#v %#v %#v\n", r.Partition, r.Offset, r.Key, r.Value, r.Headers))
			}
			slices.Sort(stored[j])
		}
		if len(stored[0]) == 0 || !slices.Equal(stored[0], stored[1]) {
			d.t.Errorf("%s\nKafka: %s\nKlamm: %s", c.flags, stored[0], stored[1])
		}
	}
}

func sameColumns(d duel) {
	write := func(topic string, configs []string, records ...*kgo.Record) {
		fixture.CreateTopic(d.t, d.addr, topic, 1, 1, configs...)
		fixture.Produce(d.t, fixture.Client(d.t, d.addr, kgo.DefaultProduceTopic(topic)), records...)
	}
	write("odd", nil,
		&kgo.Record{Key: []byte("k"), Value: []byte("v\n\\é"), Headers: []kgo.RecordHeader{{Key: "a", Value: []byte("1")}, {Key: "b"}}},
		&kgo.Record{}, &kgo.Record{Key: []byte{}, Value: []byte{}},
		&kgo.Record{Key: []byte("\x00\x7f\xff"), Value: []byte("\xe2\x82 \xf0\x9f\x98 \xed\xa0\x80 \xed\xa0 \xc0\x80 \xe0\x80\x80 \xf4\x90\x80\x80 \xe2\x82")})
	write("stamped", []string{"message.timestamp.type=LogAppendTime"}, kgo.StringRecord("a"))
	var numbers []*kgo.Record
	for _, f := range []float64{0, 1, -1.5, 0.001, 0.00099, 9999999, 1e7, 12500000, 1e-20, math.Inf(-1), math.NaN()} {
		numbers = append(numbers, kgo.KeySliceRecord(binary.BigEndian.AppendUint32(nil, math.Float32bits(float32(f))), binary.BigEndian.AppendUint64(nil, math.Float64bits(f))))
	}
	write("numbers", nil, numbers...)

	consume := func(line string, properties ...string) {
		for _, p := range properties {
			line += " --formatter-property " + p
		}
		d.exact(d.words("console-consumer " + line)...)
	}
	const odd = "--topic odd --partition 0 --from-beginning --max-messages 4"
	all := strings.Fields("print.timestamp=true print.partition=true print.offset=true print.delivery=true print.headers=true print.key=true")
	consume("--include od+ --from-beginning --max-messages 4")
	consume(odd, all...)
	consume(odd, append(all, "key.separator=|", "line.separator=;", "headers.separator=&", "null.literal=-", "print.value=false")...)
	consume("--topic stamped --partition 0 --offset earliest --max-messages 1", "print.timestamp=true")
	consume("--topic odd --partition 0 --offset 2 --max-messages 2 --key-deserializer "+serialization+"BytesDeserializer --value-deserializer "+
		serialization+"StringDeserializer", "print.key=true")
	for _, pair := range [][2]string{{"Float", "Double"}, {"Integer", "Long"}} {
		consume("--topic numbers --partition 0 --offset 0 --max-messages 11", "print.key=true",
			"key.deserializer="+serialization+pair[0]+"Deserializer", "value.deserializer="+serialization+pair[1]+"Deserializer")
	}
}

// sameCommits has each consumer go on where the other has stopped.
func sameCommits(d duel) {
	fixture.CreateTopic(d.t, d.addr, "turns", 1, 1)
	fixture.ProduceNumbers(d.t, d.addr, "turns", 0, 0, 10)
	args := d.words("console-consumer --topic turns --group turns --from-beginning --max-messages 3")
	var printed []string
	for _, run := range []func(*testing.T, string, ...string) result{klamm, d.scripts.run, klamm} {
		r := run(d.t, "", args...)
		fixture.WantText(d.t, r.err, "Processed a total of 3 messages\n")
		printed = append(printed, strings.Fields(r.out)...)
	}
	if want := fixture.Values(fixture.ReadAll(d.t, d.addr, "turns"))[:9]; !slices.Equal(printed, want) {
		d.t.Errorf("printed %q, want %q", printed, want)
	}
}

func sameStateRecords(d duel) {
	t := d.t
	fixture.CreateTopic(t, d.addr, "mixed", 1, 1)
	for _, codec := range fixture.AllCodecs() {
		if r := klamm(t, strings.Repeat("a line that packs well\n", 30), d.words("console-producer --topic mixed --compression-codec "+codec)...); r.code != 0 {
			t.Fatal(r.err)
		}
	}
	writer := fixture.Client(t, d.addr, kgo.DefaultProduceTopic("mixed"), kgo.TransactionalID("a \"tx\"\x1f"), kgo.TransactionTimeout(10*time.Minute))
	for _, end := range []kgo.TransactionEndTry{kgo.TryCommit, kgo.TryAbort, kgo.TryCommit} {
		fixture.Check(t, writer.BeginTransaction())
		fixture.Produce(t, writer, kgo.KeyStringRecord("k", fmt.Sprint(end)))
		fixture.Check(t, writer.EndTransaction(fixture.Context(t), end))
	}
	fixture.Check(t, writer.BeginTransaction())
	fixture.Produce(t, writer, kgo.StringRecord("left open"))
	d.exact(d.words("console-consumer --topic mixed --partition 0 --offset 149 --isolation-level read_committed --max-messages 3")...)
	d.do("console-consumer --topic mixed --group doomed --from-beginning --max-messages 1")
	d.do("consumer-groups --delete --group doomed")

	for i, f := range []struct{ topic, name, old string }{
		{"__consumer_offsets", "Offsets", "kafka.coordinator.group.GroupMetadataManager"},
		{"__consumer_offsets", "GroupMetadata", "kafka.coordinator.group.GroupMetadataManager"},
		{"__transaction_state", "TransactionLog", "kafka.coordinator.transaction.TransactionLog"},
	} {
		line := fmt.Sprintf("console-consumer --topic %s --partition 0 --offset 0 --max-messages %d --formatter ", f.topic, fixture.EndOffsets(t, d.addr, f.topic)[0])
		fixture.WantText(t, d.exact(d.words(line+"org.apache.kafka.tools.consumer."+f.name+"MessageFormatter")...).out, `{"key":{"type":`)
		if i > 0 && testing.Short() {
			continue // Each costs a JVM.
		}
		line += f.old + "$" + f.name + "MessageFormatter"
		theirs, err := fixture.Kafka(t, realkafka.V3).Run(fixture.Context(t), "kafka-console-consumer", d.words(line)[1:]...)
		fixture.Check(t, err)
		if ours := d.do(line); ours != theirs || ours == "" {
			t.Errorf("%s: %s", line, difference(theirs, ours))
		}
	}
}

func sameDumps(d duel, dataDir string, partitions ...string) {
	for _, partition := range partitions {
		var files []string
		for _, suffix := range []string{"log", "index", "timeindex", "txnindex", "snapshot"} {
			found, err := filepath.Glob(filepath.Join(dataDir, partition, "*."+suffix))
			fixture.Check(d.t, err)
			files = append(files, found...)
		}
		cases := []string{"", "--deep-iteration", "--print-data-log", "--print-data-log --skip-record-metadata", "--max-bytes 1200", "--verify-index-only"}
		switch partition {
		case "__consumer_offsets-0":
			cases = []string{"--offsets-decoder", "--offsets-decoder --skip-record-metadata", "--index-sanity-check"}
		case "__transaction_state-0":
			cases = []string{"--transaction-log-decoder"}
		}
		for _, flags := range cases {
			d.exact(append(strings.Fields("dump-log "+flags), "--files", strings.Join(files, ","))...)
		}
	}
}

// sameDumpsOfDamage takes the damage that Kafka's script survives. It then exits with 0, and Klamm with 1.
func sameDumpsOfDamage(d duel, partition string) {
	const name = "00000000000000000000.log"
	data, err := os.ReadFile(filepath.Join(partition, name))
	fixture.Check(d.t, err)
	data[70] ^= 1
	path := filepath.Join(d.t.TempDir(), name)
	fixture.Check(d.t, os.WriteFile(path, data[:len(data)-5], 0o600))
	args := []string{"dump-log", "--print-data-log", "--files", path}
	theirs, ours := d.scripts.run(d.t, "", args...), klamm(d.t, "", args...)
	fixture.WantText(d.t, ours.out, "isvalid: false", "invalid bytes at the end")
	if ours.code != 1 || theirs.out != ours.out {
		d.t.Errorf("Klamm exits with %d; %s", ours.code, difference(theirs.out, ours.out))
	}
}
