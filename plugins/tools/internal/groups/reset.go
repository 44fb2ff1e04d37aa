package groups

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// targets are the offsets that a group is to have.
type targets map[tool.Partition]int64

// A strategy works out a group's new offsets from those that it has.
type strategy func(ctx context.Context, group string, commits map[tool.Partition]commit) (targets, error)

func (o *options) reset(ctx context.Context, s *tool.Session) error {
	plan, err := o.strategy(s)
	if err != nil {
		return err
	}
	return o.change(ctx, s, func(ctx context.Context) error {
		names, err := o.named(ctx, s)
		if err != nil {
			return err
		}
		for _, name := range o.inFile {
			if len(o.groups) == 0 && !slices.Contains(names, name) {
				s.Fail(fmt.Errorf("group %q of the file does not exist, so --all-groups leaves it out; --group makes it", name))
			}
		}
		return o.apply(ctx, s, names, plan)
	})
}

// strategy reads the flags, so that a mistake in them shows before anything is sent.
func (o *options) strategy(s *tool.Session) (_ strategy, err error) {
	if s.Given("from-file") {
		return o.fromFile(s)
	}
	if !s.Given("topic") && !s.Given("all-topics") {
		return nil, errors.New("--reset-offsets needs --topic or --all-topics")
	}
	var at time.Time
	if s.Given("to-datetime") {
		at, err = parseDatetime(o.datetime)
	} else if s.Given("by-duration") {
		var ago time.Duration
		if ago, err = tool.ParseDuration(o.duration); err != nil {
			err = fmt.Errorf("--by-duration %w", err)
		}
		at = time.Now().Add(-ago)
	}
	return func(ctx context.Context, _ string, commits map[tool.Partition]commit) (_ targets, err error) {
		partitions := tool.Sorted(commits)
		if s.Given("topic") {
			if partitions, err = o.partitions(ctx, s); err != nil {
				return nil, err
			}
		}
		switch {
		case s.Given("to-earliest"):
			return lookUp(ctx, s, partitions, tool.Earliest)
		case s.Given("to-latest"):
			return lookUp(ctx, s, partitions, tool.Latest)
		case s.Given("to-current"):
			return current(ctx, s, partitions, commits)
		case s.Given("to-offset"), s.Given("shift-by"):
			return o.counted(ctx, s, partitions, commits)
		}
		return atTime(ctx, s, partitions, at)
	}, err
}

// lookUp fails unless every partition answers: half a reset is worse than none.
func lookUp(ctx context.Context, s *tool.Session, partitions []tool.Partition, at int64) (targets, error) {
	offsets, err := s.Offsets(ctx, partitions, at)
	if err != nil {
		return nil, err
	}
	found := targets{}
	for _, p := range partitions {
		if err := offsets[p].Err; err != nil {
			return nil, fmt.Errorf("no offset for %s: %w", p, err)
		}
		found[p] = offsets[p].Value
	}
	return found, nil
}

func current(ctx context.Context, s *tool.Session, partitions []tool.Partition, commits map[tool.Partition]commit) (targets, error) {
	known, unread := targets{}, []tool.Partition{}
	for _, p := range partitions {
		if c, ok := commits[p]; ok {
			known[p] = c.offset
		} else {
			unread = append(unread, p)
		}
	}
	ends, err := lookUp(ctx, s, unread, tool.Latest)
	maps.Copy(known, ends)
	return known, err
}

func (o *options) counted(ctx context.Context, s *tool.Session, partitions []tool.Partition, commits map[tool.Partition]commit) (targets, error) {
	wanted := targets{}
	for _, p := range partitions {
		switch c, committed := commits[p]; {
		case s.Given("to-offset"):
			wanted[p] = o.offset
		case committed:
			wanted[p] = c.offset + min(o.shift, math.MaxInt64-c.offset)
		default:
			return nil, fmt.Errorf("it has no offset in %s to shift; name its partitions, as in --topic %s:0,1, or use --all-topics", p, p.Topic)
		}
	}
	return clamp(ctx, s, wanted)
}

