// Package keeplast is the cleanup policy keep-last.
package keeplast

import (
	"context"

	"github.com/klamm/klamm/sdk"
)

// Plugin keeps the last few values of each key.
var Plugin = sdk.Plugin{
	Name:    "keep-last",
	Version: "1.0.0",
	Help:    "Keeps the last few values of each key.",
	Settings: []sdk.Setting{
		{Name: "count", Type: sdk.Int, Default: "10", Min: new(int64(1)), Help: "How many of a key's records stay."},
	},
	Compaction: &sdk.Compaction{Needs: sdk.NeedStanding, Decide: decide},
}

func decide(_ context.Context, batch sdk.Batch, fates []sdk.Fate) error {
	count := batch.Topic.Settings.Int("count")
	for i := range batch.Records {
		if r := &batch.Records[i]; !r.Keyless && (r.Outranked >= count || r.Expired) {
			fates[i].Edit = sdk.Drop
		}
	}
	return nil
}
