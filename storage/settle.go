package storage

import (
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/klamm/klamm/storage/vfs"
)

// A log is settled up to an offset once recovery can start there: its batches, indexes and epochs are on disk so far,
// and only then a snapshot of its producers is. A segment is settled when it is sealed, and the active one when it has
// had settleBytes of new batches for settleDelay, by which time the operating system has written most of them anyway.
const (
	settleBytes = 4 << 20
	settleDelay = 30 * time.Second
)

// settlement is the work of settling one log, in steps between which files must be synced.
// Whoever takes the steps holds the log's upkeep.
type settlement struct {
	log       *Log
	below     Offset
	segments  []*segment // Whose indexes were written.
	epochs    epochs     // Nil if the file is up to date.
	snapshots map[Offset][]byte
	unsynced  []string // The files that the last step wrote.
}

// settle settles the sealed segments, or the whole log. The caller holds upkeep.
func (l *Log) settle(whole bool) error {
	s, err := l.beginSettlement(whole)
	if s == nil {
		return err
	}
	for _, step := range []func() error{s.syncLog, s.syncFiles, s.writeSnapshots, s.syncFiles, l.syncEntries, s.finish} {
		if err := step(); err != nil {
			s.abandon()
			return l.folder.failed(err)
		}
	}
	return nil
}

// beginSettlement writes the indexes and the epochs. It returns nil if there is nothing to settle.
func (l *Log) beginSettlement(whole bool) (*settlement, error) {
	if err := l.lock(); err != nil {
		return nil, err
	}
	s, err := l.planSettlement(whole)
	l.mu.Unlock()
	if s != nil && s.epochs != nil && err == nil {
		err = s.write(filepath.Join(l.path, epochsFile+tempStage), s.epochs.encode())
	}
	if err != nil {
		s.abandon()
		return nil, l.folder.failed(err)
	}
	return s, nil
}

func (l *Log) planSettlement(whole bool) (*settlement, error) {
	active := l.active()
	s := &settlement{log: l, below: active.base, snapshots: map[Offset][]byte{}}
	needed := false
	for _, seg := range l.segments {
		if seg.snapshot != nil {
			s.snapshots[seg.base] = seg.snapshot
		}
		if seg.dirty && (whole || seg != active) {
			if err := seg.flushIndexes(); err != nil {
				return s, err
			}
			for _, x := range seg.indexes() {
				s.unsynced = append(s.unsynced, x.File().Path())
			}
			seg.dirty, s.segments = false, append(s.segments, seg)
		}
		needed = needed || seg.marked && seg != active
	}
	if whole {
		s.below, l.unsettledBytes = active.end, 0
		if active.size > 0 && !slices.Contains(l.snapshots, active.end) {
			s.snapshots[active.end] = l.producers.encode()
		}
	}
	if !needed && len(s.segments) == 0 && len(s.snapshots) == 0 && l.synced >= s.below {
		return nil, nil
	}
	if written := l.epochs.below(active.end); l.savedEpochs == nil || !slices.Equal(written, l.savedEpochs) {
		s.epochs = append(epochs{}, written...)
	}
	return s, nil
}

func (s *settlement) write(path string, data []byte) error {
	s.unsynced = append(s.unsynced, path)
	return vfs.WriteFile(s.log.store.fs, path, data)
}

func (s *settlement) syncLog() error { return s.log.syncBelow(s.below) }

func (s *settlement) syncFiles() error {
	for ; len(s.unsynced) > 0; s.unsynced = s.unsynced[1:] {
		if err := s.log.syncFile(s.unsynced[0]); err != nil {
			return err
		}
	}
	return nil
}

// writeSnapshots needs no temporary file, since recovery passes over a snapshot whose CRC is wrong.
func (s *settlement) writeSnapshots() error {
	l := s.log
	if s.epochs != nil {
		path := filepath.Join(l.path, epochsFile)
		if err := l.store.fs.Rename(path+tempStage, path); err != nil {
			return err
		}
		l.savedEpochs = s.epochs
	}
	for _, offset := range slices.Sorted(maps.Keys(s.snapshots)) {
		if i, there := slices.BinarySearch(l.snapshots, offset); !there {
			path := stem(l.path, offset) + snapshotSuffix
			if err := s.write(path, s.snapshots[offset]); err != nil {
				_ = l.store.remove(path) // Recovery does without a part of a snapshot.
				return err
			}
			l.snapshots = slices.Insert(l.snapshots, i, offset)
		}
	}
	return nil
}

// finish removes what the new files have made needless.
func (s *settlement) finish() error {
	l := s.log
	var marks []string
	l.mu.Lock()
	for _, seg := range l.segments {
		if s.snapshots[seg.base] != nil {
			seg.snapshot = nil
		}
		if seg.marked && seg != l.active() && seg.end <= s.below {
			seg.marked, marks = false, append(marks, seg.stem+unsyncedSuffix)
		}
	}
	l.mu.Unlock()
	for _, path := range marks {
		if err := l.store.remove(path); err != nil {
			return err
		}
	}
	return l.pruneSnapshots()
}

// abandon leaves the work to a later settlement.
func (s *settlement) abandon() {
	s.log.mu.Lock()
	defer s.log.mu.Unlock()
	for _, seg := range s.segments {
		seg.dirty = true
	}
}

// pruneSnapshots keeps those at the segments' bases, for truncation, and the newest two: recovery uses the older
// until a checkpoint vouches for the newer. The caller holds upkeep.
func (l *Log) pruneSnapshots() error {
	bases := l.bases(func(*segment) bool { return true })
	newest := l.snapshots[max(0, len(l.snapshots)-2):]
	return l.removeSnapshots(func(offset Offset) bool {
		_, isBase := slices.BinarySearch(bases, offset)
		return offset < bases[0] || !isBase && offset < newest[0]
	})
}

func (l *Log) removeSnapshots(doomed func(Offset) bool) error {
	kept := make([]Offset, 0, len(l.snapshots))
	for i, offset := range l.snapshots {
		if !doomed(offset) {
			kept = append(kept, offset)
		} else if err := l.store.remove(stem(l.path, offset) + snapshotSuffix); err != nil {
			l.snapshots = append(kept, l.snapshots[i:]...)
			return err
		}
	}
	l.snapshots = kept
	return nil
}
