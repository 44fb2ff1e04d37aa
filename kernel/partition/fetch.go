package partition

import (
	"context"
	"time"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

// Isolation says how far into a log a reader sees.
type Isolation int8

// The levels of isolation.
const (
	ReadUncommitted Isolation = iota // up to the high watermark
	ReadCommitted                    // up to the last stable offset
	Follower                         // up to the log end; the positions of a follower move the watermark
)

// A Reader is who reads. The zero value is a plain consumer.
type Reader struct {
	Isolation Isolation
	// Replica and BrokerEpoch identify a Follower. The epoch is -1 if it is unknown.
	Replica     metadata.BrokerID
	BrokerEpoch metadata.BrokerEpoch
}

// A Position is where a reader stands in one partition.
type Position struct {
	ID storage.TopicPartition
	// TopicID is checked against the log's, unless it is zero.
	TopicID  storage.TopicID
	Offset   storage.Offset
	MaxBytes int
	// LeaderEpoch is the one that the reader believes current, and LastFetchedEpoch that of
	// the record before Offset. Either is left unchecked if it is storage.NoEpoch.
	LeaderEpoch, LastFetchedEpoch storage.LeaderEpoch
	// LogStart is a follower's own log start.
	LogStart storage.Offset
}

// Limits bound one fetch. Only its first batch may exceed MaxBytes or a position's MaxBytes.
type Limits struct {
	MinBytes, MaxBytes int
	MaxWait            time.Duration
}

// Fetched is the news of one partition. With an error, the offsets are storage.NoOffset.
type Fetched struct {
	ID                                  storage.TopicPartition
	Err                                 error
	LogStart, LastStable, HighWatermark storage.Offset
	// Records may end in a partial batch. The caller must release them.
	Records storage.Region
	// Aborted is filled for ReadCommitted alone.
	Aborted []storage.AbortedTxn
	// Diverging, if set, says that the reader's log differs from the leader's after this point.
	Diverging *storage.EpochEnd
}

// A FetchSession reads a set of partitions over and over. A fetch costs in proportion to the partitions
// that have news, not to those in the session. Use it from one goroutine at a time.
type FetchSession interface {
	// Want adds a partition, or moves the position in it. Fetching never moves a position.
	Want(p Position)
	// Forget takes a partition out.
	Forget(tp storage.TopicPartition)
	// Fetch waits for l.MinBytes, an error in a partition, or l.MaxWait. It returns the partitions that are
	// new to the session or have records, an error, or offsets that it hasn't yet told. Those of a first fetch
	// come in the order wanted; later, partitions take turns. The slice is valid until the next Fetch.
	Fetch(ctx context.Context, l Limits) ([]Fetched, error)
	// Close must be called, or the partitions keep the session alive.
	Close()
}
