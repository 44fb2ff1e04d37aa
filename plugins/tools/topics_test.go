package tools_test

import (
	"context"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/cleanup/keeplast"
	"github.com/klamm/klamm/sdk"
)

func TestTheExampleOfTheREADME(t *testing.T) {
	r := start(t, 1)
	readme, err := os.ReadFile("README.md")
	r.check(err)
	steps := regexp.MustCompile("(?m)^\\$ klamm (.*)\n((?:[^$`\n].*\n|\n)*)").FindAllStringSubmatch(string(readme), -1)
	if len(steps) == 0 {
		t.Fatal("the README has no example")
	}
	for _, step := range steps {
		r.prints(step[1], step[2])
	}
}

func TestATopicsLife(t *testing.T) {
	r := start(t, 1, kernel.Plugin(keeplast.Plugin))
	r.prints("topics --create --zookeeper zk --topic jojo --partitions 2 --config cleanup.policy=compact,keep-last --config plugin.keep-last.count=3", "Created topic jojo.\n")
	r.fails("topics --create --topic jojo", "Topic 'jojo' already exists")
	r.json("topics --create --topic jojo --if-not-exists", `{"topic":"jojo","created":false}`)
	r.prints("topics --alter --topic jojo --partitions 3", "")
	r.prints("topics --alter --zookeeper zk --topic jojo --config retention.ms=5 --delete-config plugin.keep-last.count", "Updated config for topic jojo.\n")
	r.ok("topics --describe --topic jojo",
		`^Topic: jojo TopicId: \S{22} PartitionCount: 3 ReplicationFactor: 1 Configs: cleanup.policy=compact,keep-last,retention.ms=5\n`,
		"Topic: jojo Partition: 2 Leader: 1 Replicas: 1 Isr: 1 Elr: N/A LastKnownElr: N/A\n")
	r.json("topics --describe", `{"partition":1,"leader":1,"replicas":[1],"isr":[1]}`)
	r.json("topics --list", `["jojo"]`)
	r.json("topics --delete --topic jo.*", `[{"topic":"jojo"}]`)
	r.json("topics --list", `[]`)
	r.fails("topics --delete --topic jojo", "does not exist")
	r.prints("topics --delete --topic jojo --if-exists", "")
}

func TestADotInTheNameOfATopicToDeleteIsNoWildcard(t *testing.T) {
	r := start(t, 1)
	r.ok("topics --create --topic a-b")
	r.fails("topics --delete --topic a.b", `does not exist as expected; did you mean "?a-b`)
	r.ok("topics --create --topic a.b")
	r.prints("topics --list --topic a.b", "a-b\na.b\n")
	r.ok("topics --delete --topic a.b,other")
	r.fails("topics --delete --topic other|a.b", "does not exist")
	r.prints("topics --list", "a-b\n")
}

func TestAPatternChangesNoInternalTopic(t *testing.T) {
	r := withRecords(t)
	r.ok("consumer-groups --reset-offsets --group g --topic t --to-latest --execute")
	r.prints("topics --alter --topic .* --config cleanup.policy=delete", "Updated config for topic t.\n")
	r.prints("topics --alter --topic __consumer_offsets --config segment.ms=86400000", "Updated config for topic __consumer_offsets.\n")
	r.ok("topics --delete --topic .*", "__consumer_offsets is left alone")
}

func TestHandlersWarningsAreShown(t *testing.T) {
	r := start(t, 1, kernel.Plugin(sdk.Plugin{Name: "nag", Version: "1", Config: &sdk.ConfigHandler{
		Review: func(_ context.Context, c sdk.Change) (sdk.Verdict, error) {
			return sdk.Verdict{Warnings: []string{"mind " + c.Entity.Name + "\x1b"}}, nil
		},
	}}))
	r.ok("configs --alter --broker-defaults --add-config config.handlers=nag")
	for _, action := range []string{"--create", "--alter --partitions 2", "--alter --config retention.ms=1", "--delete"} {
		r.ok("topics --topic t "+action, `Warning: .*mind t`)
	}
}

