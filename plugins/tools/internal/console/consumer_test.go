package console_test

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/klamm/klamm/klammtest"
)

func (r rig) wantCommit(group string, want int64) {
	r.Helper()
	if got := r.committed(group); got != want {
		r.Errorf("%s has the offset %d, want %d", group, got, want)
	}
}

func TestAGroupCommitsExactlyWhatWasPrinted(t *testing.T) {
	r := start(t)
	r.produce("--topic t", numbers(0, 10))
	r.prints("--topic t --group g --from-beginning --max-messages 3", numbers(0, 3))
	r.prints("--topic t --group g --from-beginning --max-messages 2 --consumer-property enable.auto.commit=false", numbers(3, 5))
	running := r.launch("console-consumer --topic t --consumer-property group.id=g", nil, nil)
	r.await("the rest", func() bool { return running.out.String() == numbers(3, 10) })
	running.interrupt()
	r.check(running.wait())
	r.has(running.stderr.String(), "Processed a total of 7 messages\n")
	r.wantCommit("g", 10)
}

func TestAGroupThatPrintedNothingMissesNothingLater(t *testing.T) {
	r := start(t)
	r.produce("--topic t", "old\n")
	r.prints("--topic t --group g --timeout-ms 10", "")
	r.produce("--topic t", "new\n")
	r.prints("--topic t --group g --max-messages 1", "new\n")
}

// A narrowPipe takes some bytes, and then fails.
type narrowPipe struct {
	room int
	err  error
}

func (p *narrowPipe) Write(data []byte) (int, error) {
	n := min(len(data), p.room)
	if p.room -= n; n < len(data) {
		return n, p.err
	}
	return n, nil
}

func TestOutputThatFailsCommitsOnlyWholeRecordsThatWentOut(t *testing.T) {
	r := start(t)
	r.produce("--topic t", numbers(0, 10))
	closed := r.launch("console-consumer --topic t --group g --from-beginning", nil, &narrowPipe{5, syscall.EPIPE})
	r.check(closed.wait())
	r.has(closed.stderr.String(), "Unable to write to standard out", "total of 2 messages")
	r.wantCommit("g", 2)
	if err := r.launch("console-consumer --topic t --group g", nil, &narrowPipe{6, syscall.ENOSPC}).wait(); !errors.Is(err, syscall.ENOSPC) {
		t.Errorf("a full disk gave %v", err)
	}
	r.wantCommit("g", 5)
}

func TestARecordThatCannotBeDecodedStopsOrIsSkipped(t *testing.T) {
	r := start(t)
	r.produce("--topic t", "\x00\x00\x00\x07\nodd\n\xff\xff\xff\xff\n")
	const read = "--topic t --group g --from-beginning --value-deserializer org.apache.kafka.common.serialization.IntegerDeserializer"
	r.fails("console-consumer "+read, "", "offset 1 of t-0", "--skip-message-on-error")
	r.wantCommit("g", 1)
	r.prints(read+" --skip-message-on-error --max-messages 2", "-1\n")
}

func TestWhereReadingStarts(t *testing.T) {
	r := start(t, klammtest.Topic("t2", 1), klammtest.Topic("at", 1))
	old := &kgo.Record{Topic: "t", Value: []byte("old"), Timestamp: time.Now().Add(-48 * time.Hour)}
	r.check(r.client().ProduceSync(t.Context(), old).FirstErr())
	for _, topic := range []string{"t", "t2", "at"} {
		r.produce("--topic "+topic, topic+"\n")
	}
	r.prints("--topic t --partition 0 --offset 1 --max-messages 1", "t\n")
	r.prints("--topic t --partition 0 --timeout-ms 20", "")
	r.prints("--topic t --group g --consumer-property auto.offset.reset=by_duration:P1DT1H --max-messages 1", "t\n")
	r.prints("--whitelist t.,none --from-beginning --max-messages 1", "t2\n")
	r.prints("--blacklist t.* --from-beginning --max-messages 1", "at\n")
	r.has(r.prints("--include none --timeout-ms 0", "").stderr.String(), "no topic matches")
}

