package console_test

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/klammtest"
	"github.com/klamm/klamm/sdk"
)

func numbers(from, below int) string {
	var text strings.Builder
	for i := from; i < below; i++ {
		fmt.Fprintln(&text, i)
	}
	return text.String()
}

func TestLinesComeBackInOrderThroughATopicThatTheyCreate(t *testing.T) {
	r := start(t)
	input := numbers(0, 120_000) + "\xff\x00\n\n"
	r.produce("--topic fresh", input)
	r.has(r.prints("--topic fresh --from-beginning --max-messages 120002", input).stderr.String(), "Processed a total of 120002 messages\n")
}

func TestKeysHeadersAndNullsAreParsedAndPrinted(t *testing.T) {
	r := start(t)
	r.produce("--topic t --property parse.key=true --property parse.headers=true --reader-property null.marker=N", "a:1,b:N\tk\tv\tw\nN\tN\tN\nN\t\t\xff\n")
	const read = "--topic t --partition 0 --offset earliest --max-messages 3 "
	r.prints(read+"--property print.key=true --property print.headers=true --property print.offset=true --property key.separator=| --property null.literal=-",
		"Offset:0|a:1,b:-|k|v\tw\nOffset:1|NO_HEADERS|-|-\nOffset:2|NO_HEADERS||\xff\n")
	r.prints(read+"--property print.partition=true --property print.epoch=true --property print.value=false --property line.separator=;",
		strings.Repeat("Partition:0\tEpoch:0;", 3))
	r.has(r.ok("console-consumer --json "+read, "").out.String(), `{"topic":"t","partition":0,"offset":0,"timestamp":`,
		`"headers":[{"key":"a","value":"1"},{"key":"b","value":null}],"key":"k","value":"v\tw"}`+"\n",
		`"key":null,"value":null}`, `"key":"","value":{"base64":"/w=="}}`)
}

func TestAByteOrderMarkIsKeptAndNamed(t *testing.T) {
	r := start(t)
	r.has(r.produce("--topic t", "\ufeffa\r\n").stderr.String(), "byte order mark of UTF-8")
	r.prints("--topic t --from-beginning --max-messages 1", "\ufeffa\n")
}

func TestKeysGoWhereJavaPutsThem(t *testing.T) {
	r := start(t, klammtest.Topic("keyed", 10))
	// murmur2 gives -973932308 and 479470107.
	out := r.produce("--topic keyed --json --property parse.key=true", "21\tx\nabc\tx\n").out.String()
	r.has(out, `{"line":1,"topic":"keyed","partition":0,"offset":0,`, `{"line":2,"topic":"keyed","partition":7,"offset":0,`)
}

func TestCompressionAndAcksReachTheBatch(t *testing.T) {
	r := start(t)
	reader := r.client(kgo.ConsumeTopics("t"))
	for _, c := range []struct {
		flags      string
		codec      uint8
		idempotent bool
	}{
		{"", 0, true}, {"--compression-codec", 1, true}, {"--producer-property compression.type=zstd --request-required-acks 1", 4, false},
		{"--compression-codec=lz4 --producer-property compression.type=snappy --producer-property acks=0", 3, false},
	} {
		r.produce("--topic t "+c.flags, strings.Repeat("x", 500))
		got := reader.PollRecords(t.Context(), 1).Records()[0]
		if got.Attrs.CompressionType() != c.codec || (got.ProducerID >= 0) != c.idempotent {
			t.Errorf("%s: codec %d, producer %d", c.flags, got.Attrs.CompressionType(), got.ProducerID)
		}
	}
}

func TestAFailedLineFailsTheCommand(t *testing.T) {
	r := start(t)
	long := strings.Repeat("x", 3<<20)
	r.fails("console-producer --topic t", "a\n"+long+"\nb\n", "line 2: MESSAGE_TOO_LARGE", "only 2 of 3 lines written")
	r.fails("console-producer --topic t --sync", "c\n"+long+"\nnever\n", "1 of 2 lines written")
	r.fails("console-producer --topic t --property parse.key=true", "k\td\nno key\nk\tnever\n", `line 2: it has no key.separator "\t"`, "1 of 2 lines")
	r.produce("--topic t", "e")
	r.prints("--topic t --from-beginning --max-messages 5", "a\nb\nc\nd\ne\n")
	r.create("compacted", 1, "cleanup.policy=compact")
	r.fails("console-producer --topic compacted", "a\n", "parse.key=true", "0 of 1 line")
}

