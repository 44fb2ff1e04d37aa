// Package accesswalk has a request for every Kafka API, aimed at things that the sender has no right to. One test
// walks Klamm's table with them, and another compares Klamm's refusals with Kafka's.
package accesswalk

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/sasl/plain"

	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/internal/wake"
)

// The PLAIN users. Each one's password is its name.
const (
	Root = "root"
	// Nobody has no rights, and Viewer may describe every topic, group and transactional id.
	Nobody, Viewer = "nobody", "viewer"
	// Member may do all to groups and transactional ids, and nothing to topics.
	Member = "member"
)

// Hidden starts the name of everything that exists. Absent is as long, and starts no name.
const Hidden, Absent = "veiled", "absent"

// Settings returns what gives a broker, Klamm or Kafka, the users. It must have a listener called SASL_PLAINTEXT.
func Settings() map[string]string {
	return map[string]string{
		"sasl.enabled.mechanisms": "PLAIN",
		"listener.name.sasl_plaintext.plain.sasl.jaas.config": "org.apache.kafka.common.security.plain.PlainLoginModule required " +
			`username="root" password="root" user_root="root" user_nobody="nobody" user_viewer="viewer" user_member="member";`,
		"offsets.topic.num.partitions": "1", "offsets.topic.replication.factor": "1", "group.initial.rebalance.delay.ms": "0",
		"transaction.state.log.num.partitions": "1", "transaction.state.log.replication.factor": "1", "transaction.state.log.min.isr": "1",
	}
}

// A World is a topic with records, a group with a commit, an open transaction, a user with a quota, and an ACL.
type World struct {
	// Prefix starts all their names.
	Prefix        string
	TopicID       [16]byte
	ProducerID    int64
	ProducerEpoch int16
}

func (w World) Topic() string { return w.Prefix + "-topic" }
func (w World) Group() string { return w.Prefix + "-group" }
func (w World) TxnID() string { return w.Prefix + "-txn" }
func (w World) User() string  { return w.Prefix + "-user" }

// Furnish makes the hidden world on a broker, as Root.
func Furnish(ctx context.Context, t testing.TB, addr string) World {
	t.Helper()
	w := World{Prefix: Hidden}
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	connect := func(opts ...kgo.Opt) *kgo.Client {
		client, err := kgo.NewClient(append(opts, kgo.SeedBrokers(addr), kgo.DefaultProduceTopic(w.Topic()), kgo.MetadataMinAge(50*time.Millisecond),
			kgo.SASL(plain.Auth{User: Root, Pass: Root}.AsMechanism()))...)
		must(err)
		return client
	}
	client, producer := connect(), connect(kgo.TransactionalID(w.TxnID()), kgo.TransactionTimeout(10*time.Minute))
	defer client.Close()
	defer producer.Close()

	admin := kadm.NewClient(client)
	topic, err := admin.CreateTopic(ctx, 1, 1, nil, w.Topic())
	must(err)
	w.TopicID = topic.ID
	must(client.ProduceSync(ctx, kgo.StringRecord(Hidden), kgo.StringRecord(Hidden)).FirstErr())
	var offsets kadm.Offsets
	offsets.AddOffset(w.Topic(), 0, 1, -1)
	must(admin.CommitAllOffsets(ctx, w.Group(), offsets))
	must(producer.BeginTransaction())
	must(producer.ProduceSync(ctx, kgo.StringRecord(Hidden)).FirstErr())
	w.ProducerID, w.ProducerEpoch, err = producer.ProducerID(ctx)
	must(err)

	rights := &kmsg.CreateACLsRequest{}
	for _, kind := range []kmsg.ACLResourceType{kmsg.ACLResourceTypeTopic, kmsg.ACLResourceTypeGroup, kmsg.ACLResourceTypeTransactionalId} {
		rights.Creations = append(rights.Creations, allow(Viewer, kmsg.ACLOperationDescribe, kind, "*"))
		if kind != kmsg.ACLResourceTypeTopic {
			rights.Creations = append(rights.Creations, allow(Member, kmsg.ACLOperationAll, kind, "*"))
		}
	}
	for _, req := range []kmsg.Request{w.setUser(4096), w.setQuota(1 << 30), w.createACL(kmsg.ACLOperationRead), rights} {
		resp, err := client.Request(ctx, req)
		must(err)
		for _, code := range Codes(resp) {
			must(kerr.ErrorForCode(code))
		}
	}
	// Kafka answers a change before its broker has applied it.
	for len(viewerSees(ctx, addr)) == 0 && wake.Sleep(ctx, 20*time.Millisecond) {
	}
	must(ctx.Err())
	return w
}

func viewerSees(ctx context.Context, addr string) []kmsg.ListTransactionsResponseTransactionState {
	conn, err := Login(ctx, addr, Viewer)
	if err != nil {
		return nil
	}
	defer conn.Close()
	resp, _ := conn.Do(ctx, kmsg.NewPtrListTransactionsRequest())
	if listed, ok := resp.(*kmsg.ListTransactionsResponse); ok {
		return listed.TransactionStates
	}
	return nil
}

// Login returns a connection that has authenticated as one of the users.
func Login(ctx context.Context, addr, user string) (*rawkafka.Conn, error) {
	conn, err := rawkafka.Dial(ctx, addr)
	if err != nil {
		return nil, err
	}
	for _, req := range []kmsg.Request{
		&kmsg.SASLHandshakeRequest{Version: 1, Mechanism: "PLAIN"},
		&kmsg.SASLAuthenticateRequest{Version: 1, SASLAuthBytes: []byte("\x00" + user + "\x00" + user)},
	} {
		resp, err := conn.Do(ctx, req)
		if err == nil && len(Codes(resp)) > 0 {
			err = kerr.ErrorForCode(Codes(resp)[0])
		}
		if err != nil {
			_ = conn.Close()
			return nil, fmt.Errorf("log in as %s: %w", user, err)
		}
	}
	return conn, nil
}

// Refusals returns those of the [Codes] that mean a missing right.
func Refusals(resp kmsg.Response) []int16 {
	return slices.DeleteFunc(Codes(resp), func(code int16) bool {
		return !slices.Contains([]*kerr.Error{errTopic, errGroup, errTxn, errCluster}, kerr.TypedErrorForCode(code))
	})
}

// Codes returns the error codes anywhere in a response, sorted, once each, and without 0.
func Codes(resp kmsg.Response) []int16 {
	var codes []int16
	var visit func(v reflect.Value)
	visit = func(v reflect.Value) {
		switch v.Kind() {
		case reflect.Slice:
			for i := range v.Len() {
				visit(v.Index(i))
			}
		case reflect.Struct:
			for field, value := range v.Fields() {
				if field.Name == "ErrorCode" && value.Int() != 0 {
					codes = append(codes, int16(value.Int()))
				} else if field.IsExported() {
					visit(value)
				}
			}
		}
	}
	visit(reflect.ValueOf(resp).Elem())
	slices.Sort(codes)
	return slices.Compact(codes)
}
