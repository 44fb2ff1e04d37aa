// Package ttl is the cleanup policy ttl.
package ttl

import (
	"context"
	"math"
	"strconv"

	"github.com/klamm/klamm/sdk"
)

// Plugin drops each record once its own lifetime is over.
var Plugin = sdk.Plugin{
	Name:    "ttl",
	Version: "1.0.0",
	Help:    "Drops each record when the milliseconds in its ttl header have passed since its timestamp.",
	Settings: []sdk.Setting{
		{Name: "header", Default: "ttl", Help: "The header that holds a record's lifetime, in decimal milliseconds."},
	},
	Compaction: &sdk.Compaction{Needs: sdk.NeedHeaders, Decide: decide},
}

func decide(_ context.Context, batch sdk.Batch, fates []sdk.Fate) error {
	header := batch.Topic.Settings["header"]
	for i := range batch.Records {
		switch at, mortal := expiry(&batch.Records[i], header); {
		case mortal && at <= batch.Now:
			fates[i].Edit = sdk.Drop
		case mortal:
			fates[i].Revisit = at
		}
	}
	return nil
}

// expiry has no time for a record whose lifetime is in any doubt.
func expiry(r *sdk.Record, header string) (at int64, mortal bool) {
	text, found := r.Header(header)
	if !found || r.Timestamp < 0 {
		return 0, false
	}
	life, err := strconv.ParseInt(string(text), 10, 64)
	return r.Timestamp + life, err == nil && life >= 0 && life <= math.MaxInt64-r.Timestamp
}
