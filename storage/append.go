package storage

import (
	"errors"
	"fmt"
	"time"

	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/vfs"
)

// Appended says where a batch lies.
type Appended struct {
	First, Last  Offset
	MaxTimestamp int64
	Duplicate    bool // The producer had sent the batch before, and nothing was written now.
}

// Append adds a batch as the leader. It checks the producer's epoch and sequence, stamps the offset and the leader's
// epoch into b, and writes it. The batch must have been validated. Append doesn't keep b, and doesn't sync.
// After an error the log is as it was.
func (l *Log) Append(b batch.View, epoch LeaderEpoch) (Appended, error) {
	failed := Appended{First: NoOffset, Last: NoOffset, MaxTimestamp: noTimestamp}
	if len(b) < batch.HeaderSize || b.Size() != len(b) || b.LastOffset() < b.BaseOffset() {
		return failed, fmt.Errorf("append to %s: %w: the header doesn't describe these %d bytes", l.id, ErrBadBatch, len(b))
	}
	if err := l.lock(); err != nil {
		return failed, err
	}
	defer l.mu.Unlock()
	end := l.active().end
	if earlier, err := l.producers.check(b, end); err != nil {
		return failed, fmt.Errorf("append to %s: %w", l.id, err)
	} else if earlier.Duplicate {
		return earlier, nil
	}
	if len(b) > int(l.config.SegmentBytes) {
		return failed, fmt.Errorf("append to %s: %w: it has %d bytes, and segment.bytes is %d",
			l.id, ErrBatchOverSegment, len(b), l.config.SegmentBytes)
	}
	b.Stamp(int64(end), int32(epoch))
	if _, err := l.write(b); err != nil {
		return failed, err
	}
	return Appended{First: end, Last: Offset(b.LastOffset()), MaxTimestamp: b.MaxTimestamp()}, nil
}

// Replicate adds a leader's batches unchanged. They may leave gaps, and a last one that is cut short is ignored.
// If any is corrupt or out of order, none is added and the error matches [ErrBadBatch]. After another error, some
// may have been. An empty log restarts at the first batch if that begins below its end.
func (l *Log) Replicate(batches []byte) error {
	batches, err := wholeBatches(batches)
	if err != nil {
		return fmt.Errorf("replicate %s: %w: %w", l.id, ErrBadBatch, err)
	}
	if len(batches) == 0 {
		return nil
	}
	first := Offset(batch.View(batches).BaseOffset())
	if now := l.Offsets(); first < now.End && now.Start == now.End {
		if err := l.Reset(first); err != nil {
			return err
		}
	}
	if err := l.lock(); err != nil {
		return err
	}
	defer l.mu.Unlock()
	if end := l.active().end; first < end {
		return fmt.Errorf("replicate %s: %w: it begins at %d, but the log ends at %d", l.id, ErrBadBatch, first, end)
	}
	for len(batches) > 0 && err == nil {
		batches, err = l.write(batches)
	}
	return err
}

// wholeBatches checks a leader's batches, and returns them without a last one that is cut short.
func wholeBatches(batches []byte) ([]byte, error) {
	var next int64
	rest := batches
	for len(rest) > 0 {
		b, after, err := batch.Next(rest)
		if errors.Is(err, batch.ErrTruncated) {
			break
		}
		if err == nil {
			err = b.Verify()
		}
		if err != nil {
			return nil, err
		}
		if b.BaseOffset() < next || b.LastOffset() < b.BaseOffset() || Offset(b.LastOffset()) == endless {
			return nil, fmt.Errorf("offsets %d to %d where %d is next", b.BaseOffset(), b.LastOffset(), next)
		}
		rest, next = after, b.LastOffset()+1
	}
	return batches[:len(batches)-len(rest)], nil
}

// write adds, in one system call, as many of the batches as belong in one segment, and returns the others.
func (l *Log) write(batches []byte) (rest []byte, err error) {
	now := l.store.now()
	if err := l.makeRoom(batches, now); err != nil {
		return nil, err
	}
	active := l.active()
	size := batch.View(batches).Size()
	for size < len(batches) && l.fits(batches[size:], int64(size)) {
		size += batch.View(batches[size:]).Size()
	}
	if err := active.file.Write(batches[:size], active.size); err != nil {
		return nil, l.rollBack(err)
	}
	for written := batch.View(batches[:size]); len(written) > 0; written = written[written.Size():] {
		b := written[:written.Size()]
		l.remember(active)
		active.note(b, l.config.IndexIntervalBytes)
		l.learn(active, b, now.UnixMilli())
	}
	active.modified = now
	l.folder.room.allowance.Add(-int64(size))
	l.publish()
	if before := l.unsettledBytes; before < settleBytes && before+int64(size) >= settleBytes {
		l.store.chores.settle(l, settleDelay)
	}
	l.unsettledBytes += int64(size)
	if err := active.spillIndexes(); err != nil {
		_ = l.folder.failed(err) // The batches are written, and the entries wait in memory for another try.
	}
	return batches[size:], nil
}