func TestTransactionsAndInternalTopics(t *testing.T) {
	r := start(t)
	writer := r.client(kgo.TransactionalID("tx"), kgo.DefaultProduceTopic("t"))
	for _, end := range []kgo.TransactionEndTry{kgo.TryAbort, kgo.TryCommit} {
		r.check(writer.BeginTransaction())
		r.check(writer.ProduceSync(t.Context(), kgo.StringRecord(fmt.Sprint(end))).FirstErr())
		r.check(writer.EndTransaction(t.Context(), end))
	}
	r.prints("--topic t --from-beginning --max-messages 2", "false\ntrue\n")
	running := r.launch("console-consumer --topic t --group g --from-beginning --isolation-level read_committed --consumer-property auto.commit.interval.ms=10", nil, nil)
	r.await("a commit past the last marker", func() bool { return r.committed("g") == 4 })
	if running.interrupt(); running.wait() != nil || running.out.String() != "true\n" {
		t.Errorf("printed %q: %v", &running.out, running.wait())
	}

	const offsets, groups = "__consumer_offsets --formatter ", "kafka.coordinator.group.GroupMetadataManager"
	for flags, want := range map[string]string{
		offsets + groups + "$OffsetsMessageFormatter": "[g,t,0]::OffsetAndMetadata(offset=4, leaderEpoch=Optional[0], metadata=",
		offsets + groups:                                                               "[g,t,0]::OffsetAndMetadata(offset=4,",
		offsets + groups + " --json":                                                   `"key":{"type":1,"data":{"group":"g","topic":"t","partition":0}},"value":{"version":4,`,
		offsets + groups + "$GroupMetadataMessageFormatter":                            "g::GroupMetadata(groupId=g, generation=1, protocolType=Some(consumer), currentState=Stable",
		offsets + "org.apache.kafka.tools.consumer.OffsetsMessageFormatter":            `{"key":{"type":1,"data":{"group":"g",`,
		offsets + "GroupMetadataMessageFormatter":                                      `"clientId":"console-consumer"`,
		"__transaction_state --formatter TransactionLogMessageFormatter":               `"transactionStatus":"Ongoing","transactionPartitions":[{"topic":"t","partitionIds":[0]}]`,
		"__transaction_state --formatter kafka.coordinator.transaction.TransactionLog": "state=Ongoing, pendingState=None, topicPartitions=HashSet(t-0)",
	} {
		running := r.launch("console-consumer --from-beginning --topic "+flags, nil, nil)
		r.await(want, func() bool { return strings.Contains(running.out.String(), want) })
		running.interrupt()
		r.check(running.wait())
	}
}

func TestMembersThatComeAndGoPrintEachRecordOnce(t *testing.T) {
	r := start(t, klammtest.Topic("shared", 4))
	admin := kadm.NewClient(r.client())
	join := func(members int) *run {
		running := r.launch("console-consumer --topic shared --group g --from-beginning --consumer-property heartbeat.interval.ms=20", nil, nil)
		r.await("a stable group", func() bool {
			groups, _ := admin.DescribeGroups(t.Context(), "g")
			return groups["g"].State == "Stable" && len(groups["g"].Members) == members
		})
		return running
	}
	const write = "--topic shared --producer-property partitioner.class=org.apache.kafka.clients.producer.RoundRobinPartitioner"
	first := join(1)
	r.produce(write, numbers(0, 1000))
	second := join(2)
	printed := func() []string { return strings.Fields(first.out.String() + second.out.String()) }
	r.produce(write, numbers(1000, 2000))
	r.await("both printing", func() bool { return len(printed()) >= 2000 && second.out.String() != "" })
	first.interrupt()
	r.produce(write, numbers(2000, 3000))
	r.check(first.wait())
	r.await("all records", func() bool { return len(slices.Compact(slices.Sorted(slices.Values(printed())))) == 3000 })
	if n := len(printed()); n != 3000 {
		t.Errorf("printed %d records of 3000", n)
	}
}

func TestALostBrokerIsNamedAndReadingGoesOnAfterIt(t *testing.T) {
	r := start(t)
	r.produce("--topic t", "before\n")
	running := r.launch("console-consumer --topic t --group g --from-beginning --max-messages 2", nil, nil)
	r.await("the first record", func() bool { return running.out.String() != "" })
	r.check(r.cluster.Broker(1).Stop())
	r.await("a warning", func() bool { return strings.Contains(running.stderr.String(), "cannot be reached") })
	r.check(r.cluster.Broker(1).Start(t.Context()))
	r.produce("--topic t", "after\n")
	r.check(running.wait())
	r.has(running.out.String(), "before\nafter\n")
	r.wantCommit("g", 2)
}
