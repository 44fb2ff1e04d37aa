//go:build interop

package tools

import (
	"fmt"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/tests/internal/fixture"
)

// A duel runs each line as Kafka's script and as Klamm's command, on one cluster.
type duel struct {
	t       *testing.T
	scripts *scripts
	addr    string
}

func (d duel) words(line string) []string {
	return append(strings.Fields(line), "--bootstrap-server", d.addr)
}

// do runs only Klamm's command, which must succeed.
func (d duel) do(line string) string {
	d.t.Helper()
	r := klamm(d.t, "", d.words(line)...)
	if r.code != 0 {
		d.t.Fatalf("klamm %s: %s%s", line, r.out, r.err)
	}
	return r.out
}

// await waits for a change to show: Kafka answers before its brokers have heard of it.
func (d duel) await(line, pattern string) {
	d.t.Helper()
	fixture.Eventually(d.t, func() error {
		if r := klamm(d.t, "", d.words(line)...); !regexp.MustCompile(pattern).MatchString(r.out + r.err) {
			return fmt.Errorf("klamm %s printed no %q:\n%s%s", line, pattern, r.out, r.err)
		}
		return nil
	})
}

// same wants both to succeed, and to print the same.
func (d duel) same(lines ...string) {
	d.t.Helper()
	for _, line := range lines {
		d.compare(line, d.scripts.run(d.t, "", d.words(line)...), klamm(d.t, "", d.words(line)...))
	}
}

// twins is same for a line that can be run only once: "@" in it stands for "x" for one, and "y" for the other.
func (d duel) twins(line string) {
	d.t.Helper()
	theirs, ours := d.scripts.run(d.t, "", d.words(strings.ReplaceAll(line, "@", "twinx"))...), klamm(d.t, "", d.words(strings.ReplaceAll(line, "@", "twiny"))...)
	ours.out = strings.ReplaceAll(ours.out, "twiny", "twinx")
	d.compare(line, theirs, ours)
}

func (d duel) compare(line string, theirs, ours result) {
	d.t.Helper()
	if theirs.code != 0 || ours.code != 0 || !slices.Equal(normal(theirs.out), normal(ours.out)) {
		d.t.Errorf("%s\nKafka (%d):\n%s%.200s\nKlamm (%d):\n%s%s", line, theirs.code, theirs.out, theirs.err, ours.code, ours.out, ours.err)
	}
}

// normal drops the spaces at the ends of lines, and orders what Kafka prints in the order of a hash table.
func normal(out string) (lines []string) {
	lists := regexp.MustCompile(`Configs: .*|for partitions .*|groups \([^)]*|"partitions":\[\{"partition[^]]*`)
	out = regexp.MustCompile(`,?(\{"partitions":\[.*?"logDir":"[^"]*"\})`).ReplaceAllString(out, "\n$1\n")
	for line := range strings.Lines(out) {
		lines = append(lines, lists.ReplaceAllStringFunc(strings.TrimRight(line, " \n"), func(list string) string {
			items := strings.FieldsFunc(list, func(r rune) bool { return strings.ContainsRune(", ([", r) })
			return strings.Join(slices.Sorted(slices.Values(items)), " ")
		}))
	}
	return slices.Sorted(slices.Values(lines))
}

// refused wants Klamm's command to fail, and Kafka's to fail or to print an error. Both must say why in the same words.
func (d duel) refused(line, words string) {
	d.t.Helper()
	theirs, ours := d.scripts.run(d.t, "", d.words(line)...), klamm(d.t, "", d.words(line)...)
	if ours.code != 1 || !strings.Contains(ours.out+ours.err, words) || !strings.Contains(theirs.out+theirs.err, words) {
		d.t.Errorf("%s: want %q from both\nKafka (%d):\n%.600s%.600s\nKlamm (%d):\n%s%s", line, words, theirs.code, theirs.out, theirs.err, ours.code, ours.out, ours.err)
	}
}