// learn brings the epochs, the producers and the aborted transactions up to a batch in a segment.
func (l *Log) learn(seg *segment, b batch.View, nowMillis int64) {
	seg.dirty = true
	l.epochs = l.epochs.with(LeaderEpoch(b.LeaderEpoch()), Offset(b.BaseOffset()))
	if aborted, ok := l.producers.apply(b, nowMillis); ok {
		seg.noteAbort(aborted)
	}
	if forgotten := l.producers.thin(); forgotten > 0 {
		l.store.logger.Warn("a partition has too many producers, so it forgets the quietest, and would not recognize their retries: "+
			"reuse producers, or lower producer.id.expiration.ms", "partition", l.id, "forgotten", forgotten, "limit", maxIdleProducers)
	}
}

// rollBack removes what a failed write has left behind the last batch.
func (l *Log) rollBack(cause error) error {
	active := l.active()
	if !isOutOfDescriptors(cause) {
		if err := active.file.Resize(active.size); err != nil {
			return l.folder.takeOffline(errors.Join(cause, err))
		}
	}
	if isFull(cause) { // Or a power loss could mix those bytes with the next batch's.
		if err := l.folder.sync(active.file.Sync); err != nil {
			return err
		}
	}
	return l.folder.failed(cause)
}

// fits reports whether the active segment can take a batch behind so many other bytes.
func (l *Log) fits(b batch.View, behind int64) bool {
	active := l.active()
	return active.size+behind+int64(b.Size()) <= int64(l.config.SegmentBytes) && Offset(b.LastOffset()) < active.reach()
}

// makeRoom rolls if the active segment is too full or too old for a batch.
func (l *Log) makeRoom(b batch.View, now time.Time) error {
	active, maxIndex := l.active(), int64(l.config.IndexBytes)
	full := !l.fits(b, 0) || active.offsets.Bytes()+offsetEntryBytes > maxIndex ||
		active.times.Bytes()+2*timeEntryBytes > maxIndex // One more for the closing entry.
	if active.size > 0 && (full || l.isOld(b, now)) {
		if err := l.roll(active.end); err != nil {
			return err
		}
	}
	if Offset(b.LastOffset()) < l.active().reach() {
		return nil
	}
	// A follower is to leap a gap wider than an index can express. After a crash, recovery would take the gap for
	// lost records if the segment before it were marked as unsynced.
	if err := l.folder.sync(l.active().file.Sync); err != nil {
		return err
	}
	return l.startSegment(Offset(b.BaseOffset()))
}

func (l *Log) isOld(b batch.View, now time.Time) bool {
	if l.config.SegmentAge <= 0 {
		return false
	}
	active := l.active()
	age := now.Sub(l.rolled).Milliseconds()
	if active.firstTimestamp >= 0 {
		age = b.MaxTimestamp() - active.firstTimestamp
	}
	maxAge := l.config.SegmentAge.Milliseconds()
	if jitter := min(l.config.SegmentJitter, l.config.SegmentAge).Milliseconds(); jitter > 0 {
		maxAge -= int64(l.store.scatter(l.id, active.base) % uint64(jitter))
	}
	return age > maxAge
}

// Roll seals the active segment and starts a new one, unless it is empty.
func (l *Log) Roll() error {
	if err := l.lock(); err != nil {
		return err
	}
	defer l.mu.Unlock()
	if active := l.active(); active.size > 0 {
		return l.roll(active.end)
	}
	return nil
}

// roll doesn't wait for the sealed segment to be synced. So a power loss may take that segment's end and spare the
// next segment, and the mark is what tells such a gap from one that compaction made.
func (l *Log) roll(base Offset) error {
	if active := l.active(); (l.synced < active.end || active.dirty) && !active.marked {
		if err := vfs.WriteFile(l.store.fs, active.stem+unsyncedSuffix, nil); err != nil {
			return l.folder.failed(err)
		}
		active.marked = true
	}
	return l.startSegment(base)
}

func (l *Log) startSegment(base Offset) error {
	next, err := l.createSegment(base)
	if err != nil {
		return err
	}
	sealed := l.active()
	sealed.seal(base)
	sealed.dirty, next.snapshot = true, l.producers.encode()
	l.segments, l.unsettledBytes = append(l.segments, next), 0
	l.store.chores.settle(l, 0)
	return nil
}

// createSegment makes the file of the next active segment.
func (l *Log) createSegment(base Offset) (*segment, error) {
	seg := l.store.newSegment(stem(l.path, base), base)
	if err := seg.file.Create(); err != nil {
		return nil, l.folder.failed(err)
	}
	seg.modified = l.store.now()
	l.recent, l.rolled, l.newEntries = l.recent[:0], seg.modified, true
	return seg, nil
}
