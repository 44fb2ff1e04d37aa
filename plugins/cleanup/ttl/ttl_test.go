package ttl_test

import (
	"testing"

	"github.com/klamm/klamm/plugins/cleanup/ttl"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/sdktest"
)

func TestOnlyAClearLifetimeEnds(t *testing.T) {
	rig := sdktest.New(t, ttl.Plugin)
	rig.Now += 1000
	for header, want := range map[string]sdk.Fate{
		"ttl=0": {Edit: sdk.Drop}, "ttl=1000": {Edit: sdk.Drop}, "ttl=1001": {Revisit: sdktest.Now + 1001},
		"ttl=-1": {}, "ttl=": {}, "ttl=1s": {}, "ttl=9223372036854775807": {}, "life=1": {},
	} {
		if got := rig.Fates(sdktest.Record("a", "1", header))[0]; got.Edit != want.Edit || got.Revisit != want.Revisit {
			t.Errorf("%s: got %+v, want %+v", header, got, want)
		}
	}

	rig.Set("header=life")
	timeless := sdktest.Record("b", "2", "life=1")
	timeless.Timestamp = -1
	if got := sdktest.Text(rig.Compact(sdktest.Record("a", "1", "life=1"), timeless)); got != "b=2" {
		t.Errorf("got %q", got)
	}
}
