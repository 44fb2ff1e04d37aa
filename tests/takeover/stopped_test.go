//go:build interop

package takeover

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/scram"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// Each broker in turn finds all that the last one showed, finishes what that one began, and leaves more of everything.
func TestAStoppedBrokerChangesHandsAndBack(t *testing.T) {
	t.Parallel()
	e := newEstate(t)
	e.launch(t, kafka)
	e.await(t)
	kafkasDefaults := defaultsOf(t, e.Addr)
	fixture.CreateTopic(t, e.Addr, "compacted", 1, 1, "cleanup.policy=compact", "segment.bytes=2048", "min.cleanable.dirty.ratio=0")
	fixture.CreateTopic(t, e.Addr, "ledger", 1, 1, "preallocate=true", "segment.bytes=1048576")

	turns := []bool{false, false, true, true}
	if testing.Short() {
		turns = turns[1:3]
	}
	for turn, killed := range turns {
		left := e.furnish(t, turn)
		before := picture(t, e.Addr)
		e.swap(t, killed, func() {
			if turn == 0 {
				t.Run("refusals", e.testRefusals)
			}
		})
		t.Logf("%s has taken over from %s (killed: %t), which showed %d facts", e.kind, e.kind.other(), killed, len(before))
		wantSame(t, before, picture(t, e.Addr))
		left.finish(t)
		e.wantAccess(t, turn)
		if turn == 0 {
			wantKnownDefaults(t, kafkasDefaults, defaultsOf(t, e.Addr))
		}
	}
	e.wantNoComplaint(t)
}

// An estate is a single broker with logins and ACLs.
type estate struct {
	*seat
	sasl string
	// committed is what the transactions have committed to "ledger".
	committed []string
}

func newEstate(t *testing.T) *estate {
	sasl, err := process.FreeAddr()
	fixture.Check(t, err)
	e := &estate{sasl: sasl, seat: newSite(t).newSeat(t, 1,
		"offsets.topic.replication.factor=1", "transaction.state.log.replication.factor=1", "transaction.state.log.min.isr=1",
		"zookeeper.session.timeout.ms=6000", "zookeeper.connection.timeout.ms=60000", "log.cleaner.backoff.ms=100", "password.encoder.secret=encoder-secret",
		"log.flush.start.offset.checkpoint.interval.ms=100", "log.initial.task.delay.ms=100", "replica.high.watermark.checkpoint.interval.ms=200",
		"authorizer.class.name="+realkafka.ACLAuthorizer, "super.users=User:ANONYMOUS", "sasl.enabled.mechanisms=SCRAM-SHA-256,SCRAM-SHA-512",
		"listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
		"listener.name.sasl_plaintext.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
	)}
	fixture.Check(t, e.Configure("listeners=PLAINTEXT://"+e.Addr+",SASL_PLAINTEXT://"+sasl))
	return e
}

func named(what string, turn int) string { return fmt.Sprint(what, "-", turn) }

// user has a character that ZooKeeper's paths escape.
func user(turn int) string { return named("ana@example", turn) }

// unfinished is what one broker leaves for the next to finish.
type unfinished struct {
	*estate
	turn          int
	commit, abort *kgo.Client
	producer      int64
	lastOffset    int64
}

func (e *estate) furnish(t *testing.T, turn int) *unfinished {
	t.Helper()
	topic := named("events", turn)
	fixture.CreateTopic(t, e.Addr, topic, 2, 1, "segment.bytes=4096", fmt.Sprint("retention.ms=", 86_400_000+turn))
	e.writeRecords(t, topic)
	e.compact(t, turn)
	fixture.Commit(t, e.Addr, named("readers", turn), topic, 17)
	fixture.Commit(t, e.Addr, "everyone", "compacted", int64(turn+1))
	e.configure(t, turn)
	e.admit(t, turn)

	u := &unfinished{estate: e, turn: turn}
	fixture.Eventually(t, func() error { // Kafka may have no block of ids yet.
		id := fixture.Ask(t, e.Addr, &kmsg.InitProducerIDRequest{}).(*kmsg.InitProducerIDResponse)
		u.producer = id.ProducerID
		return kerr.ErrorForCode(id.ErrorCode)
	})
	for sequence := range int32(7) {
		var err error
		u.lastOffset, err = u.send(t, sequence)
		fixture.Check(t, err)
	}
	fixture.Check(t, u.begin(t, "aborted-earlier").EndTransaction(fixture.Context(t), kgo.TryAbort))
	u.commit, u.abort = u.begin(t, "to-commit"), u.begin(t, "to-abort")
	return u
}

