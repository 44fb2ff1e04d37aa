package storage

import (
	"cmp"
	"context"
	"io/fs"
	"slices"
	"strings"
	"time"
)

// Rehearse shows the filter what [Log.Rewrite] would show it, and changes nothing. It acts as if the segments wholly
// below from were gone, and as if the active segment were sealed.
func (l *Log) Rehearse(ctx context.Context, from Offset, options RewriteOptions) error {
	if err := l.lock(); err != nil {
		return err
	}
	r := round{log: l, options: options, below: min(options.Below, l.Offsets().LastStable), trails: l.producers.trails(), epochs: slices.Clone(l.epochs)}
	l.mu.Unlock()
	err := l.walk(from, r.below, func(seg *segment) (bool, error) {
		_, end, err := seg.boundary(r.below)
		if end > seg.base {
			r.end = end
		}
		return false, err
	})
	if err != nil {
		return err
	}
	var next Offset // A segment that the walk shows again is not filtered again.
	return l.walk(from, r.below, func(seg *segment) (bool, error) {
		if options.Unchanged != nil && options.Unchanged(seg.base, seg.end) {
			return false, nil
		}
		scan := seg.scanner(windowBytes)
		defer scan.close()
		for !scan.done() {
			b, err := scan.whole()
			if err = cmp.Or(context.Cause(ctx), err); err != nil || Offset(b.LastOffset()) >= r.below {
				return true, err
			}
			if scan.pass(b); scan.next > next {
				next = scan.next
				if _, err := options.Filter(b, r.mustStay(b)); err != nil {
					return true, err
				}
			}
		}
		return false, nil
	})
}

// Count returns how many records, markers aside, are in the batches from the log's start that end by below. It reads
// only their headers.
func (l *Log) Count(ctx context.Context, below Offset) (records int64, err error) {
	next := l.Offsets().Start
	err = l.walk(next, below, func(seg *segment) (bool, error) {
		scan := seg.scanner(stepBytes)
		defer scan.close()
		for !scan.done() {
			b, err := scan.header()
			if err = cmp.Or(context.Cause(ctx), err); err != nil || Offset(b.LastOffset()) >= below {
				return true, err
			}
			if scan.pass(b); scan.next > next && !b.Control() {
				records, next = records+min(int64(b.Count()), int64(scan.next-next)), scan.next
			}
		}
		return false, nil
	})
	return records, err
}

// HasLeftovers reports whether files that a rewrite has replaced, or is writing, may be in the log's folder.
func (l *Log) HasLeftovers() bool {
	entries, err := l.store.fs.ReadDir(l.path)
	return err != nil || slices.ContainsFunc(entries, func(e fs.DirEntry) bool {
		return strings.HasSuffix(e.Name(), logSuffix+deletedStage) || strings.HasSuffix(e.Name(), logSuffix+cleanedStage)
	})
}

// SegmentAge returns that of the log's [LogConfig].
func (l *Log) SegmentAge() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.config.SegmentAge
}
