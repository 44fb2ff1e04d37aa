package takeover

import (
	"strings"
	"testing"
	"testing/synctest"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/cleanup/ttl"
	"github.com/klamm/klamm/plugins/guardrails"
	"github.com/klamm/klamm/sdk"
)

func TestPluginsWaitUntilNoKafkaIsLeft(t *testing.T) { synctest.Test(t, pluginsWait) }

func pluginsWait(t *testing.T) {
	c := brokertest.StartCluster(t, 2, brokertest.Options{FakeDisk: true, Modules: []kernel.Module{Module, kernel.Plugin(ttl.Plugin), kernel.Plugin(guardrails.Plugin)}})
	one, two := c.Broker(1), c.Broker(2)
	for _, name := range []string{"orders", "sessions"} {
		one.CreateTopic(kernel.NewTopic{Name: name, Partitions: 1, ReplicationFactor: 2})
	}
	orders, sessions := sdk.Entity{Kind: sdk.TopicEntity, Name: "orders"}, sdk.Entity{Kind: sdk.TopicEntity, Name: "sessions"}
	all, own := sdk.Entity{Kind: sdk.BrokerEntity}, sdk.Entity{Kind: sdk.BrokerEntity, Name: "1"}
	set := func(e sdk.Entity, setting, refusal string) {
		t.Helper()
		synctest.Wait()
		key, value, _ := strings.Cut(setting, "=")
		err := one.Host().Config().Alter(t.Context(), config.Change{Entity: e, Edits: []config.Edit{{Key: key, Value: value}}, ValidateOnly: e != sessions})
		if (err == nil) != (refusal == "") || err != nil && !strings.Contains(err.Error(), refusal) {
			t.Errorf("%s on %s: got %v, want %q", setting, e, err, refusal)
		}
	}

	two.Stop()
	set(sessions, "cleanup.policy=ttl", "") // Klamm was the last to run broker 2.

	kafka, err := c.Tree.Connect(t.Context())
	must(t, err)
	_, err = kafka.Commit(t.Context(), coordination.CreateEphemeral("/brokers/ids/2", []byte(`{"endpoints":[]}`)))
	must(t, err)
	one.Await("Kafka", func(im *metadata.Image) bool { return len(im.Brokers) == 2 })
	const refused = "while Kafka is in the cluster (broker 2)"
	set(orders, "cleanup.policy=ttl", refused)
	set(orders, "plugin.ttl.header=expires", refused)
	set(all, "config.handlers=guardrails", refused)
	set(own, "log.cleanup.policy=ttl", refused)
	set(all, "num.partitions=3", "only from its file")
	set(own, "log.level=DEBUG", "")
	set(orders, "cleanup.policy=compact", "")
	set(sessions, "segment.ms=1000", "")
	if _, err := one.Host().Admin().CreateTopic(t.Context(), kernel.Caller{}, kernel.NewTopic{
		Name: "new", Partitions: 1, ReplicationFactor: 1, Config: map[string]string{"cleanup.policy": "ttl"},
	}); err == nil || !strings.Contains(err.Error(), refused) {
		t.Errorf("a new topic with a plugin's policy: %v", err)
	}
	if log := one.Log(); !strings.Contains(log, "can't run the plugins in use") || !strings.Contains(log, "plugins=[ttl]") {
		t.Errorf("the log doesn't say that Kafka has joined too late:\n%s", log)
	}

	must(t, kafka.Close())
	set(orders, "cleanup.policy=ttl", refused) // It is down, but has replicas.
	two.Start()
	set(orders, "cleanup.policy=ttl", "")
}
