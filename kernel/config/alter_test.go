package config_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

// describe prints one key as value, source, and the layers behind it.
func describe(b *broker, e sdk.Entity, name string) string {
	value := func(v *string) string {
		if v == nil {
			return "null"
		}
		return *v
	}
	entries := b.Current().Describe(e)
	entry := entries[slices.IndexFunc(entries, func(e config.Entry) bool { return e.Name == name })]
	text := fmt.Sprintf("%s from %d:", value(entry.Value), entry.Source)
	for _, l := range entry.Layers {
		text += fmt.Sprintf(" %d:%s=%s", l.Source, l.Name, value(l.Value))
	}
	return text
}

func TestRemovingAnOverrideUncoversTheLayerBelow(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, map[string]string{"log.retention.ms": "4000"})
		b.alter(orders, "retention.ms=1000")
		b.alter(broker1, "log.retention.hours=2")
		b.alter(allBrokers, "log.retention.minutes=3")
		const below = " 2:log.retention.hours=2 3:log.retention.minutes=3 4:log.retention.ms=4000 5:log.retention.hours=168"
		want(t, b.retention(), time.Second)
		want(t, describe(b, orders, "retention.ms"), "1000 from 1: 1:retention.ms=1000"+below)
		want(t, describe(b, broker1, "log.retention.hours"), "2 from 2:"+below)
		want(t, describe(b, broker1, "log.retention.ms"), "4000 from 4:"+below)

		b.alter(orders, "-retention.ms")
		want(t, b.retention(), 2*time.Hour)
		want(t, describe(b, orders, "retention.ms"), "7200000 from 2:"+below)
		b.alter(broker1, "-log.retention.hours")
		want(t, b.retention(), 3*time.Minute)
		b.alter(allBrokers, "-log.retention.minutes")
		want(t, b.retention(), 4*time.Second)
	})
}

func TestSnapshotNeverChanges(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		b.alter(orders, "compression.type=lz4")
		old := b.Current()
		b.alter(ana, "producer_byte_rate=1")
		want(t, b.Current().Topic("orders"), old.Topic("orders"))
		b.alter(allBrokers, "log.retention.ms=5")
		want(t, b.retention(), 5*time.Millisecond)
		want(t, retention.Get(old.Topic("orders")), 168*time.Hour)
		want(t, byteRate.IsSet(old.Of(ana)), false)
		want(t, testing.AllocsPerRun(10, func() { b.retention() }), 0)
	})
}

func TestNodesAreKafkas(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		for path, e := range map[string]sdk.Entity{
			"clients/<default>":                 {Kind: sdk.ClientEntity},
			"clients/%3Cdefault%3E":             {Kind: sdk.ClientEntity, Name: "<default>"},
			"users/CN%3Da%20b%2A%7E%2F%C3%A9":   {Kind: sdk.UserEntity, Name: "CN=a b*~/é"},
			"users/bob/clients/app":             {Kind: sdk.UserClientEntity, Name: "bob", Client: "app"},
			"users/<default>/clients/<default>": {Kind: sdk.UserClientEntity},
		} {
			b.alter(e, "producer_byte_rate=1024")
			want(t, c.read("/config/"+path), `{"version":1,"config":{"producer_byte_rate":"1024"}}`)
			want(t, c.read("/config/changes/"+slices.Max(c.children("/config/changes"))), `{"version":2,"entity_path":"`+path+`"}`)
			want(t, byteRate.Get(c.start(2, nil).Current().Of(e)), 1024)
		}
		for e := range maps.Collect(b.Current().Quotas()) {
			b.alter(e, "-producer_byte_rate")
		}
		want(t, c.dump("/config/users")+c.dump("/config/clients"), "/config/users \n/config/clients \n")
	})
}

func TestRefusedChangeStoresNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		before := c.dump("/")
		for _, test := range []struct {
			entity  sdk.Entity
			edit    string
			reason  error
			message string
		}{
			{orders, "retention.ms=abc", refusal.InvalidConfig, "Invalid value abc for configuration retention.ms: Not a number of type LONG"},
			{orders, "retention.ms=-2", refusal.InvalidConfig, "Value must be at least -1"},
			{orders, "no.such=1", refusal.InvalidConfig, "Unknown topic config name: no.such"},
			{orders, "retention.m=1", refusal.InvalidConfig, "did you mean retention.ms?"},
			{orders, "-retention.m", refusal.InvalidConfig, "did you mean retention.ms?"},
			{orders, "log.retention.hours=1", refusal.InvalidConfig, "on a topic it is called retention.ms, which counts milliseconds"},
			{orders, "retention.hours=1", refusal.InvalidConfig, "on a topic it is called retention.ms, which counts milliseconds"},
			{orders, "retention.ms=7d", refusal.InvalidConfig, "without a unit"},
			{allBrokers, "log.retention.hours=0", refusal.InvalidRequest, "-1 is no limit"},
			{orders, "a\nb=1", refusal.InvalidConfig, `name: "a\nb"`},
			{orders, "retention.ms+=1", refusal.InvalidConfig, "not allowed for config key: retention.ms"},
			{orders, "compression.type=producer", refusal.InvalidRequest, "duplicate config keys"},
			{orders, "remote.storage.enable=true", refusal.InvalidConfig, "no tiered storage"},
			{orders, "cleanup.policy=\xff", refusal.InvalidConfig, "not UTF-8"},
			{orders, "cleanup.policy=" + strings.Repeat("a", 64<<10), refusal.InvalidConfig, "may have 65536"},
			{sdk.Entity{Kind: sdk.TopicEntity, Name: "nope"}, "retention.ms=1", refusal.UnknownTopic, "The topic 'nope' does not exist."},
			{sdk.Entity{Kind: sdk.TopicEntity, Name: "orders/partitions"}, "retention.ms=1", refusal.UnknownTopic, "does not exist"},
			{sdk.Entity{Kind: sdk.TopicEntity, Name: ".."}, "retention.ms=1", refusal.InvalidConfig, "not a name"},
			{sdk.Entity{Kind: sdk.TopicEntity}, "retention.ms=1", refusal.InvalidRequest, "Default configs are not supported"},
			{broker1, "log.retention.ms=abc", refusal.InvalidRequest, "Invalid value abc for configuration log.retention.ms: Not a number of type LONG"},
			{broker1, "log.dirs=/x", refusal.InvalidRequest, "Cannot update these configs dynamically: [log.dirs]"},
			{broker1, "max.conections=1", refusal.InvalidRequest, "did you mean max.connections?"},
			{broker1, "metric.reporters=x", refusal.InvalidRequest, "does not use that setting"},
			{broker1, "ssl.key.password=x", refusal.InvalidRequest, "set password.encoder.secret"},
			{allBrokers, "ssl.key.password=x", refusal.InvalidRequest, "broker id must be specified"},
			{sdk.Entity{Kind: sdk.BrokerEntity, Name: "2"}, "max.connections=1", refusal.InvalidRequest, "Unexpected broker id"},
		} {
			wantRefusal(t, b.try(test.entity, "compression.type=lz4", test.edit), test.reason, test.message)
		}
		wantRefusal(t, b.try(ana, "rate=1"), refusal.InvalidRequest, "producer_byte_rate")
		dry := change(orders, "compression.type=lz4")
		dry.ValidateOnly = true
		check(t, b.Alter(t.Context(), dry))

		want(t, c.dump("/"), before)
		want(t, compression.Get(b.Current().Topic("orders")), "producer")
	})
}

func TestListEditsStartFromTheValueInForce(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, map[string]string{"log.cleanup.policy": "compact"})
		for _, step := range [][2]string{{"+=delete, compact", "compact,delete"}, {"-=compact,ttl", "delete"}, {"-=delete", ""}} {
			b.alter(orders, "cleanup.policy"+step[0])
			want(t, strings.Join(policy.Get(b.Current().Topic("orders")), ","), step[1])
		}
		want(t, policy.Get(b.Current().Broker())[0], "compact")
	})
}

