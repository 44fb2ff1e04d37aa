package storage

import (
	"errors"
	"slices"

	"github.com/klamm/klamm/storage/internal/filepool"
	"github.com/klamm/klamm/storage/internal/index"
)

// adopt takes over an index's file. A file that is missing or ends inside an entry is suspect.
func (s *Store) adopt(x *index.Index) error {
	info, err := s.fs.Stat(x.File().Path())
	if err == nil && !x.Adopt(info.Size()) {
		return errSuspect
	}
	return err
}

// adoptAborts takes over the .txnindex. It can't be rebuilt from one segment, so its whole entries count.
func (s *Store) adoptAborts(seg *segment) error {
	if !seg.hasAborts {
		return nil
	}
	if err := s.adopt(&seg.aborts); !errors.Is(err, errSuspect) {
		return err
	}
	return nil
}

// resume makes a blank segment know what its index files know, so that absorb goes on from their last entry.
// If trusted is less than endless, then only the entries below it were synced.
func (s *Store) resume(seg *segment, size int64, trusted Offset) error {
	for _, x := range []*index.Index{&seg.offsets, &seg.times} {
		if err := s.adopt(x); err != nil && (trusted == endless || !errors.Is(err, errSuspect)) {
			return err
		}
	}
	if trusted < endless {
		if err := seg.trimIndexes(trusted); err != nil {
			return err
		}
	}
	rawOffset, offsetErr := seg.offsets.Last()
	rawTime, timeErr := seg.times.Last()
	if err := errors.Join(offsetErr, timeErr); err != nil {
		return err
	}
	known := *seg
	known.size, known.end = size, seg.reach()
	if rawTime != nil {
		seg.newest = seg.timeEntry(rawTime)
		seg.timed = seg.newest.timestamp
		if err := known.confirm(seg.newest); err != nil {
			return err
		}
	}
	if rawOffset == nil {
		return nil
	}
	return seg.skipTo(&known, seg.offsetEntry(rawOffset))
}

// trimIndexes keeps the entries below an offset, as far as they rise. Behind them may be zeros, which Kafka
// preallocates and a power loss leaves.
func (s *segment) trimIndexes(below Offset) error {
	lastOffset, lastTime := offsetEntry{s.base - 1, 0}, timeEntry{noTimestamp, s.base - 1}
	return errors.Join(
		s.offsets.KeepWhile(func(raw []byte) bool {
			previous := lastOffset
			lastOffset = s.offsetEntry(raw)
			return previous.last < lastOffset.last && lastOffset.last < below && previous.position < lastOffset.position
		}),
		s.times.KeepWhile(func(raw []byte) bool {
			previous := lastTime
			lastTime = s.timeEntry(raw)
			return previous.offset < lastTime.offset && lastTime.offset < below && previous.timestamp < lastTime.timestamp
		}))
}

// skipTo takes the batches before an indexed one on trust, to be checked when they are first read.
func (s *segment) skipTo(known *segment, entry offsetEntry) error {
	scan := known.scanner(0)
	defer scan.close()
	first, err := scan.header()
	if err != nil {
		return err
	}
	s.firstTimestamp = first.MaxTimestamp()
	if err := scan.jump(entry); err != nil {
		return err
	}
	indexed, err := scan.header()
	if err != nil {
		return err
	}
	if indexed.MaxTimestamp() > s.timed { // The time index has lost its end.
		return errSuspect
	}
	s.size, s.end, s.indexedAt = entry.position, scan.next, entry.position
	s.trustedFrom, s.verified = entry.position, new(spans)
	return nil
}

// describe reads the ends of a sealed segment's files, when it is first needed.
func (l *Log) describe(live *segment, known *segment, indexInterval int32) error {
	seg := l.store.blank(known)
	err := errors.Join(l.store.resume(seg, known.size, endless), l.store.adoptAborts(seg))
	if err == nil {
		err = seg.absorb(reading{size: known.size, limit: known.end, indexInterval: indexInterval})
	}
	if err == nil && len(seg.damage) > 0 {
		err = errSuspect
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	i := slices.Index(l.segments, live)
	if i < 0 || l.closed {
		err = filepool.ErrGone
	}
	if err != nil {
		seg.dropIndexes()
		return err
	}
	seg.seal(live.end)
	seg.marked, seg.snapshot, l.segments[i] = live.marked, live.snapshot, seg
	if seg.dirty = !seg.indexesFlushed(); seg.dirty {
		l.store.chores.settle(l, 0)
	}
	return nil
}
