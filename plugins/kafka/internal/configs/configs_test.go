package configs_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/internal/rawkafka"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/sdk"
)

const (
	topic  = kmsg.ConfigResourceTypeTopic
	broker = kmsg.ConfigResourceTypeBroker
	logger = kmsg.ConfigResourceTypeBrokerLogger
)

type client struct {
	t    *testing.T
	conn *rawkafka.Conn
}

func start(t *testing.T, modules ...kernel.Module) (*brokertest.Broker, client) {
	b := brokertest.Start(t, brokertest.Options{
		Modules:  append(modules, kafka.Module),
		Settings: map[string]string{"password.encoder.secret": "hunter2"},
	})
	b.CreateTopic(kernel.NewTopic{Name: "orders", Partitions: 1, ReplicationFactor: 1, Config: map[string]string{"segment.ms": "60000"}})
	return b, dial(t, b)
}

func dial(t *testing.T, b *brokertest.Broker) client {
	conn, err := rawkafka.Dial(t.Context(), b.Addr())
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	return client{t, conn}
}

func (c client) do(req kmsg.Request) kmsg.Response {
	c.t.Helper()
	resp, err := c.conn.Do(c.t.Context(), req)
	if err != nil {
		c.t.Fatal(err)
	}
	return resp
}

func outcome(code int16, message *string) string {
	if code == 0 {
		return "ok"
	}
	return kerr.TypedErrorForCode(code).Message + " " + *message
}

func (c client) describe(version int16, kind kmsg.ConfigResourceType, name string, keys ...string) kmsg.DescribeConfigsResponseResource {
	return c.do(&kmsg.DescribeConfigsRequest{
		Version: version, IncludeSynonyms: true, IncludeDocumentation: true,
		Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: kind, ResourceName: name, ConfigNames: keys}},
	}).(*kmsg.DescribeConfigsResponse).Resources[0]
}

func (c client) value(key string) string {
	return *c.describe(4, topic, "orders", key).Configs[0].Value
}

func edit(kind kmsg.ConfigResourceType, name string, op kmsg.IncrementalAlterConfigOp, key string, value *string) kmsg.IncrementalAlterConfigsRequestResource {
	return kmsg.IncrementalAlterConfigsRequestResource{
		ResourceType: kind, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{{Name: key, Op: op, Value: value}},
	}
}

func (c client) alter(validateOnly bool, resources ...kmsg.IncrementalAlterConfigsRequestResource) (outcomes string) {
	resp := c.do(&kmsg.IncrementalAlterConfigsRequest{Version: 1, Resources: resources, ValidateOnly: validateOnly}).(*kmsg.IncrementalAlterConfigsResponse)
	if resp.UnknownTags.Len() > 0 {
		c.t.Error("a standard client was sent Klamm's tagged field")
	}
	for _, r := range resp.Resources {
		outcomes += outcome(r.ErrorCode, r.ErrorMessage) + "\n"
	}
	return outcomes
}

func (c client) replace(version int16, kind kmsg.ConfigResourceType, name, key string, value *string) string {
	r := c.do(&kmsg.AlterConfigsRequest{Version: version, Resources: []kmsg.AlterConfigsRequestResource{
		{ResourceType: kind, ResourceName: name, Configs: []kmsg.AlterConfigsRequestResourceConfig{{Name: key, Value: value}}},
	}}).(*kmsg.AlterConfigsResponse).Resources[0]
	return outcome(r.ErrorCode, r.ErrorMessage)
}

func wantPrefix(t *testing.T, got, prefix string) {
	t.Helper()
	if !strings.HasPrefix(got, prefix) {
		t.Errorf("got %q, want it to start with %q", got, prefix)
	}
}