// atTime reads the ends first, so that a record which arrives meanwhile is not skipped.
func atTime(ctx context.Context, s *tool.Session, partitions []tool.Partition, at time.Time) (targets, error) {
	ends, err := lookUp(ctx, s, partitions, tool.Latest)
	if err != nil {
		return nil, err
	}
	found, err := lookUp(ctx, s, partitions, max(0, at.UnixMilli()))
	for _, p := range tool.Sorted(found) {
		if found[p] < 0 {
			s.Notef("Warning: %s has no record from that time on, so its offset is its end.", p)
			found[p] = ends[p]
		}
	}
	return found, err
}

// clamp keeps offsets within their logs.
func clamp(ctx context.Context, s *tool.Session, wanted targets) (targets, error) {
	partitions := tool.Sorted(wanted)
	starts, err := lookUp(ctx, s, partitions, tool.Earliest)
	if err != nil {
		return nil, err
	}
	ends, err := lookUp(ctx, s, partitions, tool.Latest)
	if err != nil {
		return nil, err
	}
	within := targets{}
	for _, p := range partitions {
		if within[p] = min(max(wanted[p], starts[p]), ends[p]); within[p] != wanted[p] {
			s.Notef("Warning: offset %d is outside %s, so it becomes %d.", wanted[p], p, within[p])
		}
	}
	return within, nil
}

// A move is one line of a reset.
type move struct {
	Group string `json:"group"`
	tool.Partition
	Old *int64 `json:"old_offset"`
	New int64  `json:"new_offset"`
}

// apply resets each group that it can, or without --execute only works that out, and prints the new offsets.
func (o *options) apply(ctx context.Context, s *tool.Session, names []string, plan strategy) error {
	if !o.execute && !s.Given("dry-run") {
		s.Notef("Warning: nothing is changed without --execute.")
	}
	groups, err := describeGroups(ctx, s, names)
	if err != nil {
		return err
	}
	moves := []move{}
	for i, g := range groups {
		s.Doing("%d of %d groups done", i, len(groups))
		moved, err := o.resetGroup(ctx, s, g, plan)
		if moves = append(moves, moved...); err != nil {
			s.Fail(fmt.Errorf("group %q: %w", g.Name, err))
		}
		if ctx.Err() != nil {
			break
		}
	}
	s.Emit(map[string]any{"executed": o.execute, "offsets": moves})
	if o.export {
		return o.writeCSV(s, moves)
	}
	t := table{columns: []column{fitted("GROUP"), fitted("TOPIC"), fixed("PARTITION", 10), fixed("NEW-OFFSET", 0)}}
	for _, m := range moves {
		t.add(m.Group, m.Topic, m.Number, m.New)
	}
	s.Printf("\n")
	t.print(s)
	return ctx.Err()
}

func (o *options) resetGroup(ctx context.Context, s *tool.Session, g *group, plan strategy) (moves []move, err error) {
	switch {
	case g.err != nil:
		return nil, g.err
	case g.State != empty && g.State != dead:
		return nil, fmt.Errorf("offsets can only be reset if the group is inactive, but the current state is %s; stop its consumers first", g.State)
	case g.State == dead && s.Given("all-topics") && !s.Given("from-file"):
		return nil, errors.New("it does not exist, so it has no topics; --list shows the groups, and --topic makes a new one")
	}
	commits, err := fetchCommits(ctx, s, g.Name)
	if err != nil {
		return nil, err
	}
	offsets, err := plan(ctx, g.Name, commits)
	if err == nil && o.execute && len(offsets) > 0 {
		err = commitOffsets(ctx, s, g.Name, offsets)
	}
	if err != nil {
		return nil, err
	}
	for _, p := range tool.Sorted(offsets) {
		m := move{g.Name, p, nil, offsets[p]}
		if c, ok := commits[p]; ok {
			m.Old = &c.offset
		}
		moves = append(moves, m)
	}
	return moves, nil
}

// writeCSV leaves out the group if just one was named, as Kafka's script does.
func (o *options) writeCSV(s *tool.Session, moves []move) error {
	var lines [][]string
	for _, m := range moves {
		line := []string{m.Group, m.Topic, strconv.Itoa(int(m.Number)), strconv.FormatInt(m.New, 10)}
		if len(o.groups) == 1 {
			line = line[1:]
		}
		lines = append(lines, line)
	}
	defer s.Printf("\n")
	return csv.NewWriter(s.Text()).WriteAll(lines)
}