func TestMistakesAreNamedAndChangeNothing(t *testing.T) {
	r := start(t, 1)
	r.ok("topics --create --topic t --config retention.ms=-1")
	r.produce("t", 3, 1)
	records := func(text string) string { return "delete-records --offset-json-file " + r.file(text) }
	for line, want := range map[string]string{
		"topics":                                                                               "exactly one of --list, --describe, --create, --alter and --delete",
		"topics --delete":                                                                      "--delete needs --topic",
		"topics --delete --topic *":                                                            `write \.\* for any text`,
		"topics --delete --topic t --config a=b":                                               "--config doesn't go with --delete",
		"topics --create --topic u --partitions 0":                                             "at least 1",
		"topics --create --topic u --config retention.mss=1":                                   "retention.mss",
		"topics --create --topic u --replica-assignment 1:2,1":                                 "the same number",
		"topics --create --topic u --replica-assignment 1 --partitions 1":                      "don't go together",
		"topics --list --zookeeper zk/kafka":                                                   `no broker is registered there; did you mean --zookeeper zk\?`,
		"consumer-groups --delete --group g --dry-run":                                         "--dry-run doesn't go with --delete",
		"consumer-groups --delete --group g --zookeeper zk":                                    "only read",
		"consumer-groups --list --state=asleep":                                                "none of Stable",
		"consumer-groups --describe --group g":                                                 "'g' does not exist",
		"get-offsets --time yesterday":                                                         "neither a Unix time",
		"get-offsets --topic-partitions t:1-x":                                                 "is none of TOPIC",
		"leader-election --election-type preferred --topic t":                                  "--topic and --partition together",
		"log-dirs --describe --broker-list 7":                                                  "broker 7 is not running",
		records("{\n\"partitions\": [,]}"):                                                     "line 2 is not JSON",
		records(`{"partitions": [{"topic": "t", "offset": 1}]}`):                               `item 1 of "partitions" has no "partition"`,
		records(`{"partitions": [{"topic": "t", "partition": 0, "offset": "1"}]}`):             `string is no value for "offset"`,
		records(`{"partitions": [{"topic": "t", "partition": 0, "offset": 9}]}`):               "between 0 and the end",
		records(`{"version": 2, "partitions": [{"topic": "t", "partition": 0, "offset": 1}]}`): "must be 1",
		records(`{"partitions": [{"topic": "t", "partition": 0, "offset": 1}, {"topic": "t", "partition": 0, "offset": 2}]}`): "t-0 twice",
	} {
		r.fails(line, want)
	}
	r.prints("get-offsets --time earliest --exclude-internal-topics", "t:0:0\n")
}

func TestOffsetsAreLookedUpAndRecordsDeleted(t *testing.T) {
	r := start(t, 1)
	r.ok("topics --create --topic t --partitions 3 --config retention.ms=-1")
	r.produce("t", 5, 1)
	r.prints("get-offsets --topic-partitions t:-1,:2-", "t:0:5\nt:2:0\n")
	r.prints("get-offsets --topic t --time 1577923200000", "t:0:1\n")
	utf16 := "\xff\xfe" + strings.Join(strings.Split(`{"partitions": [{"topic": "t", "partition": 0, "offset": 2}]}`+"\r\n", ""), "\x00") + "\x00"
	r.ok("delete-records --offset-json-file "+r.file(utf16), "partition: t-0 low_watermark: 2\n")
	r.json("get-offsets --topic t --partitions 0 --time -2", `[{"topic":"t","partition":0,"offset":2}]`)
	r.json("log-dirs --describe --topic-list t", `{"partition":"t-1","size":0,"offsetLag":0,"isFuture":false}`)
}

func TestConfigsPrintsJSON(t *testing.T) {
	r := start(t, 1)
	r.json("configs --zookeeper zk --entity-type topics --entity-name __consumer_offsets --alter --add-config retention.ms=604800000",
		`{"altered":["retention.ms"],"entity":{"topic":"__consumer_offsets"}}`)
	r.json("configs --describe --entity-type topics", `{"name":"retention.ms","value":"604800000","source":"DYNAMIC_TOPIC_CONFIG"`)
	r.json("configs --topic __consumer_offsets --explain retention.ms", `"changed_by":"User:ANONYMOUS"`)
	r.json("configs --history", `"new":"604800000"`)
	r.ok("configs --alter --client shop --add-config producer_byte_rate=20000000")
	r.json("configs --describe --entity-type clients", `[{"entity":{"client":"shop"},"configs":[{"name":"producer_byte_rate","value":"20000000"}]}]`)
	r.fails("configs --describe --topic none", "doesn't exist")
	r.fails("configs --describe --group billing", "only Apache Kafka")
}

func TestTheShellIsOfferedLiveNames(t *testing.T) {
	r := start(t, 1)
	r.ok("topics --create --topic orders")
	for _, group := range []string{"billing", "b$(id)"} {
		r.ok("consumer-groups --reset-offsets --topic orders --to-latest --execute --group " + group)
	}
	for line, want := range map[string]string{
		"topics --topic=o": "orders", "consumer-groups --group=b": "billing", "log-dirs --broker-list=": "1", "configs --entity-type topics --entity-name=o": "orders",
	} {
		command, flags, _ := strings.Cut(line, " ")
		r.prints("__complete "+command+" --bootstrap-server "+r.Any().Addr()+" "+flags, want+"\n:4\n")
	}
}
