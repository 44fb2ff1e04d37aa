package config_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/confignode"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

const ordersChanged = `{"version":2,"entity_path":"topics/orders"}`

func TestChangeReachesEveryBrokerAndSurvivesARestart(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		one, two, three := c.start(1, nil), c.start(2, nil), c.start(3, nil)
		began := time.Now()
		two.alter(orders, "retention.ms=1000")
		three.alter(allBrokers, "max.connections=5")
		one.alter(broker1, "max.connections=1")
		synctest.Wait()
		want(t, time.Since(began), 0) // Nothing polls.
		for b, limit := range map[*broker]int32{one: 1, two: 5, three: 5, c.start(1, nil): 1} {
			want(t, b.retention(), time.Second)
			want(t, connections.Get(b.Current().Broker()), limit)
		}
	})
}

func TestNewSessionReadsEverythingAgain(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		one, two := c.start(1, nil), c.start(2, nil)
		var told mirror
		two.Handle(sdk.Plugin{Name: "mirror", Config: &sdk.ConfigHandler{Apply: told.apply}})
		one.alter(ana, "producer_byte_rate=1")
		synctest.Wait()

		c.tree.Expire(two.session.ID())
		wantRefusal(t, <-two.followed, coordination.ErrSessionEnded)
		one.alter(ana, "-producer_byte_rate")
		c.write("/config/topics/orders", `{"version":1,"config":{"retention.ms":"1000"}}`) // No notification tells of it.
		want(t, byteRate.IsSet(two.Current().Of(ana)), true)

		two.connect()
		want(t, byteRate.IsSet(two.Current().Of(ana)), false)
		want(t, two.retention(), time.Second)
		want(t, fmt.Sprint(told.seen()[ana], told.seen()[orders]), "map[] map[retention.ms:1000]")
		one.alter(orders, "retention.ms=2000")
		synctest.Wait()
		want(t, two.retention(), 2*time.Second)
	})
}

func TestOldNotificationsArePurgedAndNoChangeIsMissed(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		one, away := c.start(1, nil), c.start(2, nil)
		synctest.Wait()
		c.tree.Freeze(away.session.ID())
		one.alter(orders, "retention.ms=1000")
		time.Sleep(14 * time.Minute)
		one.alter(ana, "producer_byte_rate=1")
		synctest.Wait()
		want(t, len(c.children("/config/changes")), 2)

		time.Sleep(2 * time.Minute)
		one.alter(ana, "producer_byte_rate=2")
		synctest.Wait()
		want(t, fmt.Sprint(c.children("/config/changes")), "[config_change_0000000001 config_change_0000000002]")
		c.tree.Thaw(away.session.ID())
		synctest.Wait()
		want(t, away.retention(), time.Second)
	})
}

func TestNotificationsAndHistoryAreBounded(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		for i := range confignode.MaxHistory + 5 {
			b.alter(orders, fmt.Sprint("retention.ms=", i))
		}
		synctest.Wait()
		want(t, len(c.children("/config/changes")), 1000)
		history := must(b.History(t.Context()))(t)
		want(t, len(history), confignode.MaxHistory)
		want(t, history[0].Number, 6)
	})
}

func TestGarbageLeavesTheLastGoodValues(t *testing.T) {
	for _, garbage := range []string{"\x00\xff", `{"version":1`, `[]`, `{"version":1}`, `{"config":{"retention.ms":"soon"}}`, `{"config":{"retention.ms":null}}`} {
		inBubble(t, func(t *testing.T, c *cluster) {
			b := c.start(1, nil)
			b.alter(orders, "retention.ms=-1")
			c.write("/config/topics/orders", garbage)
			c.notify(ordersChanged)
			want(t, b.retention(), -time.Millisecond)
			check(t, b.Current().Topic("orders").Err())
			wantText(t, b.log.String(), "level=ERROR", "/config/topics/orders")

			// A broker that never saw the good value must not take the default's word for it.
			late := c.start(2, nil)
			wantText(t, fmt.Sprint(late.Current().Topic("orders").Err()), "/config/topics/orders")
			check(t, late.Current().Topic("other").Err())

			b.alter(orders, "retention.ms=1000")
			synctest.Wait()
			check(t, late.Current().Topic("orders").Err())
			want(t, late.retention(), time.Second)
		})
	}
}

