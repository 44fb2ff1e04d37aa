package storage

import (
	"cmp"
	"fmt"
	"slices"
)

// Read returns batches from the one that holds from, or the next one after a gap. They come from one segment, lie
// wholly below below, and stop before any damage. The Region has at most maxBytes and may end in part of a batch.
// If the first batch is larger, the Region is that batch if atLeastOne is set, and empty otherwise.
//
// It fails with [ErrOutOfRange] unless from lies between the log's start and end, and with a [*Damage] if the next
// record is damaged. The Region must be released.
func (l *Log) Read(from, below Offset, maxBytes int, atLeastOne bool) (Region, error) {
	request := readRequest{from, below, maxBytes, atLeastOne}
	if region, done, err := l.readTail(&request); done {
		return region, err
	}
	var region Region
	err := l.walk(from, request.below, func(seg *segment) (done bool, err error) {
		if request.from < seg.base {
			return true, l.outOfRange(from)
		}
		if region, done, err = seg.read(request); !done && err == nil {
			request.from = seg.end
		}
		return done, err
	})
	return region, err
}

type readRequest struct {
	from, below Offset
	maxBytes    int
	atLeastOne  bool
}

// size returns how many bytes to serve, given the size of the first batch and that of all that may be served.
func (r readRequest) size(first, all int64) int64 {
	switch {
	case first <= int64(r.maxBytes):
		return min(all, int64(r.maxBytes))
	case r.atLeastOne:
		return min(all, first)
	}
	return 0
}

func (l *Log) outOfRange(offset Offset) error {
	now := l.Offsets()
	return fmt.Errorf("%w: %s has offsets from %d to below %d, but not %d", ErrOutOfRange, l.id, now.Start, now.End, offset)
}

// maxRecent bounds the batches whose positions a log remembers.
const maxRecent = 128

// landmark is where one of the newest batches begins, and where the batch before it ends, relative to the segment.
type landmark struct{ offset, position uint32 }

// remember notes the batch that is about to be added to the active segment.
func (l *Log) remember(active *segment) {
	if len(l.recent) == maxRecent {
		l.recent = slices.Delete(l.recent, 0, maxRecent/2)
	}
	l.recent = append(l.recent, landmark{uint32(active.end - active.base), uint32(active.size)})
}

// recentBatch returns the positions at which the batch that holds an offset begins and ends.
func (l *Log) recentBatch(active *segment, offset Offset) (start, end int64) {
	if offset >= active.end {
		return active.size, active.size
	}
	after, _ := slices.BinarySearchFunc(l.recent, offset+1-active.base, func(m landmark, target Offset) int {
		return cmp.Compare(Offset(m.offset), target)
	})
	if after == len(l.recent) {
		return int64(l.recent[after-1].position), active.size
	}
	return int64(l.recent[after-1].position), int64(l.recent[after].position)
}

// readTail answers without any I/O those who read the newest batches. For the others it checks and clamps the request.
func (l *Log) readTail(r *readRequest) (region Region, done bool, err error) {
	if err := l.lock(); err != nil {
		return Region{}, true, err
	}
	defer l.mu.Unlock()
	active := l.active()
	if r.from < l.start || r.from > active.end {
		return Region{}, true, l.outOfRange(r.from)
	}
	if r.below = min(r.below, active.end); r.from >= r.below {
		return Region{}, true, nil
	}
	if len(l.recent) == 0 || r.from < active.base+Offset(l.recent[0].offset) {
		return Region{}, false, nil
	}
	start, firstEnd := l.recentBatch(active, r.from)
	stop, _ := l.recentBatch(active, r.below)
	region, err = active.region(start, r.size(firstEnd-start, stop-start))
	return region, true, err
}

// read serves a request from this segment, or reports that it has no batch at or after r.from.
func (s *segment) read(r readRequest) (region Region, found bool, err error) {
	c, err := s.cursor(r.from)
	defer c.close()
	if err != nil {
		return Region{}, false, err
	}
	first, err := c.seek(r.from)
	if first == nil {
		return Region{}, false, err
	}
	start, firstSize := c.position, int64(first.Size())
	stop, err := s.stop(start, r.size(firstSize, s.size-start), r.below)
	if err == nil {
		err = c.verify(stop)
	}
	if err != nil {
		return Region{}, false, err
	}
	region, err = s.region(start, stop-start)
	return region, true, err
}

// stop returns where a read of size bytes ends, given that it must stay clear of damage and below an offset.
func (s *segment) stop(start, size int64, below Offset) (int64, error) {
	stop := start + size
	for _, damage := range s.damage {
		if damage.Position >= start {
			stop = min(stop, damage.Position)
		}
	}
	if below >= s.end || size == 0 {
		return stop, nil
	}
	// The index alone mostly shows that the bound is far off.
	raw, _, err := s.offsets.Search(func(raw []byte) bool { return s.offsetEntry(raw).last < below })
	if err != nil || raw != nil && s.offsetEntry(raw).position >= stop && start >= s.trustedFrom {
		return stop, err
	}
	bound, _, err := s.boundary(below)
	return max(start, min(stop, bound)), err
}

func (s *segment) region(position, size int64) (Region, error) {
	if size == 0 {
		return Region{}, nil
	}
	if err := s.file.Pin(); err != nil {
		return Region{}, err
	}
	return Region{file: s.file, base: s.base, position: position, size: int(size)}, nil
}
