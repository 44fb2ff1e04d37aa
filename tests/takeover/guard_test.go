//go:build interop

package takeover

import (
	"fmt"
	"strings"
	"testing"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/internal/fixture"
)

func (c *cluster) any(k kind) *seat {
	for _, s := range c.seats {
		if s.kind == k {
			return s
		}
	}
	return nil
}

// alter sets a key, or with nil deletes it, and returns the reason if the broker refuses.
func (s *seat) alter(t *testing.T, resource kmsg.ConfigResourceType, name, key string, value *string, validateOnly bool) string {
	t.Helper()
	edit := kmsg.IncrementalAlterConfigsRequestResourceConfig{Name: key, Value: value}
	if value == nil {
		edit.Op = kmsg.IncrementalAlterConfigOpDelete
	}
	answer := fixture.Ask(t, s.Addr, &kmsg.IncrementalAlterConfigsRequest{ValidateOnly: validateOnly, Resources: []kmsg.IncrementalAlterConfigsRequestResource{{
		ResourceType: resource, ResourceName: name, Configs: []kmsg.IncrementalAlterConfigsRequestResourceConfig{edit},
	}}}).(*kmsg.IncrementalAlterConfigsResponse).Resources[0]
	if answer.ErrorCode == 0 {
		return ""
	}
	return "refused: " + *answer.ErrorMessage
}

func (s *seat) describe(t *testing.T, resource kmsg.ConfigResourceType, name string) map[string]kmsg.DescribeConfigsResponseResourceConfig {
	t.Helper()
	keys := map[string]kmsg.DescribeConfigsResponseResourceConfig{}
	request := &kmsg.DescribeConfigsRequest{Version: 1, Resources: []kmsg.DescribeConfigsRequestResource{{ResourceType: resource, ResourceName: name}}}
	fixture.Eventually(t, func() error { // Kafka serves before it knows its topics.
		answer := fixture.Ask(t, s.Addr, request).(*kmsg.DescribeConfigsResponse).Resources[0]
		for _, key := range answer.Configs {
			keys[key.Name] = key
		}
		return kerr.ErrorForCode(answer.ErrorCode)
	})
	return keys
}

// wantSameConfigKeys offers both kinds every key that Klamm has. In a mixed cluster it must take no other than Kafka does, and
// hold none back for Kafka's sake that Kafka takes.
func (c *cluster) wantSameConfigKeys(t *testing.T) {
	ours, theirs := c.any(klamm), c.any(kafka)
	for key, entry := range ours.describe(t, kmsg.ConfigResourceTypeTopic, "orders") {
		if entry.Value == nil || key == "cleanup.policy.drop" { // That one is never stored.
			continue
		}
		// Kafka doesn't start with a topic that has a value which it would have refused.
		for _, value := range []string{*entry.Value, strings.ToUpper(*entry.Value), "", "x", "-3", "-1", "0", "1", "1.5", "+7", "2147483648"} {
			byKlamm := ours.alter(t, kmsg.ConfigResourceTypeTopic, "orders", key, &value, true)
			if byKlamm != "" && !strings.Contains(byKlamm, "Kafka is in the cluster") {
				continue
			}
			if byKafka := theirs.alter(t, kmsg.ConfigResourceTypeTopic, "orders", key, &value, true); (byKlamm == "") != (byKafka == "") {
				t.Errorf("%s=%s on a topic: Klamm says %q, and Kafka %q", key, value, byKlamm, byKafka)
			}
		}
	}
	known := theirs.describe(t, kmsg.ConfigResourceTypeBroker, fmt.Sprint(theirs.id))
	for key, entry := range ours.describe(t, kmsg.ConfigResourceTypeBroker, fmt.Sprint(ours.id)) {
		if entry.Value == nil || *entry.Value == "" || entry.ReadOnly || strings.Contains(key, ".throttled.") || strings.HasPrefix(key, "replica.alter.") {
			continue // Kafka describes its throttles only once they are set.
		}
		kafkas, isKnown := known[key]
		switch said := ours.alter(t, kmsg.ConfigResourceTypeBroker, "", key, entry.Value, true); {
		case said == "" && (!isKnown || kafkas.ReadOnly):
			t.Errorf("Klamm takes %s for all brokers, and Kafka doesn't", key)
		case strings.Contains(said, "Kafka is in the cluster") && isKnown && !kafkas.ReadOnly:
			t.Errorf("Kafka takes %s for all brokers, yet: %s", key, said)
		}
	}
}

func (c *cluster) wantPluginsRefused(t *testing.T, down *seat) {
	said := c.any(klamm).alter(t, kmsg.ConfigResourceTypeTopic, "orders", "cleanup.policy", new("delete,ttl"), false)
	fixture.WantText(t, said, fmt.Sprintf("Kafka is in the cluster (broker %d)", down.id), "can't run ttl")
}

func (c *cluster) wantReturnBlockedByAPlugin(t *testing.T) {
	s := c.any(klamm)
	fixture.CreateTopic(t, c.bootstrap, "sessions", 1, width, "cleanup.policy=ttl")
	out, err := s.check(t, "--return")
	if fixture.WantText(t, out, "BLOCKER", "topic sessions", "can't run ttl"); err == nil {
		t.Error("the check lets Kafka come back to a topic with a plugin's policy")
	}
	// The fix is the one that the check names.
	_, err = process.Output(fixture.Klamm(t).Command(fixture.Context(t), "configs", "--bootstrap-server", s.Addr,
		"--topic", "sessions", "--alter", "--add-config", "cleanup.policy=delete,cleanup.policy.drop=ttl"))
	fixture.Check(t, err)
}

// This is why "klamm check --return" calls a plugin's policy a blocker, and what docs/migration.md says of it.
func TestKafkaOverridesOrRefusesAPluginsPolicy(t *testing.T) {
	t.Parallel()
	s := newSite(t).newSeat(t, 1)
	run := func(k kind, f func()) {
		s.launch(t, k)
		s.await(t)
		f()
		fixture.Check(t, s.Stop(fixture.Context(t)))
	}
	run(klamm, func() {
		fixture.CreateTopic(t, s.Addr, "inherits", 1, 1)
		if said := s.alter(t, kmsg.ConfigResourceTypeBroker, "", "log.cleanup.policy", new("ttl"), false); said != "" {
			t.Fatal(said)
		}
	})
	run(kafka, func() {
		if got := s.describe(t, kmsg.ConfigResourceTypeTopic, "inherits")["cleanup.policy"].Value; *got != "delete" {
			t.Errorf("under a default of ttl, Kafka's policy is %s", *got)
		}
	})
	run(klamm, func() { fixture.CreateTopic(t, s.Addr, "sessions", 1, 1, "cleanup.policy=ttl") })
	s.launch(t, kafka)
	if err := s.AwaitReady(fixture.Context(t)); err == nil || !strings.Contains(s.Log(), "Invalid value ttl") {
		t.Errorf("Kafka's start with a topic of ttl ends in %v", err)
	}
}
