package policy

import (
	"testing"

	"github.com/klamm/klamm/sdk/sdktest"
)

func TestRecordWithoutTheHeaderIsNamed(t *testing.T) {
	rig := sdktest.New(t, Plugin, "header=trace-id")
	traced, untraced := sdktest.Record("a", "1", "trace-id=7f3a"), sdktest.Record("b", "2")

	if rejection := rig.Check(traced, traced); rejection != nil {
		t.Errorf("good records were rejected: %+v", rejection)
	}
	if rejection := rig.Check(traced, untraced); rejection == nil || rejection.Record != 1 {
		t.Errorf("got %+v, want record 1 rejected", rejection)
	}
}
