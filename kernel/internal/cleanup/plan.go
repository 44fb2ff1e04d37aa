package cleanup

import (
	"bytes"
	"context"
	"errors"

	"github.com/klamm/klamm/internal/cleaning/edits"
	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/keymap"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

// A standing is what the plan knows of one key.
type standing struct {
	// rank and winner are those of the best version.
	rank, winner int64
	// unseen counts the versions that have yet to be decided.
	unseen int64
	// Some loser is staying, comes after the winner, or lies beyond the end of the pass.
	lingers, trails, beyond bool
	// doomed is set when the winner is to go, and forced when that overrides holds.
	doomed, forced bool
}

var errFull = errors.New("the key map is full")

// plan asks the policies about every record of the pass. It changes nothing.
func (p *pass) plan(ctx context.Context) (err error) {
	broker := p.engine.Config.Current().Broker()
	budget := int(dedupeBytes.Get(broker) / int64(max(cleanerThreads.Get(broker), 1)))
	p.edits = edits.New(budget / 4)
	if p.reader, err = gather.NewReader(p.Log, p.offsets, &p.engine.rate); err != nil {
		return err
	}
	if !p.table {
		return p.reader.Scan(ctx, p.offsets.Start, p.below, p.needs(), func() error { return p.decide(ctx, nil) })
	}
	t := table{pass: p, keys: keymap.New[standing](budget - budget/4)}
	for more := true; more; more = t.keys.Next() {
		if err := t.planSlice(ctx); err != nil {
			return err
		}
	}
	if p.custom && p.Log.Offsets().Start != p.offsets.Start {
		// Versions that were counted went before they were decided, so places may be too low.
		return storage.ErrOutOfRange
	}
	return nil
}

// A table plans a pass that needs standings, for one slice of the keys at a time.
type table struct {
	*pass
	keys      *keymap.Map[standing]
	standings []*standing // Parallel to the chunk. Nil for a record with no key.
}

func (t *table) planSlice(ctx context.Context) error {
	var rankNeeds sdk.Fields
	if t.ranker != nil {
		rankNeeds = t.ranker.Compaction.Needs
	}
	for {
		err := t.reader.Scan(ctx, t.offsets.Start, t.below, rankNeeds, func() error { return t.count(ctx) })
		if err == nil {
			break
		}
		if !errors.Is(err, errFull) {
			return err
		}
		t.keys.Narrow()
	}
	if t.ranker != nil {
		if err := t.reader.Scan(ctx, max(t.below, t.offsets.Start), t.offsets.LastStable, rankNeeds, func() error { return t.lookBeyond(ctx) }); err != nil {
			return err
		}
	}
	t.doomed = false
	err := t.reader.Scan(ctx, t.offsets.Start, t.below, t.needs(), func() error {
		t.find(t.keys.First())
		return t.decide(ctx, t.standings)
	})
	if err != nil || !t.doomed {
		return err
	}
	return t.reader.Scan(ctx, t.offsets.Start, t.below, 0, t.sweep)
}

// find leaves in the chunk only the records of this slice, and looks up their standings.
func (t *table) find(keyless bool) {
	t.standings = gather.Zeroed(t.standings, len(t.reader.Keys))
	t.keys.Find(t.reader.Keys, t.standings)
	t.standings = gather.Sift(&t.reader.Chunk, t.standings, keyless)
}

// count finds each key's winner, and how many versions it has.
func (t *table) count(ctx context.Context) error {
	if t.standings = gather.Zeroed(t.standings, len(t.reader.Keys)); !t.keys.Add(t.reader.Keys, t.standings) {
		return errFull
	}
	t.standings = gather.Sift(&t.reader.Chunk, t.standings, false)
	ranks, err := t.reader.Ranks(ctx, t.question(t.ranker))
	if err != nil {
		return err
	}
	for i, s := range t.standings {
		s.unseen++
		if s.trails = s.unseen > 1 && ranks[i] < s.rank; !s.trails {
			s.rank, s.winner = ranks[i], t.reader.Records[i].Offset
		}
	}
	return nil
}

// lookBeyond finds the losers that arrived after the end of the pass. Each would win if its winner went.
func (t *table) lookBeyond(ctx context.Context) error {
	t.find(false)
	ranks, err := t.reader.Ranks(ctx, t.question(t.ranker))
	if err != nil {
		return err
	}
	for i, s := range t.standings {
		s.beyond = s.beyond || ranks[i] < s.rank
	}
	return nil
}

// sweep drops the losers of the winners that are to go. Those go in the next pass,
// so no crash can leave a loser without its winner.
func (t *table) sweep() error {
	t.find(false)
	for i, s := range t.standings {
		r := &t.reader.Records[i]
		switch {
		case !s.doomed || r.Offset == s.winner:
		case r.Offset >= int64(t.held) && !s.forced:
			t.deferHeld()
		case t.drop(r):
			t.due = t.now
		}
	}
	return nil
}

// decide turns the policies' answers for the chunk into edits.
func (p *pass) decide(ctx context.Context, standings []*standing) error {
	for i, s := range standings {
		r := &p.reader.Records[i]
		r.Expired = r.Tombstone && r.Horizon != 0 && r.Horizon <= p.now
		if s == nil {
			continue
		}
		if s.unseen--; r.Offset != s.winner {
			r.Outranked = 1
			if p.ranker == nil {
				r.Outranked = max(s.unseen, 1)
			}
		}
	}
	if err := p.ask(ctx); err != nil {
		return err
	}
	for i := range p.answers {
		r, a := &p.reader.Records[i], &p.answers[i]
		var s *standing
		if standings != nil {
			s = standings[i]
		}
		if a.edit == sdk.Drop && (s == nil || r.Outranked > 0 || p.winnerMayGo(r, s, a.forced)) && p.drop(r) {
			continue
		}
		if s != nil && r.Outranked > 0 {
			s.lingers = true
		}
		switch {
		case r.Tombstone:
			p.keepTombstone(r, r.Horizon)
		case a.edit == sdk.Tombstone:
			if p.edits.Replace(r.Offset, nil) {
				p.keepTombstone(r, 0) // Its batch's horizon was for other tombstones.
			}
		case a.edit == sdk.Replace && (!p.custom || !bytes.Equal(a.value, p.reader.Values[i])):
			p.edits.Replace(r.Offset, append([]byte{}, a.value...))
		}
	}
	return nil
}

// winnerMayGo reports whether a winner can be dropped in this pass. That is so if all
// its losers come before it and are dropped, since the rewrite goes from oldest to newest.
func (p *pass) winnerMayGo(r *gather.Record, s *standing, forced bool) bool {
	if !forced && (r.Tombstone && !r.Expired || s.beyond) {
		return false
	}
	if s.lingers || s.trails {
		s.doomed, s.forced, p.doomed = true, forced, true
		return false
	}
	return true
}

func (p *pass) drop(r *gather.Record) bool {
	if r.Tombstone && !p.FullISR {
		p.awaitsISR = true // The replica that is out of sync may not have seen it.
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
		p.due = min(p.due, p.horizon())
	} else if horizon > p.now {
		p.due = min(p.due, horizon)
	}
}
