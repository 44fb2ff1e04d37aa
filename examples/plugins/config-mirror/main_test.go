package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/sdktest"
)

var (
	orders = sdk.Entity{Kind: sdk.TopicEntity, Name: "orders"}
	ana    = sdk.Entity{Kind: sdk.UserEntity, Name: "ana"}
)

func TestFileHoldsTheLatestOfEachEntity(t *testing.T) {
	path := filepath.Join(t.TempDir(), "mirror.json")
	rig := sdktest.New(t, plugin, "file="+path)
	rig.Apply(orders, "retention.ms=1")
	rig.Apply(ana, "producer_byte_rate=5")
	rig.Apply(orders, "retention.ms=2")
	rig.Apply(ana)
	text, err := os.ReadFile(path)
	if got := strings.Join(strings.Fields(string(text)), " "); err != nil || got != `{ "topic orders": { "retention.ms": "2" } }` {
		t.Errorf("the file has %s (%v)", got, err)
	}
}

func TestWithoutAFileChangesAreLogged(t *testing.T) {
	rig := sdktest.New(t, plugin)
	rig.Apply(orders, "retention.ms=1")
	if !strings.Contains(rig.Log(), `topic orders: {\"retention.ms\":\"1\"}`) {
		t.Errorf("the log has %s", rig.Log())
	}
}