func TestAdministrativeCommandsPrintWhatKafkasScriptsDo(t *testing.T) {
	t.Parallel()
	folders := t.TempDir()
	scripts := startScripts(t)
	addr := fixture.KafkaBroker(t, "group.initial.rebalance.delay.ms=0", "offsets.topic.num.partitions=2",
		"log.dirs="+filepath.Join(folders, "a")+","+filepath.Join(folders, "b")).Addr
	d := duel{t, scripts, addr}
	d.do("topics --create --topic orders --partitions 12 --config retention.ms=-1 --config segment.ms=9000000")
	d.do("topics --create --topic payments --replica-assignment 1,1 --config retention.ms=-1")
	d.await("get-offsets --topic payments", "payments:1:0")
	producer := fixture.Client(t, addr, kgo.RecordPartitioner(kgo.ManualPartitioner()))
	for i := range 20 {
		record := &kgo.Record{Topic: "payments", Partition: int32(i % 2), Value: []byte("x"), Timestamp: time.Date(2020, 1, 1+i, 0, 0, 0, 0, time.UTC)}
		fixture.Check(t, producer.ProduceSync(fixture.Context(t), record).FirstErr())
	}
	for _, part := range []struct {
		name string
		test func(duel)
	}{
		{"topics", topics}, {"offsets", offsets}, {"groups", groups}, {"members", members}, {"configs", configs},
		{"replicas", func(d duel) { replicas(d, folders) }},
	} {
		t.Run(part.name, func(t *testing.T) { part.test(duel{t, scripts, addr}) })
	}
}

func topics(d duel) {
	d.twins("topics --create --topic @ --partitions 2 --replication-factor 1")
	d.await("topics --list", "twinx\ntwiny")
	d.twins("topics --create --topic @ --if-not-exists")
	d.twins("topics --alter --topic @ --partitions 3")
	d.twins("topics --delete --topic @")
	d.await("topics --list", `payments\n$`)
	id := regexp.MustCompile(`TopicId: (\S+)`).FindStringSubmatch(d.do("topics --describe --topic orders"))[1]
	d.same("topics --list", "topics -list --topic=pay.*,none", "topics --list --topic none", "topics --describe",
		"topics --describe --topic orders --partition-size-limit-per-response 5", "topics --describe --topic-id="+id,
		"topics --describe --topics-with-overrides", "topics --describe --at-min-isr-partitions", "topics --describe --under-replicated-partitions",
		"topics --describe --unavailable-partitions --under-min-isr-partitions", "topics --delete --topic none --if-exists")
	d.refused("topics --create --topic orders", "Topic 'orders' already exists.")
	d.refused("topics --describe --topic none", "does not exist as expected")
	d.refused("topics --alter --topic orders --partitions 2", "would not be an increase")
}

func offsets(d duel) {
	d.same("get-offsets", "get-offsets --topic payments --time -2", "get-offsets --topic pay.* --time max-timestamp",
		"get-offsets --topic payments --time 1578400000000", "get-offsets --topic payments --time 4000000000000",
		"get-offsets --topic-partitions orders:9-,orders:-2,:1,payments:0-1", "get-offsets --topic orders --partitions 3,11")
	d.refused("get-offsets --topic none", "match")
	file := func(offset int) string {
		return fixture.File(d.t, fmt.Sprintf(`{"partitions": [{"topic": "payments", "partition": 0, "offset": %d}]}`, offset))
	}
	d.same("delete-records --offset-json-file " + file(2))
	d.refused("delete-records --offset-json-file "+file(99), "partition: payments-0\terror: ")
}

