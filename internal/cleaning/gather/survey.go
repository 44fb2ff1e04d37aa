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

// A Survey puts questions to retention policies, in one call for each policy and disk, or two if a hold thwarts the first answer.
type Survey struct {
	Calls *plugincall.Caller
	// Committed is asked once about each group. If it is nil, all offsets are unknown.
	Committed func(ctx context.Context, group string) (GroupOffsets, error)
	// LogBytes is the size of all the logs in each folder.
	LogBytes map[string]int64

	calls  map[call][]*inquiry
	groups map[string]GroupOffsets // Nil is unknown.
	held   map[*storage.Log]int64  // The offset from which nothing can go.
}

type call struct {
	policy *sdk.Plugin
	dir    string
}

type inquiry struct {
	sdk.Partition
	log    *storage.Log
	answer func(sdk.Cut, error)

	cut sdk.Cut
	err error
}

// Add notes a question about the log that p describes. Run gives answer the policy's cut or a [PolicyError], or
// a hold on everything if the log's folder is offline. If frozen is set, the caller will delete nothing from the log.
func (s *Survey) Add(policy *sdk.Plugin, log *storage.Log, p sdk.Partition, frozen bool, answer func(sdk.Cut, error)) {
	if s.calls == nil {
		s.calls, s.groups, s.held = map[call][]*inquiry{}, map[string]GroupOffsets{}, map[*storage.Log]int64{}
	}
	c := call{policy, log.Dir()}
	s.calls[c] = append(s.calls[c], &inquiry{Partition: p, log: log, answer: answer})
	if o := log.Offsets(); frozen {
		s.hold(log, p.Start)
	} else if o.LastStable < o.HighWatermark {
		s.hold(log, int64(o.LastStable))
	}
}

func (s *Survey) hold(log *storage.Log, from int64) {
	if old, held := s.held[log]; !held || from < old {
		s.held[log] = from
	}
}

// Run makes the calls. LogBytes and dirs must be newer than the partitions: a deletion in between would
// otherwise show a full disk without the segments that filled it, and cost as many again.
func (s *Survey) Run(ctx context.Context, now int64, dirs []storage.Dir) {
	calls := slices.SortedFunc(maps.Keys(s.calls), func(a, b call) int {
		return cmp.Or(cmp.Compare(a.policy.Name, b.policy.Name), cmp.Compare(a.dir, b.dir))
	})
	disks := map[call]sdk.Disk{}
	for _, c := range calls {
		if i := slices.IndexFunc(dirs, func(d storage.Dir) bool { return d.Path == c.dir && d.Err == nil }); i >= 0 {
			disks[c] = sdk.Disk{Now: now, TotalBytes: dirs[i].TotalBytes, FreeBytes: dirs[i].FreeBytes, LogBytes: s.LogBytes[c.dir]}
			s.askFirst(ctx, c, disks[c])
			continue
		}
		for _, q := range s.calls[c] {
			q.cut.Hold = true
		}
	}
	for _, c := range calls {
		if slices.ContainsFunc(s.calls[c], s.thwarted) {
			s.askAgain(ctx, c, disks[c])
		}
		for _, q := range s.calls[c] {
			q.answer(q.cut, q.err)
		}
	}
}

func (s *Survey) askFirst(ctx context.Context, c call, disk sdk.Disk) {
	slices.SortFunc(s.calls[c], func(a, b *inquiry) int {
		return cmp.Or(cmp.Compare(a.Topic.Name, b.Topic.Name), cmp.Compare(a.Index, b.Index))
	})
	for _, q := range s.calls[c] {
		q.Commits = s.commits(ctx, q.Topic.Settings.List(c.policy.Retention.GroupsSetting), q.Partition)
	}
	s.ask(ctx, c, disk, func(q *inquiry, cut sdk.Cut) { q.cut = cut })
	for _, q := range s.calls[c] {
		if q.err != nil {
			s.hold(q.log, q.Start)
		} else if q.cut.Hold {
			s.hold(q.log, q.cut.HoldFrom)
		}
	}
}

// thwarted reports whether a policy counts on a deletion that won't happen.
func (s *Survey) thwarted(q *inquiry) bool {
	from, held := s.held[q.log]
	return held && q.cut.DeleteBefore > max(from, q.Start)
}

// askAgain lets a policy delete elsewhere. Its holds stand, or two policies could each leave theirs to the other.
func (s *Survey) askAgain(ctx context.Context, c call, disk sdk.Disk) {
	for _, q := range s.calls[c] {
		q.HeldFrom, q.Held = s.held[q.log]
	}
	s.ask(ctx, c, disk, func(q *inquiry, cut sdk.Cut) {
		if cut.DeleteBefore > q.cut.DeleteBefore {
			q.cut.DeleteBefore, q.cut.Reason = cut.DeleteBefore, cut.Reason
		}
	})
}

// ask makes one call, and hands take the cuts for the inquiries that have not failed.
func (s *Survey) ask(ctx context.Context, c call, disk sdk.Disk, take func(*inquiry, sdk.Cut)) {
	for _, q := range s.calls[c] {
		p := q.Partition
		p.Segments = slices.Clone(p.Segments) // The kernel acts on its own copy.
		disk.Partitions = append(disk.Partitions, p)
	}
	cuts := make([]sdk.Cut, len(disk.Partitions))
	err := s.Calls.Call(ctx, c, func(ctx context.Context) error { return c.policy.Retention.Decide(ctx, disk, cuts) })
	for i, q := range s.calls[c] {
		fault := err
		if fault == nil { // After a missed deadline, the policy may still be writing to cuts.
			fault = q.check(cuts[i])
		}
		if fault != nil {
			q.cut, q.err = sdk.Cut{}, &PolicyError{c.policy.Name, fault}
		} else if q.err == nil {
			take(q, cuts[i])
		}
	}
}

func (q *inquiry) check(cut sdk.Cut) error {
	if min(cut.DeleteBefore, cut.HoldFrom) < 0 || max(cut.DeleteBefore, cut.HoldFrom) > q.End {
		return fmt.Errorf("it named the offsets %d and %d of partition %d, which ends at %d", cut.DeleteBefore, cut.HoldFrom, q.Index, q.End)
	}
	return nil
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
