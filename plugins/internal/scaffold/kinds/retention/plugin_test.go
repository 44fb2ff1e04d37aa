package policy

import (
	"testing"
	"time"

	"github.com/klamm/klamm/sdk/sdktest"
)

func TestOldSegmentsGoButTheNewestBytesStay(t *testing.T) {
	old := sdktest.Segment{Age: 2 * time.Hour, Records: 100, Bytes: 1000}
	recent := sdktest.Segment{Age: time.Minute, Records: 100, Bytes: 1000}

	cuts := sdktest.New(t, Plugin, "max.age.ms=3600000", "min.bytes=2000").Retain(
		sdktest.Partition("busy", old, recent, recent, recent),
		sdktest.Partition("quiet", old, old, old, old),
		sdktest.Partition("small", old),
	)
	for i, want := range []int64{100, 200, 0} {
		if got := cuts[i].DeleteBefore; got != want {
			t.Errorf("partition %d is deleted before offset %d, want %d", i, got, want)
		}
	}
}
