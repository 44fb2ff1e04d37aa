package plugintest

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/sdk"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

const (
	// maxPasses bounds the passes of one step, when each leaves work for the next.
	maxPasses = 20
	// maxChanges is how many records of a topic are told of one by one.
	maxChanges = 20
)

// clean runs retention and compaction on every topic, and says what went and why.
func (p *player) clean(ctx context.Context, _ []string) error {
	for _, log := range p.topics {
		before, err := read(log)
		if err != nil {
			return err
		}
		p.spy.watch(log.ID().Topic)
		passes, err := p.passes(ctx, log.ID().Topic)
		said := p.spy.take()
		if err != nil {
			return err
		}
		after, err := read(log)
		if err != nil {
			return err
		}
		p.cuts[said.topic] = said.cut
		p.tellRetention(said, passes)
		p.tellCompaction(log, said, before, after)
		p.say("%s has %s, %s, in %s", said.topic, human.Count(len(after), "record"), human.Size(log.Size()), human.Count(len(log.Segments()), "segment"))
	}
	return nil
}

func (p *player) passes(ctx context.Context, topic string) (passes []facts.Pass, err error) {
	for range maxPasses {
		more := false
		p.engine().Clean(ctx, facts.Order{Topic: topic}, func(o facts.Outcome) {
			if err = cmp.Or(err, o.Err); o.Partition == 0 {
				passes, more = append(passes, o.Passes...), slices.ContainsFunc(o.Passes, func(p facts.Pass) bool { return p.More })
			}
		})
		if err = cmp.Or(err, ctx.Err()); err != nil || !more {
			break
		}
	}
	return passes, err
}

func (p *player) tellRetention(said answers, passes []facts.Pass) {
	deleted := false
	for _, pass := range passes {
		if pass.Kind == facts.Retention {
			p.say("deleted %s: %s, %s (%s)", human.Offsets(pass.From, pass.Below), human.Count(pass.Records, "record"), human.Size(pass.Bytes), pass.Reason)
			deleted = true
		}
	}
	switch cut := said.cut; {
	case cut.Hold:
		p.say("%s holds the log from offset %d on (%s)", p.plugin.Name, cut.HoldFrom, cmp.Or(cut.Reason, "it gives no reason"))
	case deleted || p.plugin.Retention == nil:
	case cut.DeleteBefore > 0:
		p.say("%s would delete below offset %d, but no whole segment that may go is left there", p.plugin.Name, cut.DeleteBefore)
	default:
		p.say("%s asks to delete nothing", p.plugin.Name)
	}
}

func (p *player) tellCompaction(log *storage.Log, said answers, before, after []batch.Record) {
	changes, start := 0, int64(log.Offsets().Start)
	for _, was := range before {
		var is *batch.Record
		if len(after) > 0 && after[0].Offset == was.Offset {
			is, after = &after[0], after[1:]
		}
		if text := p.change(was, is, said.fates[was.Offset]); text != "" && was.Offset >= start {
			if changes++; changes <= maxChanges {
				p.say("offset %d, %s: %s", was.Offset, brief(was), text)
			}
		}
	}
	if changes > maxChanges {
		p.say("... and %d more", changes-maxChanges)
	}
	if p.plugin.Compaction == nil {
		return
	}
	if said.revisit != 0 {
		p.say("%s asks to look again %s", p.plugin.Name, human.Relative(said.revisit, p.millis.Load()))
	}
	if segments := log.Segments(); segments[len(segments)-1].Bytes > 0 {
		active := segments[len(segments)-1]
		p.say("compaction leaves the active segment alone (%s): `roll` closes it", human.Offsets(int64(active.Base), int64(active.End)))
	}
}

// change says what became of a record and why, or nothing if it stays as the plugin wanted.
func (p *player) change(was batch.Record, is *batch.Record, f fate) string {
	by := func(edit sdk.Edit) string {
		switch {
		case f.edit != edit:
			return "by another policy, or along with its key's winner"
		case f.outranked > 0:
			return fmt.Sprintf("by %s (outranked by %d)", p.plugin.Name, f.outranked)
		}
		return "by " + p.plugin.Name
	}
	switch {
	case is == nil:
		return "dropped " + by(sdk.Drop)
	case is.Value == nil && was.Value != nil:
		return "made a tombstone " + by(sdk.Tombstone)
	case !bytes.Equal(is.Value, was.Value):
		return fmt.Sprintf("changed to %s %s", brief(*is), by(sdk.Replace))
	case f.edit == sdk.Drop:
		return "kept, though " + p.plugin.Name + " would drop it: it is held, a tombstone within delete.retention.ms, or a winner with a loser that stays"
	}
	return ""
}
