package storage

import (
	"errors"
	"slices"
)

// AdvanceStart deletes the records below an offset, or below the watermark if that is lower. The segments that lie
// wholly below it are removed, and the new start is durable when it returns. On a full disk it removes the segments
// all the same, and fails with [ErrDiskFull] only if there is still no room to note a start inside a segment.
func (l *Log) AdvanceStart(offset Offset) error {
	if now := l.state(); min(offset, now.HighWatermark) <= now.Start && !l.startPending.Load() {
		return l.Err()
	}
	l.upkeep.acquire()
	defer l.upkeep.release()
	start, firstBase, err := l.prepareStart(offset)
	if err == nil {
		err = l.secure(start, firstBase)
	}
	if err != nil {
		return err
	}
	l.startPending.Store(true)
	if err := l.removeBelow(start); err != nil {
		return l.folder.failed(err)
	}
	if start > firstBase {
		err = l.folder.checkpoint(logStarts)
	}
	l.startPending.Store(err != nil)
	return err
}

// prepareStart rolls if the whole log is to go, and returns the new start and the base of the segment that holds it.
func (l *Log) prepareStart(offset Offset) (start, firstBase Offset, err error) {
	if err := l.lock(); err != nil {
		return 0, 0, err
	}
	defer l.mu.Unlock()
	start = max(l.start, min(offset, l.watermark))
	if active := l.active(); start == active.end && active.size > 0 {
		err = l.roll(start)
	}
	return start, l.segments[l.holding(start)].base, err
}

// secure puts on disk what must outlive the deleted records: the log's end, so that no offset is given out again,
// and if there is room the producers' state at the first segment that stays.
func (l *Log) secure(start, firstBase Offset) error {
	if firstBase > l.state().firstBase {
		if err := l.settle(false); errors.Is(err, ErrDiskFull) {
			l.store.chores.settle(l, 0) // It starts once the segments are gone.
		} else if err != nil {
			return err
		}
	}
	return l.syncBelow(start)
}

func (l *Log) removeBelow(start Offset) error {
	l.syncing.acquire()
	l.mu.Lock()
	first := l.holding(start)
	doomed := slices.Clone(l.segments[:first])
	var bytes int64
	for _, seg := range doomed {
		seg.retire()
		bytes += seg.size
	}
	l.folder.freeing.Add(bytes)
	defer l.folder.freeing.Add(-bytes)
	l.segments = slices.Delete(l.segments, 0, first)
	l.start, l.watermark, l.epochs = start, max(l.watermark, start), l.epochs.from(start)
	l.publish()
	l.mu.Unlock()
	l.syncing.release()

	if len(doomed) == 0 {
		return nil
	}
	return l.cutting(func() error {
		for _, seg := range doomed {
			if err := l.store.removeFiles(seg, ""); err != nil {
				return err
			}
		}
		return errors.Join(l.pruneSnapshots(), l.syncEntries())
	})
}
