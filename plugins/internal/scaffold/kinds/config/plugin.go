// Package policy is a config handler for Klamm. A broker uses it with config.handlers=my-plugin.
package policy

import (
	"context"
	"fmt"

	"github.com/klamm/klamm/sdk"
)

// Plugin keeps topics to a size, and points out those that will grow for ever.
var Plugin = sdk.Plugin{
	Name:    "my-plugin",
	Version: "0.1.0",
	Help:    "Bounds a topic's partitions, and warns of unlimited retention.",
	Settings: []sdk.Setting{
		{Name: "max.partitions", Type: sdk.Int, Default: "100", Min: new(int64(1)), Help: "The most partitions that a topic may have."},
	},
	Config: &sdk.ConfigHandler{Review: review},
}

func review(ctx context.Context, change sdk.Change) (verdict sdk.Verdict, err error) {
	if limit := change.Settings.Int("max.partitions"); int64(change.After.Partitions) > limit {
		sdk.Logger(ctx).Info("refused a large topic", "topic", change.Entity.Name, "principal", change.Principal)
		verdict.Deny = fmt.Sprintf("%s may have %d partitions at most", change.Entity, limit)
	}
	if change.After.Config["retention.ms"] == "-1" && change.Before.Config["retention.ms"] != "-1" {
		verdict.Warnings = append(verdict.Warnings, change.Entity.String()+" will keep its records for ever")
	}
	return verdict, nil
}