func TestEachVersionOfDescribeGivesWhatItCan(t *testing.T) {
	_, c := start(t)
	for version, want := range []string{
		"60000 false 0 UNKNOWN false", "60000 false 2 UNKNOWN false", "60000 false 2 UNKNOWN false", "60000 false 2 LONG true", "60000 false 2 LONG true",
	} {
		r := c.describe(int16(version), topic, "orders", "segment.ms", "no.such").Configs
		if len(r) != 1 {
			t.Fatalf("v%d: got %d keys", version, len(r))
		}
		wantPrefix(t, fmt.Sprint(*r[0].Value, " ", r[0].IsDefault, len(r[0].ConfigSynonyms), r[0].ConfigType, r[0].Documentation != nil), want)
		for _, synonym := range r[0].ConfigSynonyms {
			if synonym.UnknownTags.Len() > 0 {
				t.Error("a standard client was sent Klamm's tagged field")
			}
		}
	}
	secret := c.describe(4, broker, "1", "password.encoder.secret").Configs[0]
	if !secret.IsSensitive || !secret.ReadOnly || secret.Value != nil || secret.ConfigSynonyms[0].Value != nil {
		t.Errorf("a secret is described as %+v", secret)
	}
	for want, r := range map[string]kmsg.DescribeConfigsResponseResource{
		"UNKNOWN_TOPIC_OR_PARTITION":                     c.describe(4, topic, "nope"),
		"INVALID_TOPIC_EXCEPTION":                        c.describe(4, topic, "../x"),
		"INVALID_REQUEST Unexpected broker id, expected": c.describe(4, broker, "2"),
		"INVALID_REQUEST Unsupported resource type":      c.describe(4, 99, "x"),
	} {
		wantPrefix(t, outcome(r.ErrorCode, r.ErrorMessage), want)
	}
}

func TestRepeatedResourceDoesNotInflateTheReply(t *testing.T) {
	_, c := start(t)
	req := &kmsg.DescribeConfigsRequest{Version: 4, IncludeDocumentation: true}
	for range 100_000 {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: broker, ResourceName: "1"})
	}
	if got := len(c.do(req).(*kmsg.DescribeConfigsResponse).Resources); got != 1 {
		t.Errorf("got %d answers", got)
	}
}

func TestBadChangesGetKafkasAnswersFromBothAPIs(t *testing.T) {
	_, c := start(t)
	for _, test := range []struct {
		kind      kmsg.ConfigResourceType
		name, key string
		value     *string
		want      string
	}{
		{topic, "orders", "retention.ms", new("abc"), "INVALID_CONFIG Invalid value abc for configuration retention.ms: Not a number of type LONG"},
		{topic, "orders", "no.such", new("1"), "INVALID_CONFIG Unknown topic config name: no.such"},
		{topic, "orders", "retention.ms", nil, "INVALID_REQUEST Null value not supported for : retention.ms"},
		{topic, "nope", "retention.ms", new("1"), "UNKNOWN_TOPIC_OR_PARTITION The topic 'nope' does not exist."},
		{broker, "1", "log.retention.ms", new("abc"), "INVALID_REQUEST Invalid value abc for configuration log.retention.ms: Not a number of type LONG"},
		{broker, "1", "log.retention.hour", new("1"), "INVALID_REQUEST Unknown broker config name: log.retention.hour; did you mean log.retention.hours?"},
		{broker, "1", "log.dirs", new("/x"), "INVALID_REQUEST Cannot update these configs dynamically: [log.dirs]"},
		{broker, "x", "log.retention.ms", new("1"), "INVALID_REQUEST Unexpected broker id"},
	} {
		wantPrefix(t, c.replace(2, test.kind, test.name, test.key, test.value), test.want)
		wantPrefix(t, c.alter(false, edit(test.kind, test.name, 0, test.key, test.value)), test.want)
	}
	wantPrefix(t, c.alter(false, edit(logger, "1", 0, "kafka.log", new("INFO"))), "INVALID_CONFIG Logger kafka.log does not exist")
	wantPrefix(t, c.alter(false, edit(topic, "orders", 9, "retention.ms", new("1"))), "INVALID_REQUEST Unknown operation 9")
	twice := edit(topic, "orders", 0, "segment.ms", new("1000"))
	wantPrefix(t, c.alter(false, twice, twice), "INVALID_REQUEST Each resource must appear at most once.")
	wantPrefix(t, c.value("segment.ms"), "60000")
}

