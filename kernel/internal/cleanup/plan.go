package cleanup

import (
	"bytes"
	"context"
	"errors"

	"github.com/klamm/klamm/internal/cleaning/edits"
	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/tally"
	"github.com/klamm/klamm/internal/cleaning/tracks"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

var errNeedsValues = errors.New("only the old value tells a replacement from a repeat")

// plan asks the policies about every record of the pass. It changes nothing. Few policies replace a value
// without reading it, so values are gathered for them only once that has happened.
func (p *pass) plan(ctx context.Context) error {
	if err := p.planWith(ctx, p.needs); !errors.Is(err, errNeedsValues) {
		return err
	}
	return p.planWith(ctx, p.needs|sdk.NeedValue)
}

func (p *pass) planWith(ctx context.Context, needs sdk.Fields) (err error) {
	broker := p.engine.Config.Current().Broker()
	budget := int(dedupeBytes.Get(broker) / int64(max(cleanerThreads.Get(broker), 1)))
	p.edits, p.left = edits.New(budget/4, int64(p.Start)), tracks.Leftovers{Due: facts.Never}
	if p.reader, err = gather.NewReader(p.Log, p.offsets, &p.engine.rate, &p.worked); err != nil {
		return err
	}
	if !p.table {
		return p.reader.Scan(ctx, p.Start, p.Below, needs, func() error { return p.decide(ctx, nil) })
	}
	t := tally.Tally{Reader: p.reader, From: p.Start, Below: p.Below, Stable: p.offsets.LastStable, Ranker: p.question(p.ranker), Needs: needs}
	err = t.Slices(ctx, budget-budget/4, func() error {
		p.doomed = false
		if err := t.Scan(ctx, func(keys []*tally.Key) error { return p.decide(ctx, keys) }); err != nil || !p.doomed {
			return err
		}
		return t.Scan(ctx, p.sweep)
	})
	if err == nil && p.custom && p.Log.Offsets().Start > p.Start {
		// Versions that were counted went before they were decided, so Outranked may have been too high.
		return storage.ErrOutOfRange
	}
	return err
}

// sweep drops the losers of the winners that are to go. Those go in the next pass,
// so no crash can leave a loser without its winner.
func (p *pass) sweep(keys []*tally.Key) error {
	for i, k := range keys {
		switch r := &p.reader.Records[i]; {
		case r.Outranked == 0 || !k.Doomed:
		case r.Offset >= int64(p.held) && !k.Forced:
			p.deferHeld()
		case p.drop(r):
			p.left.More = true
		}
	}
	return nil
}

// decide turns the policies' answers for the chunk into edits. Unless the topic is a table, keys is nil.
func (p *pass) decide(ctx context.Context, keys []*tally.Key) error {
	for i := range keys {
		r := &p.reader.Records[i]
		r.Expired = r.Tombstone && r.Horizon != 0 && r.Horizon <= p.Now
	}
	if err := p.ask(ctx); err != nil {
		return err
	}
	for i := range p.answers {
		r, a := &p.reader.Records[i], &p.answers[i]
		winner := p.table && keys[i] != nil && r.Outranked == 0
		if a.drop && (!winner || p.winnerMayGo(r, keys[i], a.forced)) && p.drop(r) {
			continue
		}
		if r.Outranked > 0 {
			keys[i].Lingers = true
		}
		switch {
		case r.Tombstone:
			p.keepTombstone(r, r.Horizon)
		case a.edit == sdk.Tombstone:
			if p.edits.Replace(r.Offset, nil) {
				p.keepTombstone(r, 0) // Its batch's horizon was for other tombstones.
			}
		case a.edit == sdk.Replace && len(p.reader.Values) == 0:
			return errNeedsValues
		case a.edit == sdk.Replace && !bytes.Equal(a.value, p.reader.Values[i]):
			p.edits.Replace(r.Offset, append([]byte{}, a.value...))
		}
	}
	return nil
}

// winnerMayGo reports whether a winner can be dropped in this pass. That is so if all
// its losers come before it and are dropped, since the rewrite goes from oldest to newest.
func (p *pass) winnerMayGo(r *gather.Record, k *tally.Key, forced bool) bool {
	if !forced && (r.Tombstone && !r.Expired || k.Beyond) {
		return false // Readers have yet to see it, or a loser beyond the pass would take its place.
	}
	if k.Lingers || k.Trails {
		k.Doomed, k.Forced, p.doomed = true, forced, true
		return false
	}
	return true
}

func (p *pass) drop(r *gather.Record) bool {
	if r.Tombstone && !p.FullISR {
		p.left.AwaitsISR = true // The replica that is out of sync may not have seen it.
		return false
	}
	return p.edits.Drop(r.Offset)
}

// keepTombstone sees to it that a tombstone has a horizon, and that a pass comes when that is past.
func (p *pass) keepTombstone(r *gather.Record, horizon int64) {
	if !p.table {
		return
	}
	if horizon == 0 {
		p.edits.Restamp(r.Offset)
		p.left.Due = min(p.left.Due, p.horizon())
	} else if horizon > p.Now {
		p.left.Due = min(p.left.Due, horizon)
	}
}
