package gather

import (
	"context"
	"maps"
	"time"

	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

// Partition describes a log to a retention policy, but for its Topic and Commits.
func Partition(log *storage.Log) sdk.Partition {
	segments := log.Segments()
	o := log.Offsets() // Read second, so that appends leave no segment ending beyond End.
	p := sdk.Partition{
		Index: log.ID().Partition, Segments: make([]sdk.Segment, len(segments)),
		Start: int64(o.Start), HighWatermark: int64(o.HighWatermark), End: int64(o.End),
	}
	for i, s := range segments {
		p.Segments[i] = sdk.Segment{Base: int64(s.Base), End: min(int64(s.End), p.End), Bytes: s.Bytes, MaxTimestamp: MaxTimestamp(s)}
	}
	return p
}

// MaxTimestamp is the largest of a segment's timestamps or, if it has none, when it was last written.
func MaxTimestamp(s storage.SegmentInfo) int64 {
	if s.MaxTimestamp < 0 {
		return s.Modified.UnixMilli()
	}
	return s.MaxTimestamp
}

// FirstWritten is the timestamp of a segment's first batch. If that is missing, or later
// than the segment was last written, it is that time.
func FirstWritten(s storage.SegmentInfo) int64 {
	if s.FirstTimestamp < 0 {
		return s.Modified.UnixMilli()
	}
	return min(s.FirstTimestamp, s.Modified.UnixMilli())
}

// GroupOffsets are what one consumer group has committed.
type GroupOffsets = map[storage.TopicPartition]storage.Offset

// Groups looks up each consumer group's offsets once.
type Groups struct {
	// Fetch may be nil, and then all offsets are unknown.
	Fetch func(ctx context.Context, group string) (GroupOffsets, error)
	asked map[string]GroupOffsets // Nil is unknown.
}

// Commits returns how far the groups have read in a partition.
func (g *Groups) Commits(ctx context.Context, groups []string, p sdk.Partition) (commits []sdk.Commit) {
	for _, group := range groups {
		c, offsets := sdk.Commit{Group: group, Offset: p.Start}, g.offsets(ctx, group)
		if offset, ok := offsets[storage.TopicPartition{Topic: p.Topic.Name, Partition: p.Index}]; ok {
			c.State, c.Offset = sdk.Committed, min(max(int64(offset), p.Start), p.End)
		} else if offsets != nil {
			c.State = sdk.NotCommitted
		}
		commits = append(commits, c)
	}
	return commits
}

func (g *Groups) offsets(ctx context.Context, group string) GroupOffsets {
	if _, asked := g.asked[group]; !asked && g.Fetch != nil {
		if g.asked == nil {
			g.asked = map[string]GroupOffsets{}
		}
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		g.asked[group] = nil
		if offsets, err := g.Fetch(ctx, group); err == nil {
			g.asked[group] = maps.Collect(maps.All(offsets))
		}
	}
	return g.asked[group]
}
