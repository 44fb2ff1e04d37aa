package sdktest

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/sdk"
)

// Record makes up a record that was written at [Now]. An empty key is a null one. Each header is written "name=value".
func Record(key, value string, headers ...string) sdk.Record {
	r := sdk.Record{Timestamp: Now, Value: []byte(value), Keyless: key == ""}
	if key != "" {
		r.Key = []byte(key)
	}
	for _, header := range headers {
		name, text, _ := strings.Cut(header, "=")
		r.Headers = append(r.Headers, sdk.Header{Key: []byte(name), Value: []byte(text)})
	}
	return r
}

// Tombstone is [Record] with a null value. Set its Expired to make it one that readers have had time to see.
func Tombstone(key string, headers ...string) sdk.Record {
	r := Record(key, "", headers...)
	r.Value, r.Tombstone = nil, true
	return r
}

// Text spells records for a comparison: "a=1 b=2 a=null".
func Text(records []sdk.Record) string {
	words := make([]string, len(records))
	for i, r := range records {
		if words[i] = fmt.Sprintf("%s=%s", r.Key, r.Value); r.Tombstone {
			words[i] += "null"
		}
	}
	return strings.Join(words, " ")
}

// show numbers the records, and leaves out what the plugin has not asked for.
func show(records []sdk.Record, needs sdk.Fields) []sdk.Record {
	shown := slices.Clone(records)
	for i := range shown {
		r := &shown[i]
		if r.Offset = int64(i); needs&sdk.NeedKey == 0 {
			r.Key = nil
		}
		if needs&sdk.NeedValue == 0 {
			r.Value = nil
		}
		if needs&sdk.NeedHeaders == 0 {
			r.Headers = nil
		}
		if needs&sdk.NeedStanding == 0 {
			r.Outranked, r.Expired = 0, false
		}
	}
	return shown
}

// Check shows the produce check one batch, and returns its rejection or nil.
func (r *Rig) Check(records ...sdk.Record) (rejection *sdk.Rejection) {
	r.t.Helper()
	r.call("Produce", r.plugin.Produce != nil, func(ctx context.Context) (err error) {
		rejection, err = r.plugin.Produce.Check(ctx, sdk.Write{
			Now: r.Now, Topic: sdk.Topic{Name: r.Topic, Settings: r.Settings}, Principal: r.Principal,
			Records: show(records, r.plugin.Produce.Needs&^sdk.NeedStanding),
		})
		if err == nil && rejection != nil && (rejection.Record < 0 || rejection.Record >= len(records)) {
			return fmt.Errorf("it rejected record %d, but was shown %d", rejection.Record, len(records))
		}
		return err
	})
	return rejection
}

// Fates shows the compaction policy a log of these records, at offsets from 0, and returns its answer for each.
func (r *Rig) Fates(records ...sdk.Record) []sdk.Fate {
	r.t.Helper()
	fates, _ := r.decide(records)
	return fates
}

// Compact returns what one pass of the compaction policy leaves of a log of these records, at offsets from 0.
func (r *Rig) Compact(records ...sdk.Record) (left []sdk.Record) {
	r.t.Helper()
	fates, standing := r.decide(records)
	gone := map[string]bool{} // The keys whose winner is dropped, and takes the other versions with it.
	for i, record := range records {
		if standing == nil || record.Keyless || standing[i] > 0 || fates[i].Edit != sdk.Drop {
			continue
		}
		if record.Tombstone && !record.Expired {
			fates[i].Edit = sdk.Keep
		} else {
			gone[string(record.Key)] = true
		}
	}
	for i, record := range records {
		switch record.Offset = int64(i); {
		case fates[i].Edit == sdk.Drop || !record.Keyless && gone[string(record.Key)]:
			continue
		case fates[i].Edit == sdk.Tombstone:
			record.Value, record.Tombstone = nil, true
		case fates[i].Edit == sdk.Replace && !record.Tombstone:
			record.Value = fates[i].Value
		}
		left = append(left, record)
	}
	return left
}

// decide also returns how many versions beat each record, if the policy asks about that.
func (r *Rig) decide(records []sdk.Record) (fates []sdk.Fate, standing []int64) {
	r.t.Helper()
	c, fates := r.plugin.Compaction, make([]sdk.Fate, len(records))
	r.call("Compaction", c != nil, func(ctx context.Context) error {
		needs, ranks := c.Needs, make([]int64, len(records))
		if c.Rank != nil {
			needs |= sdk.NeedStanding
		}
		batch := sdk.Batch{Now: r.Now, Topic: r.topic(r.Topic), Records: show(records, needs)}
		if c.Rank != nil {
			if err := c.Rank(ctx, batch, ranks); err != nil {
				return err
			}
		}
		if needs&sdk.NeedStanding != 0 {
			standing = standings(records, ranks)
		}
		for i, beaten := range standing {
			if batch.Records[i].Outranked = beaten; c.Rank != nil {
				batch.Records[i].Outranked = min(beaten, 1) // A broker knows no more under a policy that ranks.
			}
		}
		if c.Decide == nil {
			return nil
		}
		if err := c.Decide(ctx, batch, fates); err != nil {
			return err
		}
		if i := slices.IndexFunc(fates, func(f sdk.Fate) bool { return f.Edit < sdk.Keep || f.Edit > sdk.Drop || len(f.Value) > 1<<20 }); i >= 0 {
			return fmt.Errorf("its fate for record %d has an unknown edit, or a value over 1 MiB", i)
		}
		return nil
	})
	return fates, standing
}

func standings(records []sdk.Record, ranks []int64) []int64 {
	best := make([]int, len(records))
	for i := range best {
		best[i] = i
	}
	slices.SortFunc(best, func(a, b int) int { return cmp.Or(cmp.Compare(ranks[b], ranks[a]), cmp.Compare(b, a)) })
	beaten, seen := make([]int64, len(records)), map[string]int64{}
	for _, i := range best {
		if key := string(records[i].Key); !records[i].Keyless {
			beaten[i] = seen[key]
			seen[key]++
		}
	}
	return beaten
}
