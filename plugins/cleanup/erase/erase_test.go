package erase_test

import (
	"crypto/sha256"
	"fmt"
	"strings"
	"testing"

	"github.com/klamm/klamm/plugins/cleanup/erase"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/sdktest"
)

func hash(key string) string { return fmt.Sprintf("%x", sha256.Sum256([]byte(key))) }

func TestListedKeysAreRemovedOrRedacted(t *testing.T) {
	rig := sdktest.New(t, erase.Plugin,
		"keys="+strings.ToUpper(hash("a"))+","+hash("")+","+hash("both"),
		"redact="+hash("b")+":x%2Cy,"+hash("c")+","+hash("both")+":x")
	left := rig.Compact(sdktest.Record("a", "1"), sdktest.Tombstone("a"), sdktest.Record("b", "2"), sdktest.Record("c", "3"),
		sdktest.Record("d", "4"), sdktest.Record("", "keyless"), sdktest.Record("both", "5"))
	if got, want := sdktest.Text(left), sdktest.Text([]sdk.Record{
		sdktest.Record("b", "x,y"), sdktest.Record("c", ""), sdktest.Record("d", "4"), sdktest.Record("", "keyless"),
	}); got != want {
		t.Errorf("left %s, want %s", got, want)
	}
}

func FuzzCheckNeverQuotesAnItem(f *testing.F) {
	for _, item := range []string{"", hash("a")[1:], hash("a") + ":%"} {
		f.Add(item)
	}
	f.Fuzz(func(t *testing.T, item string) {
		for _, setting := range []string{"keys", "redact"} {
			const key = "ana@example.com"
			if err := erase.Check(sdk.Values{setting: key + item}); err == nil || strings.Contains(err.Error(), key) {
				t.Errorf("%s=%s%s: %v", setting, key, item, err)
			}
			_ = erase.Check(sdk.Values{setting: item})
		}
	})
}
