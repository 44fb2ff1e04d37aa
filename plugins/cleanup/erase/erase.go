// Package erase removes or redacts the records of given keys, which it knows only by their hashes.
package erase

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/url"
	"strings"

	"github.com/klamm/klamm/sdk"
)

// Plugin acts on any topic, compacted or not. It reaches the active segment, and overrides holds.
var Plugin = sdk.Plugin{
	Name:    "erase",
	Version: "1.0.0",
	Help:    "Removes or redacts the records of given keys, whatever holds them.",
	Settings: []sdk.Setting{
		{Name: "keys", Type: sdk.List, Help: "The keys whose records are removed, each as its SHA-256 in hex."},
		{Name: "redact", Type: sdk.List, Help: "The keys whose values are replaced, each as its SHA-256 in hex, a colon, and the new value, percent-encoded."},
	},
	Compaction: &sdk.Compaction{Needs: sdk.NeedKey, OverridesHolds: true, Decide: decide},
}

// Check says what is wrong with the plugin's settings. It never quotes them, since a wrong one may be a key in the clear.
func Check(settings sdk.Values) error {
	_, err := parse(settings)
	return err
}

func decide(_ context.Context, batch sdk.Batch, fates []sdk.Fate) error {
	listed, err := parse(batch.Topic.Settings)
	if err != nil {
		return err
	}
	for i := range batch.Records {
		if r := &batch.Records[i]; !r.Keyless {
			fates[i] = listed[sha256.Sum256(r.Key)]
		}
	}
	return nil
}

// parse returns each key's fate by its hash. Removal beats redaction, and a later redaction an earlier one.
func parse(settings sdk.Values) (map[[sha256.Size]byte]sdk.Fate, error) {
	fates := map[[sha256.Size]byte]sdk.Fate{}
	for i, item := range settings.List("redact") {
		text, encoded, _ := strings.Cut(item, ":")
		hash, err := parseHash("redact", i, text)
		if err != nil {
			return nil, err
		}
		value, err := url.PathUnescape(encoded)
		if err != nil {
			return nil, fmt.Errorf("item %d of plugin.erase.redact has a %% without two hex digits: write a percent sign as %%25", i+1)
		}
		fates[hash] = sdk.Fate{Edit: sdk.Replace, Value: []byte(value)}
	}
	for i, item := range settings.List("keys") {
		hash, err := parseHash("keys", i, item)
		if err != nil {
			return nil, err
		}
		fates[hash] = sdk.Fate{Edit: sdk.Drop}
	}
	return fates, nil
}

func parseHash(setting string, index int, text string) (hash [sha256.Size]byte, _ error) {
	decoded, err := hex.DecodeString(text)
	if err != nil || len(decoded) != len(hash) {
		return hash, fmt.Errorf("item %d of plugin.erase.%s is not a SHA-256 of 64 hex digits: "+
			"hash the key with `printf %%s KEY | sha256sum`, or use `klamm cleanup erase`", index+1, setting)
	}
	return [sha256.Size]byte(decoded), nil
}
