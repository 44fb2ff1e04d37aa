package untilconsumed_test

import (
	"strings"
	"testing"
	"time"

	"github.com/klamm/klamm/plugins/cleanup/untilconsumed"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/sdktest"
)

func TestTheSlowestGroupHolds(t *testing.T) {
	p := sdktest.Partition("orders", sdktest.Segment{Age: 3 * time.Hour}, sdktest.Segment{Age: time.Hour}, sdktest.Segment{Age: 4 * time.Hour})
	p.Commits = []sdk.Commit{
		{Group: "fast", State: sdk.Committed, Offset: 300}, {Group: "slow", State: sdk.Committed, Offset: 150}, {Group: "away", State: sdk.CommitUnknown},
	}
	for settings, want := range map[string]struct {
		hold, free int64
		reason     string
	}{
		"groups=fast,slow":                         {150, 0, "slow has committed offset 150"},
		"groups=fast,slow free=true":               {150, 150, "slow"},
		"groups=fast,away free=true":               {0, 0, "away is unknown"},
		"groups=fast,new free=true":                {0, 0, "new has committed nothing"},
		"free=true":                                {0, 0, "names no group"},
		"groups=away max.age.ms=7200000":           {100, 0, "max.age.ms"},
		"groups=away max.age.ms=7200000 free=true": {100, 100, "max.age.ms"},
		"groups=slow max.age.ms=7200000":           {150, 0, "slow"},
	} {
		cut := sdktest.New(t, untilconsumed.Plugin, strings.Fields(settings)...).Retain(p)[0]
		if !cut.Hold || cut.HoldFrom != want.hold || cut.DeleteBefore != want.free || !strings.Contains(cut.Reason, want.reason) {
			t.Errorf("%s: got %+v, want %+v", settings, cut, want)
		}
	}
}
