package gather

import (
	"bytes"
	"context"
	"errors"
	"fmt"

	"github.com/klamm/klamm/internal/plugincall"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
)

const maxReplacement = 1 << 20

// A PolicyError is a failure that is a policy's doing: an error, a panic, a missed
// deadline or an answer that makes no sense.
type PolicyError struct {
	Policy string
	Err    error
}

func (e *PolicyError) Error() string { return fmt.Sprintf("policy %s: %.500s", e.Policy, e.Err) }

// BlamesPolicy reports whether err is a [PolicyError].
func BlamesPolicy(err error) bool {
	_, ok := errors.AsType[*PolicyError](err)
	return ok
}

// A Question is what a compaction policy is asked about a chunk. Batch lacks only the records.
type Question struct {
	Calls  *plugincall.Caller
	Plugin *sdk.Plugin
	Batch  sdk.Batch
}

// Ranks returns the rank of each record, valid until the next call. With no
// question, they are all 0. After an error the chunk must not be used again.
func (c *Chunk) Ranks(ctx context.Context, q *Question) ([]int64, error) {
	ranks := Zeroed(c.ranks, len(c.Records))
	if c.ranks = ranks; q == nil {
		return ranks, nil
	}
	policy := q.Plugin.Compaction
	return ranks, c.ask(ctx, q, policy.Needs&^sdk.NeedStanding, func(ctx context.Context, b sdk.Batch) error {
		return policy.Rank(ctx, b, ranks)
	})
}

// Fates returns the fate of each record, on the same terms as Ranks.
func (c *Chunk) Fates(ctx context.Context, q *Question) ([]sdk.Fate, error) {
	policy, fates := q.Plugin.Compaction, Zeroed(c.fates, len(c.Records))
	needs := policy.Needs
	if c.fates = fates; policy.Rank != nil {
		needs |= sdk.NeedStanding
	}
	if policy.Decide == nil {
		return fates, nil
	}
	return fates, c.ask(ctx, q, needs, func(ctx context.Context, b sdk.Batch) error {
		if err := policy.Decide(ctx, b, fates); err != nil {
			return err
		}
		for i := range fates {
			switch fate := &fates[i]; {
			case fate.Edit < sdk.Keep || fate.Edit > sdk.Drop:
				return fmt.Errorf("it gave offset %d the unknown edit %d", b.Records[i].Offset, fate.Edit)
			case len(fate.Value) > maxReplacement:
				return fmt.Errorf("it gave offset %d a value of %d bytes, over the limit of %d", b.Records[i].Offset, len(fate.Value), maxReplacement)
			}
		}
		return nil
	})
}

var errWouldChange = errors.New("a policy would change a record")

// Vet reports whether the records in [from, below) can be read, and are as those of the policies that override holds want them.
func (r *Reader) Vet(ctx context.Context, from, below storage.Offset, needs sdk.Fields, questions []*Question) bool {
	return r.Scan(ctx, from, below, needs|sdk.NeedValue, func() error {
		for _, q := range questions {
			if !q.Plugin.Compaction.OverridesHolds {
				continue
			}
			if err := r.vet(ctx, q); err != nil {
				return err
			}
		}
		return nil
	}) == nil
}

func (c *Chunk) vet(ctx context.Context, q *Question) error {
	fates, err := c.Fates(ctx, q)
	for i := 0; err == nil && i < len(fates); i++ {
		switch fate := &fates[i]; {
		case fate.Edit == sdk.Keep:
		case fate.Edit != sdk.Drop && c.Records[i].Tombstone:
		case fate.Edit == sdk.Replace && bytes.Equal(fate.Value, c.Values[i]):
		default:
			return errWouldChange
		}
	}
	return err
}

func (c *Chunk) ask(ctx context.Context, q *Question, needs sdk.Fields, f func(context.Context, sdk.Batch) error) (err error) {
	b := q.Batch
	if b.Records, err = c.show(needs); err != nil || len(b.Records) == 0 {
		return err
	}
	subject := [2]string{q.Plugin.Name, b.Topic.Name}
	if err := q.Calls.Call(ctx, subject, func(ctx context.Context) error { return f(ctx, b) }); err != nil {
		return &PolicyError{q.Plugin.Name, err}
	}
	return nil
}