// writeRecords fills several segments in every codec, and deletes up to the middle of one.
func (e *estate) writeRecords(t *testing.T, topic string) {
	for n, codec := range []kgo.CompressionCodec{kgo.NoCompression(), kgo.GzipCompression(), kgo.SnappyCompression(), kgo.Lz4Compression(), kgo.ZstdCompression()} {
		client := fixture.Client(t, e.Addr, kgo.ProducerBatchCompression(codec), kgo.ProducerBatchMaxBytes(2048), kgo.RecordPartitioner(kgo.ManualPartitioner()))
		var records []*kgo.Record
		for i := range 60 {
			records = append(records, &kgo.Record{
				Topic: topic, Key: fmt.Append(nil, "key", i), Value: fmt.Append(nil, n, i, strings.Repeat("x", i)),
				Headers: []kgo.RecordHeader{{Key: "n", Value: fmt.Append(nil, n)}},
			})
		}
		fixture.Produce(t, client, records...)
		client.Close()
	}
	var below kadm.Offsets
	below.AddOffset(topic, 0, 7, -1)
	deleted, err := fixture.Admin(t, e.Addr).DeleteRecords(fixture.Context(t), below)
	fixture.Check(t, errors.Join(err, deleted.Error()))
	// Kafka writes a log start down only now and then, and forgets it at kill -9.
	fixture.Eventually(t, func() error { return e.hasCheckpointed(topic + " 0 7\n") })
}

// compact overwrites ten keys, deletes one, and returns once the broker has compacted all that.
func (e *estate) compact(t *testing.T, turn int) {
	const keys = 10
	client := fixture.Client(t, e.Addr, kgo.ProducerBatchCompression(kgo.NoCompression()))
	defer client.Close()
	for round := range 5 {
		var records []*kgo.Record
		for key := range keys {
			records = append(records, &kgo.Record{Topic: "compacted", Key: fmt.Append(nil, "key", key), Value: fmt.Append(nil, turn, round)})
		}
		fixture.Produce(t, client, records...)
	}
	fixture.Produce(t, client, &kgo.Record{Topic: "compacted", Key: fmt.Append(nil, "key", turn)})
	fixture.Produce(t, client, &kgo.Record{Topic: "compacted", Key: []byte(named("seal", turn)), Value: make([]byte, 1950)})
	fixture.Eventually(t, func() error {
		if got := len(fixture.ReadAll(t, e.Addr, "compacted")); got != keys+turn+1 {
			return fmt.Errorf("the compacted topic has %d records", got)
		}
		return nil
	})
}

