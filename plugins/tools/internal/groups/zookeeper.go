package groups

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/zktree"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// An old consumer keeps GROUP/offsets/TOPIC/PARTITION under this node. While it runs it also has
// GROUP/ids/CONSUMER and GROUP/owners/TOPIC/PARTITION.
const consumersNode = "/consumers"

const oldNote = "Note: these are the groups that keep offsets in ZooKeeper. For those that keep them on the brokers, leave out --zookeeper."

func oldNames(ctx context.Context, flags *clientflags.Flags) (names []string, err error) {
	err = flags.ReadZooKeeper(ctx, func(tree *zktree.Tree) (err error) {
		names, err = tree.Children(ctx, consumersNode)
		return err
	})
	return names, err
}

func completeGroups(flags *clientflags.Flags) cobra.CompletionFunc {
	return func(cmd *cobra.Command, args []string, typed string) ([]cobra.Completion, cobra.ShellCompDirective) {
		if !flags.HasZooKeeper() {
			return flags.Groups()(cmd, args, typed)
		}
		return clientflags.Offer(func(ctx context.Context) ([]string, error) { return oldNames(ctx, flags) })(cmd, args, typed)
	}
}

func listOld(ctx context.Context, s *tool.Session) error {
	if s.Given("state") || s.Given("type") {
		return errors.New("a group in ZooKeeper has no state or type; for the groups on the brokers, use --bootstrap-server")
	}
	names, err := oldNames(ctx, s.Flags)
	if err != nil {
		return err
	}
	s.Notef(oldNote)
	listed := []listing{}
	for _, name := range names {
		s.Printf("%s\n", human.Text(name))
		listed = append(listed, listing{Name: name, Type: "ZooKeeper"})
	}
	s.Emit(listed)
	return nil
}

// readOld returns the groups that the flags name. One that is missing or unreadable fails the command, but not the others.
func (o *options) readOld(ctx context.Context, s *tool.Session) ([]*group, error) {
	groups := []*group{}
	err := s.Flags.ReadZooKeeper(ctx, func(tree *zktree.Tree) error {
		all, err := tree.Children(ctx, consumersNode)
		if err != nil {
			return err
		}
		for _, name := range o.groups {
			if !slices.Contains(all, name) {
				s.Fail(fmt.Errorf("consumer group '%s' does not exist in ZooKeeper; if it keeps its offsets on the brokers, use --bootstrap-server", name))
			}
		}
		for i, name := range all {
			if len(o.groups) > 0 && !slices.Contains(o.groups, name) {
				continue
			}
			s.Doing("%d of %d groups read from ZooKeeper", i, len(all))
			g, err := readOldGroup(ctx, tree, name)
			if err != nil {
				s.Fail(fmt.Errorf("group %q: %w", name, err))
			} else {
				groups = append(groups, g)
			}
		}
		return ctx.Err()
	})
	return groups, err
}

func readOldGroup(ctx context.Context, tree *zktree.Tree, name string) (*group, error) {
	root := path.Join(consumersNode, name)
	offsets, offsetsErr := readPerPartition(ctx, tree, root+"/offsets")
	owners, ownersErr := readPerPartition(ctx, tree, root+"/owners")
	ids, idsErr := tree.Children(ctx, root+"/ids")
	if err := errors.Join(offsetsErr, ownersErr, idsErr); err != nil {
		return nil, err
	}
	rows := map[tool.Partition]row{}
	for p, owner := range owners {
		rows[p] = row{Consumer: owner}
	}
	for p, text := range offsets {
		offset, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, fmt.Errorf("the node %s/offsets/%s/%d holds %.40q, which is no offset; correct or delete it", root, p.Topic, p.Number, text)
		}
		if offset >= 0 {
			rows[p] = row{Offset: &offset, Consumer: owners[p]}
		}
	}
	g := &group{Name: name, Members: []member{}}
	g.setRows(rows)
	for _, id := range ids {
		m := member{ID: id, Assignment: []tool.Partition{}}
		for _, r := range g.Offsets {
			if thread := strings.LastIndex(r.Consumer, "-"); thread >= 0 && r.Consumer[:thread] == id {
				m.Assignment = append(m.Assignment, r.Partition)
			}
		}
		g.Members = append(g.Members, m)
	}
	return g, nil
}

