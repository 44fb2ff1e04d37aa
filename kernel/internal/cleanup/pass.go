package cleanup

import (
	"cmp"
	"context"
	"io"
	"sync/atomic"

	"github.com/klamm/klamm/internal/cleaning/edits"
	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/tracks"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A pass is one compaction of one log: first a plan, then a rewrite.
type pass struct {
	*finding
	tracks.Scope
	engine  *Engine
	offsets storage.Offsets
	// From held on, only a policy that overrides holds counts.
	held       storage.Offset
	bytes      int64
	dirtyRatio float64

	worked  atomic.Int64
	reader  *gather.Reader
	answers []answer // Parallel to the reader's chunk.
	edits   *edits.List
	// doomed is set when a winner in the current slice of keys waits for its losers.
	doomed bool
	left   tracks.Leftovers
}

// newPass works out what a pass would cover. It reads no record.
func (e *Engine) newPass(f *finding) *pass {
	p := &pass{finding: f, engine: e, offsets: f.Log.Offsets(), held: f.hold}
	p.Scope = tracks.Scope{Now: e.Now().UnixMilli(), Start: max(p.offsets.Start, f.pretendStart), Cleaned: f.Log.CleanedBelow()}
	lag := minLag.Get(f.values).Milliseconds()
	var dirty int64
	for _, s := range f.Log.Segments() {
		if s.End <= f.pretendStart {
			continue
		}
		if lag > 0 && gather.MaxTimestamp(s) > p.Now-lag {
			p.held = min(p.held, s.Base)
		}
		if s.Active && !f.pretendRolled || s.Damaged || s.End > p.offsets.LastStable || s.End > p.held && !f.overrides {
			break
		}
		if p.Below, p.bytes = s.End, p.bytes+s.Bytes; s.End > p.Cleaned {
			dirty += s.Bytes
			p.Dirty = p.Dirty || p.Now-gather.FirstWritten(s) > f.maxLag().Milliseconds()
		}
	}
	p.dirtyRatio = float64(dirty) / float64(max(p.bytes, 1))
	p.Dirty = p.Dirty || p.dirtyRatio > minDirtyRatio.Get(f.values)
	return p
}

// question returns nil for no policy.
func (p *pass) question(policy *policy) *gather.Question {
	if policy == nil {
		return nil
	}
	b := sdk.Batch{Now: p.Now, Topic: p.topicFor(*policy, p.tp.Topic), Partition: p.tp.Partition}
	return &gather.Question{Calls: &p.engine.calls, Plugin: policy.Plugin, Batch: b}
}

// An answer sums up the policies' edits for one record. If it can't be dropped yet, it still gets the strongest of the others.
type answer struct {
	value []byte
	edit  sdk.Edit
	// forced is set if the drop is from a policy that overrides holds.
	drop, forced bool
}

// ask fills p.answers for the chunk.
func (p *pass) ask(ctx context.Context) error {
	p.answers = gather.Zeroed(p.answers, len(p.reader.Records))
	for _, policy := range p.compaction {
		fates, err := p.reader.Fates(ctx, p.question(&policy))
		if err != nil {
			return err
		}
		for i := range fates {
			fate, a, forced := &fates[i], &p.answers[i], policy.Compaction.OverridesHolds
			switch {
			case fate.Edit == sdk.Keep || fate.Edit < a.edit:
			case !forced && p.reader.Records[i].Offset >= int64(p.held):
				p.deferHeld()
			case fate.Edit == sdk.Drop:
				a.drop, a.forced = true, a.forced || forced
			default:
				a.value, a.edit = fate.Value, fate.Edit
			}
			if fate.Revisit > p.Now {
				p.left.Due = min(p.left.Due, fate.Revisit)
			}
		}
	}
	return nil
}

// deferHeld asks for another pass, for an edit that a hold refused.
func (p *pass) deferHeld() {
	p.left.Due = min(p.left.Due, p.Now+checkInterval.Get(p.values).Milliseconds())
}

// horizon is the delete horizon that this pass sets.
func (p *pass) horizon() int64 { return p.Now + deleteRetention.Get(p.values).Milliseconds() }

// probe tries the compaction policies on the log's first records, and returns their failure.
func (p *pass) probe(ctx context.Context) (err error) {
	if p.reader, err = gather.NewReader(p.Log, p.offsets, &p.engine.rate, &p.worked); err == nil {
		err = p.reader.Scan(ctx, p.Start, p.offsets.LastStable, p.needs, func() error {
			if _, err := p.reader.Ranks(ctx, p.question(p.ranker)); err != nil {
				return err
			}
			return cmp.Or(p.ask(ctx), io.EOF) // One chunk is enough.
		})
	}
	if !gather.BlamesPolicy(err) {
		return nil // A log that can't be read must not outlive its retention.
	}
	return err
}

// vet reports whether the stable records from an offset on are as the policies that override holds want them.
func (p *pass) vet(ctx context.Context, from storage.Offset) bool {
	var questions []*gather.Question
	for _, policy := range p.compaction {
		questions = append(questions, p.question(&policy))
	}
	p.offsets.Start = max(p.Start, from)
	r, err := gather.NewReader(p.Log, p.offsets, &p.engine.rate, &p.worked)
	return err == nil && r.Vet(ctx, p.offsets.Start, p.offsets.LastStable, p.needs, questions)
}

func (p *pass) summary() facts.Pass {
	return facts.Pass{Kind: facts.Compaction, At: p.Now, From: int64(p.Start), Below: int64(p.Below), Amount: p.edits.Removed, More: p.left.More}
}

// rewriting returns the options that carry out the plan.
func (p *pass) rewriting(ctx context.Context) storage.RewriteOptions {
	p.left.More = p.left.More || p.edits.Overflowed
	open := map[int64]bool{} // The producers whose current transaction still has a batch in the log.
	return storage.RewriteOptions{
		Below: p.Below,
		Unchanged: func(base, end storage.Offset) bool {
			return base >= p.Start && !p.edits.Touches(int64(base), int64(end)) && p.reader.SawOnlyPlainData(int64(base), int64(end))
		},
		Filter: func(b batch.View, mustStay bool) (kept batch.View, err error) {
			switch {
			case p.Log.Truncations() != p.reader.Truncations:
				return nil, storage.ErrTruncated // The plan was for other records.
			case b.Count() == 0 || b.LastOffset() < int64(p.Start):
			case b.Control():
				kept, err = p.filterMarker(b, open[b.ProducerID()])
			case !p.reader.Aborted(b):
				kept, err = p.edits.Apply(b, p.horizon())
			}
			if kept == nil && mustStay {
				kept = b.Emptied(nil)
			}
			if b.Control() {
				delete(open, b.ProducerID())
			} else if kept != nil && b.Transactional() {
				open[b.ProducerID()] = true
			}
			p.edits.Note(b, kept)
			return kept, cmp.Or(err, p.reader.Pay(ctx, len(b)+len(kept)))
		},
	}
}

// filterMarker keeps a marker while any of its transaction remains, and then treats it as a tombstone.
func (p *pass) filterMarker(b batch.View, hasData bool) (batch.View, error) {
	switch horizon, stamped := b.DeleteHorizon(); {
	case hasData:
	case !stamped:
		p.left.Due = min(p.left.Due, p.horizon())
		return b.Filter(nil, p.horizon(), func(*batch.Record) bool { return true })
	case horizon > p.Now:
		p.left.Due = min(p.left.Due, horizon)
	case !p.FullISR:
		p.left.AwaitsISR = true
	default:
		return nil, nil
	}
	return b, nil
}
