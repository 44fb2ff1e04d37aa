package keeplast_test

import (
	"testing"

	"github.com/klamm/klamm/plugins/cleanup/keeplast"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/sdktest"
)

func TestATombstoneCountsAndThenTakesItsKey(t *testing.T) {
	rig, record := sdktest.New(t, keeplast.Plugin, "count=2"), sdktest.Record
	log := []sdk.Record{record("a", "1"), record("", "x"), record("a", "2"), record("b", "1"), sdktest.Tombstone("a")}
	if got := sdktest.Text(rig.Compact(log...)); got != "=x a=2 b=1 a=null" {
		t.Errorf("got %q", got)
	}
	log[4].Expired = true
	if got := sdktest.Text(rig.Compact(log...)); got != "=x b=1" {
		t.Errorf("after delete.retention.ms: got %q", got)
	}
}
