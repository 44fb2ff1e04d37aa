package storage

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/internal/filepool"
	"github.com/klamm/klamm/storage/internal/index"
)

// replacement is a segment that is written beside the group that it is to replace. It takes their place in Kafka's
// steps, so either broker can finish what the other began: its files are written as .cleaned and synced, all renamed
// to .swap, which is the point of no return, and lose that suffix once the group's files are out of the way.
type replacement struct {
	log           *Log
	group         []source
	segment       *segment
	indexInterval int32
	buffer        []byte
	changed       bool
	committed     bool
}

func (l *Log) newReplacement(group []source, indexInterval int32) (*replacement, error) {
	s, stem := l.store, group[0].stem
	seg := s.newSegment(stem, group[0].base)
	seg.file = s.files.File(stem + logSuffix + cleanedStage)
	seg.offsets = index.New(s.files.File(stem+indexSuffix+cleanedStage), s.pages, offsetEntryBytes)
	seg.times = index.New(s.files.File(stem+timeIndexSuffix+cleanedStage), s.pages, timeEntryBytes)
	seg.aborts = index.New(s.files.File(stem+txnIndexSuffix+cleanedStage), s.pages, abortEntryBytes)
	r := &replacement{log: l, group: group, segment: seg, indexInterval: indexInterval, changed: len(group) > 1}
	// The pin keeps the writes in this file, even if the log is deleted and another takes its path.
	err := l.withUpkeep(func() error {
		if err := seg.file.Create(); err != nil {
			return err
		}
		return seg.file.Pin()
	})
	if err != nil {
		seg.retire()
		return nil, l.folder.failed(err)
	}
	return r, nil
}

// withUpkeep runs work on the log's paths, unless they are no longer the log's.
func (l *Log) withUpkeep(work func() error) error {
	l.upkeep.acquire()
	defer l.upkeep.release()
	if err := l.lock(); err != nil {
		return err
	}
	l.mu.Unlock()
	return work()
}

// add appends what the filter made of a batch, which may be nothing.
func (r *replacement) add(b, originalHeader batch.View) error {
	if len(b) == 0 {
		r.changed = true
		return nil
	}
	if r.segment.size > math.MaxInt32 {
		return fmt.Errorf("%w: the filter has grown a segment past 2 GiB", ErrBadBatch)
	}
	r.changed = r.changed || !bytes.HasPrefix(b, originalHeader) // The header has the length and the CRC.
	r.segment.note(b, r.indexInterval)
	if r.buffer = append(r.buffer, b...); len(r.buffer) >= windowBytes {
		return r.flush()
	}
	return nil
}

func (r *replacement) flush() error {
	err := r.segment.file.Write(r.buffer, r.segment.size-int64(len(r.buffer)))
	r.buffer = r.buffer[:0]
	return r.log.folder.failed(err)
}

// keepAbort carries over the .txnindex entry of a marker, if it has one.
func (r *replacement) keepAbort(from *segment, marker Offset) error {
	raw, _, err := from.aborts.Search(func(raw []byte) bool {
		entry, _ := decodeAbort(raw)
		return entry.LastOffset <= marker
	})
	if raw != nil {
		if entry, _ := decodeAbort(raw); entry.LastOffset == marker {
			r.segment.noteAbort(entry)
		}
	}
	return err
}

// discard removes the files, unless they were swapped in.
func (r *replacement) discard() {
	r.segment.file.Unpin()
	if r.committed {
		return
	}
	r.segment.retire()
	// If this fails, the next round overwrites them or the next start removes them.
	_ = r.log.withUpkeep(func() error { return r.log.store.removeFiles(r.segment, cleanedStage) })
}

// commit swaps the segment in, unless the log was truncated or has lost a segment of the group.
func (r *replacement) commit(truncations uint64) error {
	l := r.log
	if err := r.flush(); err != nil {
		return err
	}
	if err := l.folder.sync(r.segment.file.Sync); err != nil {
		return err
	}
	return l.withUpkeep(func() error {
		if l.truncations.Load() != truncations || r.place() < 0 {
			return filepool.ErrGone
		}
		return r.swap()
	})
}

// place returns the number of the group's first segment, or -1 if the log no longer has the group.
func (r *replacement) place() int {
	l := r.log
	l.mu.Lock()
	defer l.mu.Unlock()
	first := l.holding(r.segment.base)
	for i := range r.group {
		if first+i >= len(l.segments) || l.segments[first+i] != r.group[i].live {
			return -1
		}
	}
	return first
}

func (r *replacement) swap() error {
	l, seg, last := r.log, r.segment, &r.group[len(r.group)-1]
	seg.seal(last.end)
	seg.modified = last.modified
	if err := errors.Join(seg.flushIndexes(), l.store.fs.SetModTime(seg.file.Path(), seg.modified)); err != nil {
		return l.folder.failed(err)
	}
	for _, x := range seg.indexes() {
		if err := l.folder.sync(x.File().Sync); err != nil {
			return err
		}
	}
	r.committed = true
	seg.retire()
	if err := r.exchange(); err != nil {
		// The next start finishes or undoes the swap.
		return l.folder.takeOffline(fmt.Errorf("replace %s: %w", seg.stem+logSuffix, err))
	}
	return nil
}

