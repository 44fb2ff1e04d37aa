package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

func (o *options) list(ctx context.Context, s *tool.Session) error {
	if s.Flags.HasZooKeeper() {
		return listOld(ctx, s)
	}
	inState, stateErr := oneOf("state", o.state, "Stable", empty, "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling", dead)
	ofType, typeErr := oneOf("type", o.kind, "Classic", "Consumer")
	if err := cmp.Or(stateErr, typeErr); err != nil {
		return err
	}
	return o.connect(ctx, s, func(ctx context.Context) error {
		listed, err := listGroups(ctx, s)
		if err != nil {
			return err
		}
		listed = slices.DeleteFunc(listed, func(g listing) bool { return !inState(g.State) || !ofType(g.Type) })
		s.Emit(listed)
		if !s.Given("state") && !s.Given("type") {
			for _, g := range listed {
				s.Printf("%s\n", human.Text(g.Name))
			}
			return nil
		}
		t := table{columns: []column{fixed("GROUP", 25), fixed("TYPE", 20).onlyIf(s.Given("type")), fixed("STATE", 20).onlyIf(s.Given("state"))}}
		for _, g := range listed {
			t.columns[0].width = max(t.columns[0].width, len(g.Name)+10)
			t.add(g.Name, g.Type, g.State)
		}
		t.print(s)
		return nil
	})
}

// oneOf returns a test for the words that a flag lists, in any case.
func oneOf(flag, list string, known ...string) (func(string) bool, error) {
	has := func(words []string, word string) bool {
		return slices.ContainsFunc(words, func(w string) bool { return strings.EqualFold(w, word) })
	}
	wanted := slices.DeleteFunc(configtype.Split(list), func(word string) bool { return word == anyValue })
	for _, word := range wanted {
		if !has(known, word) {
			return nil, fmt.Errorf("--%s %q is none of %s", flag, word, strings.Join(known, ", "))
		}
	}
	return func(word string) bool { return len(wanted) == 0 || has(wanted, word) }, nil
}

// A row is a group's place in a partition. What is not known is nil.
type row struct {
	tool.Partition
	LeaderEpoch *int32 `json:"leader_epoch,omitempty"`
	Offset      *int64 `json:"current_offset"`
	End         *int64 `json:"log_end_offset"`
	Lag         *int64 `json:"lag"`
	Consumer    string `json:"consumer_id,omitempty"`
	Host        string `json:"host,omitempty"`
	ClientID    string `json:"client_id,omitempty"`
}

func (o *options) describe(ctx context.Context, s *tool.Session) error {
	switch {
	case s.Given("state") && o.state != anyValue:
		return errors.New("--state takes a value only with --list")
	case s.Flags.HasZooKeeper():
		return o.describeOld(ctx, s)
	}
	return o.connect(ctx, s, func(ctx context.Context) error {
		names, err := o.named(ctx, s)
		if err != nil {
			return err
		}
		groups, err := describeGroups(ctx, s, names)
		if err != nil {
			return err
		}
		withOffsets := !s.Given("members") && !s.Given("state")
		found := []*group{}
		for i, g := range groups {
			if withOffsets && g.err == nil && g.State != dead {
				s.Doing("the offsets of %d of %d groups fetched", i, len(groups))
				g.err = g.fetchRows(ctx, s)
			}
			switch {
			case ctx.Err() != nil:
				return ctx.Err()
			case g.err != nil:
				s.Fail(fmt.Errorf("group %q: %w", g.Name, g.err))
			case g.State != dead:
				found = append(found, g)
			case len(o.groups) > 0:
				s.Fail(fmt.Errorf("consumer group '%s' does not exist; --list shows those that do", g.Name))
			}
		}
		if err := addLag(ctx, s, found); err != nil {
			return err
		}
		for _, g := range found {
			o.print(s, g)
		}
		s.Emit(found)
		return nil
	})
}

// fetchRows gives the group a row for each partition that it reads or has an offset in.
func (g *group) fetchRows(ctx context.Context, s *tool.Session) error {
	commits, err := fetchCommits(ctx, s, g.Name)
	rows := map[tool.Partition]row{}
	for _, m := range g.Members {
		for _, p := range m.Assignment {
			rows[p] = row{Consumer: m.ID, Host: m.Host, ClientID: m.ClientID}
		}
	}
	for p, c := range commits {
		r := rows[p]
		if r.Offset = &c.offset; c.epoch >= 0 {
			r.LeaderEpoch = &c.epoch
		}
		rows[p] = r
	}
	g.setRows(rows)
	return err
}