func TestOnlyReplaceDropsWhatItDoesNotName(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		c.write("/config/topics/orders", `{"version":1,"config":{"from.the.future":"1","retention.ms":"5"}}`)
		b := c.start(1, nil)
		b.alter(orders, "compression.type=lz4")
		want(t, c.read("/config/topics/orders"), `{"version":1,"config":{"compression.type":"lz4","from.the.future":"1","retention.ms":"5"}}`)
		whole := change(orders, "retention.ms=6")
		whole.Replace = true
		check(t, b.Alter(t.Context(), whole))
		want(t, c.read("/config/topics/orders"), `{"version":1,"config":{"retention.ms":"6"}}`)
	})
}

func TestIgnoredKeysOfKafkaAreAcceptedWithAWarning(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		var warnings []string
		ignored := change(orders, "preallocate=true", "file.delete.delay.ms=0", "message.format.version=2.8")
		ignored.Warn = func(w string) { warnings = append(warnings, w) }
		check(t, b.Alter(t.Context(), ignored))
		want(t, len(warnings), 3)
		wantText(t, b.log.String(), "Klamm stores preallocate but ignores it")
		want(t, describe(b, orders, "preallocate"), "true from 1: 1:preallocate=true 5:log.preallocate=false")
	})
}

func TestRacingChangesKeepEachOthersEdits(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		brokers := []*broker{c.start(1, nil), c.start(2, nil), c.start(3, nil)}
		var racers sync.WaitGroup
		for i := range 60 {
			racers.Go(func() {
				// Quota nodes come and go meanwhile, with their parents.
				client := sdk.Entity{Kind: sdk.UserClientEntity, Name: "ana", Client: fmt.Sprint(i)}
				for _, c := range []config.Change{
					change(orders, fmt.Sprintf("cleanup.policy+=p%d", i)), change(client, "producer_byte_rate=1"), change(client, "-producer_byte_rate"),
				} {
					if err := brokers[i%3].Alter(t.Context(), c); err != nil {
						t.Error(err)
					}
				}
			})
		}
		racers.Wait()
		synctest.Wait()
		for _, b := range brokers {
			want(t, len(policy.Get(b.Current().Topic("orders"))), 61)
			want(t, len(maps.Collect(b.Current().Quotas())), 0)
		}
	})
}

func TestChangeWhoseReplyIsLostIsRecordedOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		c.tree.LoseReply(b.session.ID())
		b.alter(orders, "cleanup.policy+=compact")
		want(t, len(policy.Get(b.Current().Topic("orders"))), 2)
		want(t, len(must(b.History(t.Context()))(t)), 1)
	})
}

func TestChangeWithoutABackendFailsInTime(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		c.tree.Disconnect(b.session.ID())
		wantRefusal(t, b.try(orders, "retention.ms=1"), refusal.CoordinationUnavailable)
		c.tree.Expire(b.session.ID())
		wantRefusal(t, b.try(orders, "retention.ms=1"), refusal.CoordinationUnavailable)
	})
}

func TestNameThatAnotherHidesWarns(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		b.alter(allBrokers, "log.retention.ms=1000")
		want(t, strings.Contains(b.log.String(), "no effect"), false)
		b.alter(allBrokers, "log.retention.hours=100")
		wantText(t, b.log.String(), "log.retention.hours has no effect while log.retention.ms is set")
		want(t, b.retention(), time.Second)
	})
}

func TestLogLevelChangesAtOnce(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		logger := b.Logger().With("part", "test")
		logger.Debug("first")
		b.alter(allBrokers, "log.level=debug")
		logger.Debug("second")
		b.alter(broker1, "log.level=ERROR")
		logger.Warn("third")
		want(t, strings.Count(b.log.String(), "part=test"), 1)
		wantText(t, b.log.String(), "second")
	})
}
