// Package policy is a compaction policy for Klamm. A topic uses it with cleanup.policy=compact,my-plugin.
package policy

import (
	"bytes"
	"context"

	"github.com/klamm/klamm/sdk"
)

// Plugin lets some keys of a table expire, while the others stay for good.
var Plugin = sdk.Plugin{
	Name:    "my-plugin",
	Version: "0.1.0",
	Help:    "Drops old records whose keys have a prefix.",
	Settings: []sdk.Setting{
		{Name: "prefix", Default: "tmp/", Help: "How the keys that expire begin."},
		{Name: "max.age.ms", Type: sdk.Int, Default: "86400000", Min: new(int64(0)), Help: "How long their records stay."},
	},
	Compaction: &sdk.Compaction{Needs: sdk.NeedKey, Decide: decide},
}

func decide(_ context.Context, batch sdk.Batch, fates []sdk.Fate) error {
	prefix, maxAge := []byte(batch.Topic.Settings["prefix"]), batch.Topic.Settings.Int("max.age.ms")
	for i, r := range batch.Records {
		switch {
		case !bytes.HasPrefix(r.Key, prefix):
		case batch.Now-r.Timestamp >= maxAge:
			fates[i].Edit = sdk.Drop
		default:
			fates[i].Revisit = r.Timestamp + maxAge
		}
	}
	return nil
}