// readPerPartition returns the text of each node TOPIC/PARTITION under root that has any.
func readPerPartition(ctx context.Context, tree *zktree.Tree, root string) (map[tool.Partition]string, error) {
	topics, err := tree.Children(ctx, root)
	if err != nil {
		return nil, err
	}
	texts := map[tool.Partition]string{}
	for _, topic := range topics {
		nodes, err := tree.Read(ctx, root+"/"+topic)
		if err != nil {
			return nil, err
		}
		for name, n := range nodes {
			number, err := strconv.ParseInt(name, 10, 32)
			if err != nil {
				return nil, fmt.Errorf("the node %s/%s/%s is not named for a partition; delete it", root, topic, name)
			}
			if text := strings.TrimSpace(string(n.Data)); text != "" {
				texts[tool.Partition{Topic: topic, Number: int32(number)}] = text
			}
		}
	}
	return texts, nil
}

// describeOld shows the offsets even if no broker can be reached for their lag.
func (o *options) describeOld(ctx context.Context, s *tool.Session) error {
	if s.Given("state") {
		return errors.New("a group in ZooKeeper has no state; for the groups on the brokers, use --bootstrap-server")
	}
	groups, err := o.readOld(ctx, s)
	if err != nil {
		return err
	}
	s.Notef(oldNote)
	if len(groups) > 0 && !s.Given("members") {
		if err := o.connect(ctx, s, func(ctx context.Context) error { return addLag(ctx, s, groups) }); err != nil {
			s.Fail(fmt.Errorf("the lag is unknown: %w", err))
		}
	}
	for _, g := range groups {
		o.print(s, g)
	}
	s.Emit(groups)
	return nil
}

func (o *options) importOffsets(ctx context.Context, s *tool.Session) error {
	groups, err := o.readOld(ctx, s)
	if err != nil {
		return err
	}
	old := map[string]*group{}
	for _, g := range groups {
		old[g.Name] = g
	}
	return o.connect(ctx, s, func(ctx context.Context) error {
		return o.apply(ctx, s, slices.Sorted(maps.Keys(old)), func(ctx context.Context, name string, commits map[tool.Partition]commit) (targets, error) {
			return importable(ctx, s, old[name], commits)
		})
	})
}

// importable never moves a group back, so an import can be repeated after its consumers have moved to the brokers.
func importable(ctx context.Context, s *tool.Session, g *group, commits map[tool.Partition]commit) (targets, error) {
	if len(g.Members) > 0 {
		return nil, fmt.Errorf("the consumer %q is still registered in ZooKeeper, so its offsets may move on; stop it first", g.Members[0].ID)
	}
	c, err := s.Topics(ctx, tool.TopicsOf(tool.Keys(g.Offsets))...)
	if err != nil {
		return nil, err
	}
	wanted := targets{}
	for _, r := range g.Offsets {
		_, err := c.Find(r.Partition)
		switch own, committed := commits[r.Partition]; {
		case r.Offset == nil:
		case errors.Is(err, tool.ErrMissing):
			s.Notef("Warning: group %s has an offset in %s, which no longer exists.", human.Text(g.Name), r.Partition)
		case committed && own.offset >= *r.Offset:
			s.Notef("Group %s stays at %d in %s; ZooKeeper has %d.", human.Text(g.Name), own.offset, r.Partition, *r.Offset)
		default:
			wanted[r.Partition] = *r.Offset
		}
	}
	within, err := clamp(ctx, s, wanted)
	for _, p := range tool.Sorted(within) {
		// The end has moved on since an earlier import, and to follow it would skip records.
		if own, committed := commits[p]; committed && within[p] < wanted[p] {
			s.Notef("Group %s stays at %d in %s, since ZooKeeper's offset lies beyond the end.", human.Text(g.Name), own.offset, p)
			delete(within, p)
		}
	}
	return within, err
}
