package gather

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/plugincall"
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

// Deletion describes the deletion of a log's segments below an offset, without reading them.
func Deletion(log *storage.Log, below storage.Offset, now int64, reason string) facts.Pass {
	from := log.Offsets().Start
	p := facts.Pass{Kind: facts.Retention, At: now, From: int64(from), Below: int64(below), Reason: reason, Uncounted: true}
	p.Records = int64(below - from)
	for _, s := range log.Segments() {
		if s.End <= below {
			p.Bytes += s.Bytes
		}
	}
	return p
}

// CountedDeletion is like Deletion, and counts the records unless the log can't be read.
func CountedDeletion(ctx context.Context, log *storage.Log, below storage.Offset, now int64, reason string) facts.Pass {
	p := Deletion(log, below, now, reason)
	if records, err := log.Count(ctx, below); err == nil {
		p.Records, p.Uncounted = records, false
	}
	return p
}

// GroupOffsets are what one consumer group has committed.
type GroupOffsets = map[storage.TopicPartition]storage.Offset

// A Survey puts questions to retention policies, in one call for each policy and disk.
type Survey struct {
	Calls *plugincall.Caller
	// Committed is asked once about each group. If it is nil, all offsets are unknown.
	Committed func(ctx context.Context, group string) (GroupOffsets, error)
	// LogBytes is the size of all the logs in each folder.
	LogBytes map[string]int64

	calls  map[call][]inquiry
	groups map[string]GroupOffsets // Nil is unknown.
}

type call struct {
	policy *sdk.Plugin
	dir    string
}

type inquiry struct {
	sdk.Partition
	answer func(sdk.Cut, error)
}

// Add notes a question about a partition in the log folder dir. Run gives answer
// the policy's cut or a [PolicyError], or a hold on everything if the folder is offline.
func (s *Survey) Add(policy *sdk.Plugin, dir string, p sdk.Partition, answer func(sdk.Cut, error)) {
	if s.calls == nil {
		s.calls, s.groups = map[call][]inquiry{}, map[string]GroupOffsets{}
	}
	s.calls[call{policy, dir}] = append(s.calls[call{policy, dir}], inquiry{p, answer})
}

// Run makes the calls.
func (s *Survey) Run(ctx context.Context, now int64, dirs []storage.Dir) {
	for _, c := range slices.SortedFunc(maps.Keys(s.calls), func(a, b call) int {
		return cmp.Or(cmp.Compare(a.policy.Name, b.policy.Name), cmp.Compare(a.dir, b.dir))
	}) {
		if i := slices.IndexFunc(dirs, func(d storage.Dir) bool { return d.Path == c.dir && d.Err == nil }); i >= 0 {
			s.ask(ctx, c, sdk.Disk{Now: now, TotalBytes: dirs[i].TotalBytes, FreeBytes: dirs[i].FreeBytes, LogBytes: s.LogBytes[c.dir]})
			continue
		}
		for _, q := range s.calls[c] {
			q.answer(sdk.Cut{Hold: true}, nil)
		}
	}
}

func (s *Survey) ask(ctx context.Context, c call, disk sdk.Disk) {
	inquiries, policy := s.calls[c], c.policy.Retention
	slices.SortFunc(inquiries, func(a, b inquiry) int {
		return cmp.Or(cmp.Compare(a.Topic.Name, b.Topic.Name), cmp.Compare(a.Index, b.Index))
	})
	for _, q := range inquiries {
		p := q.Partition
		p.Segments = slices.Clone(p.Segments) // The kernel acts on its own copy.
		p.Commits = s.commits(ctx, p.Topic.Settings.List(policy.GroupsSetting), p)
		disk.Partitions = append(disk.Partitions, p)
	}
	cuts := make([]sdk.Cut, len(inquiries))
	err := s.Calls.Call(ctx, c, func(ctx context.Context) error { return policy.Decide(ctx, disk, cuts) })
	for i, q := range inquiries {
		if err != nil {
			q.answer(sdk.Cut{}, &PolicyError{c.policy.Name, err})
		} else if cut := cuts[i]; min(cut.DeleteBefore, cut.HoldFrom) < 0 || max(cut.DeleteBefore, cut.HoldFrom) > q.End {
			q.answer(sdk.Cut{}, &PolicyError{c.policy.Name, fmt.Errorf("it named the offsets %d and %d of partition %d, which ends at %d",
				cut.DeleteBefore, cut.HoldFrom, q.Index, q.End)})
		} else {
			q.answer(cut, nil)
		}
	}
}

func (s *Survey) commits(ctx context.Context, groups []string, p sdk.Partition) (commits []sdk.Commit) {
	for _, group := range groups {
		c, offsets := sdk.Commit{Group: group, Offset: p.Start}, s.offsets(ctx, group)
		if offset, ok := offsets[storage.TopicPartition{Topic: p.Topic.Name, Partition: p.Index}]; ok {
			c.State, c.Offset = sdk.Committed, min(max(int64(offset), p.Start), p.End)
		} else if offsets != nil {
			c.State = sdk.NotCommitted
		}
		commits = append(commits, c)
	}
	return commits
}

func (s *Survey) offsets(ctx context.Context, group string) GroupOffsets {
	if _, asked := s.groups[group]; !asked && s.Committed != nil {
		ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
		defer cancel()
		s.groups[group] = nil
		if offsets, err := s.Committed(ctx, group); err == nil {
			s.groups[group] = maps.Collect(maps.All(offsets))
		}
	}
	return s.groups[group]
}
