// Package compact is Kafka's cleanup.policy=compact.
package compact

import (
	"context"

	"github.com/klamm/klamm/sdk"
)

// Plugin keeps each key's latest value, and its tombstone for delete.retention.ms.
var Plugin = sdk.Plugin{
	Name:       "compact",
	Version:    "1.0.0",
	Help:       "Keeps only the latest value of each key.",
	Compaction: &sdk.Compaction{Needs: sdk.NeedStanding, Decide: decide},
}

func decide(_ context.Context, batch sdk.Batch, fates []sdk.Fate) error {
	for i := range batch.Records {
		if r := &batch.Records[i]; r.Outranked > 0 || r.Expired || r.Keyless {
			fates[i].Edit = sdk.Drop
		}
	}
	return nil
}
