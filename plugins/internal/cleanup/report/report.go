// Package report has the JSON of the cleanup routes. Times are Unix milliseconds, and
// a range of offsets includes its first and not its last.
package report

import "github.com/klamm/klamm/internal/cleaning/facts"

// An Explanation says why a topic's data is still there.
type Explanation struct {
	Topic    string   `json:"topic"`
	Now      int64    `json:"now"`
	Policies []string `json:"policies"`
	// Bytes counts every replica that answered.
	Bytes int64 `json:"bytes"`
	// Summary has each reason once, the gravest first.
	Summary []Finding `json:"summary"`
	// Erasure is set while the topic lists keys to erase.
	Erasure    *Erasure    `json:"erasure,omitempty"`
	Partitions []Partition `json:"partitions"`
}

// A Finding is a reason with the partitions that have it. Its text is that of the replica named.
type Finding struct {
	Reason
	Partition  int32   `json:"partition"`
	Broker     int32   `json:"broker"`
	Partitions []int32 `json:"partitions"`
}

// A Partition lists its assigned replicas, the leader first.
type Partition struct {
	Index    int32     `json:"index"`
	Replicas []Replica `json:"replicas"`
}

// A Place names a replica.
type Place struct {
	Partition int32 `json:"partition"`
	Broker    int32 `json:"broker"`
	Leader    bool  `json:"leader"`
	InSync    bool  `json:"in_sync"`
}

// A Replica is one broker's copy of a partition. One that could not be asked has
// only its place and the reason [Unreachable].
type Replica struct {
	Place
	Start         int64 `json:"start"`
	LastStable    int64 `json:"last_stable"`
	HighWatermark int64 `json:"high_watermark"`
	End           int64 `json:"end"`
	Bytes         int64 `json:"bytes"`
	// DirtyRatio is set on a topic with a compaction policy.
	DirtyRatio *float64 `json:"dirty_ratio,omitempty"`

	Holds   []facts.Hold `json:"holds,omitempty"`
	Reasons []Reason     `json:"reasons"`
	// Next is what will go first, if that is known.
	Next    *Next           `json:"next,omitempty"`
	Running *facts.Progress `json:"running,omitempty"`
	// Passes are the latest since the broker started, newest first.
	Passes []facts.Pass `json:"passes,omitempty"`

	// Segments are listed if one partition was asked for, or the topic has few. Of a
	// long log they are the oldest and the newest, and SegmentCount is then larger.
	Segments     []Segment `json:"segments,omitempty"`
	SegmentCount int       `json:"segment_count"`
}

// A Reason is why data stays, as a code and as a sentence.
type Reason struct {
	Code Code   `json:"code"`
	Text string `json:"text"`
}

// A Code is a kind of reason.
type Code string

// The codes.
const (
	Unreachable     Code = "unreachable"
	PolicyDown      Code = "policy-down"
	Failed          Code = "failed"
	CleanerOff      Code = "cleaner-off"
	Damaged         Code = "damaged"
	FutureTimestamp Code = "future-timestamp"
	Held            Code = "held"
	OpenTransaction Code = "open-transaction"
	OutOfSync       Code = "out-of-sync"
	Unreplicated    Code = "unreplicated"
	Due             Code = "due" // The next pass takes it.
	CompactionLag   Code = "compaction-lag"
	DirtyRatio      Code = "dirty-ratio"
	Retained        Code = "retained"
	Compacted       Code = "compacted"
	Active          Code = "active"
	NoPolicy        Code = "no-policy"
	Empty           Code = "empty"
)

// Codes are in order of gravity.
var Codes = []Code{
	Unreachable, PolicyDown, Failed, CleanerOff, Damaged, FutureTimestamp, Held, OpenTransaction, OutOfSync, Unreplicated,
	Due, CompactionLag, DirtyRatio, Retained, Compacted, Active, NoPolicy, Empty,
}

// Next is a removal to come, if nothing more is written and no setting changes.
type Next struct {
	At   int64  `json:"at"`
	Text string `json:"text"`
}

// A Segment is one file of a log, with the chief reason why it is there.
type Segment struct {
	Base         int64 `json:"base"`
	End          int64 `json:"end"`
	Bytes        int64 `json:"bytes"`
	MaxTimestamp int64 `json:"max_timestamp"`
	Active       bool  `json:"active,omitempty"`
	Reason
	// Expires is when retention.ms lets go of it and of all before it, or 0.
	Expires int64 `json:"expires,omitempty"`
}

// An Erasure says how far the erase policy has come with a topic's keys.
type Erasure struct {
	// State is "pending" or "done", or "none" if no key is listed.
	State string `json:"state"`
	// Keys counts the keys to remove, and Redacted those whose values are replaced.
	Keys     int       `json:"keys"`
	Redacted int       `json:"redacted"`
	Replicas int       `json:"replicas"`
	Pending  []Waiting `json:"pending"`
}

// The states of an erasure.
const (
	ErasureNone    = "none"
	ErasurePending = "pending"
	ErasureDone    = "done"
)

// Waiting is a replica that may still hold a key.
type Waiting struct {
	Place
	Why string `json:"why"`
}

// An EraseRequest adds to a topic's keys to erase, by their SHA-256 in hex.
type EraseRequest struct {
	Hashes []string `json:"hashes"`
	// Redact, if set, replaces the keys' values, and their records stay.
	Redact *string `json:"redact,omitempty"`
}

// A JobRequest asks for a preview or a run. Only a preview takes Set and Delete.
type JobRequest struct {
	Set    map[string]string `json:"set,omitempty"`
	Delete []string          `json:"delete,omitempty"`
	// Roll closes the active segments first, so that compaction covers them.
	Roll bool `json:"roll,omitempty"`
}

// A Job is a preview or a run, on every replica of a topic.
type Job struct {
	ID      string `json:"id"`
	Topic   string `json:"topic"`
	Preview bool   `json:"preview"`
	Done    bool   `json:"done"`
	// Finished counts the replicas that are done, and Failed those among them with an error.
	Finished int `json:"finished"`
	Failed   int `json:"failed"`
	// Removed counts each partition once, by its first replica that has no error. DiskBytes counts all replicas.
	Removed   facts.Amount `json:"removed"`
	DiskBytes int64        `json:"disk_bytes"`
	// Warnings are the config handlers' about a previewed change. Only the first answer has them.
	Warnings []string `json:"warnings,omitempty"`
	Replicas []Result `json:"replicas"`
}

// A Result is one replica's part of a job.
type Result struct {
	Place
	Done    bool            `json:"done"`
	Error   string          `json:"error,omitempty"`
	Running *facts.Progress `json:"running,omitempty"`
	// BytesBefore is the size of the log when its turn came.
	BytesBefore int64 `json:"bytes_before"`
	// Passes has up to one of retention, and then up to one of compaction.
	Passes []facts.Pass `json:"passes,omitempty"`
}
