package tests

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// An example is a plugin's README, and a broker to follow it on.
type example struct {
	*testing.T
	readme, addr string
	client       *kgo.Client
}

// follow starts a broker that cleans often, and on which each record has a segment of its own.
func follow(t *testing.T, folder string, settings ...string) example {
	t.Parallel()
	e := example{T: t, readme: filepath.Join("..", folder, "README.md")}
	e.addr = fixture.Broker(t, append(settings, "log.retention.check.interval.ms=50", "log.cleaner.backoff.ms=50",
		"log.cleaner.min.cleanable.ratio=0", "log.segment.bytes=130")...).Addr
	e.client = fixture.Client(t, e.addr, kgo.ProducerBatchCompression(kgo.NoCompression()))
	return e
}

// block returns a README's first block of code in a language.
func block(t *testing.T, readme, language string) string {
	text, err := os.ReadFile(readme)
	fixture.Check(t, err)
	found := regexp.MustCompile("(?s)```" + language + "\n(.*?)```").FindSubmatch(text)
	if found == nil {
		t.Fatalf("%s has no block of %s", readme, language)
	}
	return string(found[1])
}

// run runs the README's commands in a shell, with the pairs of text given replaced.
func (e example) run(replace ...string) string {
	return e.shell(strings.NewReplacer(replace...).Replace(block(e.T, e.readme, "sh")))
}

func (e example) shell(script string) string {
	const aimed = `klamm() { if [ "$2" = build ]; then "$KLAMM" "$@"; else "$KLAMM" "$@" --bootstrap-server "$BROKER"; fi; }`
	shell := process.Command(fixture.Context(e), "sh", "-ec", aimed+"\n"+script)
	shell.Dir, shell.Env = "..", append(os.Environ(), "KLAMM="+string(fixture.Klamm(e)), "BROKER="+e.addr)
	out, err := process.Output(shell)
	fixture.Check(e, err)
	return out
}

// write makes a topic of records that are each spelled "key=value" or "key=value,header=text", and are so old.
func (e example) write(topic string, age time.Duration, records string) {
	fixture.CreateTopic(e, e.addr, topic, 1, 1)
	for word := range strings.FieldsSeq(records) {
		pair, header, has := strings.Cut(word, ",")
		key, value, _ := strings.Cut(pair, "=")
		r := &kgo.Record{Topic: topic, Key: []byte(key), Value: []byte(value), Timestamp: time.Now().Add(-age)}
		if name, text, _ := strings.Cut(header, "="); has {
			r.Headers = []kgo.RecordHeader{{Key: name, Value: []byte(text)}}
		}
		fixture.Produce(e, e.client, r)
	}
}

func (e example) await(topic, want string) {
	e.Helper()
	fixture.Eventually(e, func() error {
		var words []string
		for _, r := range fixture.ReadAll(e, e.addr, topic) {
			words = append(words, fmt.Sprintf("%s=%s", r.Key, r.Value))
		}
		if got := strings.Join(words, " "); got != want {
			return fmt.Errorf("%s has %q, want %q", topic, got, want)
		}
		return nil
	})
}

func TestExampleOfKeepLast(t *testing.T) {
	e := follow(t, "plugins/cleanup/keeplast")
	e.write("prices", 0, "a=1 a=2 b=1 a=3 a=4 last=1")
	e.run()
	e.await("prices", "b=1 a=3 a=4 last=1")
}

func TestExampleOfHighestVersion(t *testing.T) {
	e := follow(t, "plugins/cleanup/highestversion")
	e.write("accounts", 0, "a=new,version=7 b=only,version=1 a=late,version=5 last=1")
	e.run()
	e.await("accounts", "a=new b=only last=1")
}

func TestExampleOfTTL(t *testing.T) {
	e := follow(t, "plugins/cleanup/ttl")
	e.write("sessions", time.Hour, "a=over,ttl=60000 b=day,ttl=86400000 c=soon,ttl=3601000 d=always")
	e.run()
	e.await("sessions", "b=day d=always")
}

func TestExampleOfUntilConsumed(t *testing.T) {
	e := follow(t, "plugins/cleanup/untilconsumed", "offsets.topic.num.partitions=1")
	e.write("orders", 0, "a=1 b=2 c=3 d=4")
	fixture.Commit(t, e.addr, "billing", "orders", 3)
	fixture.Commit(t, e.addr, "audit", "orders", 1)
	e.run()
	e.await("orders", "b=2 c=3 d=4")
	fixture.Commit(t, e.addr, "audit", "orders", 4)
	e.await("orders", "d=4")
}

func TestExampleOfDiskBudget(t *testing.T) {
	e := follow(t, "plugins/cleanup/diskbudget")
	e.write("audit", 2*time.Hour, "a=1 a=2 a=3 a=4") // Each segment takes 70 bytes.
	e.write("clicks", time.Hour, "c=1 c=2 c=3 c=4")
	e.run("107374182400", "350", "1073741824", "140")
	e.await("clicks", "c=2 c=3 c=4")
	e.await("audit", "a=3 a=4")
}

