// Package highestversion is the cleanup policy highest-version.
package highestversion

import (
	"context"
	"errors"
	"math"
	"strconv"

	"github.com/klamm/klamm/sdk"
)

// Plugin keeps each key's highest version, whenever it arrived.
var Plugin = sdk.Plugin{
	Name:    "highest-version",
	Version: "1.0.0",
	Help:    "Keeps the value of each key that has the highest version number, or else the latest timestamp.",
	Settings: []sdk.Setting{
		{Name: "header", Help: "The header that holds a record's version, as a decimal number. Without one, timestamps decide."},
	},
	Compaction: &sdk.Compaction{Needs: sdk.NeedHeaders, Rank: rank, Decide: decide},
}

// The ranks below lowestVersion are for the records that have no version, in order of timestamp.
const lowestVersion = math.MinInt64 / 2

func rank(_ context.Context, batch sdk.Batch, ranks []int64) error {
	header := batch.Topic.Settings["header"]
	for i := range batch.Records {
		r := &batch.Records[i]
		if n, ok := version(r, header); ok {
			ranks[i] = max(n, lowestVersion)
		} else {
			ranks[i] = min(math.MinInt64+max(r.Timestamp, 0), lowestVersion-1)
		}
	}
	return nil
}

// version takes a number beyond 64 bits for the largest, so that it still beats the others.
func version(r *sdk.Record, header string) (int64, bool) {
	text, found := r.Header(header)
	if header == "" || !found {
		return 0, false
	}
	n, err := strconv.ParseInt(string(text), 10, 64)
	return n, err == nil || errors.Is(err, strconv.ErrRange)
}

func decide(_ context.Context, batch sdk.Batch, fates []sdk.Fate) error {
	for i := range batch.Records {
		if r := &batch.Records[i]; !r.Keyless && (r.Outranked > 0 || r.Expired) {
			fates[i].Edit = sdk.Drop
		}
	}
	return nil
}
