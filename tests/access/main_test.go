//go:build interop

// Package access compares Klamm's ACLs, users and refusals with Kafka's.
package access

import (
	"fmt"
	"os"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/accesswalk"
	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/internal/properties"
	"github.com/klamm/klamm/internal/realkafka"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func TestMain(m *testing.M) { fixture.Main(m) }

// A broker has ACLs. Whoever comes in by Addr is a super user, and sasl has the users of accesswalk and of SCRAM-SHA-256.
type broker struct {
	*process.Broker
	sasl string
}

// launch takes a broker that has not started.
func launch(t *testing.T, b *process.Broker, authorizer string) broker {
	t.Helper()
	text, err := os.ReadFile(b.ConfigFile)
	fixture.Check(t, err)
	old, err := properties.ParseMap(text)
	fixture.Check(t, err)
	sasl, err := process.FreeAddr()
	fixture.Check(t, err)
	for key, value := range accesswalk.Settings() {
		fixture.Check(t, b.Configure(key+"="+value))
	}
	fixture.Check(t, b.Configure(
		"listeners="+old["listeners"]+",SASL_PLAINTEXT://"+sasl, "authorizer.class.name="+authorizer, "super.users=User:root;User:ANONYMOUS",
		"listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_PLAINTEXT:SASL_PLAINTEXT", "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256",
		"listener.name.sasl_plaintext.scram-sha-256.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;",
	))
	fixture.Own(t, &b.Server)
	fixture.Check(t, b.Launch())
	return broker{b, sasl}
}

func awaitReady(t *testing.T, brokers ...broker) {
	t.Helper()
	for _, b := range brokers {
		fixture.Check(t, b.AwaitReady(fixture.Context(t)))
	}
}

// do sends a request as a super user, and ends the test on an error in its answer.
func (b broker) do(t *testing.T, req kmsg.Request) kmsg.Response {
	t.Helper()
	resp := fixture.Ask(t, b.Addr, req)
	for _, code := range accesswalk.Codes(resp) {
		t.Fatalf("%s on %s: %v", kmsg.NameForKey(req.Key()), b.Name, kerr.ErrorForCode(code))
	}
	return resp
}

// settle waits until a KRaft broker has applied all changes so far. It applies them in order, but shows a quota before
// the ACLs that came with it, so this takes two.
func (b broker) settle(t *testing.T) {
	t.Helper()
	for _, remove := range []bool{false, true} {
		b.do(t, &kmsg.AlterClientQuotasRequest{Entries: []kmsg.AlterClientQuotasRequestEntry{{
			Entity: []kmsg.AlterClientQuotasRequestEntryEntity{{Type: "client-id", Name: new("barrier")}},
			Ops:    []kmsg.AlterClientQuotasRequestEntryOp{{Key: "producer_byte_rate", Value: 1, Remove: remove}},
		}}})
		fixture.Eventually(t, func() error {
			resp := b.do(t, &kmsg.DescribeClientQuotasRequest{Components: []kmsg.DescribeClientQuotasRequestComponent{
				{EntityType: "client-id", Match: new("barrier")},
			}})
			if entries := resp.(*kmsg.DescribeClientQuotasResponse).Entries; (len(entries) == 0) != remove {
				return fmt.Errorf("%s shows %v", b.Name, entries)
			}
			return nil
		})
	}
}

func TestAgainstKafka4(t *testing.T) {
	t.Parallel()
	node, err := fixture.Kafka(t, realkafka.V4).NewStandalone(fixture.Context(t), t.TempDir())
	fixture.Check(t, err)
	kafka := launch(t, node, realkafka.StandardAuthorizer)
	node, err = fixture.Klamm(t).NewStandalone(t.TempDir())
	fixture.Check(t, err)
	klamm := launch(t, node, realkafka.StandardAuthorizer)
	awaitReady(t, kafka, klamm)

	t.Run("tools", func(t *testing.T) { compareTools(t, kafka, klamm) })
	t.Run("refusals", func(t *testing.T) {
		worlds := [2]accesswalk.World{accesswalk.Furnish(fixture.Context(t), t, kafka.sasl), accesswalk.Furnish(fixture.Context(t), t, klamm.sasl)}
		kafka.settle(t)
		compareRefusals(t, [2]broker{kafka, klamm}, worlds, func(key kmsg.Key) bool { return !betweenBrokers(key) })
	})
}