func (r *replacement) exchange() error {
	l := r.log
	if err := l.restage(r.segment, cleanedStage, swapStage); err != nil {
		return err
	}
	if err := l.syncEntries(); err != nil {
		return err
	}
	if err := r.stepIn(r.place()); err != nil {
		return err
	}
	if err := errors.Join(l.pruneSnapshots(), l.syncEntries()); err != nil {
		return err
	}
	group := r.group
	l.store.chores.do(func() {
		for i := range group {
			// No file that matters ever has such a name, and the next start removes what is left.
			_ = l.store.removeFiles(group[i].live, deletedStage)
		}
	})
	return nil
}

// stepIn is the part of the swap that appends and reads wait for. Old files are only renamed, as removing a large
// one takes long.
func (r *replacement) stepIn(first int) error {
	l, written := r.log, r.segment
	l.mu.Lock()
	defer l.mu.Unlock()
	for i := range r.group {
		old := r.group[i].live
		old.retire()
		if err := l.restage(old, "", deletedStage); err != nil {
			return l.folder.takeOffline(err) // Before any reader comes back for the retired segment.
		}
	}
	if err := l.restage(written, swapStage, ""); err != nil {
		return l.folder.takeOffline(err)
	}
	final, seg := l.store.newSegment(written.stem, written.base), *written
	final.offsets.Adopt(seg.offsets.Bytes())
	final.times.Adopt(seg.times.Bytes())
	final.aborts.Adopt(seg.aborts.Bytes())
	seg.file, seg.offsets, seg.times, seg.aborts = final.file, final.offsets, final.times, final.aborts
	l.segments = slices.Replace(l.segments, first, first+len(r.group), &seg)
	return nil
}

// restage renames those of a segment's files that exist, the .log first.
func (l *Log) restage(seg *segment, from, to string) error {
	suffixes := []string{logSuffix, indexSuffix, timeIndexSuffix}
	if seg.hasAborts {
		suffixes = append(suffixes, txnIndexSuffix)
	}
	for _, suffix := range suffixes {
		if err := l.store.fs.Rename(seg.stem+suffix+from, seg.stem+suffix+to); err != nil && !isMissing(err) {
			return err
		}
	}
	return nil
}

// finishSwaps completes at a start the swaps that had passed the point of no return, and clears away the others.
// It may be interrupted at any step, and run again.
func (l *Log) finishSwaps(files []segmentFile) error {
	undoFrom := endless
	for _, file := range files {
		if file.stage == cleanedStage {
			undoFrom = min(undoFrom, file.base)
		}
	}
	committed := func(f segmentFile) bool { return f.stage == swapStage && f.base < undoFrom }
	steps := []struct {
		applies func(segmentFile) bool
		do      func(segmentFile) error
	}{
		{func(f segmentFile) bool { return f.stage == swapStage && !committed(f) }, l.removeFile},
		{func(f segmentFile) bool { return f.stage == cleanedStage || f.stage == deletedStage }, l.removeFile},
		{
			func(f segmentFile) bool { return committed(f) && f.suffix == logSuffix },
			func(f segmentFile) error { return l.finishSwap(f, files) },
		},
		{func(f segmentFile) bool { return committed(f) && f.suffix != logSuffix }, l.unstage},
	}
	for _, step := range steps {
		for _, file := range files {
			if step.applies(file) {
				if err := step.do(file); err != nil {
					return err
				}
			}
		}
	}
	return l.syncEntries()
}

// finishSwap removes the segments that a new .log file covers, and gives it its name. A segment behind its last
// batch survives even if it was of the group, as if the round had ended before it.
func (l *Log) finishSwap(swap segmentFile, files []segmentFile) error {
	path := swap.path(l.path)
	info, err := l.store.fs.Stat(path)
	if err != nil {
		return err
	}
	seg := l.store.newSegment(stem(l.path, swap.base), swap.base)
	seg.file = l.store.files.File(path)
	err = seg.absorb(reading{size: info.Size(), limit: endless, indexInterval: math.MaxInt32})
	seg.retire()
	if err != nil {
		return err
	}
	if len(seg.damage) > 0 {
		return fmt.Errorf("finish a compaction: %w", &seg.damage[0])
	}
	for _, old := range files {
		if old.stage == "" && old.suffix != snapshotSuffix && swap.base <= old.base && old.base < max(seg.end, swap.base+1) {
			if err := l.removeFile(old); err != nil {
				return err
			}
		}
	}
	l.store.logger.Info("finished an interrupted compaction", "file", seg.stem+logSuffix)
	return l.unstage(swap)
}

func (l *Log) removeFile(file segmentFile) error { return l.store.remove(file.path(l.path)) }

func (l *Log) unstage(file segmentFile) error {
	return l.store.fs.Rename(file.path(l.path), stem(l.path, file.base)+file.suffix)
}
