package config_test

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/sdk"
)

func asJSON(t testing.TB, v any) string { return string(must(json.Marshal(v))(t)) }

func TestHistoryTellsWhenWhoAndWhatAndRollsBack(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		one, two := c.start(1, nil), c.start(2, nil)
		one.alter(orders, "retention.ms=1000")
		time.Sleep(time.Hour)
		two.alter(orders, "retention.ms=2000", "compression.type=lz4")
		two.alter(orders, "retention.ms=2000") // It changes nothing, so it is not recorded.

		history := must(one.History(t.Context()))(t)
		want(t, len(history), 2)
		second := history[1]
		want(t, fmt.Sprintln(second.Number, second.Time.Equal(time.Now()), second.Principal, second.Entity), "2 true User:ops topic orders\n")
		want(t, asJSON(t, second.Keys), `[{"Name":"compression.type","Old":null,"New":"lz4"},{"Name":"retention.ms","Old":"1000","New":"2000"}]`)

		check(t, one.Rollback(t.Context(), history[0], config.Change{Principal: "User:ana"}))
		want(t, c.read("/config/topics/orders"), `{"version":1,"config":{"retention.ms":"1000"}}`)
		check(t, one.Undo(t.Context(), history[0], change(orders, "compression.type=producer")))
		want(t, c.read("/config/topics/orders"), `{"version":1,"config":{"compression.type":"producer"}}`)
		history = must(two.History(t.Context()))(t)
		want(t, history[2].Principal+" "+history[2].Note+", "+history[3].Note, "User:ana rollback to 1, undo of 1")

		one.Handle(reviewer("frozen", func(sdk.Change) sdk.Verdict { return sdk.Verdict{Deny: "frozen"} }))
		wantRefusal(t, one.Rollback(t.Context(), second, config.Change{}), refusal.InvalidConfig, "frozen")
	})
}

func TestRollbackLeavesCredentialsAlone(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		c.write("/config/users/ana", `{"version":1,"config":{"SCRAM-SHA-256":"salt=kafkas"}}`)
		b := c.start(1, nil)
		b.alter(ana, "producer_byte_rate=1", "SCRAM-SHA-512=salt=revoked")
		b.alter(ana, "producer_byte_rate=2", "SCRAM-SHA-512=salt=current")
		check(t, b.Rollback(t.Context(), must(b.History(t.Context()))(t)[0], config.Change{}))
		want(t, c.read("/config/users/ana"), `{"version":1,"config":{"SCRAM-SHA-256":"salt=kafkas","SCRAM-SHA-512":"salt=current","producer_byte_rate":"1"}}`)
		want(t, strings.Contains(c.dump("/klamm")+b.log.String(), "salt="), false)
	})
}

func TestSecretsAreNeverShownLoggedOrStoredInTheClear(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		var shown strings.Builder
		b := c.start(1, map[string]string{"password.encoder.secret": "hunter-master", "ssl.key.password": "hunter-static"})
		b.Handle(sdk.Plugin{Name: "nosy", Config: &sdk.ConfigHandler{
			Review: func(_ context.Context, c sdk.Change) (sdk.Verdict, error) {
				shown.WriteString(asJSON(t, c))
				return sdk.Verdict{}, nil
			},
			Apply: func(_ context.Context, c sdk.EntityConfig) error { shown.WriteString(asJSON(t, c)); return nil },
		}})
		b.alter(broker1, "ssl.key.password=hunter-first")
		b.alter(broker1, "ssl.key.password=hunter-second")
		b.alter(broker1, "max.connections=1")
		want(t, keyPassword.Get(b.Current().Broker()), "hunter-second")
		history := must(b.History(t.Context()))(t)
		want(t, asJSON(t, history[1].Keys), `[{"Name":"ssl.key.password","Old":"[hidden]","New":"[hidden]"}]`)
		want(t, len(history[2].Keys), 1)
		check(t, b.Rollback(t.Context(), history[0], config.Change{}))
		want(t, keyPassword.Get(b.Current().Broker()), "hunter-first")

		all := shown.String() + c.dump("/") + b.log.String() + asJSON(t, history) + asJSON(t, b.Current().Describe(broker1)) +
			fmt.Sprint(b.try(broker1, "ssl.key.password=hunter-\xff"))
		if at := strings.Index(all, "hunter"); at >= 0 {
			t.Errorf("a secret shows: %s", all[max(0, at-80):])
		}
	})
}

func TestEncoderSecretRotates(t *testing.T) {
	inBubble(t, func(t *testing.T, c *cluster) {
		c.start(1, map[string]string{"password.encoder.secret": "old"}).alter(broker1, "ssl.key.password=pässword")

		wrong := c.start(1, map[string]string{"password.encoder.secret": "new"})
		want(t, keyPassword.IsSet(wrong.Current().Broker()), false)
		wantText(t, wrong.log.String(), "password.encoder.old.secret")
		wrong.alter(broker1, "max.connections=1") // It must not drop what it cannot read.

		c.start(1, map[string]string{"password.encoder.secret": "new", "password.encoder.old.secret": "old"})
		want(t, keyPassword.Get(c.start(1, map[string]string{"password.encoder.secret": "new"}).Current().Broker()), "pässword")
	})
}
