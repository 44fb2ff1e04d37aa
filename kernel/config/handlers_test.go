package config_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

func reviewer(name string, review func(sdk.Change) sdk.Verdict) sdk.Plugin {
	return sdk.Plugin{Name: name, Config: &sdk.ConfigHandler{
		Review: func(_ context.Context, c sdk.Change) (sdk.Verdict, error) { return review(c), nil },
	}}
}

func TestHandlersReviewInOrderAndSeeEarlierPatches(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		var seen sdk.Change
		b := c.start(1, map[string]string{"config.handlers": "cap,watch", "log.retention.hours": "1"},
			reviewer("watch", func(c sdk.Change) sdk.Verdict { seen = c; return sdk.Verdict{} }),
			reviewer("unlisted", func(sdk.Change) sdk.Verdict { return sdk.Verdict{Deny: "no"} }),
			reviewer("cap", func(sdk.Change) sdk.Verdict {
				return sdk.Verdict{Set: map[string]string{"retention.ms": "1000"}, Unset: []string{"compression.type"}, Warnings: []string{"capped"}}
			}))
		b.alter(orders, "retention.ms=-1", "compression.type=lz4")
		want(t, b.retention(), time.Second)
		want(t, fmt.Sprintln(seen.Action, seen.Entity, seen.Principal, seen.Before.Effective["retention.ms"], seen.After.Config),
			"alter-config topic orders User:ops 3600000 map[retention.ms:1000]\n")
		wantText(t, b.log.String(), "capped")

		wantRefusal(t, b.try(ana, "producer_byte_rate=1"), refusal.PolicyViolation, "cap patched the change into an invalid one")
	})
}

func TestTopicChangesAreValidatedAndReviewed(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		guard := reviewer("guard", func(c sdk.Change) (v sdk.Verdict) {
			if int64(c.After.Partitions) > c.Settings.Int("max") || c.Action == sdk.DeleteTopic && c.Before.Config["retention.ms"] == "-1" {
				v.Deny = "not here"
			}
			return v
		})
		guard.Settings = []sdk.Setting{{Name: "max", Type: sdk.Int, Default: "4"}}
		b := c.start(1, map[string]string{"config.handlers": "guard"}, guard)
		b.Handle(reviewer("built-in", func(c sdk.Change) (v sdk.Verdict) {
			if c.After.Config["compression.type"] != "" {
				v.Deny = "no codec"
			}
			return v
		}))
		review := func(action sdk.Action, after sdk.EntityState) error {
			_, err := b.ReviewTopic(t.Context(), sdk.Change{Action: action, Entity: orders, After: after}, nil)
			return err
		}
		wantRefusal(t, review(sdk.CreateTopic, sdk.EntityState{Config: sdk.Values{"retention.ms": "x"}}), refusal.InvalidConfig)
		wantRefusal(t, review(sdk.CreateTopic, sdk.EntityState{Config: sdk.Values{"compression.type": "lz4"}}), refusal.InvalidConfig, "no codec")
		wantRefusal(t, review(sdk.CreateTopic, sdk.EntityState{Config: sdk.Values{"plugin.guard.max": "9"}}), refusal.InvalidConfig)
		wantRefusal(t, review(sdk.GrowTopic, sdk.EntityState{Partitions: 5}), refusal.PolicyViolation, "guard: not here")
		b.alter(allBrokers, "plugin.guard.max=5")
		check(t, review(sdk.AutoCreateTopic, sdk.EntityState{Partitions: 5}))
		check(t, review(sdk.DeleteTopic, sdk.EntityState{}))
		b.alter(orders, "retention.ms=-1")
		wantRefusal(t, review(sdk.DeleteTopic, sdk.EntityState{}), refusal.PolicyViolation)
	})
}

func TestBrokenHandlerRefusesEverythingButItsRemoval(t *testing.T) {
	for reason, review := range map[string]func(context.Context, sdk.Change) (sdk.Verdict, error){
		"out of order": func(context.Context, sdk.Change) (sdk.Verdict, error) {
			return sdk.Verdict{}, errors.New("out of order")
		},
		"panic: oops": func(context.Context, sdk.Change) (sdk.Verdict, error) { panic("oops") },
		"did not answer within 10s": func(ctx context.Context, _ sdk.Change) (sdk.Verdict, error) {
			<-ctx.Done()
			return sdk.Verdict{}, ctx.Err()
		},
	} {
		inBubble(t, func(t *testing.T, c *cluster) {
			b := c.start(1, map[string]string{"config.handlers": "bad"}, sdk.Plugin{Name: "bad", Config: &sdk.ConfigHandler{Review: review}})
			wantRefusal(t, b.try(orders, "retention.ms=1"), refusal.PolicyViolation, "config handler bad failed", reason)
			b.alter(allBrokers, "config.handlers-=bad")
			b.alter(orders, "retention.ms=1")
		})
	}
}

