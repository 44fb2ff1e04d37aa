// Package policy is a produce check for Klamm. A topic uses it with produce.checks=my-plugin.
package policy

import (
	"context"

	"github.com/klamm/klamm/sdk"
)

// Plugin lets consumers count on a header.
var Plugin = sdk.Plugin{
	Name:    "my-plugin",
	Version: "0.1.0",
	Help:    "Rejects records that lack a header.",
	Settings: []sdk.Setting{
		{Name: "header", Default: "trace-id", Help: "The header that each record must have."},
	},
	Produce: &sdk.ProduceCheck{Needs: sdk.NeedHeaders, Check: check},
}

func check(_ context.Context, write sdk.Write) (*sdk.Rejection, error) {
	header := write.Topic.Settings["header"]
	for i := range write.Records {
		if value, _ := write.Records[i].Header(header); len(value) == 0 {
			return &sdk.Rejection{Record: i, Message: "it has no " + header + " header"}, nil
		}
	}
	return nil, nil
}
