package storage

import (
	"errors"
	"path/filepath"
	"slices"

	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/vfs"
)

// recovery says what is known about a log's files.
type recovery struct {
	point    Offset // Everything below it was synced, and snapshots up to it are good.
	starting bool   // The files are from an earlier run, so whatever lies beyond point may be torn.
	clean    bool   // That run was shut down cleanly.
}

// load opens a log that an earlier run has left, with what the folder's checkpoints say about it.
func (l *Log) load(noted [checkpointKinds]Offset, clean bool) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.list(); err != nil {
		return err
	}
	if len(l.segments) == 0 {
		if err := l.forget(); err != nil {
			return err
		}
		seg, err := l.createSegment(noted[logStarts])
		if err != nil {
			return err
		}
		l.segments = append(l.segments, seg)
	}
	l.start = max(l.segments[0].base, noted[logStarts])
	l.synced = max(l.segments[0].base, noted[recoveryPoints])
	l.watermark = max(l.start, noted[watermarks])
	if !clean || l.synced == 0 { // A clean stop doesn't sync a log that was never written.
		l.newTopicID = !l.topicID.IsZero()
	}
	if err := l.replay(recovery{point: l.synced, starting: true, clean: clean}); err != nil {
		return err
	}
	end := l.active().end
	if end < l.start { // Kafka notes a start without syncing the records below it.
		return l.wipe(l.start)
	}
	l.watermark, l.cleanedBelow = min(l.watermark, end), min(noted[cleanerOffsets], end)
	l.publish()
	return nil
}

// replay restores the producers and the epochs from the newest good snapshot, and reads the batches behind it,
// rebuilding their indexes. The segments' sizes must be those of their files.
func (l *Log) replay(r recovery) error {
	from, err := l.restore(r.point)
	if err != nil {
		return err
	}
	l.unsettledBytes = 0
	first := l.holding(from)
	if first > 0 && l.segments[first].base == from && l.segments[first-1].marked {
		first-- // The snapshot may be older than the roll, and the indexes may still speak of truncated batches.
	}
	for i := first; i < len(l.segments); i++ {
		if err := l.replaySegment(i, from, r); err != nil {
			return err
		}
	}
	l.epochs = l.epochs.from(l.start)
	if r.starting {
		if err := l.closeDamagedEnd(r); err != nil {
			return err
		}
	}
	if slices.ContainsFunc(l.segments[:len(l.segments)-1], func(seg *segment) bool { return seg.dirty || seg.marked }) {
		l.store.chores.settle(l, 0)
	}
	if l.unsettledBytes >= settleBytes {
		l.store.chores.settle(l, settleDelay)
	}
	return nil
}

// restore returns the offset up to which the producers and the epochs are known without reading the log.
func (l *Log) restore(point Offset) (from Offset, err error) {
	first := l.segments[0].base
	if err := l.readEpochs(); err != nil {
		return 0, err
	}
	if l.savedEpochs == nil {
		point = first
	}
	from, l.producers = first, producers{}
	good := NoOffset
	for _, offset := range slices.Backward(l.snapshots) {
		if offset < first || offset > max(point, first) {
			continue
		}
		path := stem(l.path, offset) + snapshotSuffix
		data, err := vfs.ReadFile(l.store.fs, path)
		if err != nil && !isMissing(err) {
			return 0, err
		}
		if l.producers, err = decodeSnapshot(data); err == nil {
			from, good = offset, offset
			break
		}
		l.store.logger.Warn("a producer snapshot is unreadable and is rebuilt", "file", path, "error", err)
	}
	l.epochs = slices.Clone(l.savedEpochs.below(from))

	// A later recovery point must not come to vouch for the snapshots that were passed over.
	count := len(l.snapshots)
	if err := l.removeSnapshots(func(offset Offset) bool { return offset > good }); err != nil {
		return 0, err
	}
	if len(l.snapshots) < count {
		err = l.syncEntries()
	}
	return from, err
}

func (l *Log) readEpochs() error {
	l.savedEpochs = nil
	path := filepath.Join(l.path, epochsFile)
	data, err := vfs.ReadFile(l.store.fs, path)
	if isMissing(err) {
		return nil
	} else if err != nil {
		return err
	}
	if saved, err := decodeEpochs(data); err == nil {
		l.savedEpochs = saved
	} else if len(data) > 0 { // Kafka leaves the file empty until the first epoch.
		l.store.logger.Warn("a log's leader epochs are unreadable and are rebuilt", "file", path, "error", err)
	}
	return nil
}

