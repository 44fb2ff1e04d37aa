// Package policy is a retention policy for Klamm. A topic uses it with cleanup.policy=my-plugin.
package policy

import (
	"context"

	"github.com/klamm/klamm/sdk"
)

// Plugin deletes by age, but never empties a topic that has gone quiet.
var Plugin = sdk.Plugin{
	Name:    "my-plugin",
	Version: "0.1.0",
	Help:    "Deletes old segments, but keeps the newest bytes of each partition however old they are.",
	Settings: []sdk.Setting{
		{Name: "max.age.ms", Type: sdk.Int, Default: "604800000", Min: new(int64(0)), Help: "How old a segment may get."},
		{Name: "min.bytes", Type: sdk.Int, Default: "1048576", Min: new(int64(0)), Help: "How much each partition keeps."},
	},
	Retention: &sdk.Retention{Decide: decide},
}

func decide(_ context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
	for i, p := range disk.Partitions {
		maxAge, spare := p.Topic.Settings.Int("max.age.ms"), p.Bytes()-p.Topic.Settings.Int("min.bytes")
		for _, s := range p.Segments {
			if spare -= s.Bytes; spare < 0 || disk.Now-s.MaxTimestamp <= maxAge {
				break
			}
			cuts[i] = sdk.Cut{DeleteBefore: s.End, Reason: "older than max.age.ms"}
		}
	}
	return nil
}
