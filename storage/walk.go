package storage

import (
	"errors"

	"github.com/klamm/klamm/storage/internal/filepool"
)

// walk shows visit a copy of each segment that overlaps the range, with no lock held, until it is done or fails.
// If a segment is replaced under visit's hands, or is suspect and gets surveyed, visit sees the successor.
func (l *Log) walk(from, below Offset, visit func(*segment) (done bool, err error)) error {
	return l.walkLive(from, below, func(_, seg *segment) (bool, error) { return visit(seg) })
}

// walkLive is like walk, and also shows the segment itself, for visit to recognize under the lock.
func (l *Log) walkLive(from, below Offset, visit func(live, seg *segment) (done bool, err error)) error {
	const maxSurveys = 3
	for surveys := 0; from < below; {
		if err := l.lock(); err != nil {
			return err
		}
		live := l.segments[l.holding(from)]
		seg, isLast, indexInterval := *live, live == l.active(), l.config.IndexIntervalBytes
		l.mu.Unlock()

		var done bool
		var err error
		if !seg.described {
			err = l.describe(live, &seg, indexInterval)
		} else if done, err = visit(live, &seg); err == nil {
			if done || isLast {
				return nil
			}
			from, surveys = seg.end, 0
		}
		if isSuspect(err) && surveys < maxSurveys {
			surveys++
			err = l.survey(live, nil)
		}
		if err != nil && !errors.Is(err, filepool.ErrGone) {
			return err
		}
	}
	return nil
}
