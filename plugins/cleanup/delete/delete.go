// Package deletepolicy is Kafka's cleanup.policy=delete. The package is not named
// for its folder because that would hide Go's delete from its importers.
package deletepolicy

import (
	"context"

	"github.com/klamm/klamm/sdk"
)

// Plugin deletes a log's oldest segments by retention.ms and retention.bytes.
var Plugin = sdk.Plugin{
	Name:      "delete",
	Version:   "1.0.0",
	Help:      "Deletes segments that are older than retention.ms or beyond retention.bytes.",
	Retention: &sdk.Retention{Decide: decide},
}

func decide(_ context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
	for i, p := range disk.Partitions {
		cuts[i] = cut(p, disk.Now)
	}
	return nil
}

// cut goes up to the first segment that both limits spare. A negative limit is none.
func cut(p sdk.Partition, now int64) (c sdk.Cut) {
	maxAge, maxBytes := p.Topic.Config.Int("retention.ms"), p.Topic.Config.Int("retention.bytes")
	remaining := p.Bytes()
	for _, s := range p.Segments {
		switch remaining -= s.Bytes; {
		case maxAge >= 0 && now-s.MaxTimestamp > maxAge:
			c = sdk.Cut{DeleteBefore: s.End, Reason: "older than retention.ms"}
		case maxBytes >= 0 && remaining >= maxBytes:
			c = sdk.Cut{DeleteBefore: s.End, Reason: "beyond retention.bytes"}
		default:
			return c
		}
	}
	return c
}
