package storage

import (
	"bytes"
	"errors"
	"fmt"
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
	mayHaveHoles  bool   // It may have been a power loss.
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
			if torn, err := scan.isTorn(r.mayHaveHoles); torn || err != nil {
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
	lostEnd := !known.described && l.store.hasLostEnd(seg, known.end)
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
	if lostEnd {
		if err := seg.markMissing(live.end); err != nil {
			return l.folder.failed(err)
		}
		if err := l.folder.sync(seg.file.Sync); err != nil { // Before the indexes that showed it are rewritten.
			return err
		}
	}
	return l.install(i, seg)
}

// hasLostEnd reports whether the old indexes of a surveyed segment know of batches behind its last. Without them,
// a file that was cut between two batches looks like one whose last batches were compacted away.
func (s *Store) hasLostEnd(seg *segment, limit Offset) bool {
	if seg.end == limit {
		return false
	}
	old := s.blank(seg)
	defer old.dropIndexes()
	last := func(x *index.Index) []byte {
		if s.adopt(x) != nil {
			return nil
		}
		raw, _ := x.Last() // An index that can't be read proves nothing.
		return raw
	}
	isBehind := func(offset Offset) bool { return seg.end <= offset && offset < limit }
	if raw := last(&old.offsets); raw != nil && isBehind(old.offsetEntry(raw).last) && old.offsetEntry(raw).position >= max(seg.size, 1) {
		return true
	}
	raw := last(&old.times)
	return raw != nil && isBehind(old.timeEntry(raw).offset) && old.timeEntry(raw).timestamp > max(seg.newest.timestamp, 0)
}

// markMissing notes that the records from the segment's end to an offset are lost. Bytes that are no batch stand in
// for them, or the next start would see an innocent gap.
func (s *segment) markMissing(below Offset) error {
	if err := s.file.Resize(s.size + batch.HeaderSize); err != nil {
		return err
	}
	s.damage = append(s.damage, Damage{s.file.Path(), s.size, batch.HeaderSize, s.end, below})
	s.size += batch.HeaderSize
	return nil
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
		l.store.logger.Warn("rebuilt the indexes of a segment", "file", seg.file.Path())
	}
	for _, damage := range seg.damage {
		if !slices.Contains(old.damage, damage) {
			l.report(damage)
		}
	}
	return nil
}

func (l *Log) report(d Damage) {
	l.store.logger.Error("a log is damaged; the bytes are kept, and reads of these offsets fail",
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