func (g *group) setRows(rows map[tool.Partition]row) {
	g.Offsets = []row{}
	for _, p := range tool.Sorted(rows) {
		r := rows[p]
		r.Partition = p
		g.Offsets = append(g.Offsets, r)
	}
}

// addLag asks each partition's leader once, however many groups read it.
func addLag(ctx context.Context, s *tool.Session, groups []*group) error {
	read := map[tool.Partition]bool{}
	for _, g := range groups {
		for _, r := range g.Offsets {
			read[r.Partition] = true
		}
	}
	ends, err := s.Offsets(ctx, tool.Sorted(read), tool.Latest)
	if err != nil {
		return err
	}
	for _, p := range tool.Sorted(ends) {
		if err := ends[p].Err; err != nil && !errors.Is(err, tool.ErrMissing) { // Offsets may outlive their topic.
			s.Fail(fmt.Errorf("the lag in %s is unknown: %w", p, err))
		}
	}
	for _, g := range groups {
		for i, r := range g.Offsets {
			if end := ends[r.Partition]; end.Err == nil {
				if g.Offsets[i].End = &end.Value; r.Offset != nil {
					g.Offsets[i].Lag = new(end.Value - *r.Offset)
				}
			}
		}
	}
	return nil
}

func (o *options) print(s *tool.Session, g *group) {
	switch g.State {
	case empty:
		s.Notef("\nConsumer group '%s' has no active members.", human.Text(g.Name))
	case "PreparingRebalance", "CompletingRebalance", "Assigning", "Reconciling":
		s.Notef("\nWarning: Consumer group '%s' is rebalancing.", human.Text(g.Name))
	}
	var t table
	switch {
	case s.Given("state"):
		t = o.stateTable(g)
	case s.Given("members"):
		t = o.memberTable(g)
	default:
		t = o.offsetTable(g)
	}
	if len(t.rows) > 0 || s.Given("members") {
		s.Printf("\n")
		t.print(s)
	}
}

func (o *options) offsetTable(g *group) table {
	t := table{columns: []column{
		fitted("GROUP"), fitted("TOPIC"), fixed("PARTITION", 10), fixed("LEADER-EPOCH", 15).onlyIf(o.verbose),
		fixed("CURRENT-OFFSET", 15), fixed("LOG-END-OFFSET", 15), fixed("LAG", 15), fitted("CONSUMER-ID"), fitted("HOST"), fixed("CLIENT-ID", 0),
	}}
	for _, r := range g.Offsets {
		t.add(g.Name, r.Topic, r.Number, r.LeaderEpoch, r.Offset, r.End, r.Lag, r.Consumer, r.Host, r.ClientID)
	}
	return t
}

func (o *options) memberTable(g *group) table {
	static := slices.ContainsFunc(g.Members, func(m member) bool { return m.InstanceID != nil })
	t := table{columns: []column{
		fitted("GROUP"), fitted("CONSUMER-ID"), column{title: "GROUP-INSTANCE-ID", width: 17, grows: true}.onlyIf(static),
		fitted("HOST"), fitted("CLIENT-ID"), fixed("#PARTITIONS", 15),
		fixed("CURRENT-EPOCH", 15).onlyIf(o.verbose), column{title: "CURRENT-ASSIGNMENT", width: 20, grows: true}.onlyIf(o.verbose),
		fixed("TARGET-EPOCH", 15).onlyIf(o.verbose), column{title: "TARGET-ASSIGNMENT", width: 20, grows: true}.onlyIf(o.verbose),
	}}
	for _, m := range g.Members {
		t.add(g.Name, m.ID, m.InstanceID, m.Host, m.ClientID, len(m.Assignment), m.Epoch, assignment(m.Assignment), g.TargetEpoch, assignment(m.Target))
	}
	return t
}

// assignment writes "a:0,1;b:0".
func assignment(partitions []tool.Partition) string {
	var topics []string
	for topic, numbers := range tool.ByTopic(partitions) {
		topics = append(topics, topic+":"+tool.Join(numbers, ","))
	}
	return strings.Join(topics, ";")
}

func (o *options) stateTable(g *group) table {
	t := table{columns: []column{
		fitted("GROUP"), {title: "COORDINATOR (ID)", width: 25, grows: true}, fixed("ASSIGNMENT-STRATEGY", 20), fixed("STATE", 20),
		fixed("GROUP-EPOCH", 15).onlyIf(o.verbose), fixed("TARGET-ASSIGNMENT-EPOCH", 25).onlyIf(o.verbose), fixed("#MEMBERS", 0),
	}}
	t.add(g.Name, fmt.Sprintf("%s  (%d)", g.Coordinator.Address, g.Coordinator.ID), g.Assignor, g.State, g.Epoch, g.TargetEpoch, len(g.Members))
	return t
}
