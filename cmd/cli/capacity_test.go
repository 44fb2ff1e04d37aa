package cli

import (
	"math"
	"strconv"
	"testing"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/plugins/backends/embedded"
	"github.com/klamm/klamm/plugins/groups"
	"github.com/klamm/klamm/plugins/kafka"
	"github.com/klamm/klamm/plugins/transactions"
)

func settingsIn(t *testing.T, r room, overrides ...string) map[string]string {
	t.Helper()
	modules := []kernel.Module{embedded.Module, kafka.Module, groups.Module, transactions.Module}
	static, err := config.Load(config.Sources{Defaults: r.defaults(modules), Overrides: overrides})
	if err != nil {
		t.Fatal(err)
	}
	broker, err := kernel.New(static, modules...)
	if err != nil {
		t.Fatal(err)
	}
	values := map[string]string{}
	for _, e := range broker.Host().Config().Current().Broker().Describe() {
		if e.Value != nil {
			values[e.Name] = *e.Value
		}
	}
	return values
}

func TestDefaultsShrinkWithTheRoomAndSettingsWin(t *testing.T) {
	ample, tiny := settingsIn(t, room{math.MaxInt64, math.MaxInt32}), settingsIn(t, room{1 << 20, 1024})
	for _, s := range shares() {
		if ample[s.key] != strconv.FormatInt(s.ceiling, 10) || tiny[s.key] != strconv.FormatInt(s.floor, 10) {
			t.Errorf("%s goes from %s to %s, want %d to %d", s.key, tiny[s.key], ample[s.key], s.floor, s.ceiling)
		}
	}
	if got := settingsIn(t, room{1 << 20, 1024}, "queued.max.request.bytes=77")["queued.max.request.bytes"]; got != "77" {
		t.Errorf("the operator's setting became %s", got)
	}
}
