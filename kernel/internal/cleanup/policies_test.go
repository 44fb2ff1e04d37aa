package cleanup_test

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/klamm/klamm/plugins/cleanup/compact"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
	"github.com/klamm/klamm/sdk"
)

// policies are Kafka's two, and one for each other thing that the contracts offer.
var policies = []sdk.Plugin{deletepolicy.Plugin, compact.Plugin, keepLast, highestVersion, ttl, erase, untilConsumed, diskBudget}

func each(decide func(sdk.Batch, *sdk.Record) sdk.Fate) func(context.Context, sdk.Batch, []sdk.Fate) error {
	return func(_ context.Context, b sdk.Batch, fates []sdk.Fate) error {
		for i := range b.Records {
			fates[i] = decide(b, &b.Records[i])
		}
		return nil
	}
}

func dropIf(drop bool) sdk.Fate {
	if drop {
		return sdk.Fate{Edit: sdk.Drop}
	}
	return sdk.Fate{}
}

func number(r *sdk.Record, header string) (int64, bool) {
	text, _ := r.Header(header)
	n, err := strconv.ParseInt(string(text), 10, 64)
	return n, err == nil
}

var keepLast = sdk.Plugin{
	Name: "keep-last", Settings: []sdk.Setting{{Name: "count", Type: sdk.Int, Default: "2"}},
	Compaction: &sdk.Compaction{Needs: sdk.NeedStanding, Decide: each(func(b sdk.Batch, r *sdk.Record) sdk.Fate {
		return dropIf(r.Outranked >= b.Topic.Settings.Int("count") || r.Expired)
	})},
}

var highestVersion = sdk.Plugin{
	Name: "highest-version",
	Compaction: &sdk.Compaction{
		Needs: sdk.NeedHeaders,
		Rank: func(_ context.Context, b sdk.Batch, ranks []int64) error {
			for i := range b.Records {
				ranks[i], _ = number(&b.Records[i], "v")
			}
			return nil
		},
		Decide: compact.Plugin.Compaction.Decide,
	},
}

var ttl = sdk.Plugin{
	Name: "ttl",
	Compaction: &sdk.Compaction{Needs: sdk.NeedHeaders, Decide: each(func(b sdk.Batch, r *sdk.Record) sdk.Fate {
		life, mortal := number(r, "ttl")
		if mortal && r.Timestamp+life > b.Now {
			return sdk.Fate{Revisit: r.Timestamp + life}
		}
		return dropIf(mortal)
	})},
}

var erase = sdk.Plugin{
	Name: "erase", Settings: []sdk.Setting{{Name: "drop", Type: sdk.List}, {Name: "redact", Type: sdk.List}, {Name: "bury", Type: sdk.List}},
	Compaction: &sdk.Compaction{Needs: sdk.NeedKey, OverridesHolds: true, Decide: each(func(b sdk.Batch, r *sdk.Record) sdk.Fate {
		listed := func(name string) bool { return slices.Contains(b.Topic.Settings.List(name), string(r.Key)) }
		switch {
		case listed("redact"):
			return sdk.Fate{Edit: sdk.Replace, Value: []byte("xxx")}
		case listed("bury"):
			return sdk.Fate{Edit: sdk.Tombstone}
		}
		return dropIf(listed("drop"))
	})},
}

var untilConsumed = sdk.Plugin{
	Name: "until-consumed", Settings: []sdk.Setting{{Name: "groups", Type: sdk.List, Default: "readers"}},
	Retention: &sdk.Retention{GroupsSetting: "groups", Decide: func(_ context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
		for i, p := range disk.Partitions {
			slowest := slices.MinFunc(p.Commits, func(a, b sdk.Commit) int { return cmp.Compare(a.Offset, b.Offset) })
			cuts[i] = sdk.Cut{Hold: true, HoldFrom: slowest.Offset, Reason: "unread by " + slowest.Group}
		}
		return nil
	}},
}

var diskBudget = sdk.Plugin{
	Name: "disk-budget", Settings: []sdk.Setting{{Name: "bytes", Type: sdk.Int}},
	Retention: &sdk.Retention{Decide: func(_ context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
		type segment struct {
			sdk.Segment
			partition int
		}
		var sealed []segment
		for i, p := range disk.Partitions {
			for _, s := range p.Segments[:len(p.Segments)-1] {
				sealed = append(sealed, segment{s, i})
			}
		}
		slices.SortStableFunc(sealed, func(a, b segment) int { return cmp.Compare(a.MaxTimestamp, b.MaxTimestamp) })
		excess := disk.TotalBytes - disk.FreeBytes - disk.Partitions[0].Topic.Settings.Int("bytes")
		for ; excess > 0 && len(sealed) > 0; sealed = sealed[1:] {
			cuts[sealed[0].partition].DeleteBefore = sealed[0].End
			excess -= sealed[0].Bytes
		}
		return nil
	}},
}
