package meter

import (
	"math"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/quotas/internal/rules"
	"github.com/klamm/klamm/sdk"
)

var (
	anyClient = sdk.Entity{Kind: sdk.ClientEntity}
	ana       = api.Caller{Principal: "User:ana", ClientID: "app"}
)

// rulesOf returns the rules in which each entity has its value for one key.
func rulesOf(t *testing.T, key string, values map[sdk.Entity]int) *rules.Rules {
	t.Helper()
	var keys []config.Declared
	for _, k := range rules.Keys() {
		keys = append(keys, k)
	}
	live, err := config.NewLive(config.FromMap(nil), config.Options{Keys: keys})
	must(t, err)
	session, err := memory.New().Connect(t.Context())
	must(t, err)
	defer session.Close()
	must(t, live.ForKernel(sealed.Mark{}).Attach(t.Context(), session, 1))
	for e, value := range values {
		must(t, live.Alter(t.Context(), config.Change{Entity: e, Edits: []config.Edit{{Key: key, Value: strconv.Itoa(value)}}}))
	}
	return rules.From(live.Current())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func meterOf(t *testing.T, key string, e sdk.Entity, value int) *Meter {
	t.Helper()
	m := New()
	m.SetRules(rulesOf(t, key, map[sdk.Entity]int{e: value}))
	return m
}

func TestPrecedenceAndPoolsAreKafkas(t *testing.T) {
	both, user, client := rules.Pool{User: "ana", Client: "app"}, rules.Pool{User: "ana"}, rules.Pool{Client: "app"}
	levels := []struct {
		entity sdk.Entity
		pool   rules.Pool
	}{
		{anyClient, client},
		{sdk.Entity{Kind: sdk.ClientEntity, Name: "app"}, client},
		{sdk.Entity{Kind: sdk.UserEntity}, user},
		{sdk.Entity{Kind: sdk.UserClientEntity}, both},
		{sdk.Entity{Kind: sdk.UserClientEntity, Client: "app"}, both},
		{sdk.Entity{Kind: sdk.UserEntity, Name: "ana"}, user},
		{sdk.Entity{Kind: sdk.UserClientEntity, Name: "ana"}, both},
		{sdk.Entity{Kind: sdk.UserClientEntity, Name: "ana", Client: "app"}, both},
	}
	set := map[sdk.Entity]int{}
	if rulesOf(t, "producer_byte_rate", set) != nil {
		t.Error("there are rules without a quota")
	}
	for i, level := range levels {
		set[level.entity] = i + 1
		rate, pool, _ := rulesOf(t, "producer_byte_rate", set).Find(rules.Produced, "ana", "app")
		if rate != float64(i+1) || pool.User != level.pool.User || pool.Client != level.pool.Client {
			t.Errorf("%s: got quota %v in pool %+v", level.entity, rate, pool)
		}
	}
}

func TestRateHoldsFromTheStart(t *testing.T) {
	const rate, span = 1_000_000, 5 * time.Second
	for _, load := range []struct{ connections, requestBytes int }{{1, 100}, {1, 100_000}, {8, 16_000}} {
		synctest.Test(t, func(t *testing.T) {
			m, start := meterOf(t, "producer_byte_rate", anyClient, rate), time.Now()
			var sent atomic.Int64
			var clients sync.WaitGroup
			for range load.connections {
				clients.Go(func() {
					for time.Since(start) < span {
						sent.Add(int64(load.requestBytes))
						time.Sleep(m.Charge(ana, api.Usage{ProducedBytes: load.requestBytes}) + 50*time.Microsecond)
					}
				})
			}
			clients.Wait()
			if share := float64(sent.Load()) / span.Seconds() / rate; math.Abs(share-1) > 0.1 {
				t.Errorf("%+v got %.2f times its quota", load, share)
			}
		})
	}
}

func TestDebtHoldsUpOnlyItsPoolAndResource(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := meterOf(t, "consumer_byte_rate", anyClient, 1000)
		m.Charge(ana, api.Usage{FetchedBytes: 10_200})
		if most, wait := m.FetchAllowance(ana); most != 250 || wait.Round(time.Millisecond) != 10*time.Second {
			t.Errorf("may fetch %d bytes in %v", most, wait)
		}
		if m.Charge(ana, api.Usage{ProducedBytes: 1 << 30, Busy: time.Hour})+m.Charge(api.Caller{ClientID: "other"}, api.Usage{FetchedBytes: 1}) != 0 {
			t.Error("another resource or client was held up")
		}
		m.SetRules(rulesOf(t, "consumer_byte_rate", map[sdk.Entity]int{anyClient: 10_000}))
		if _, wait := m.FetchAllowance(ana); wait.Round(time.Millisecond) != time.Second {
			t.Errorf("at ten times the rate, the debt takes %v", wait)
		}
		if m.SetRules(nil); m.Active() || m.Charge(ana, api.Usage{FetchedBytes: 1}) != 0 {
			t.Error("a quota outlived its removal")
		}
	})
}

func TestRequestPercentageIsAShareOfTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := meterOf(t, "request_percentage", anyClient, 10)
		if pause := m.Charge(ana, api.Usage{Busy: 50 * time.Millisecond}); pause.Round(time.Millisecond) != 500*time.Millisecond-credit {
			t.Errorf("paused for %v", pause)
		}
		if pause := m.Charge(ana, api.Usage{Busy: time.Minute}); pause != maxBusyPause {
			t.Errorf("paused for %v", pause)
		}
	})
}

func TestEndlessClientIDsTakeBoundedMemory(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		m := meterOf(t, "producer_byte_rate", anyClient, 1)
		for i := range 2 * shards * maxAccounts {
			if m.Charge(api.Caller{ClientID: strconv.Itoa(i)}, api.Usage{ProducedBytes: 2}) == 0 {
				t.Fatalf("client %d escaped its quota", i)
			}
		}
		for i := range m.shards {
			if n := len(m.shards[i].accounts); n > maxAccounts+1 {
				t.Fatalf("a shard has %d accounts", n)
			}
		}
		time.Sleep(time.Minute)
		if pause := m.Charge(ana, api.Usage{ProducedBytes: 2}); pause > 2*time.Second {
			t.Errorf("after the flood, a new client pauses for %v", pause)
		}
	})
}