func TestMissingHandlerIsNotPassedOver(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		has, lacks := c.start(1, nil, reviewer("guard", func(sdk.Change) sdk.Verdict { return sdk.Verdict{} })), c.start(2, nil)
		wantRefusal(t, has.try(allBrokers, "config.handlers=gard"), refusal.InvalidRequest, "did you mean guard?")
		has.alter(allBrokers, "config.handlers=guard")
		synctest.Wait()
		wantRefusal(t, lacks.try(orders, "retention.ms=1"), refusal.PolicyViolation, "no config handler named guard")
		lacks.alter(allBrokers, "-config.handlers")
	})
}

func TestHandlerIsToldEverythingAtStartAndEachChangeAfter(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		one := c.start(1, nil)
		one.alter(orders, "retention.ms=1")
		var atStart, enabledLater mirror
		plugins := []sdk.Plugin{
			{Name: "first", Config: &sdk.ConfigHandler{Apply: atStart.apply}},
			{Name: "later", Config: &sdk.ConfigHandler{Apply: enabledLater.apply}},
		}
		two := c.start(2, map[string]string{"config.handlers": "first"}, plugins...)
		one.alter(ana, "producer_byte_rate=2")
		one.alter(broker1, "max.connections=3")
		synctest.Wait()
		want(t, len(enabledLater.seen()), 0)
		two.alter(allBrokers, "config.handlers+=later")
		synctest.Wait()
		for _, m := range []*mirror{&atStart, &enabledLater} {
			want(t, fmt.Sprint(m.seen()), "map[broker <default>:map[config.handlers:first,later] broker 2:map[] "+
				"topic orders:map[retention.ms:1] user ana:map[producer_byte_rate:2]]")
		}
	})
}

func TestFailedApplyIsRepeatedAndDelaysNoChange(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		var (
			healthy        atomic.Bool
			named, builtIn mirror
		)
		b := c.start(1, map[string]string{"config.handlers": "slow"}, sdk.Plugin{Name: "slow", Config: &sdk.ConfigHandler{
			Apply: func(ctx context.Context, c sdk.EntityConfig) error {
				if !healthy.Load() {
					<-ctx.Done()
					return ctx.Err()
				}
				return named.apply(ctx, c)
			},
		}})
		b.Handle(sdk.Plugin{Name: "flaky", Config: &sdk.ConfigHandler{Apply: func(ctx context.Context, c sdk.EntityConfig) error {
			if !healthy.Load() {
				panic("not yet")
			}
			return builtIn.apply(ctx, c)
		}}})
		began := time.Now()
		b.alter(orders, "retention.ms=1")
		b.alter(orders, "retention.ms=2")
		want(t, time.Since(began), 0)
		time.Sleep(time.Minute)
		healthy.Store(true)
		time.Sleep(time.Minute)
		want(t, named.seen()[orders]["retention.ms"]+builtIn.seen()[orders]["retention.ms"], "22")
		wantText(t, b.log.String(), "will be told again")
	})
}

func TestPolicySettingsAreTopicKeysWithClusterDefaults(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		keepAll := &sdk.Retention{Decide: func(context.Context, sdk.Disk, []sdk.Cut) error { return nil }}
		keepLast := sdk.Plugin{Name: "keep-last", Retention: keepAll, Settings: []sdk.Setting{
			{Name: "count", Type: sdk.Int, Default: "1", Min: new(int64(1))},
			{Name: "groups", Type: sdk.List, Choices: []string{"a", "b"}},
			{Name: "strict", Type: sdk.Bool},
		}}
		b := c.start(1, nil, keepLast)
		b.alter(allBrokers, "plugin.keep-last.count=3")
		b.alter(orders, "plugin.keep-last.groups=a, b", "plugin.keep-last.strict=TRUE")
		want(t, fmt.Sprint(b.Current().Topic("orders").Settings("keep-last")), "map[count:3 groups:a,b strict:true]")
		wantRefusal(t, b.try(orders, "plugin.keep-last.count=0"), refusal.InvalidConfig, "at least 1")
		wantRefusal(t, b.try(orders, "plugin.keep-last.groups+=c"), refusal.InvalidConfig, "one of: a, b")

		keepLast.Settings[0].Default = "0"
		_, err := config.NewLive(config.FromMap(nil), config.Options{Plugins: []sdk.Plugin{keepLast}})
		wantText(t, fmt.Sprint(err), "the default of plugin.keep-last.count is invalid")
	})
}

func TestHandlerThatIgnoresItsDeadlineHangsNothing(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		release := make(chan struct{})
		defer close(release)
		deaf := sdk.Plugin{Name: "deaf", Config: &sdk.ConfigHandler{
			Review: func(context.Context, sdk.Change) (sdk.Verdict, error) { <-release; return sdk.Verdict{}, nil },
			Apply:  func(context.Context, sdk.EntityConfig) error { <-release; return nil },
		}}
		b := c.start(1, map[string]string{"config.handlers": "deaf"}, deaf)
		wantRefusal(t, b.try(orders, "retention.ms=1"), refusal.PolicyViolation, "deaf", "did not answer")
		c.tree.Expire(b.session.ID())
		wantText(t, fmt.Sprint(<-b.followed), coordination.ErrSessionEnded.Error())
		b.connect()
		b.alter(allBrokers, "config.handlers=")
		b.alter(orders, "retention.ms=1")
	})
}
