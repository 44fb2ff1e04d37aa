package sdk_test

import (
	"context"
	"fmt"
	"strconv"

	"github.com/klamm/klamm/sdk"
)

// A policy that drops each record once the milliseconds in one of its headers have passed.
func ExampleCompaction() {
	plugin := sdk.Plugin{
		Name:     "expire",
		Settings: []sdk.Setting{{Name: "header", Default: "ttl", Help: "The header that holds a record's lifetime."}},
		Compaction: &sdk.Compaction{
			Needs: sdk.NeedHeaders,
			Decide: func(_ context.Context, batch sdk.Batch, fates []sdk.Fate) error {
				for i, r := range batch.Records {
					text, _ := r.Header(batch.Topic.Settings["header"])
					if life, err := strconv.ParseInt(string(text), 10, 64); err != nil {
						continue
					} else if batch.Now-r.Timestamp >= life {
						fates[i].Edit = sdk.Drop
					} else {
						fates[i].Revisit = r.Timestamp + life
					}
				}
				return nil
			},
		},
	}

	ttl := func(ms string) []sdk.Header { return []sdk.Header{{Key: []byte("ttl"), Value: []byte(ms)}} }
	batch := sdk.Batch{
		Now:     1000,
		Topic:   sdk.Topic{Settings: sdk.Values{"header": plugin.Settings[0].Default}},
		Records: []sdk.Record{{Headers: ttl("500")}, {Headers: ttl("5000")}, {}},
	}
	fates := make([]sdk.Fate, len(batch.Records))
	err := plugin.Compaction.Decide(context.Background(), batch, fates)
	fmt.Println(plugin.Name, fates[0].Edit == sdk.Drop, fates[1].Revisit, fates[2].Edit == sdk.Keep, err)
	// Output: expire true 5000 true <nil>
}

func ExampleValues() {
	settings := sdk.Values{"count": "3", "free": "true", "groups": "billing, audit"}
	fmt.Println(settings.Int("count"), settings.Bool("free"), settings.List("groups"), settings.Int("missing"))
	// Output: 3 true [billing audit] 0
}