func TestAProduceChecksOwnWordsAreShown(t *testing.T) {
	check := func(_ context.Context, w sdk.Write) (*sdk.Rejection, error) {
		if string(w.Records[0].Value) == "crash" {
			return nil, errors.New("out of order")
		}
		return &sdk.Rejection{Message: "say please"}, nil
	}
	r := start(t, klammtest.Modules(kernel.Plugin(sdk.Plugin{Name: "polite", Produce: &sdk.ProduceCheck{Needs: sdk.NeedValue, Check: check}})))
	r.create("checked", 1, "produce.checks=polite")
	r.fails("console-producer --topic checked", "now\n", "refused a batch for partition 0", "polite: say please", "line 1: INVALID_RECORD")
	r.fails("console-producer --topic checked", "crash\n", "refused a batch for partition 0", "polite", "line 1: POLICY_VIOLATION")
}

func TestBatchesFitASmallTopicAndALargeLineTakesNoOtherWithIt(t *testing.T) {
	r := start(t)
	r.create("small", 1, "max.message.bytes=2000")
	r.fails("console-producer --topic small", numbers(0, 1000)+strings.Repeat("x", 3000)+"\n"+numbers(1000, 2000), "line 1001", "2000 of 2001 lines")
	r.prints("--topic small --from-beginning --max-messages 2000", numbers(0, 2000))
}

func TestATopicThatIsNotCreatedIsAnErrorOrAWarning(t *testing.T) {
	r := start(t, klammtest.Setting("auto.create.topics.enable", "false"))
	r.fails("console-producer --topic late", "a\n", "klamm topics --create")
	waiting := r.launch("console-consumer --topic late --from-beginning --max-messages 1 --consumer-property metadata.max.age.ms=100", nil, nil)
	r.await("a warning", func() bool { return strings.Contains(waiting.stderr.String(), "does not exist") })
	r.create("late", 1)
	r.produce("--topic late", "a\n")
	r.check(waiting.wait())
	r.has(waiting.out.String(), "a\n")
}

// feed starts a producer that has written one line, and waits for more.
func (r rig) feed(flags string) (*run, io.WriteCloser) {
	stdin, typed := io.Pipe()
	r.Cleanup(func() { _ = typed.Close() })
	running := r.launch("console-producer --topic t --json "+flags, stdin, nil)
	fmt.Fprintln(typed, "first")
	r.await("the first line's offset", func() bool { return strings.Contains(running.out.String(), `"offset":0`) })
	return running, typed
}

func TestAnInterruptSendsWhatWaitsAndFails(t *testing.T) {
	r := start(t)
	stdin, typed := io.Pipe()
	defer typed.Close()
	running := r.launch("console-producer --topic t --timeout 60000", stdin, nil)
	for _, text := range []string{"a\n", "half", " a line"} { // The third write returns once the first line is dealt with.
		fmt.Fprint(typed, text)
	}
	running.interrupt()
	r.has(fmt.Sprint(running.wait()), "interrupted before the end of the input (1 of 1 lines written)")
	r.prints("--topic t --from-beginning --max-messages 1", "a\n")
}

func TestWritesOutlastARestartButNotTheirTimeout(t *testing.T) {
	r := start(t)
	running, typed := r.feed("")
	r.check(r.cluster.Broker(1).Stop())
	fmt.Fprintln(typed, "second")
	r.check(typed.Close())
	r.check(r.cluster.Broker(1).Start(t.Context()))
	r.check(running.wait())
	r.prints("--topic t --from-beginning --max-messages 2", "first\nsecond\n")

	r.create("doomed", 1)
	running, typed = r.feed("--topic doomed --producer-property delivery.timeout.ms=3000")
	r.check(r.cluster.Broker(1).Stop())
	fmt.Fprintln(typed, "lost")
	r.has(fmt.Sprint(running.wait()), "1 of 2 lines written")
}
