package main

import (
	"strings"
	"testing"

	"github.com/klamm/klamm/sdk/sdktest"
)

func TestOnlyJSONAndTombstonesPass(t *testing.T) {
	rig, good := sdktest.New(t, plugin), sdktest.Record("a", `{"total": 12}`)
	if rejection := rig.Check(good, sdktest.Tombstone("a")); rejection != nil {
		t.Errorf("rejected: %+v", rejection)
	}
	for _, bad := range []string{"", "total=12", `{"total": `, "1 2", "\"\xff\""} {
		rejection := rig.Check(good, sdktest.Record("b", bad), good)
		if rejection == nil || rejection.Record != 1 || !strings.Contains(rejection.Message, "not JSON") {
			t.Errorf("%q: got %+v, want record 1 rejected", bad, rejection)
		}
	}
}
