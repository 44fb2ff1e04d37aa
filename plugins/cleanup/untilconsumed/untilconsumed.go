// Package untilconsumed is the cleanup policy until-consumed.
package untilconsumed

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/klamm/klamm/sdk"
)

// Plugin holds each log from the offset of its slowest consumer group.
var Plugin = sdk.Plugin{
	Name:    "until-consumed",
	Version: "1.0.0",
	Help:    "Holds the records that some consumer groups have not committed yet.",
	Settings: []sdk.Setting{
		{Name: "groups", Type: sdk.List, Help: "The groups that must commit a record before it may go. With none, everything is held."},
		{Name: "max.age.ms", Type: sdk.Int, Default: "-1", Min: new(int64(-1)), Help: "The age at which a segment is held no longer. -1 is never."},
		{Name: "free", Type: sdk.Bool, Default: "false", Help: "Whether to delete the segments that are not held, without waiting for another policy."},
	},
	Retention: &sdk.Retention{Decide: decide, GroupsSetting: "groups"},
}

func decide(_ context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
	for i, p := range disk.Partitions {
		from, reason := slowest(p)
		if young := firstYoung(p, disk.Now); young > from {
			from, reason = young, reason+", but what is older than max.age.ms is let go"
		}
		if cuts[i] = (sdk.Cut{Hold: true, HoldFrom: from, Reason: reason}); p.Topic.Settings.Bool("free") {
			cuts[i].DeleteBefore = from
		}
	}
	return nil
}

// slowest returns the first offset that some group has yet to read.
func slowest(p sdk.Partition) (offset int64, reason string) {
	if len(p.Commits) == 0 {
		return p.Start, "plugin.until-consumed.groups names no group"
	}
	switch c := slices.MinFunc(p.Commits, func(a, b sdk.Commit) int { return cmp.Compare(a.Offset, b.Offset) }); c.State {
	case sdk.Committed:
		return c.Offset, fmt.Sprintf("group %s has committed offset %d", c.Group, c.Offset)
	case sdk.NotCommitted:
		return p.Start, fmt.Sprintf("group %s has committed nothing", c.Group)
	default:
		return p.Start, fmt.Sprintf("the offset of group %s is unknown", c.Group)
	}
}

// firstYoung returns the offset up to which all segments are older than max.age.ms.
func firstYoung(p sdk.Partition, now int64) (offset int64) {
	maxAge := p.Topic.Settings.Int("max.age.ms")
	for _, s := range p.Segments {
		if maxAge < 0 || now-s.MaxTimestamp <= maxAge {
			break
		}
		offset = s.End
	}
	return offset
}
