package policy

import (
	"testing"

	"github.com/klamm/klamm/sdk/sdktest"
)

func TestLargeTopicIsRefused(t *testing.T) {
	rig := sdktest.New(t, Plugin, "max.partitions=10")
	if verdict := rig.Review(sdktest.CreateTopic("orders", 10, 1)); verdict.Deny != "" {
		t.Errorf("10 partitions were refused: %s", verdict.Deny)
	}
	if verdict := rig.Review(sdktest.CreateTopic("orders", 11, 1)); verdict.Deny == "" {
		t.Error("11 partitions were allowed")
	}
}

func TestUnlimitedRetentionGetsAWarning(t *testing.T) {
	verdict := sdktest.New(t, Plugin).Review(sdktest.AlterTopic("orders", nil, sdktest.Config("retention.ms=-1")))
	if verdict.Deny != "" || len(verdict.Warnings) != 1 {
		t.Errorf("got %+v, want one warning", verdict)
	}
}
