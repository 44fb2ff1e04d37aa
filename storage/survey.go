package storage

import (
	"bytes"
	"errors"
	"fmt"
	"io/fs"
	"slices"

	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/internal/filepool"
	"github.com/klamm/klamm/storage/internal/index"
)

// reading says how a segment is to learn the content of its file.
type reading struct {
	size          int64
	limit, fence  Offset // As for a scanner.
	indexInterval int32
	mayTear       bool   // A crash may have torn the batches
	tornFrom      Offset // from this offset on.
	throttle      func(bytes int) error
	visit         func(batch.View) // Sees each sound batch; may be nil.
}

// absorb checks and indexes the file's bytes beyond those that the segment knows, and notes the damage among them.
// It stops short of r.size only at a tear. It writes nothing.
func (s *segment) absorb(r reading) error {
	scan := s.scanner(windowBytes)
	defer scan.close()
	scan.position, scan.next = s.size, s.end
	scan.size, scan.limit, scan.fence, scan.throttle = r.size, min(r.limit, s.reach()), r.fence, r.throttle
	for !scan.done() {
		b, err := scan.whole()
		if err == nil {
			s.note(b, r.indexInterval)
			if r.visit != nil {
				r.visit(b)
			}
			scan.pass(b)
			continue
		}
		if !errors.Is(err, errSuspect) {
			return err
		}
		if r.mayTear && scan.next >= r.tornFrom {
			if torn, err := scan.isTorn(); torn || err != nil {
				return err
			}
		}
		damage, err := scan.passDamage()
		if err != nil {
			return err
		}
		s.damage, s.size, s.end = append(s.damage, damage), scan.position, scan.next
	}
	return nil
}

// endsInDamage reports whether the segment's last bytes are damaged.
func (s *segment) endsInDamage() bool {
	n := len(s.damage)
	return n > 0 && s.damage[n-1].Position+s.damage[n-1].Bytes == s.size
}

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
	seg.marked, seg.snapshot = live.marked, live.snapshot
	l.segments[i] = seg
	return nil
}

// survey reads a whole segment. If it finds new damage or the indexes wrong, a segment that knows better takes its
// place. Appends wait only while the part that they added meanwhile is read.
func (l *Log) survey(live *segment, throttle func(bytes int) error) error {
	l.mu.Lock()
	known, interval := *live, l.config.IndexIntervalBytes
	l.mu.Unlock()
	seg := l.store.blank(&known)
	if err := seg.absorb(reading{size: known.size, limit: known.end, indexInterval: interval, throttle: throttle}); err != nil {
		return err
	}
	if known.described && slices.Equal(seg.damage, known.damage) && agrees(&known, *seg) {
		if known.verified != nil && len(known.damage) == 0 {
			known.verified.add(span{0, seg.size, seg.end})
		}
		return nil
	}

	l.upkeep.acquire()
	defer l.upkeep.release()
	if err := l.lock(); err != nil {
		return err
	}
	defer l.mu.Unlock()
	i := slices.Index(l.segments, live)
	if i < 0 {
		return filepool.ErrGone
	}
	if err := seg.absorb(reading{size: live.size, limit: live.end, indexInterval: interval}); err != nil {
		return err
	}
	return l.install(i, seg)
}

// install puts a surveyed segment in the place of the one that it was made from.
func (l *Log) install(i int, seg *segment) error {
	old := l.segments[i]
	if old.described {
		seg.aborts = old.aborts
	} else if err := l.store.adoptAborts(seg); err != nil {
		return err
	}
	if old == l.active() {
		seg.end, l.recent = old.end, nil
	} else {
		seg.seal(old.end)
	}
	old.offsets.File().Invalidate()
	old.times.File().Invalidate()
	seg.modified, seg.hasAborts, seg.marked, seg.snapshot = old.modified, old.hasAborts, old.marked, old.snapshot
	seg.dirty, l.segments[i] = true, seg
	l.store.chores.settle(l, 0)

	if len(seg.damage) == 0 {
		l.store.logger.Warn("Rebuilt the indexes of a segment", "file", seg.file.Path())
	}
	for _, damage := range seg.damage {
		if !slices.Contains(old.damage, damage) {
			l.report(damage)
		}
	}
	return nil
}

func (l *Log) report(d Damage) {
	l.store.logger.Error("A log is damaged; the bytes are kept, and reads of these offsets fail",
		"file", d.File, "position", d.Position, "bytes", d.Bytes, "offsets", fmt.Sprintf("%d-%d", d.From, d.Below-1))
}

// agrees reports whether a segment's indexes are those that a survey made. It takes a copy of the latter, to give
// it the closing time entry that the former may have.
func agrees(known *segment, surveyed segment) bool {
	if known.timed > surveyed.timed {
		surveyed.indexNewest()
	}
	return sameEntries(&known.offsets, &surveyed.offsets) && sameEntries(&known.times, &surveyed.times)
}

func sameEntries(a, b *index.Index) bool {
	if a.Len() != b.Len() {
		return false
	}
	inA, inB := a.Cursor(), b.Cursor()
	for i := range a.Len() {
		x, errA := inA.At(i)
		y, errB := inB.At(i)
		if errA != nil || errB != nil || !bytes.Equal(x, y) {
			return false
		}
	}
	return true
}

// isMissing reports whether err says that a file isn't there.
func isMissing(err error) bool { return errors.Is(err, fs.ErrNotExist) }
