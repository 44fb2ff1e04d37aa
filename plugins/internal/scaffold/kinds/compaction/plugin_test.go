package policy

import (
	"testing"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/sdktest"
)

func TestOnlyKeysWithThePrefixExpire(t *testing.T) {
	log := []sdk.Record{sdktest.Record("tmp/cart", "1"), sdktest.Record("user/ana", "2")}
	rig := sdktest.New(t, Plugin, "prefix=tmp/", "max.age.ms=1000")

	if fate := rig.Fates(log...)[0]; fate.Edit != sdk.Keep || fate.Revisit != rig.Now+1000 {
		t.Errorf("a new record's fate is %+v, want another look in a second", fate)
	}
	rig.Now += 1000
	if got, want := sdktest.Text(rig.Compact(log...)), "user/ana=2"; got != want {
		t.Errorf("a second later the log is %q, want %q", got, want)
	}
}
