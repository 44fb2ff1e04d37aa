package storage

import (
	"context"
	"errors"
	"slices"
	"time"
)

// SegmentInfo describes a segment.
type SegmentInfo struct {
	Base, End Offset // A sealed segment ends where the next begins.
	Bytes     int64
	// The largest timestamp of the first batch and of all, in milliseconds; -1 if there is none.
	FirstTimestamp, MaxTimestamp int64
	Modified                     time.Time
	Active                       bool
	Damaged                      bool // Damage was found in it, or it can't be read.
}

// Segments describes the log's segments, oldest first. The first call reads the ends of their files.
func (l *Log) Segments() []SegmentInfo {
	for _, base := range l.bases(func(seg *segment) bool { return !seg.described }) {
		err := l.walk(base, base+1, func(*segment) (bool, error) { return true, nil })
		if err != nil && !errors.Is(err, ErrClosed) && !errors.Is(err, ErrOffline) {
			l.store.logger.Error("a segment can't be read", "file", stem(l.path, base)+logSuffix, "error", err)
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	infos := make([]SegmentInfo, len(l.segments))
	for i, seg := range l.segments {
		infos[i] = SegmentInfo{
			Base: seg.base, End: seg.end, Bytes: seg.size,
			FirstTimestamp: seg.firstTimestamp, MaxTimestamp: seg.newest.timestamp, Modified: seg.modified,
			Active: seg == l.active(), Damaged: len(seg.damage) > 0 || !seg.described,
		}
	}
	return infos
}

func (l *Log) bases(wanted func(*segment) bool) (bases []Offset) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments {
		if wanted(seg) {
			bases = append(bases, seg.base)
		}
	}
	return bases
}

// Damage returns the damage that was found since the log was opened and that hasn't been deleted, in order.
func (l *Log) Damage() (found []Damage) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, seg := range l.segments {
		found = append(found, seg.damage...)
	}
	return slices.DeleteFunc(found, func(d Damage) bool { return d.Below <= l.start })
}

// Scan reads every segment of every log once. It logs the damage that it finds, which [Log.Damage] then lists, and
// rebuilds wrong indexes. Before each read it calls throttle, unless that is nil. Its errors are those of the context,
// of throttle and of reads that failed; only the first two end the pass early.
func (s *Store) Scan(ctx context.Context, throttle func(ctx context.Context, bytes int) error) error {
	var stopped error
	pace := func(bytes int) error {
		if stopped = context.Cause(ctx); stopped == nil && throttle != nil {
			stopped = throttle(ctx, bytes)
		}
		return stopped
	}
	var failures []error
	for _, l := range s.Logs() {
		for _, base := range l.bases(func(seg *segment) bool { return seg.size > 0 }) {
			err := l.walkLive(base, base+1, func(live, _ *segment) (bool, error) { return true, l.survey(live, pace) })
			switch {
			case stopped != nil:
				return stopped
			case err == nil, errors.Is(err, ErrClosed), errors.Is(err, ErrOffline):
			case len(failures) < maxScanFailures:
				failures = append(failures, err)
			}
		}
	}
	return errors.Join(failures...)
}

// maxScanFailures bounds the error of a pass over a disk that fails everywhere.
const maxScanFailures = 10
