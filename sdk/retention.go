package sdk

import "context"

// Retention is the contract of a policy that deletes the oldest part of a log,
// or holds it back from other policies.
type Retention struct {
	// Decide is called for each disk at every retention check. It fills in cuts[i]
	// for disk.Partitions[i]; they start as zero, which deletes and holds nothing.
	//
	// After an error, a panic or the context's deadline, no policy removes anything
	// from the topics in the call until a later call succeeds.
	Decide func(ctx context.Context, disk Disk, cuts []Cut) error

	// GroupsSetting names one of the plugin's [List] settings. The offsets of the
	// consumer groups that it lists are looked up for [Partition.Commits].
	GroupsSetting string
}

// A Disk is one of the broker's log folders, with the partitions in it whose
// topics have the policy.
type Disk struct {
	Now int64 `json:"now"`
	// TotalBytes and FreeBytes are the file system's, so they count what other
	// topics and programs use. Both are -1 if it won't tell.
	TotalBytes int64 `json:"total_bytes"`
	FreeBytes  int64 `json:"free_bytes"`
	// LogBytes is the size of all the logs in the folder, whether or not their topics have the policy.
	LogBytes   int64       `json:"log_bytes"`
	Partitions []Partition `json:"partitions"`
}

// A Partition is this broker's replica of a partition.
type Partition struct {
	Topic Topic `json:"topic"`
	Index int32 `json:"index"`
	// The log has the offsets from Start up to, but not including, End. Those below
	// HighWatermark are replicated.
	Start         int64 `json:"start"`
	HighWatermark int64 `json:"high_watermark"`
	End           int64 `json:"end"`
	// Segments are oldest first. The last is being written, and may be empty.
	Segments []Segment `json:"segments"`
	// Commits has an entry for each group of [Retention.GroupsSetting], in order.
	Commits []Commit `json:"commits,omitempty"`
	// Held is for a policy that weighs partitions against each other. If the kernel can't delete all that a
	// policy proposes, for a hold, an open transaction or a failing policy, it asks once more, with Held set
	// wherever nothing from HeldFrom on can go. That answer can only move [Cut.DeleteBefore] further.
	Held     bool  `json:"held,omitempty"`
	HeldFrom int64 `json:"held_from,omitempty"`
}

// Bytes returns the size of all the segments.
func (p Partition) Bytes() (total int64) {
	for _, s := range p.Segments {
		total += s.Bytes
	}
	return total
}

// A Segment is one file of a log, with offsets from Base up to, but not including, End.
type Segment struct {
	Base  int64 `json:"base"`
	End   int64 `json:"end"`
	Bytes int64 `json:"bytes"`
	// MaxTimestamp is the largest of the records' timestamps, which producers
	// choose. If none has one, it is when the file was last written.
	MaxTimestamp int64 `json:"max_timestamp"`
}

// A Commit is how far a consumer group has read in a partition.
type Commit struct {
	Group string      `json:"group"`
	State CommitState `json:"state"`
	// Offset is the first that the group has yet to read, within the log's Start and
	// End. Unless State is [Committed] it is Start, so holding from it is always safe.
	Offset int64 `json:"offset"`
}

// A CommitState tells a group that has no offset from one that could not be asked.
type CommitState int8

// The states of a commit.
const (
	CommitUnknown CommitState = iota // The group's coordinator did not answer.
	NotCommitted                     // The group has no offset for the partition.
	Committed
)

// A Cut is a retention policy's answer for one partition. An offset below 0 or
// above the partition's End is wrong, and counts as a failure on that topic.
type Cut struct {
	// DeleteBefore proposes to delete the segments that lie wholly below it. The
	// kernel takes the largest proposal of the topic's policies, and stops short of
	// every hold, the high watermark and any open transaction.
	DeleteBefore int64 `json:"delete_before,omitempty"`
	// Hold keeps the records at HoldFrom and above from deletion and compaction by
	// every policy that does not override holds.
	Hold     bool  `json:"hold,omitempty"`
	HoldFrom int64 `json:"hold_from,omitempty"`
	// Reason tells the operator why, in a few words.
	Reason string `json:"reason,omitempty"`
}
