package storage

import (
	"encoding/binary"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/internal/filepool"
	"github.com/klamm/klamm/storage/internal/index"
)

const (
	noTimestamp = -1
	endless     = Offset(math.MaxInt64)
)

// segment is a .log file with its indexes. It changes under the log's lock, and only grows: truncation, repair and
// compaction put a new segment in its place. So a copy made under the lock can be read without it.
type segment struct {
	base, end Offset // A sealed segment ends where the next begins.
	size      int64
	stem      string
	file      *filepool.File
	modified  time.Time

	// A sealed segment from an earlier run isn't read until it is needed. The next group is unknown until then.
	described              bool
	offsets, times, aborts index.Index
	indexedAt              int64     // The position of the batch that was indexed last.
	timed                  int64     // The last timestamp in the time index.
	newest                 timeEntry // The largest timestamp.
	firstTimestamp         int64     // The first batch's largest timestamp.
	damage                 []Damage
	trustedFrom            int64  // This process wrote or checked everything from this position on,
	verified               *spans // and these parts before it.

	hasAborts bool   // There is a .txnindex.
	marked    bool   // There is an .unsynced file.
	dirty     bool   // The indexes on disk aren't up to date and synced.
	snapshot  []byte // The producers' state at base, until it is on disk.
}

// newSegment returns a segment that knows of no batch. It doesn't touch the disk.
func (s *Store) newSegment(stem string, base Offset) *segment {
	seg := &segment{base: base, stem: stem, file: s.files.File(stem + logSuffix)}
	return s.blank(seg)
}

// blank returns a segment that is to learn the content of the same file afresh.
func (s *Store) blank(old *segment) *segment {
	return &segment{
		base: old.base, end: old.base, stem: old.stem, file: old.file, modified: old.modified,
		hasAborts: old.hasAborts, marked: old.marked,

		described: true,
		offsets:   index.New(s.files.File(old.stem+indexSuffix), s.pages, offsetEntryBytes),
		times:     index.New(s.files.File(old.stem+timeIndexSuffix), s.pages, timeEntryBytes),
		aborts:    index.New(s.files.File(old.stem+txnIndexSuffix), s.pages, abortEntryBytes),
		timed:     noTimestamp, newest: timeEntry{noTimestamp, old.base}, firstTimestamp: noTimestamp,
	}
}

// reach returns the first offset that the indexes can't express.
func (s *segment) reach() Offset { return s.base + min(math.MaxInt32+1, endless-s.base) }

// note accounts for a batch that lies at the segment's end.
func (s *segment) note(b batch.View, indexInterval int32) {
	last, timestamp := Offset(b.LastOffset()), b.MaxTimestamp()
	if s.size == 0 {
		s.firstTimestamp = timestamp
	}
	if timestamp > s.newest.timestamp {
		s.newest = timeEntry{timestamp, last}
	}
	if s.size-s.indexedAt > int64(indexInterval) {
		var entry [offsetEntryBytes]byte
		binary.BigEndian.PutUint32(entry[:], uint32(last-s.base))
		binary.BigEndian.PutUint32(entry[4:], uint32(s.size))
		s.offsets.Add(entry[:])
		s.indexedAt = s.size
		s.indexNewest()
	}
	s.size, s.end = s.size+int64(b.Size()), last+1
}

// indexNewest puts the largest timestamp into the time index, unless it is there.
func (s *segment) indexNewest() {
	if s.newest.timestamp > s.timed {
		var entry [timeEntryBytes]byte
		binary.BigEndian.PutUint64(entry[:], uint64(s.newest.timestamp))
		binary.BigEndian.PutUint32(entry[8:], uint32(s.newest.offset-s.base))
		s.times.Add(entry[:])
		s.timed = s.newest.timestamp
	}
}

// seal ends the segment where the next one begins.
func (s *segment) seal(end Offset) {
	s.indexNewest()
	s.end = end
}

// indexes returns those that have a file, or are to get one.
func (s *segment) indexes() []*index.Index {
	if s.hasAborts || s.aborts.Len() > 0 {
		return []*index.Index{&s.offsets, &s.times, &s.aborts}
	}
	return []*index.Index{&s.offsets, &s.times}
}

func (s *segment) flushIndexes() error {
	for _, x := range s.indexes() {
		if err := x.Flush(); err != nil {
			return err
		}
	}
	return nil
}

func (s *segment) indexesFlushed() bool {
	return !slices.ContainsFunc(s.indexes(), func(x *index.Index) bool { return !x.Flushed() })
}

// spillIndexes bounds the entries that wait in memory.
func (s *segment) spillIndexes() error {
	return errors.Join(s.offsets.Spill(), s.times.Spill(), s.aborts.Spill())
}

// dropIndexes stops all reading of the index files, so that a successor may overwrite them.
func (s *segment) dropIndexes() {
	s.offsets.File().Invalidate()
	s.times.File().Invalidate()
	s.aborts.File().Invalidate()
}

// retire comes before the files are renamed or removed. Regions stay readable.
func (s *segment) retire() {
	s.file.Retire()
	s.dropIndexes()
}

// removeFiles removes a retired segment. The .log goes first, since recovery clears away the rest.
func (s *Store) removeFiles(seg *segment, stage string) error {
	for _, suffix := range []string{logSuffix, indexSuffix, timeIndexSuffix, txnIndexSuffix, unsyncedSuffix} {
		if err := s.remove(seg.stem + suffix + stage); err != nil {
			return err
		}
	}
	return nil
}

// remove removes a file if it is there.
func (s *Store) remove(path string) error {
	if err := s.fs.Remove(path); !isMissing(err) {
		return err
	}
	return nil
}
