package storage

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/storage/internal/filepool"
	"github.com/klamm/klamm/storage/vfs"
)

// TruncateTo removes the batch that holds an offset and all behind it, durably, and cuts the epochs, the producers'
// state and the watermark to match. Damage that would be left at the end goes too. If nothing of the log would
// remain, it is a Reset.
func (l *Log) TruncateTo(offset Offset) error {
	if offset < 0 {
		return l.outOfRange(offset)
	}
	if err := l.lock(); err != nil {
		return err
	}
	start, end := l.start, l.active().end
	if offset >= end {
		l.epochs = l.epochs.below(end)
	}
	l.mu.Unlock()
	switch {
	case offset >= end:
		return nil
	case offset < start:
		return l.Reset(offset)
	}
	return l.walkLive(offset, endless, func(live, seg *segment) (done bool, err error) {
		position, end, err := seg.boundary(offset)
		if err != nil {
			return false, err
		}
		for _, damage := range slices.Backward(seg.damage) {
			if damage.Position+damage.Bytes == position {
				position, end = damage.Position, damage.From
			}
		}
		return true, l.exclusively(func() error { return l.cut(live, position, end) })
	})
}

// Reset removes all records, epochs and producers, durably, and lets the log start anew at an offset.
func (l *Log) Reset(start Offset) error {
	if start < 0 {
		return l.outOfRange(start)
	}
	return l.exclusively(func() error { return l.reset(start) })
}

// exclusively runs a change with all the log's locks held.
func (l *Log) exclusively(change func() error) error {
	l.upkeep.acquire()
	defer l.upkeep.release()
	l.syncing.acquire()
	defer l.syncing.release()
	if err := l.lock(); err != nil {
		return err
	}
	defer l.mu.Unlock()
	return change()
}

// disown makes the checkpoints stop vouching for anything from an offset on. Otherwise recovery would take the
// records that are cut for lost, and their successors for synced and replicated.
func (l *Log) disown(from Offset) error {
	l.synced, l.cleanedBelow = min(l.synced, from), min(l.cleanedBelow, from)
	l.watermark = max(l.start, min(l.watermark, from))
	l.publish()
	return l.folder.checkpointIfAbove(l.id, from, recoveryPoints, watermarks, cleanerOffsets)
}

func (l *Log) cut(seg *segment, position int64, end Offset) error {
	i := slices.Index(l.segments, seg)
	switch {
	case i < 0:
		return filepool.ErrGone
	case end < l.start:
		return l.reset(l.start)
	}
	if err := l.disown(end); err != nil {
		return err
	}
	// From here on, memory and disk agree only once all is done.
	l.truncations.Add(1)
	err := l.cutting(func() error { return l.cutFiles(i, position) })
	if err == nil {
		l.watermark = min(l.watermark, end)
		err = l.replay(recovery{point: end})
	}
	if err != nil {
		return l.folder.takeOffline(fmt.Errorf("truncate %s to offset %d: %w", l.id, end, err))
	}
	l.active().dirty = true
	l.publish()
	return nil
}

// cutting runs work that removes records and then syncs. If the process is killed in between, a file tells the next
// start to make up for the sync. Otherwise a later power loss could bring the records back among newer ones.
func (l *Log) cutting(work func() error) error {
	path := filepath.Join(l.path, cuttingFile)
	_ = vfs.WriteFile(l.store.fs, path, nil) // A disk that is too full for it needs the work all the more.
	if err := work(); err != nil {
		return err
	}
	return l.store.remove(path)
}

// cutFiles makes a position in a segment the log's end. The order leaves a prefix of the log after any crash, and
// the fsyncs keep old bytes from turning up among new ones.
func (l *Log) cutFiles(i int, position int64) error {
	if err := l.dropBehind(i); err != nil {
		return err
	}
	seg := l.segments[i]
	seg.file.Invalidate()
	seg.dropIndexes()
	seg = l.store.blank(seg)
	seg.file, seg.size = l.store.files.File(seg.stem+logSuffix), position
	l.segments[i], l.recent = seg, nil
	if err := seg.file.Resize(position); err != nil {
		return err
	}
	return l.folder.sync(seg.file.Sync)
}

// dropBehind durably removes the segments behind the ith.
func (l *Log) dropBehind(i int) error {
	if i+1 == len(l.segments) {
		return nil
	}
	if err := l.dropSegments(i + 1); err != nil {
		return err
	}
	l.segments = slices.Delete(l.segments, i+1, len(l.segments))
	return l.syncEntries()
}

// dropSegments removes the files of the segments from the ith on, newest first.
func (l *Log) dropSegments(i int) error {
	for _, seg := range slices.Backward(l.segments[i:]) {
		seg.retire()
		if err := l.store.removeFiles(seg, ""); err != nil {
			return err
		}
	}
	return nil
}

func (l *Log) reset(start Offset) error {
	if err := l.disown(0); err != nil {
		return err
	}
	l.truncations.Add(1)
	if err := l.cutting(func() error { return l.wipe(start) }); err != nil {
		return l.folder.takeOffline(fmt.Errorf("restart %s at offset %d: %w", l.id, start, err))
	}
	return l.folder.checkpointIfAbove(l.id, start, logStarts, watermarks)
}

// wipe replaces the log's files with an empty segment.
func (l *Log) wipe(start Offset) error {
	if err := l.dropSegments(0); err != nil {
		return err
	}
	if err := l.forget(); err != nil {
		return err
	}
	seg, err := l.createSegment(start)
	if err != nil {
		return err
	}
	l.segments, l.epochs, l.savedEpochs, l.producers = []*segment{seg}, nil, nil, producers{}
	if err := errors.Join(l.syncEntries(), l.folder.syncEntries()); err != nil {
		return err
	}
	l.start, l.watermark, l.synced, l.cleanedBelow, l.unsettledBytes = start, start, start, 0, 0
	l.publish()
	return nil
}

// forget removes the snapshots and the epochs of a log that has no segment left.
func (l *Log) forget() error {
	if err := l.removeSnapshots(func(Offset) bool { return true }); err != nil {
		return err
	}
	return l.store.remove(filepath.Join(l.path, epochsFile))
}
