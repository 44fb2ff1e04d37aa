package storage

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/internal/filepool"
)

// RewriteOptions describe one round of compaction.
type RewriteOptions struct {
	// Below bounds the round, as do the last stable offset and the active segment.
	Below Offset
	// Filter sees each batch that lies wholly below the bound, in order, and returns what is to stand in its place,
	// or nil for nothing. That must have the same offsets, producer and leader epoch. If mustStay is set, the batch is
	// one of a producer's last six, the round's last or a leader's first, and at least its header has to stay. Both views
	// are used up by the next call.
	Filter func(b batch.View, mustStay bool) (batch.View, error)
	// Unchanged, unless nil, reports that Filter would keep all of a segment as it is. Such a segment is neither read
	// nor written, unless it can be merged with a neighbour.
	Unchanged func(base, end Offset) bool
}

// RewriteStats says what a round has done.
type RewriteStats struct {
	Segments                int // How many were replaced.
	BytesRead, BytesWritten int64
}

// Rewrite passes the sealed segments through a filter, oldest first, and merges neighbours that fit into one. Each
// group of segments is replaced atomically, so after an error or a crash the log is rewritten up to some segment.
// An aborted transaction stays in the .txnindex as long as its marker stays in the log.
//
// Appends and reads go on meanwhile. Rewrite gives way to truncation, deletion and closing with [ErrTruncated] or
// [ErrClosed]. It ends with a [*Damage] at the first damaged segment, whose bytes stay as they are.
func (l *Log) Rewrite(ctx context.Context, options RewriteOptions) (RewriteStats, error) {
	if !l.rewriting.CompareAndSwap(false, true) {
		return RewriteStats{}, fmt.Errorf("%s is being rewritten already", l.id)
	}
	defer l.rewriting.Store(false)
	r := round{log: l, ctx: ctx, options: options}
	err := r.run(options.Below)
	if errors.Is(err, filepool.ErrGone) {
		if err = l.lock(); err == nil {
			l.mu.Unlock()
			err = ErrTruncated
		}
	}
	if err != nil {
		err = fmt.Errorf("rewrite %s: %w", l.id, err)
	}
	return r.stats, err
}

type round struct {
	log     *Log
	ctx     context.Context
	options RewriteOptions

	truncations uint64
	config      LogConfig
	below       Offset
	end         Offset // Where the round's last batch ends.
	trails      map[int64]trail
	epochs      epochs
	stats       RewriteStats
}

// source is a segment that is to be replaced, and a copy of it to read.
type source struct {
	live *segment
	segment
}

func (r *round) run(below Offset) error {
	sources, damage, err := r.plan(below)
	for len(sources) > 0 && err == nil {
		n := r.groupSize(sources)
		err, sources = r.replace(sources[:n]), sources[n:]
	}
	if err == nil && damage != nil {
		return damage
	}
	return err
}

// plan returns the segments of the round, up to the first that is known to be damaged.
func (r *round) plan(below Offset) (sources []source, damage *Damage, err error) {
	l := r.log
	if err := l.lock(); err != nil {
		return nil, nil, err
	}
	r.below = min(below, l.Offsets().LastStable, l.active().base)
	r.truncations, r.config, r.trails = l.truncations.Load(), l.config, l.producers.trails()
	r.epochs = slices.Clone(l.epochs)
	first, sealedEnd := l.segments[0].base, l.active().base
	l.mu.Unlock()

	err = l.walkLive(first, r.below, func(live, seg *segment) (done bool, err error) {
		if len(seg.damage) > 0 {
			damage, r.below = &Damage{}, seg.base
			*damage = seg.damage[0]
			return true, nil
		}
		_, end, err := seg.boundary(r.below)
		if err == nil {
			sources = append(sources, source{live, *seg})
			if end > seg.base {
				r.end = end
			}
		}
		return false, err
	})
	if err != nil {
		return nil, nil, err
	}
	// A record may go only once its successor is durable, and once recovery won't need it to learn about its producer.
	l.upkeep.acquire()
	defer l.upkeep.release()
	if err := l.settle(false); err != nil {
		return nil, nil, err
	}
	return sources, damage, l.folder.vouchFor(l.id, sealedEnd)
}