func TestChangesTakeEffectAndSurviveACrash(t *testing.T) {
	b, c := start(t)
	wantPrefix(t, c.alter(true, edit(topic, "orders", kmsg.IncrementalAlterConfigOpSet, "retention.ms", new("1"))), "ok")
	wantPrefix(t, c.value("retention.ms"), "604800000")
	wantPrefix(t, c.alter(false,
		edit(topic, "nope", kmsg.IncrementalAlterConfigOpDelete, "retention.ms", nil),
		edit(topic, "orders", kmsg.IncrementalAlterConfigOpAppend, "cleanup.policy", new("compact")),
	), "UNKNOWN_TOPIC_OR_PARTITION The topic 'nope' does not exist.\nok")
	wantPrefix(t, c.alter(false, edit(topic, "orders", kmsg.IncrementalAlterConfigOpSubtract, "cleanup.policy", new("delete"))), "ok")
	wantPrefix(t, c.value("cleanup.policy")+" "+c.value("segment.ms"), "compact 60000")

	for version := range int16(3) {
		wantPrefix(t, c.replace(version, topic, "orders", "retention.ms", new(fmt.Sprint(1000+version))), "ok")
	}
	b.Crash()
	b.Start()
	c = dial(t, b)
	wantPrefix(t, c.value("retention.ms")+" "+c.value("cleanup.policy")+" "+c.value("segment.ms"), "1002 delete 604800000")
}

// onlyTopics is a module whose authorizer allows everything on topics, and nothing else.
type onlyTopics struct{}

func (onlyTopics) Manifest() kernel.Manifest   { return kernel.Manifest{Name: "only-topics"} }
func (a onlyTopics) Open(h *kernel.Host) error { h.SetAuthorizer(a); return nil }
func (onlyTopics) Allows(a kernel.Access) bool { return a.Resource == kernel.TopicResource }

func TestHistoryAndRollbackNeedTheEntitysRights(t *testing.T) {
	b, c := start(t, onlyTopics{})
	if err := b.Host().Config().Alter(t.Context(), config.Change{
		Entity: sdk.Entity{Kind: sdk.BrokerEntity}, Edits: []config.Edit{{Key: "log.retention.ms", Value: "1000"}},
	}); err != nil {
		t.Fatal(err)
	}
	wantPrefix(t, c.alter(false, edit(topic, "orders", 0, "retention.ms", new("1"))), "ok")
	wantPrefix(t, c.alter(false, edit(broker, "", 0, "log.retention.ms", new("1"))), "CLUSTER_AUTHORIZATION_FAILED")
	denied := c.describe(4, broker, "1")
	wantPrefix(t, outcome(denied.ErrorCode, denied.ErrorMessage), "CLUSTER_AUTHORIZATION_FAILED")

	ask := &kmsg.DescribeConfigsRequest{Version: 4}
	configwire.Put(&ask.UnknownTags, configwire.Request{History: true})
	answer, _ := configwire.Get[configwire.Response](&c.do(ask).(*kmsg.DescribeConfigsResponse).UnknownTags)
	if len(answer.History) != 1 || answer.History[0].Entity.Name != "orders" {
		t.Errorf("got the history %+v", answer.History)
	}
	for number, want := range map[int64]string{1: "CLUSTER_AUTHORIZATION_FAILED", 2: "ok", 99: "INVALID_REQUEST"} {
		undo := &kmsg.IncrementalAlterConfigsRequest{Version: 1}
		configwire.Put(&undo.UnknownTags, configwire.Request{Restore: &configwire.Restore{Number: number, Undo: true}})
		answer, _ := configwire.Get[configwire.Response](&c.do(undo).(*kmsg.IncrementalAlterConfigsResponse).UnknownTags)
		wantPrefix(t, outcome(answer.ErrorCode, &answer.ErrorMessage), want)
	}
	wantPrefix(t, c.value("retention.ms"), "1000")
}

func TestChangeReachesEveryBrokerAlsoOneThatLostItsSession(t *testing.T) {
	cluster := brokertest.StartCluster(t, 3, brokertest.Options{Modules: []kernel.Module{kafka.Module}})
	cluster.CreateTopic(kernel.NewTopic{Name: "orders", Partitions: 1, ReplicationFactor: 3})
	lost := cluster.Broker(3).Session()
	cluster.Tree.Freeze(lost)
	wantPrefix(t, dial(t, cluster.Broker(2)).alter(false, edit(topic, "orders", 0, "retention.ms", new("1000"))), "ok")
	cluster.Tree.Expire(lost)
	cluster.Tree.Thaw(lost)

	for _, b := range cluster.Brokers {
		applied := make(chan struct{})
		b.Host().Config().Handle(sdk.Plugin{Name: "test", Config: &sdk.ConfigHandler{Apply: func(_ context.Context, c sdk.EntityConfig) error {
			if c.Config["retention.ms"] == "1000" {
				close(applied)
			}
			return nil
		}}})
		select {
		case <-applied:
		case <-time.After(brokertest.Patience):
			t.Fatalf("broker %d never applied the change", b.ID)
		}
	}
}
