package storage

import (
	"cmp"
	"fmt"
	"path/filepath"
	"sort"
	"sync"
	"sync/atomic"
	"time"
)

// LogConfig says when a log starts a new segment, and how densely it indexes.
type LogConfig struct {
	SegmentBytes       int32         // 0 is 1 GiB.
	IndexBytes         int32         // Bounds each index of a segment; 0 is 10 MiB.
	IndexIntervalBytes int32         // 0 indexes every batch, as in Kafka.
	SegmentAge         time.Duration // Measured by the records' timestamps; 0 is no bound.
	SegmentJitter      time.Duration // Up to so much is taken off SegmentAge, differently for each segment.
}

func (c LogConfig) withDefaults() LogConfig {
	c.SegmentBytes, c.IndexBytes = cmp.Or(c.SegmentBytes, 1<<30), cmp.Or(c.IndexBytes, 10<<20)
	return c
}

// Log is one partition's records. An idle log has no goroutine, timer or buffer, and needs no open file.
type Log struct {
	store  *Store
	folder *folder
	id     TopicPartition
	path   string

	// The locks, in the order in which they are taken. Appends and reads take only mu, and reads do their I/O without it.
	upkeep  semaphore // For whoever removes or replaces segments, or writes files other than the active segment's.
	syncing semaphore // For whoever moves synced. Of two fsyncs at once, only one would learn of a failed write.
	mu      sync.Mutex

	closed       bool
	config       LogConfig
	topicID      TopicID
	segments     []*segment // Never empty. The last is the active one.
	recent       []landmark
	rolled       time.Time // When the active segment was made or loaded.
	epochs       epochs
	producers    producers
	start        Offset
	watermark    Offset
	synced       Offset
	cleanedBelow Offset

	newEntries     bool  // The log's folder has changed since it was synced.
	newTopicID     bool  // So has partition.metadata.
	unsettledBytes int64 // How much a recovery would have to read.

	// These say what is on disk, and belong to upkeep.
	snapshots   []Offset
	savedEpochs epochs // Nil if there is no such file.

	truncations  atomic.Uint64
	rewriting    atomic.Bool
	startPending atomic.Bool // The start has moved, but not yet on disk.

	publishedMu sync.Mutex // Taken last, and never held across I/O.
	published   published
}

// published is what can be learnt about a log without waiting for a write.
type published struct {
	Offsets
	firstBase, cleanedBelow Offset
}

// semaphore is a lock that may be held across an fsync. Unlike with a mutex, synctest knows that its waiters wait.
type semaphore chan struct{}

func (s semaphore) acquire() { s <- struct{}{} }
func (s semaphore) release() { <-s }

func (s *Store) newLog(f *folder, id TopicPartition, config LogConfig) *Log {
	return &Log{
		store: s, folder: f, id: id, path: filepath.Join(f.path, id.String()),
		upkeep: make(semaphore, 1), syncing: make(semaphore, 1),
		config: config.withDefaults(), rolled: s.now(), newEntries: true,
	}
}

// lock takes mu, unless the log is out of use.
func (l *Log) lock() error {
	l.mu.Lock()
	err := l.folder.err()
	if err == nil && l.closed {
		err = fmt.Errorf("%s: %w", l.id, ErrClosed)
	}
	if err != nil {
		l.mu.Unlock()
	}
	return err
}

// close takes the log out of use, once its upkeep is done. Regions stay readable.
func (l *Log) close() {
	l.upkeep.acquire()
	defer l.upkeep.release()
	l.syncing.acquire()
	defer l.syncing.release()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.closed = true
	for _, seg := range l.segments {
		seg.retire()
	}
}

func (l *Log) active() *segment { return l.segments[len(l.segments)-1] }

// holding returns the number of the segment that an offset falls into, or of the nearest.
func (l *Log) holding(offset Offset) int {
	return max(0, sort.Search(len(l.segments), func(i int) bool { return l.segments[i].base > offset })-1)
}

// publish makes the offsets known. The caller holds mu.
func (l *Log) publish() {
	lastStable := max(l.start, l.producers.lastStable(l.watermark))
	now := published{Offsets{l.start, lastStable, l.watermark, l.synced, l.active().end}, l.segments[0].base, l.cleanedBelow}
	l.publishedMu.Lock()
	l.published = now
	l.publishedMu.Unlock()
	if !l.folder.moved.Load() { // Most of the time the cache line stays shared.
		l.folder.moved.Store(true)
	}
}

func (l *Log) state() published {
	l.publishedMu.Lock()
	defer l.publishedMu.Unlock()
	return l.published
}

// Offsets returns the log's landmarks. It never waits for the disk.
func (l *Log) Offsets() Offsets { return l.state().Offsets }

// CleanedBelow returns how far Rewrite has come.
func (l *Log) CleanedBelow() Offset { return l.state().cleanedBelow }

// Truncations counts the times that records were removed from the log's end. While it stays the same, what was read
// from the log is still in it, but for cleanup.
func (l *Log) Truncations() uint64 { return l.truncations.Load() }

// ID returns the log's name.
func (l *Log) ID() TopicPartition { return l.id }

// Dir returns the path of the log folder that holds the log, as in [Dir].
func (l *Log) Dir() string { return l.folder.path }

// Err returns an error that matches [ErrOffline] if the log's folder has failed, and otherwise nil.
func (l *Log) Err() error { return l.folder.err() }

// Configure takes effect with the next append.
func (l *Log) Configure(config LogConfig) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.config = config.withDefaults()
}

// SetHighWatermark moves the watermark to an offset, or as near to it as the log's start and end allow.
func (l *Log) SetHighWatermark(offset Offset) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if offset = max(l.start, min(offset, l.active().end)); offset != l.watermark {
		l.watermark = offset
		l.publish()
	}
}

// Size returns the bytes in the log's .log files.
func (l *Log) Size() (bytes int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments {
		bytes += seg.size
	}
	return bytes
}
