package guardrails_test

import (
	"strings"
	"testing"

	"github.com/klamm/klamm/plugins/guardrails"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/sdktest"
)

func TestEachRuleRefusesOnlyWhatBreaksIt(t *testing.T) {
	rig := sdktest.New(t, guardrails.Plugin, "topic.pattern=shop|shop[.].+|vault", "protected.pattern=vault", "min.partitions=3", "max.partitions=8",
		"min.replication=2", "max.replication=3", "min.retention.ms=1000", "max.retention.ms=700000000")
	create, config := sdktest.CreateTopic, sdktest.Config
	alter := func(topic, before, after string) sdk.Change {
		return sdktest.AlterTopic(topic, config(strings.Fields(before)...), config(strings.Fields(after)...))
	}
	as := func(action sdk.Action, c sdk.Change) sdk.Change { c.Action = action; return c }
	broker := func(after ...string) sdk.Change {
		return sdk.Change{Action: sdk.AlterConfig, Entity: sdk.Entity{Kind: sdk.BrokerEntity}, After: sdk.EntityState{Config: config(after...)}}
	}
	for i, c := range []struct {
		change sdk.Change
		denied string
	}{
		{create("shop.orders", 3, 2), ""},
		{create("my-shop.orders", 3, 2), "topic.pattern"},
		{as(sdk.AutoCreateTopic, create("shops", 3, 2)), "topic.pattern"},
		{as(sdk.AutoCreateTopic, create("__consumer_offsets", 50, 1)), ""},
		{create("shop", 2, 2), "min.partitions"},
		{create("shop", 9, 2), "max.partitions"},
		{create("shop", 3, 1), "min.replication"},
		{create("shop", 3, 4), "max.replication"},
		{create("shop", 3, 2, "retention.ms=999"), "min.retention.ms"},
		{create("shop", 3, 2, "retention.ms=-1"), "max.retention.ms"},
		{create("shop", 3, 2, "retention.ms=-1", "cleanup.policy=compact"), ""},
		{as(sdk.GrowTopic, create("old", 2, 1)), ""},
		{as(sdk.GrowTopic, create("old", 9, 1)), "max.partitions"},
		{alter("old", "retention.ms=5", "retention.ms=5 segment.ms=9"), ""},
		{alter("old", "retention.ms=5", "retention.ms=6"), "min.retention.ms"},
		{alter("old", "retention.ms=5 cleanup.policy=compact", "retention.ms=5"), "min.retention.ms"},
		{sdktest.DeleteTopic("shop"), ""},
		{sdktest.DeleteTopic("vault"), "protected"},
		{alter("vault", "retention.ms=2000", "retention.ms=3000"), ""},
		{alter("vault", "retention.ms=3000", "retention.ms=2000"), "protected"},
		{alter("vault", "", "retention.bytes=5"), "protected"},
		{alter("vault", "min.compaction.lag.ms=9", "min.compaction.lag.ms=0"), "protected"},
		{alter("vault", "delete.retention.ms=9", "delete.retention.ms=0"), "protected"},
		{alter("vault", "", "cleanup.policy=compact"), "protected"},
		{alter("vault", "", "plugin.keep-last.count=1"), "protected"},
		{broker("log.cleanup.policy=delete", "log.retention.ms=5"), "min.retention.ms"},
		{broker("plugin.guardrails.topic.pattern=("), "missing closing )"},
		{broker("plugin.guardrails.min.partitions=9", "plugin.guardrails.max.partitions=8"), "would be above"},
	} {
		if deny := rig.Review(c.change).Deny; (deny == "") != (c.denied == "") || !strings.Contains(deny, c.denied) {
			t.Errorf("case %d, %s of %s: got %q, want %q", i, c.change.Action, c.change.Entity, deny, c.denied)
		}
	}
}
