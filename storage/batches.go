package storage

import (
	"fmt"
	"iter"

	"github.com/klamm/klamm/storage/batch"
)

// Batches yields the batches from the one that holds from, or from the log's start, as long as they lie wholly below
// below and below the end that the log had at first. It checks every CRC. A batch is valid until the next step, and
// the caller may change it.
//
// It ends with a [*Damage] at damage, with [ErrOutOfRange] if deletion overtakes it, and with [ErrTruncated] if the
// log is truncated.
func (l *Log) Batches(from, below Offset) iter.Seq2[batch.View, error] {
	return func(yield func(batch.View, error) bool) {
		if err := l.each(from, below, func(b batch.View) bool { return yield(b, nil) }); err != nil {
			yield(nil, err)
		}
	}
}

func (l *Log) each(from, below Offset, visit func(batch.View) bool) error {
	truncations, now := l.truncations.Load(), l.Offsets()
	from, below = max(from, now.Start), min(below, now.End)
	wanted := true
	err := l.walk(from, below, func(seg *segment) (done bool, err error) {
		if from < seg.base {
			return true, l.outOfRange(from)
		}
		err = seg.each(from, func(b batch.View) bool {
			from = Offset(b.LastOffset()) + 1
			if done = from > below || l.truncations.Load() != truncations; !done {
				wanted = visit(b)
			}
			done = done || !wanted || from == below
			return !done
		})
		if err == nil {
			from = seg.end
		}
		return done, err
	})
	if err == nil && wanted && l.truncations.Load() != truncations {
		return fmt.Errorf("read %s: %w", l.id, ErrTruncated)
	}
	return err
}

// each shows visit the batches from the one that holds an offset, with their CRCs checked, while it returns true.
func (s *segment) each(from Offset, visit func(batch.View) bool) error {
	c, err := s.cursor(from)
	defer c.close()
	for err == nil {
		var b batch.View
		if b, err = c.seek(from); b == nil {
			break
		}
		c.readAhead, c.segment = windowBytes, s.trusting() // From here on, whole does the checking.
		if b, err = c.whole(); err == nil {
			if c.pass(b); !visit(b) {
				break
			}
		}
	}
	return err
}

// trusting returns the segment as one all of whose batches count as checked.
func (s *segment) trusting() *segment {
	if s.trustedFrom == 0 {
		return s
	}
	trusting := *s
	trusting.trustedFrom = 0
	return &trusting
}