// replaySegment replaces the ith segment with one that has learnt its file, and cuts the log if that is torn.
func (l *Log) replaySegment(i int, from Offset, r recovery) error {
	old, isLast := l.segments[i], i == len(l.segments)-1
	old.dropIndexes()
	seg, err := l.reopen(old, from, r)
	if err != nil {
		return err
	}
	l.segments[i] = seg
	if seg.base > from {
		seg.snapshot, l.unsettledBytes = l.producers.encode(), 0
	}
	read := reading{
		size: old.size, limit: old.end, indexInterval: l.config.IndexIntervalBytes,
		mayTear: r.starting && (isLast || old.marked), tornFrom: r.point, mayHaveHoles: !l.folder.sameBoot,
		visit: func(b batch.View) {
			if Offset(b.LastOffset()) >= from {
				l.learn(seg, b, 0)
				l.unsettledBytes += int64(len(b))
			}
		},
	}
	if isLast {
		read.limit, read.fence = endless, r.point
	}
	if err := seg.absorb(read); err != nil {
		return err
	}
	seg.dirty = seg.dirty || seg.size > 0 && !seg.indexesFlushed()
	l.producers.lastStable(l.watermark) // It forgets the transactions that are long over.

	switch lostEnd := !isLast && read.mayTear && r.point <= seg.end && seg.end < old.end; {
	case seg.size < old.size || lostEnd:
		err = l.cutting(func() error { return l.cutTorn(i, old.size) })
	case !isLast:
		seg.seal(old.end)
		seg.dirty = true
	}
	for _, damage := range seg.damage {
		if damage.Position+damage.Bytes < seg.size || seg != l.active() { // closeDamagedEnd reports the last.
			l.report(damage)
		}
	}
	if spillErr := seg.spillIndexes(); !isFull(spillErr) {
		err = errors.Join(err, spillErr)
	}
	return err
}

// reopen returns a segment that knows what old's index files say about the batches below an offset.
func (l *Log) reopen(old *segment, from Offset, r recovery) (*segment, error) {
	seg := l.store.blank(old)
	if from <= old.base {
		return seg, nil
	}
	trusted := from
	if r.clean && from == r.point {
		trusted = endless
	}
	err := l.store.resume(seg, old.size, trusted)
	if isSuspect(err) || err == nil && seg.end > from {
		l.store.logger.Warn("rebuilding the indexes of a segment", "file", seg.file.Path())
		seg.dropIndexes()
		seg, err = l.store.blank(old), nil
	}
	if err != nil {
		return nil, err
	}
	if err := l.store.adoptAborts(seg); err != nil && !isMissing(err) { // Its entries may all have been in memory.
		return nil, err
	}
	previous := seg.base - 1
	err = seg.aborts.KeepWhile(func(raw []byte) bool {
		entry, valid := decodeAbort(raw)
		valid, previous = valid && previous < entry.LastOffset, entry.LastOffset
		return (valid || trusted == endless) && entry.LastOffset < trusted
	})
	return seg, err
}

// cutTorn ends the log behind the batches that the ith segment has accepted. What a crash tore wasn't synced, and
// so nothing behind it was.
func (l *Log) cutTorn(i int, fileSize int64) error {
	seg := l.segments[i]
	cut := fileSize - seg.size
	for _, later := range l.segments[i+1:] {
		cut += later.size
	}
	l.store.logger.Warn("cutting off writes that a crash left unfinished",
		"file", seg.file.Path(), "position", seg.size, "offset", seg.end, "bytes", cut)
	if err := l.dropBehind(i); err != nil {
		return err
	}
	seg.dirty = true
	if err := seg.file.Resize(seg.size); err != nil {
		return err
	}
	return l.folder.sync(seg.file.Sync)
}

// closeDamagedEnd deals with a log whose last records are damaged, or were synced and are missing. It starts a new
// segment beyond their offsets, whose name keeps those from being given out again.
func (l *Log) closeDamagedEnd(r recovery) error {
	seg := l.active()
	if !seg.endsInDamage() {
		if seg.end >= r.point {
			return nil
		}
		if err := seg.markMissing(r.point); err != nil {
			return err
		}
	}
	damage := &seg.damage[len(seg.damage)-1]
	if damage.Below = r.point; !r.clean || damage.From >= r.point {
		scan := seg.scanner(stepBytes)
		defer scan.close()
		used, err := scan.offsetsAtMost(*damage)
		if err != nil {
			return err
		}
		damage.Below = max(r.point, min(damage.From+used, seg.reach()))
	}
	l.report(*damage)
	if err := l.folder.sync(seg.file.Sync); err != nil {
		return err
	}
	return l.startSegment(damage.Below)
}
