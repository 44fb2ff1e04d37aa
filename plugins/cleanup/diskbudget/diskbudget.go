// Package diskbudget is the cleanup policy disk-budget.
package diskbudget

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/klamm/klamm/sdk"
)

// defaultPercent is the budget of a topic that is given none.
const defaultPercent = 90

// Plugin keeps each disk within a budget, by deleting the oldest segments of the topics that have it.
var Plugin = sdk.Plugin{
	Name:    "disk-budget",
	Version: "1.0.0",
	Help:    "Keeps a whole disk under a size or a percentage, deleting oldest first across topics.",
	Settings: []sdk.Setting{
		{Name: "bytes", Type: sdk.Int, Min: new(int64(0)), Help: "The most that all the logs in one log folder may take. 0 is no such limit."},
		{Name: "percent", Type: sdk.Int, Min: new(int64(0)), Max: new(int64(100)),
			Help: "How full the file system may be. 0 is no such limit, but with neither limit set it is 90."},
		{Name: "floor.bytes", Type: sdk.Int, Min: new(int64(0)), Help: "What a topic keeps on each disk, however full that is."},
		{Name: "floor.ms", Type: sdk.Int, Min: new(int64(0)), Help: "How long a topic keeps a record, however full the disk is."},
	},
	Retention: &sdk.Retention{Decide: decide},
}

func decide(_ context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
	left := map[string]int64{} // By topic.
	for _, p := range disk.Partitions {
		left[p.Topic.Name] += p.Bytes()
	}
	var freed int64
	spared := make([]bool, len(cuts)) // Once a segment stays, so do all after it.
	for _, s := range oldestFirst(disk) {
		topic := disk.Partitions[s.partition].Topic
		reason := overBudget(disk, freed, topic.Settings)
		floored := left[topic.Name]-s.Bytes < topic.Settings.Int("floor.bytes") ||
			topic.Settings.Int("floor.ms") > max(disk.Now-s.MaxTimestamp, 0)
		if spared[s.partition] = spared[s.partition] || reason == "" || floored; spared[s.partition] {
			continue
		}
		cuts[s.partition] = sdk.Cut{DeleteBefore: s.End, Reason: reason}
		freed, left[topic.Name] = freed+s.Bytes, left[topic.Name]-s.Bytes
	}
	return nil
}

// overBudget says which limit the disk still exceeds once some bytes are freed, if any.
// Each topic is judged by its own settings, so that one topic's can't cost another its data.
func overBudget(disk sdk.Disk, freed int64, settings sdk.Values) string {
	bytes, percent := settings.Int("bytes"), settings.Int("percent")
	if bytes == 0 && percent == 0 {
		percent = defaultPercent
	}
	known := disk.TotalBytes > 0 && disk.FreeBytes >= 0
	switch {
	case bytes > 0 && disk.LogBytes-freed > bytes:
		return fmt.Sprintf("the disk's logs take more than %d bytes", bytes)
	case percent > 0 && known && float64(disk.TotalBytes-disk.FreeBytes-freed)*100 > float64(disk.TotalBytes)*float64(percent):
		return fmt.Sprintf("the disk is more than %d%% full", percent)
	}
	return ""
}

type segment struct {
	sdk.Segment
	partition int
}

// oldestFirst returns the segments that can go. Each counts as no older than those before it in its log.
func oldestFirst(disk sdk.Disk) (all []segment) {
	for i, p := range disk.Partitions {
		newest := int64(math.MinInt64)
		for _, s := range p.Segments {
			if s.End > s.Base && s.End <= p.HighWatermark && (!p.Held || s.End <= p.HeldFrom) {
				newest = max(newest, s.MaxTimestamp)
				s.MaxTimestamp = newest
				all = append(all, segment{s, i})
			}
		}
	}
	slices.SortStableFunc(all, func(a, b segment) int { return cmp.Compare(a.MaxTimestamp, b.MaxTimestamp) })
	return all
}
