package diskbudget_test

import (
	"slices"
	"testing"
	"time"

	"github.com/klamm/klamm/plugins/cleanup/diskbudget"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/sdktest"
)

// log has a segment of 100 records and 100 bytes for each age in hours.
func log(topic string, settings sdk.Values, hours ...int) sdk.Partition {
	var segments []sdktest.Segment
	for _, h := range hours {
		segments = append(segments, sdktest.Segment{Age: time.Duration(h) * time.Hour, Bytes: 100})
	}
	p := sdktest.Partition(topic, segments...)
	p.Topic.Settings = settings
	return p
}

func TestOldestGoesFirstUntilTheDiskFits(t *testing.T) {
	a, b := log("a", nil, 9, 7, 1), log("b", nil, 8, 2, 0)
	unreplicated := a
	unreplicated.HighWatermark = 50
	held := a
	held.Held, held.HeldFrom = true, 150
	floored := sdk.Values{"floor.bytes": "250"}
	for name, c := range map[string]struct {
		settings   []string
		other      int64
		partitions []sdk.Partition
		want       []int64
	}{
		"at the budget":               {[]string{"bytes=600"}, 0, []sdk.Partition{a, b}, []int64{0, 0}},
		"across topics":               {[]string{"bytes=350"}, 0, []sdk.Partition{a, b}, []int64{200, 100}},
		"a size ignores other files":  {[]string{"bytes=600"}, 399, []sdk.Partition{a, b}, []int64{0, 0}},
		"a percentage counts them":    {[]string{"percent=70"}, 250, []sdk.Partition{a, b}, []int64{100, 100}},
		"90% without a budget":        {nil, 301, []sdk.Partition{a, b}, []int64{100, 0}},
		"a floor of time":             {[]string{"bytes=1", "floor.ms=10800000"}, 0, []sdk.Partition{a, b}, []int64{200, 100}},
		"a floor spans partitions":    {[]string{"bytes=1"}, 0, []sdk.Partition{log("a", floored, 9, 7), log("a", floored, 8, 6), b}, []int64{100, 0, 300}},
		"others pay for a floor":      {[]string{"bytes=400"}, 0, []sdk.Partition{log("a", floored, 9, 7, 1), b}, []int64{0, 200}},
		"others pay for a hold":       {[]string{"bytes=300"}, 0, []sdk.Partition{held, b}, []int64{100, 200}},
		"a topic's budget is its own": {[]string{"bytes=600"}, 0, []sdk.Partition{a, log("b", sdk.Values{"bytes": "1"}, 8, 2, 0)}, []int64{0, 300}},
		"a log goes from its start":   {[]string{"bytes=400"}, 0, []sdk.Partition{log("a", nil, 1, 9), b}, []int64{0, 100}},
		"only what is replicated":     {[]string{"bytes=500"}, 0, []sdk.Partition{unreplicated, b}, []int64{0, 100}},
	} {
		t.Run(name, func(t *testing.T) {
			rig := sdktest.New(t, diskbudget.Plugin, c.settings...)
			rig.TotalBytes, rig.OtherBytes = 1000, c.other
			var got []int64
			for _, cut := range rig.Retain(c.partitions...) {
				got = append(got, cut.DeleteBefore)
			}
			if !slices.Equal(got, c.want) {
				t.Errorf("deletes before %v, want %v", got, c.want)
			}
		})
	}
}

func TestADiskOfUnknownSizeIsNeverFull(t *testing.T) {
	rig := sdktest.New(t, diskbudget.Plugin, "percent=1")
	rig.TotalBytes = -1
	if cut := rig.Retain(log("a", nil, 9, 1))[0]; cut.DeleteBefore != 0 {
		t.Errorf("got %+v", cut)
	}
}
