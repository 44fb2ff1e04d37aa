// Package facts is what the cleanup engine and the modules tell each other. They meet
// through kernel.Provide and kernel.Lookup. Times are Unix milliseconds.
package facts

import (
	"context"
	"math"

	"github.com/klamm/klamm/kernel/config"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

// Never is the time of what is not going to happen.
const Never = math.MaxInt64

// An Engine is provided by the kernel, once all modules have opened.
type Engine interface {
	// Inspect describes this broker's replicas of a topic, and changes nothing.
	Inspect(ctx context.Context, topic string) []Replica
	// Clean runs retention and then compaction on each of this broker's replicas of a
	// topic, whether or not they are due, and returns when it has reported on them all.
	Clean(ctx context.Context, o Order, report func(Outcome))
	// Progress returns that of each compaction pass that is running on a topic, by partition.
	Progress(topic string) map[int32]Progress
	// Totals sums up the real passes since the broker started.
	Totals() Totals
}

// Totals are a broker's.
type Totals struct {
	// ByKind has an entry for each of [Retention] and [Compaction].
	ByKind map[string]Total
	// UnhealthyTopics counts those that nothing is removed from, since a policy is failing.
	UnhealthyTopics int
	CleanerOn       bool
}

// A Total sums up the passes of one kind. Passes counts the Failed too.
type Total struct {
	Passes, Failed int64
	Amount
}

// Committed returns a group's offsets, or an error if they are unknown. A module may provide one.
type Committed func(ctx context.Context, group string) (map[storage.TopicPartition]storage.Offset, error)

// Manual is provided by a module to keep the engine from cleaning of its own accord.
type Manual struct{}

// An Order asks for a pass.
type Order struct {
	Topic string
	// Pretend, if not nil, stands in for the topic's config, and nothing is changed.
	Pretend *config.Values
	// Roll closes the active segments first.
	Roll bool
}

// An Outcome is what an order did to one replica.
type Outcome struct {
	Partition   int32
	BytesBefore int64
	Passes      []Pass
	Err         error
}

// A Replica is what the engine knows of one log.
type Replica struct {
	Log *storage.Log
	Now int64
	// Config is the topic's, as policies see it.
	Config sdk.Values
	// Err is why nothing is removed from the topic.
	Err error

	// Retains is set on a topic with a retention policy.
	Retains bool
	// Proposed is the furthest that a policy would delete, for the reason Why, and Deletable how much of that may go.
	Proposed, Deletable storage.Offset
	Why                 string
	Holds               []Hold
	// NextCheck is when retention runs next, at the latest, and CheckInterval the time from one check to the next.
	NextCheck, CheckInterval int64

	// Compacts is set on a topic with a compaction policy.
	Compacts, CleanerOn bool
	// A pass would cover the log below Cleanable. Wanted is set if one is called for now.
	Cleanable  storage.Offset
	DirtyRatio float64
	Wanted     bool
	// MaxLag is how long a record waits for its first pass at most.
	MaxLag int64
	// Due is when a tombstone's time is up or a policy wants to look again, or Never.
	Due int64
	// Outstanding is set until the policies that override holds have nothing left to change in the log.
	Outstanding bool

	// Passes are newest first.
	Passes []Pass
}

// A Hold is a retention policy's claim on the records from an offset on.
type Hold struct {
	Policy string `json:"policy"`
	From   int64  `json:"from"`
	Reason string `json:"reason,omitempty"`
}

// An Amount is what a pass takes out of a log.
type Amount struct {
	// Records leaves out transaction markers.
	Records int64 `json:"records"`
	// Bytes is how much smaller the .log files get. Longer values can make it negative.
	Bytes int64 `json:"bytes"`
	// Changed counts the records that stay with another value, or as tombstones.
	Changed int64 `json:"changed,omitempty"`
}

// Add adds other to a.
func (a *Amount) Add(other Amount) {
	a.Records, a.Bytes, a.Changed = a.Records+other.Records, a.Bytes+other.Bytes, a.Changed+other.Changed
}

// The kinds of pass.
const (
	Retention  = "retention"
	Compaction = "compaction"
)

// A Pass is one deletion or compaction, of the offsets in [From, Below).
type Pass struct {
	Kind  string `json:"kind"`
	At    int64  `json:"at"`
	From  int64  `json:"from"`
	Below int64  `json:"below"`
	Amount
	// Uncounted is set if Records is only the number of offsets. Scheduled retention does not read what it deletes.
	Uncounted bool `json:"uncounted,omitempty"`
	// Reason is the retention policy's.
	Reason string `json:"reason,omitempty"`
	// More is set if the pass leaves work for another, which is due at once.
	More  bool   `json:"more,omitempty"`
	Error string `json:"error,omitempty"`
}

// Progress is how far a compaction pass has come. It reads the log two or more times, and then rewrites it.
type Progress struct {
	Since int64 `json:"since"`
	// Bytes is the size of what the pass covers, and Worked how much it has read and written.
	Bytes  int64 `json:"bytes"`
	Worked int64 `json:"worked"`
}