func (e *estate) configure(t *testing.T, turn int) {
	admin, ctx := fixture.Admin(t, e.Addr), fixture.Context(t)
	set := func(name string, value int) []kadm.AlterConfig {
		return []kadm.AlterConfig{{Op: kadm.SetConfig, Name: name, Value: new(fmt.Sprint(value + turn))}}
	}
	forAll, errAll := admin.AlterBrokerConfigs(ctx, set("log.retention.ms", 900_000_000))
	forOne, errOne := admin.AlterBrokerConfigs(ctx, set("message.max.bytes", 2_000_000), e.id)
	forTopic, errTopic := admin.AlterTopicConfigs(ctx, set("delete.retention.ms", 90_000_000), "compacted")
	fixture.Check(t, errors.Join(errAll, errOne, errTopic))
	for _, altered := range slices.Concat(forAll, forOne, forTopic) {
		fixture.Check(t, altered.Err)
	}
	ana, app := kadm.ClientQuotaEntityComponent{Type: "user", Name: new(user(turn))}, kadm.ClientQuotaEntityComponent{Type: "client-id", Name: new(named("my app", turn))}
	var entries []kadm.AlterClientQuotaEntry
	for _, entity := range []kadm.ClientQuotaEntity{{ana}, {app}, {ana, app}, {{Type: "user"}}} {
		entries = append(entries, kadm.AlterClientQuotaEntry{Entity: entity, Ops: []kadm.AlterClientQuotaOp{
			{Key: "producer_byte_rate", Value: float64(500_000_000 + turn)}, {Key: "request_percentage", Value: 900.5},
		}})
	}
	quotas, err := admin.AlterClientQuotas(ctx, entries)
	fixture.Check(t, err)
	for _, altered := range quotas {
		fixture.Check(t, altered.Err)
	}
	fixture.Eventually(t, func() error {
		if want := fmt.Sprint("message.max.bytes=", 2_000_000+turn); !strings.Contains(strings.Join(configs(t, admin, nil), "\n"), want) {
			return errors.New(want + " is not in force")
		}
		return nil
	})
}

// admit makes a user who may describe the turn's topic and, by a prefix, the compacted one.
func (e *estate) admit(t *testing.T, turn int) {
	admin, ctx := fixture.Admin(t, e.Addr), fixture.Context(t)
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		made, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{{User: user(turn), Mechanism: mechanism, Iterations: 4096, Password: named("secret", turn)}})
		fixture.Check(t, errors.Join(err, made.Error()))
	}
	for name, pattern := range map[string]kadm.ACLPattern{named("events", turn): kadm.ACLPatternLiteral, "comp": kadm.ACLPatternPrefixed} {
		made, err := admin.CreateACLs(ctx, kadm.NewACLs().Topics(name).ResourcePatternType(pattern).Allow("User:"+user(turn)).AllowHosts().Operations(kadm.OpRead))
		fixture.Check(t, err)
		fixture.Check(t, made[0].Err)
	}
}

// wantAccess logs in as each user so far, with each mechanism.
func (e *estate) wantAccess(t *testing.T, last int) {
	t.Helper()
	for turn := range last + 1 {
		auth := scram.Auth{User: user(turn), Pass: named("secret", turn)}
		for _, login := range []kgo.Opt{kgo.SASL(auth.AsSha256Mechanism()), kgo.SASL(auth.AsSha512Mechanism())} {
			client := fixture.Client(t, e.sasl, login)
			topics, err := kadm.NewClient(client).ListTopics(fixture.Context(t))
			fixture.Check(t, err)
			client.Close()
			if want := []string{"compacted", named("events", turn)}; !slices.Equal(topics.Names(), want) {
				t.Errorf("%s shows %s the topics %v, want %v", e.kind, auth.User, topics.Names(), want)
			}
		}
	}
}

// send writes one batch of the idempotent producer, whether or not it has been sent before.
func (u *unfinished) send(t *testing.T, sequence int32) (int64, error) {
	now := time.Now().UnixMilli()
	records := fixture.Seal(kmsg.RecordBatch{
		Magic: 2, NumRecords: 1, FirstTimestamp: now, MaxTimestamp: now, ProducerID: u.producer, FirstSequence: sequence,
		Records: fixture.AppendRecord(nil, kmsg.Record{Value: []byte("once")}),
	})
	answer := fixture.Ask(t, u.Addr, &kmsg.ProduceRequest{Version: 9, Acks: -1, TimeoutMillis: 30_000, Topics: []kmsg.ProduceRequestTopic{{
		Topic: named("events", u.turn), Partitions: []kmsg.ProduceRequestTopicPartition{{Partition: 1, Records: records}},
	}}}).(*kmsg.ProduceResponse).Topics[0].Partitions[0]
	return answer.BaseOffset, kerr.ErrorForCode(answer.ErrorCode)
}