func groups(d duel) {
	const reset = "consumer-groups --reset-offsets --group billing "
	d.do(reset + "--topic payments --to-offset 4 --execute")
	for _, how := range []string{
		"--to-earliest", "--to-latest", "--to-current", "--to-offset 0", "--shift-by -1", "--shift-by 100", "--by-duration P9000D",
		"--to-datetime 2020-01-08T00:00:00.000", "--to-datetime 2020-01-08T00:00:00.000-01:00", "--to-latest --export",
	} {
		d.same(reset + "--dry-run --all-topics " + how)
	}
	d.same(reset+"--dry-run --topic orders:1,2 --topic payments:0 --to-current", reset+"--dry-run --from-file "+fixture.File(d.t, "payments,1,7\n"),
		reset+"--dry-run --group other --topic payments --to-latest --export")
	d.twins("consumer-groups --reset-offsets --group @ --topic payments --to-earliest --execute")
	d.same("consumer-groups --list", "consumer-groups --list --state", "consumer-groups --list --type classic --state empty,stable",
		"consumer-groups --describe --all-groups", "consumer-groups --describe --group billing --verbose",
		"consumer-groups --describe --group billing --state", "consumer-groups --describe --group billing --members", "consumer-groups --validate-regex a.*")
	d.twins("consumer-groups --delete-offsets --group @ --topic payments:0")
	d.twins("consumer-groups --delete --group @")
	d.refused("consumer-groups --delete --group none", "* Group 'none' could not be deleted due to: ")
}

// members has a group of each protocol.
func members(d duel) {
	fixture.Launch(d.t, d.scripts.kafka, "kafka-console-consumer", "--bootstrap-server", d.addr, "--topic", "payments", "--from-beginning",
		"--group", "modern-readers", "--command-property", "group.protocol=consumer", "--command-property", "auto.commit.interval.ms=100")
	classic := fixture.Client(d.t, d.addr, kgo.ConsumerGroup("classic-readers"), kgo.ConsumeTopics("payments"), kgo.InstanceID("one"), kgo.DisableAutoCommit())
	for read, ctx := 0, fixture.Context(d.t); read < 18; {
		fetches := classic.PollFetches(ctx)
		fixture.Check(d.t, fetches.Err())
		read += fetches.NumRecords()
	}
	fixture.Check(d.t, classic.CommitUncommittedOffsets(fixture.Context(d.t)))
	for _, group := range []string{"classic-readers", "modern-readers"} {
		describe := "consumer-groups --describe --group " + group
		d.await(describe, `(?s)10 +10 +0 +\w.*10 +10 +0 +\w`)
		d.same(describe, describe+" --verbose", describe+" --members", describe+" --members --verbose", describe+" --state", describe+" --state --verbose")
		d.refused("consumer-groups --reset-offsets --all-topics --to-earliest --execute --group "+group, "is inactive, but the current state is Stable")
	}
	d.same("consumer-groups --list --state --type")
}

func configs(d duel) {
	d.same("configs --alter --topic orders --add-config max.message.bytes=5000", "configs --alter --user ana --add-config producer_byte_rate=1024")
	d.await("configs --describe --user ana", "1024")
	d.same("configs --describe --entity-type topics", "configs --describe --entity-type users", "configs --describe --topic orders --all",
		"configs --alter --group billing --add-config consumer.session.timeout.ms=50000",
		"configs --alter --client-metrics all --add-config interval.ms=60000")
	d.await("configs --describe --client-metrics all", "60000")
	d.same("configs --describe --group billing", "configs --describe --entity-type client-metrics")
}

func replicas(d duel, folders string) {
	plan := func(folder string) string {
		return " --reassignment-json-file " + fixture.File(d.t, `{"version":1,"partitions":[{"topic":"payments","partition":0,"replicas":[1],"log_dirs":["`+folder+`"]}]}`)
	}
	const reassign = "reassign-partitions "
	d.same("log-dirs --describe --topic-list orders --broker-list 1", "leader-election --election-type PREFERRED --topic orders --partition 1",
		"leader-election --election-type unclean --all-topic-partitions", reassign+"--list",
		reassign+"--generate --broker-list 1 --topics-to-move-json-file "+fixture.File(d.t, `{"topics":[{"topic":"payments"}]}`),
		reassign+"--execute --throttle 1000"+plan("any"), reassign+"--verify"+plan("any"), reassign+"--cancel --preserve-throttles"+plan("any"))
	d.refused("leader-election --election-type preferred --topic orders --partition 99", "Error completing leader election (PREFERRED) for partition: orders-99")
	for _, name := range []string{"a", "b"} {
		target := plan(filepath.Join(folders, name))
		d.do(reassign + "--execute --replica-alter-log-dirs-throttle 1000000 --wait" + target)
		d.same(reassign + "--verify" + target)
	}
}
