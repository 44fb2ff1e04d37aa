// Command require-json is a produce check that lets only JSON into a topic.
package main

import (
	"context"
	"encoding/json"
	"unicode/utf8"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/sdk/serve"
)

var plugin = sdk.Plugin{
	Name:    "require-json",
	Version: "1.0.0",
	Help:    "Rejects a batch in which a value is not JSON.",
	Produce: &sdk.ProduceCheck{Needs: sdk.NeedValue, Check: check},
}

func check(_ context.Context, write sdk.Write) (*sdk.Rejection, error) {
	for i, r := range write.Records {
		switch {
		case r.Tombstone:
		case !json.Valid(r.Value):
			return &sdk.Rejection{Record: i, Message: "the value is not JSON: " + json.Unmarshal(r.Value, new(any)).Error()}, nil
		case !utf8.Valid(r.Value):
			return &sdk.Rejection{Record: i, Message: "the value is not JSON: it is not UTF-8"}, nil
		}
	}
	return nil, nil
}

func main() { serve.Main(plugin) }
