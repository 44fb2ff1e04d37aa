// Package tally works out where each of a log's records stands among the versions
// of its key, within a memory budget.
package tally

import (
	"cmp"
	"context"
	"errors"

	"github.com/klamm/klamm/internal/cleaning/gather"
	"github.com/klamm/klamm/internal/cleaning/keymap"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

// A Key is what is known of one key. Its winner is the version with the highest
// rank, then the highest offset, and the others are its losers.
type Key struct {
	rank, winner int64
	unseen       int64 // The versions that Scan has yet to pass.
	// Trails is set when a loser comes after the winner, and Beyond when one lies past the range.
	Trails, Beyond bool
	// The rest is for the caller's notes. Lingers says that a loser is staying, Doomed
	// that the winner is to go, and Forced that this overrides holds.
	Lingers, Doomed, Forced bool
}

// A Tally covers the records in [From, Below), and looks on up to Stable for losers.
type Tally struct {
	Reader              *gather.Reader
	From, Below, Stable storage.Offset
	// Ranker is nil if every rank is the same.
	Ranker *gather.Question
	// Needs are the parts that Scan is to gather.
	Needs sdk.Fields

	budget  int
	keys    *keymap.Map[Key]
	outline outline // Unless it is whole, Scan has to read the log.
	// These are parallel to the reader's chunk.
	numbers []keymap.Number
	found   []*Key
}

var errFull = errors.New("the key map is full")

// Slices splits the keys into slices that fit the budget. For one after the other,
// it finds the winners and then calls each, which may Scan. No [Key] may be used after that call.
func (t *Tally) Slices(ctx context.Context, budgetBytes int, each func() error) error {
	t.budget, t.keys = budgetBytes, keymap.New[Key](budgetBytes)
	defer t.keys.Free()
	defer t.outline.free()
	for more := true; more; more = t.keys.Next() {
		if err := t.countSlice(ctx); err != nil {
			return err
		}
		if err := each(); err != nil {
			return err
		}
	}
	return nil
}

func (t *Tally) countSlice(ctx context.Context) error {
	var needs sdk.Fields
	if t.Ranker != nil {
		needs = t.Ranker.Plugin.Compaction.Needs
	}
	for {
		if t.Needs&^sdk.NeedStanding == 0 {
			t.outline.begin(t.budget)
		}
		switch err := t.Reader.Scan(ctx, t.From, t.Below, needs, func() error { return t.count(ctx) }); {
		case errors.Is(err, errFull):
			t.keys.Narrow()
		case err != nil || t.Ranker == nil: // Without ranks, a later version is never a loser.
			return err
		default:
			return t.Reader.Scan(ctx, max(t.From, t.Below), t.Stable, needs, func() error { return t.lookBeyond(ctx) })
		}
	}
}

func (t *Tally) count(ctx context.Context) error {
	if t.numbers = gather.Zeroed(t.numbers, len(t.Reader.Keys)); !t.keys.Add(t.Reader.Keys, t.numbers) {
		return errFull
	}
	if t.outline.whole {
		t.numbers = gather.Sift(&t.Reader.Chunk, t.numbers, t.keys.First())
		if t.outline.add(t.Reader.Records, t.numbers); len(t.outline.bytes.Items)+t.keys.Bytes() > t.budget {
			t.outline.free()
		}
	}
	t.sift(false)
	ranks, err := t.Reader.Ranks(ctx, t.Ranker)
	if err != nil {
		return err
	}
	for i, k := range t.found {
		k.unseen++
		if k.Trails = k.unseen > 1 && ranks[i] < k.rank; !k.Trails {
			k.rank, k.winner = ranks[i], t.Reader.Records[i].Offset
		}
	}
	return nil
}

func (t *Tally) lookBeyond(ctx context.Context) error {
	t.find(false)
	ranks, err := t.Reader.Ranks(ctx, t.Ranker)
	if err != nil {
		return err
	}
	for i, k := range t.found {
		k.Beyond = k.Beyond || ranks[i] < k.rank
	}
	return nil
}

// find leaves in the chunk only the records of this slice, and looks up their keys.
func (t *Tally) find(keyless bool) {
	t.numbers = gather.Zeroed(t.numbers, len(t.Reader.Keys))
	t.keys.Find(t.Reader.Keys, t.numbers)
	t.sift(keyless)
}

func (t *Tally) sift(keyless bool) {
	t.numbers = gather.Sift(&t.Reader.Chunk, t.numbers, keyless)
	t.found = t.keys.Values(t.found[:0], t.numbers)
}

// Scan puts the current slice's records into the reader's chunk, sets their Outranked,
// and calls each with their keys. A record with no key comes in the first slice, with nil.
// After the first Scan of a slice, Outranked only tells losers from winners.
func (t *Tally) Scan(ctx context.Context, each func([]*Key) error) error {
	if !t.outline.whole {
		return t.Reader.Scan(ctx, t.From, t.Below, t.Needs, func() error {
			t.find(t.keys.First())
			return each(t.stand())
		})
	}
	c := &t.Reader.Chunk
	for _, chunk := range t.outline.chunks {
		c.Records, t.numbers = recall(chunk, c.Records[:0], t.numbers[:0])
		c.Keys = gather.Zeroed(c.Keys, len(c.Records))
		for i, number := range t.numbers {
			if number != 0 {
				c.Keys[i] = []byte{} // No policy sees it, but nil would make the record keyless.
			}
		}
		t.found = t.keys.Values(t.found[:0], t.numbers)
		if err := cmp.Or(each(t.stand()), ctx.Err()); err != nil {
			return err
		}
	}
	return nil
}

// stand sets Outranked in the chunk, and returns its keys.
func (t *Tally) stand() []*Key {
	for i, k := range t.found {
		if k == nil {
			continue
		}
		k.unseen--
		switch r := &t.Reader.Records[i]; {
		case r.Offset == k.winner:
		case t.Ranker == nil:
			r.Outranked = max(k.unseen, 1)
		default:
			r.Outranked = 1
		}
	}
	return t.found
}
