// Package partition is what a module may do with the replicas on its broker.
//
// Errors are reasons from package refusal, or errors of storage and storage/batch.
// Only the kernel implements [Set] and [Leader], and they may gain methods.
package partition

import (
	"context"
	"iter"

	"github.com/klamm/klamm/internal/sealed"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// Set is all the replicas on one broker. Its methods are safe for concurrent use.
type Set interface {
	sealed.Interface
	// Leader returns the partition if this broker leads it.
	// Unless epoch is storage.NoEpoch, it must be the current leader epoch.
	Leader(tp storage.TopicPartition, epoch storage.LeaderEpoch) (Leader, error)

	// WatchLeaders calls elected at the start of each leadership of one of the topic's partitions.
	// Call it while the module opens. elected must not block.
	WatchLeaders(topic string, elected func(Leader))

	// NewFetchSession starts reading. It is cheap enough to call for a single fetch.
	NewFetchSession(r Reader) FetchSession

	// Producers describes the producers that this broker's replica knows, whether it leads or follows.
	Producers(tp storage.TopicPartition) ([]storage.Producer, error)

	// Dirs describes the log folders.
	Dirs() []Dir
}

// Dir is a log folder and the logs in it.
type Dir struct {
	Path string
	// Err says why the folder is offline.
	Err                   error
	TotalBytes, FreeBytes int64
	// LogBytes is the size of each log.
	LogBytes map[storage.TopicPartition]int64
}

// A Leader is one unbroken leadership of one partition. Once that is over, its methods
// return refusal.NotLeader for good, also if the broker leads the partition again.
// Its methods are safe for concurrent use.
type Leader interface {
	sealed.Interface
	ID() storage.TopicPartition
	// Epoch is the current leader epoch, which may rise during a leadership.
	Epoch() storage.LeaderEpoch
	// Done is closed when the leadership is over.
	Done() <-chan struct{}
	Offsets() storage.Offsets
	// Producer returns what the log knows of a producer.
	Producer(id int64) storage.Producer

	// Append validates the write and puts it in the log. It waits neither for a sync nor for a follower.
	Append(w Write) (Receipt, error)
	// Await returns once the write may be acknowledged. After an error the write may or may not survive.
	Await(ctx context.Context, r Receipt) error

	// ListOffset looks up a time in milliseconds, or Latest, Earliest or MaxTimestamp, among the records that r may see.
	// With no match, offset, timestamp and epoch are all -1.
	ListOffset(r Reader, timestamp int64) (storage.Stamped, error)
	// EpochEnd returns the largest epoch up to the one given, and where it ends.
	EpochEnd(epoch storage.LeaderEpoch) (storage.EpochEnd, error)
	// Batches reads the log, above the watermark too. A view is valid until the next step.
	Batches(from, below storage.Offset) iter.Seq2[batch.View, error]

	// DeleteRecords moves the log start up to before (storage.NoOffset: the watermark), waits for
	// the live followers to do the same, and returns the lowest log start among them all.
	DeleteRecords(ctx context.Context, before storage.Offset) (storage.Offset, error)
}

// Timestamps with a meaning of their own in Leader.ListOffset.
const (
	Latest       int64 = -1
	Earliest     int64 = -2
	MaxTimestamp int64 = -3
)

// A Write is one batch for one partition.
type Write struct {
	// Batch is stamped in place. It is not kept, so the caller may reuse it once Append returns.
	Batch []byte
	// AcksAll asks for the promise: on every in-sync replica, and on disk if that is only this one.
	AcksAll bool
	// UseReserve lets the write into the space that is kept free on a full disk. It is for writes that make room.
	UseReserve bool
	// Principal is who writes.
	Principal string
	// Own says that the broker built the batch, which may then be a marker: see batch.AdmitOwn.
	Own bool
	// Guard, if set, may refuse the write by what the log knows of its producer. Nothing is appended between
	// the two. It runs under the partition's lock, so it must be quick and call nothing of the partition.
	Guard func(storage.Producer) error
}

// A Receipt says where a write went. For a repeated idempotent batch, that is where it went the first time.
type Receipt struct {
	First, Last storage.Offset
	LogStart    storage.Offset
	// LogAppendTime is the time that the broker stamped on the batch in milliseconds, or -1.
	LogAppendTime int64
	// AwaitsISR and AwaitsSync say what Leader.Await waits for.
	AwaitsISR, AwaitsSync bool
}

// Pending reports whether the write needs Leader.Await before it is acknowledged.
func (r Receipt) Pending() bool { return r.AwaitsISR || r.AwaitsSync }
