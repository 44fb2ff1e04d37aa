package cleanup_test

import (
	"context"
	"slices"

	"github.com/klamm/klamm/plugins/cleanup/compact"
	deletepolicy "github.com/klamm/klamm/plugins/cleanup/delete"
	"github.com/klamm/klamm/plugins/cleanup/diskbudget"
	"github.com/klamm/klamm/plugins/cleanup/erase"
	"github.com/klamm/klamm/plugins/cleanup/highestversion"
	"github.com/klamm/klamm/plugins/cleanup/keeplast"
	"github.com/klamm/klamm/plugins/cleanup/ttl"
	"github.com/klamm/klamm/plugins/cleanup/untilconsumed"
	"github.com/klamm/klamm/sdk"
)

// policies are the shipped ones, and editor.
var policies = []sdk.Plugin{
	deletepolicy.Plugin, compact.Plugin, keepLast, highestVersion, ttl.Plugin, erase.Plugin, untilConsumed, diskbudget.Plugin, editor,
}

var (
	keepLast       = withDefault(keeplast.Plugin, "count", "2")
	highestVersion = withDefault(highestversion.Plugin, "header", "v")
	untilConsumed  = withDefault(untilconsumed.Plugin, "groups", "readers")
)

func withDefault(p sdk.Plugin, setting, value string) sdk.Plugin {
	p.Settings = slices.Clone(p.Settings)
	p.Settings[slices.IndexFunc(p.Settings, func(s sdk.Setting) bool { return s.Name == setting })].Default = value
	return p
}

func each(decide func(sdk.Batch, *sdk.Record) sdk.Fate) func(context.Context, sdk.Batch, []sdk.Fate) error {
	return func(_ context.Context, b sdk.Batch, fates []sdk.Fate) error {
		for i := range b.Records {
			fates[i] = decide(b, &b.Records[i])
		}
		return nil
	}
}

// editor makes every kind of edit, whatever holds the log.
var editor = sdk.Plugin{
	Name: "editor", Settings: []sdk.Setting{{Name: "drop", Type: sdk.List}, {Name: "redact", Type: sdk.List}, {Name: "bury", Type: sdk.List}},
	Compaction: &sdk.Compaction{Needs: sdk.NeedKey, OverridesHolds: true, Decide: each(func(b sdk.Batch, r *sdk.Record) sdk.Fate {
		listed := func(name string) bool { return slices.Contains(b.Topic.Settings.List(name), string(r.Key)) }
		switch {
		case listed("redact"):
			return sdk.Fate{Edit: sdk.Replace, Value: []byte("xxx")}
		case listed("bury"):
			return sdk.Fate{Edit: sdk.Tombstone}
		case listed("drop"):
			return sdk.Fate{Edit: sdk.Drop}
		}
		return sdk.Fate{}
	})},
}
