// Package legalhold is a company's own cleanup policy.
package legalhold

import (
	"context"

	"github.com/klamm/klamm/sdk"
)

// Plugin keeps all of a topic while a legal case is open.
var Plugin = sdk.Plugin{
	Name:     "legal-hold",
	Version:  "1.0.0",
	Help:     "Holds all records of a topic while a case is named.",
	Settings: []sdk.Setting{{Name: "case", Help: "The case that needs the topic. Without one, nothing is held."}},
	Retention: &sdk.Retention{Decide: func(_ context.Context, disk sdk.Disk, cuts []sdk.Cut) error {
		for i, p := range disk.Partitions {
			if name := p.Topic.Settings["case"]; name != "" {
				cuts[i] = sdk.Cut{Hold: true, HoldFrom: p.Start, Reason: "case " + name}
			}
		}
		return nil
	}},
}