// begin opens a transaction that writes its name to "ledger", and an offset for a group of that name.
func (u *unfinished) begin(t *testing.T, what string) *kgo.Client {
	name, ctx := named(what, u.turn), fixture.Context(t)
	client := fixture.Client(t, u.Addr, kgo.TransactionalID(name), kgo.TransactionTimeout(15*time.Minute))
	fixture.Check(t, client.BeginTransaction())
	fixture.Produce(t, client, &kgo.Record{Topic: "ledger", Value: []byte(name)})
	producer, epoch, err := client.ProducerID(ctx)
	fixture.Check(t, err)
	added, err := (&kmsg.AddOffsetsToTxnRequest{TransactionalID: name, ProducerID: producer, ProducerEpoch: epoch, Group: name}).RequestWith(ctx, client)
	fixture.Check(t, err)
	fixture.Check(t, kerr.ErrorForCode(added.ErrorCode))
	committed, err := (&kmsg.TxnOffsetCommitRequest{
		TransactionalID: name, ProducerID: producer, ProducerEpoch: epoch, Group: name, Generation: -1,
		Topics: []kmsg.TxnOffsetCommitRequestTopic{{Topic: "compacted", Partitions: []kmsg.TxnOffsetCommitRequestTopicPartition{{Offset: 42, LeaderEpoch: -1}}}},
	}).RequestWith(ctx, client)
	fixture.Check(t, err)
	fixture.Check(t, kerr.ErrorForCode(committed.Topics[0].Partitions[0].ErrorCode))
	return client
}

func (u *unfinished) finish(t *testing.T) {
	t.Helper()
	if offset, err := u.send(t, 6); err != nil || offset != u.lastOffset {
		t.Errorf("%s puts a repeated batch at %d (%v), want %d", u.kind, offset, err, u.lastOffset)
	}
	if _, err := u.send(t, 9); !errors.Is(err, kerr.OutOfOrderSequenceNumber) {
		t.Errorf("%s answers a gap in the sequence with %v", u.kind, err)
	}
	if offset, err := u.send(t, 7); err != nil || offset != u.lastOffset+1 {
		t.Errorf("%s puts the next batch at %d (%v), want %d", u.kind, offset, err, u.lastOffset+1)
	}

	name := named("to-commit", u.turn)
	fixture.Produce(t, u.commit, &kgo.Record{Topic: "ledger", Value: []byte("the rest")})
	fixture.Check(t, errors.Join(u.commit.EndTransaction(fixture.Context(t), kgo.TryCommit), u.abort.EndTransaction(fixture.Context(t), kgo.TryAbort)))
	u.committed = append(u.committed, name, "the rest")
	fixture.Eventually(t, func() error {
		if got := fixture.Committed(t, u.Addr, name, "compacted"); got[0] != 42 {
			return fmt.Errorf("the offsets of the committed transaction are %v", got)
		}
		return nil
	})
	if got := fixture.Values(fixture.ReadCommitted(t, u.Addr, "ledger")); !slices.Equal(got, u.committed) {
		t.Errorf("%s has committed %q, want %q", u.kind, got, u.committed)
	}
	if got := fixture.Committed(t, u.Addr, named("to-abort", u.turn), "compacted"); len(got) > 0 {
		t.Errorf("%s has the offsets %v of an aborted transaction", u.kind, got)
	}
}

func (e *estate) hasCheckpointed(row string) error {
	text, err := os.ReadFile(filepath.Join(e.DataDir, "log-start-offset-checkpoint"))
	if !strings.Contains(string(text), row) {
		return errors.Join(fmt.Errorf("the checkpoint lacks %q", row), err)
	}
	return nil
}
