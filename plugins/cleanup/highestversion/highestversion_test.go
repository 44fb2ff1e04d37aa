package highestversion_test

import (
	"math"
	"testing"

	"github.com/klamm/klamm/plugins/cleanup/highestversion"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/sdktest"
)

func at(timestamp int64, r sdk.Record) sdk.Record {
	r.Timestamp = timestamp
	return r
}

func TestTheHighestVersionWins(t *testing.T) {
	record := sdktest.Record
	expired := sdktest.Tombstone("a", "v=3")
	expired.Expired = true
	for name, c := range map[string]struct {
		header string
		log    []sdk.Record
		want   string
	}{
		"as numbers":          {"v", []sdk.Record{record("a", "ten", "v=10"), record("a", "nine", "v=9")}, "a=ten"},
		"a tie":               {"v", []sdk.Record{record("a", "first", "v=1"), record("a", "second", "v=1")}, "a=second"},
		"beyond 64 bits":      {"v", []sdk.Record{record("a", "huge", "v=99999999999999999999"), record("a", "one", "v=1")}, "a=huge"},
		"any beats none":      {"v", []sdk.Record{record("a", "some", "v=-5"), at(math.MaxInt64, record("a", "none")), record("a", "bad", "v=x")}, "a=some"},
		"none on either":      {"v", []sdk.Record{at(9, record("a", "newer")), at(5, record("a", "older"))}, "a=newer"},
		"no header is named":  {"", []sdk.Record{at(9, record("a", "newer", "=1")), at(5, record("a", "older", "=2"))}, "a=newer"},
		"a stale tombstone":   {"v", []sdk.Record{record("a", "live", "v=2"), sdktest.Tombstone("a", "v=1")}, "a=live"},
		"a winning tombstone": {"v", []sdk.Record{sdktest.Tombstone("a", "v=3"), record("a", "late", "v=2")}, "a=null"},
		"an expired one":      {"v", []sdk.Record{expired, record("a", "late", "v=2")}, ""},
		"no key":              {"v", []sdk.Record{record("", "x", "v=2"), record("", "y", "v=1")}, "=x =y"},
	} {
		if got := sdktest.Text(sdktest.New(t, highestversion.Plugin, "header="+c.header).Compact(c.log...)); got != c.want {
			t.Errorf("%s: got %q, want %q", name, got, c.want)
		}
	}
}