func TestExampleOfGuardrails(t *testing.T) {
	e := follow(t, "plugins/guardrails", strings.Fields(block(t, "../plugins/guardrails/README.md", "properties"))...)
	admin := kadm.NewClient(e.client)
	fixture.CreateTopic(t, e.addr, "billing.invoices", 1, 1)
	_, badName := admin.CreateTopic(t.Context(), 1, 1, nil, "test")
	_, tooWide := admin.CreateTopic(t.Context(), 65, 1, nil, "shop.carts")
	_, forever := admin.CreateTopic(t.Context(), 1, 1, map[string]*string{"retention.ms": new("-1")}, "shop.carts")
	_, deleted := admin.DeleteTopic(t.Context(), "billing.invoices")
	for i, err := range []error{badName, tooWide, forever, deleted} {
		if !errors.Is(err, kerr.PolicyViolation) {
			t.Errorf("change %d: got %v, want it refused", i, err)
		}
	}
}

// runWithModule runs the README's commands, with the module written outside the checkout.
func (e example) runWithModule(name string) string {
	module := filepath.Join(e.TempDir(), name+".wasm")
	folder := "examples/plugins/" + name
	return e.run(folder+"/"+name+".wasm", module, "build "+folder, "build "+folder+" -o "+module)
}

func TestExampleOfRequireJSON(t *testing.T) {
	e := follow(t, "examples/plugins/require-json")
	fixture.CreateTopic(t, e.addr, "orders", 1, 1)
	e.runWithModule("require-json")
	records := fixture.AppendRecord(fixture.AppendRecord(nil, kmsg.Record{Value: []byte("{}")}), kmsg.Record{OffsetDelta: 1, Value: []byte("{")})
	answer := fixture.ProduceBatch(t, e.addr, "orders", fixture.BatchOf(2, 0, records))
	if answer.ErrorCode != kerr.InvalidRecord.Code || *answer.ErrorMessage+"\n" != block(t, e.readme, "text") || answer.ErrorRecords[0].RelativeOffset != 1 {
		t.Fatalf("got %+v: %s", answer, *answer.ErrorMessage)
	}
	fixture.Produce(t, e.client, &kgo.Record{Topic: "orders", Key: []byte("a"), Value: []byte("[1]")})
	e.await("orders", "a=[1]")
}

const changeEachKind = `klamm configs --alter --broker 1 --add-config num.io.threads=3
klamm configs --alter --topic orders --add-config retention.ms=4000000
klamm configs --alter --client shop --add-config consumer_byte_rate=5000000
klamm configs --alter --user ana --add-config 'producer_byte_rate=6000000'
klamm configs --alter --user ana --add-config 'SCRAM-SHA-256=[password=hush]'`

// awaitMirror changes each kind of entity, until read has it all but the secret.
func (e example) awaitMirror(read func() string) {
	fixture.CreateTopic(e, e.addr, "orders", 1, 1)
	e.shell(changeEachKind)
	fixture.Eventually(e, func() error {
		text := read()
		for _, want := range []string{"broker 1", "num.io.threads", "topic orders", "4000000", "client shop", "5000000", "user ana", "6000000"} {
			if !strings.Contains(text, want) || strings.Contains(text, "SCRAM") {
				return fmt.Errorf("the mirror lacks %q, or has a secret:\n%s", want, text)
			}
		}
		return nil
	})
}

func TestExampleOfConfigMirrorAsWASM(t *testing.T) {
	e := follow(t, "examples/plugins/config-mirror")
	e.runWithModule("config-mirror")
	e.awaitMirror(func() string { return e.shell("klamm plugin logs config-mirror") })
}

func TestExampleOfConfigMirrorAsAProcess(t *testing.T) {
	const folder = "examples/plugins/config-mirror"
	plugins, file := t.TempDir(), filepath.Join(t.TempDir(), "config.json")
	example{T: t}.shell("klamm plugin build " + folder + " --runtime process -o " + plugins + "/config-mirror")
	settings := strings.NewReplacer("/etc/klamm/plugins", plugins, "/var/lib/klamm/config.json", file).Replace(block(t, "../"+folder+"/README.md", "properties"))
	follow(t, folder, strings.Fields(settings)...).awaitMirror(func() string {
		text, _ := os.ReadFile(file)
		return string(text)
	})
}

func TestExampleOfErase(t *testing.T) {
	e := follow(t, "plugins/cleanup/erase")
	e.write("users", 0, "ana@example.com=1 bo@example.com=2 cy@example.com=3 ana@example.com=5 di@example.com=4")
	if out := e.run(); !strings.Contains(out, "Erasure is done") {
		t.Errorf("the example printed %s", out)
	}
	e.await("users", "bo@example.com={} cy@example.com=3 di@example.com=4")

	e.shell("klamm cleanup erase --topic users --forget")
	e.shell(block(t, e.readme, "bash"))
	e.await("users", "bo@example.com={} di@example.com=4")
}

func TestExampleOfInspect(t *testing.T) {
	e := follow(t, "plugins/inspect")
	e.write("orders", 2*time.Hour, "a=1 b=2")
	out := e.run()
	for _, phrase := range []string{"within retention.ms (7d)", "Would remove 2 records", "Removed 0 records"} {
		if !strings.Contains(out, phrase) {
			t.Errorf("the example does not print %q:\n%s", phrase, out)
		}
	}
	e.await("orders", "a=1 b=2")
}