func TestChangeInPassingDoesNotHandAnUnreadableTopicToTheDefaults(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		c.write("/config/topics/orders", `{"version":1,"config":{"cleanup.policy":"compact"`)
		b := c.start(1, nil)
		wantRefusal(t, b.try(orders, "compression.type=lz4"), refusal.InvalidConfig, "unreadable", "cleanup.policy")
		wantText(t, fmt.Sprint(b.Current().Topic("orders").Err()), "unreadable")
		b.alter(orders, "compression.type=lz4", "cleanup.policy=compact")
		check(t, b.Current().Topic("orders").Err())

		c.write("/config/brokers/<default>", "{")
		b = c.start(2, nil)
		wantRefusal(t, b.try(allBrokers, "max.connections=5"), refusal.InvalidRequest, "log.cleanup.policy")
		b.alter(allBrokers, "-log.cleanup.policy")
		check(t, b.Current().Topic("orders").Err())
	})
}

func TestGarbageInTheDefaultsCastsDoubtOnEveryTopic(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		c.write("/config/brokers/<default>", `{"config":{"max.connections":"many"}}`)
		check(t, c.start(1, nil).Current().Topic("orders").Err())
		c.write("/config/brokers/<default>", `{"config":{"log.retention.ms":"never"}}`)
		wantText(t, fmt.Sprint(c.start(1, nil).Current().Topic("orders").Err()), "log.retention.ms")
	})
}

func TestAnyNotificationIsSurvived(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		c.write("/config/changes/stray", "")
		c.notify(`{"version":2,"entity_path":"topics/.."}`)
		for i, notification := range []string{`{"version":1,"entity_type":"topics","entity_name":"orders"}`, "garbage", `{"version":2,"entity_path":"groups/g"}`} {
			c.write("/config/topics/orders", fmt.Sprintf(`{"version":1,"config":{"retention.ms":%d}}`, i))
			c.notify(notification)
			want(t, b.retention(), time.Duration(i)*time.Millisecond)
		}
	})
}

func TestTopicsComeAndGoWithoutNotifications(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		b := c.start(1, nil)
		for _, ms := range []string{"1000", "2000"} { // The second finds a node that was left behind.
			reviewed := must(b.ReviewTopic(t.Context(), sdk.Change{
				Action: sdk.CreateTopic, Entity: orders, After: sdk.EntityState{Config: sdk.Values{"retention.ms": ms}},
			}, nil))(t)
			must(c.session.Commit(t.Context(), must(b.CreateTopicOp(t.Context(), "orders", reviewed))(t)))(t)
			check(t, b.LoadTopics(t.Context(), "orders"))
			want(t, fmt.Sprint(b.retention().Milliseconds()), ms)
			wantText(t, c.read(znode.TopicConfig("orders")), ms)
			b.DropTopics("orders")
			want(t, b.retention(), 168*time.Hour)
		}
		want(t, strings.Join(c.children("/config/changes"), ""), "")
	})
}

// BenchmarkChangeInForce measures from the request on one broker to the handler on another.
func BenchmarkChangeInForce(b *testing.B) {
	for _, topics := range []int{1, 10_000} {
		b.Run(fmt.Sprint(topics, "-topics"), func(b *testing.B) {
			c := newCluster(b)
			for i := range topics {
				c.write(znode.TopicConfig(fmt.Sprint("topic-", i)), `{"version":1,"config":{"retention.ms":"1000"}}`)
			}
			one, two := c.start(1, nil), c.start(2, nil)
			applied := make(chan struct{}, 1)
			two.Handle(sdk.Plugin{Name: "bell", Config: &sdk.ConfigHandler{Apply: func(_ context.Context, c sdk.EntityConfig) error {
				if c.Entity == orders {
					applied <- struct{}{}
				}
				return nil
			}}})
			for i := 0; b.Loop(); i++ {
				one.alter(orders, fmt.Sprint("retention.ms=", i))
				<-applied
			}
		})
	}
}

func BenchmarkGet(b *testing.B) {
	broker := newCluster(b).start(1, map[string]string{"log.retention.hours": "1"})
	broker.alter(orders, "compression.type=lz4")
	for b.Loop() {
		broker.retention()
	}
}