// groupSize returns how many of the segments fit into one, even if nothing is dropped.
func (r *round) groupSize(sources []source) int {
	var size, offsetBytes, timeBytes int64
	for i := range sources {
		seg := &sources[i]
		size, offsetBytes, timeBytes = size+seg.size, offsetBytes+seg.offsets.Bytes(), timeBytes+seg.times.Bytes()
		if i > 0 && (size > int64(r.config.SegmentBytes) || max(offsetBytes, timeBytes) > int64(r.config.IndexBytes) ||
			seg.size > 0 && seg.end > sources[0].reach()) {
			return i
		}
	}
	return len(sources)
}

// replace puts one new segment in the place of a group.
func (r *round) replace(group []source) error {
	cleanedBelow := min(r.below, group[len(group)-1].end)
	if unchanged := r.options.Unchanged; len(group) == 1 && unchanged != nil && unchanged(group[0].base, group[0].end) {
		return r.log.noteCleaned(cleanedBelow, r.truncations)
	}
	out, err := r.log.newReplacement(group, r.config.IndexIntervalBytes)
	if err != nil {
		return err
	}
	defer out.discard()
	for i := range group {
		if err := r.copy(&group[i], out); isSuspect(err) {
			return r.explain(group[i].live, err)
		} else if err != nil {
			return err
		}
	}
	if out.changed {
		if err := out.commit(r.truncations); err != nil {
			return err
		}
		r.stats.Segments += len(group)
		r.stats.BytesWritten += out.segment.size
	}
	return r.log.noteCleaned(cleanedBelow, r.truncations)
}

// noteCleaned advances the cleaner offset, unless the log was truncated since the round began.
func (l *Log) noteCleaned(below Offset, truncations uint64) error {
	if err := l.lock(); err != nil {
		return err
	}
	defer l.mu.Unlock()
	if l.truncations.Load() != truncations {
		return ErrTruncated
	}
	l.cleanedBelow = max(l.cleanedBelow, below)
	l.publish()
	return nil
}

// explain turns a suspicion into the damage that a survey finds.
func (r *round) explain(live *segment, suspicion error) error {
	if err := r.log.survey(live, nil); err != nil {
		return err
	}
	found := r.log.Damage()
	if i := slices.IndexFunc(found, func(d Damage) bool { return d.File == live.file.Path() }); i >= 0 {
		return &found[i]
	}
	return suspicion
}

func (r *round) copy(from *source, out *replacement) error {
	scan := from.scanner(windowBytes)
	defer scan.close()
	for !scan.done() {
		if err := context.Cause(r.ctx); err != nil {
			return err
		}
		b, err := scan.whole()
		if err != nil {
			return err
		}
		scan.pass(b)
		r.stats.BytesRead += int64(len(b))
		original := [batch.HeaderSize]byte(b)
		if b, err = r.decide(b, original[:]); err != nil {
			return err
		}
		if err := out.add(b, original[:]); err != nil {
			return err
		}
		if len(b) > 0 && b.Control() && b.Count() > 0 {
			if err := out.keepAbort(&from.segment, Offset(b.LastOffset())); err != nil {
				return err
			}
		}
	}
	return nil
}

// decide asks the filter, and holds it to the rules.
func (r *round) decide(b, original batch.View) (batch.View, error) {
	if Offset(b.LastOffset()) >= r.below {
		return b, nil
	}
	mustStay := r.mustStay(b)
	kept, err := r.options.Filter(b, mustStay)
	switch {
	case err != nil:
		return nil, err
	case len(kept) == 0 && !mustStay:
		return nil, nil
	case len(kept) < batch.HeaderSize || kept.Verify() != nil || !isSameBatch(kept, original):
		return nil, fmt.Errorf("%w: the filter broke the batch at offset %d, or dropped it though it must stay",
			ErrBadBatch, original.BaseOffset())
	}
	return kept, nil
}

func (r *round) mustStay(b batch.View) bool {
	last := Offset(b.LastOffset())
	// A replica that is filled from this log learns from the batches where each epoch begins. If it took a later offset
	// for that, then as a leader it would let a follower keep an older leader's uncommitted records up to there.
	if last+1 == r.end || b.LeaderEpoch() > 0 && r.epochs.begins(b) {
		return true
	}
	trail, active := r.trails[b.ProducerID()]
	return active && trail.has(b)
}

func isSameBatch(a, b batch.View) bool {
	return a.BaseOffset() == b.BaseOffset() && a.LastOffset() == b.LastOffset() && a.LeaderEpoch() == b.LeaderEpoch() &&
		a.ProducerID() == b.ProducerID() && a.ProducerEpoch() == b.ProducerEpoch() && a.BaseSequence() == b.BaseSequence() &&
		a.Transactional() == b.Transactional() && a.Control() == b.Control()
}
