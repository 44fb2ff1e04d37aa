package sdktest

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/sdk"
)

// A Segment describes a made-up segment.
type Segment struct {
	// Age is how long before [Now] its newest record was written.
	Age time.Duration
	// Records and Bytes are 100 and 1 MiB unless they are set.
	Records, Bytes int64
}

// Partition makes up a replicated log that starts at offset 0. The segments are oldest first, and the last is being written.
func Partition(topic string, segments ...Segment) sdk.Partition {
	p := sdk.Partition{Topic: sdk.Topic{Name: topic}}
	for _, s := range segments {
		base := p.End
		p.End += cmp.Or(s.Records, 100)
		p.Segments = append(p.Segments, sdk.Segment{Base: base, End: p.End, Bytes: cmp.Or(s.Bytes, 1<<20), MaxTimestamp: Now - s.Age.Milliseconds()})
	}
	if len(segments) == 0 {
		p.Segments = []sdk.Segment{{MaxTimestamp: Now}}
	}
	p.HighWatermark = p.End
	return p
}

// Retain shows the retention policy a disk with these partitions, and returns its cut for each.
//
// Settings and config that a partition's Topic has replace the rig's, key by key. A group that the policy
// asks about has committed nothing, unless the partition's Commits have it.
func (r *Rig) Retain(partitions ...sdk.Partition) []sdk.Cut {
	r.t.Helper()
	cuts := make([]sdk.Cut, len(partitions))
	r.call("Retention", r.plugin.Retention != nil, func(ctx context.Context) error {
		disk := sdk.Disk{Now: r.Now, TotalBytes: r.TotalBytes}
		for _, p := range partitions {
			p.Topic.Settings, p.Topic.Config = over(r.Settings, p.Topic.Settings), over(r.Config, p.Topic.Config)
			p.Commits = commits(p, p.Topic.Settings.List(r.plugin.Retention.GroupsSetting))
			disk.Partitions, disk.LogBytes = append(disk.Partitions, p), disk.LogBytes+p.Bytes()
		}
		disk.FreeBytes = max(r.TotalBytes-r.OtherBytes-disk.LogBytes, -1)
		if err := r.plugin.Retention.Decide(ctx, disk, cuts); err != nil {
			return err
		}
		for i, c := range cuts {
			if end := partitions[i].End; min(c.DeleteBefore, c.HoldFrom) < 0 || max(c.DeleteBefore, c.HoldFrom) > end {
				return fmt.Errorf("its cut %+v names an offset outside 0 to %d", c, end)
			}
		}
		return nil
	})
	return cuts
}

func over(defaults, own sdk.Values) sdk.Values {
	values := maps.Clone(defaults)
	maps.Copy(values, own)
	return values
}

func commits(p sdk.Partition, groups []string) (all []sdk.Commit) {
	for _, group := range groups {
		c := sdk.Commit{Group: group, State: sdk.NotCommitted}
		if i := slices.IndexFunc(p.Commits, func(c sdk.Commit) bool { return c.Group == group }); i >= 0 {
			c = p.Commits[i]
		}
		if c.Offset = min(max(c.Offset, p.Start), p.End); c.State != sdk.Committed {
			c.Offset = p.Start
		}
		all = append(all, c)
	}
	return all
}
