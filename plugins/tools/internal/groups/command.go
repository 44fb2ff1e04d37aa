// Package groups is `klamm consumer-groups`: the flags and output of kafka-consumer-groups.sh, and the
// offsets that old consumers kept in ZooKeeper.
package groups

import (
	"context"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// anyValue is the value of --state and --type when they come without one.
const anyValue = "any"

type options struct {
	groups, topics           []string
	state, kind              string
	timeoutMillis            int32
	verbose, execute, export bool
	offset, shift            int64
	datetime, duration       string
	expression               string
	// inFile are the groups of --from-file, once that is read.
	inFile []string
}

// New returns the command.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "consumer-groups",
		Short: "List and describe consumer groups, and reset or delete their offsets",
		Long: `List and describe consumer groups, and reset or delete their offsets.

With --zookeeper, --list and --describe show the offsets that consumers from before Kafka 0.9 kept under /consumers,
and --import-offsets commits them to the brokers. Nothing in ZooKeeper is changed.`,
		Example: `  klamm consumer-groups --list --state
  klamm consumer-groups --describe --group billing
  klamm consumer-groups --describe --group billing --members --verbose
  klamm consumer-groups --reset-offsets --group billing --topic orders:0,1 --to-datetime 2026-01-31T08:00:00 --execute
  klamm consumer-groups --reset-offsets --group billing --all-topics --to-current --dry-run --export > billing.csv
  klamm consumer-groups --zookeeper localhost:2181 --import-offsets --all-groups --execute`,
	}
	const (
		which      = "group|all-groups"
		strategies = "to-earliest|to-latest|to-current|to-offset|shift-by|to-datetime|by-duration|from-file"
	)
	cluster := tool.Declare(cmd,
		tool.Action{Flag: "list", Help: "print the groups' names", Run: o.list, Takes: []string{"state", "type", "all-groups", "verbose"}},
		tool.Action{
			Flag: "describe", Help: "print offsets and lag, members, or state", Run: o.describe,
			Needs: []string{which}, Takes: []string{"offsets|members|state", "verbose", "all-topics"},
		},
		tool.Action{
			Flag: "reset-offsets", Help: "move the offsets of groups that have no members", Run: o.reset,
			Needs: []string{which, strategies}, Takes: []string{"topic|all-topics", "dry-run|execute", "export"},
		},
		tool.Action{Flag: "delete-offsets", Help: "forget a group's offsets in some topics", Run: o.deleteOffsets, Needs: []string{"group", "topic"}},
		tool.Action{Flag: "delete", Help: "delete groups that have no members", Run: o.delete, Needs: []string{which}},
		tool.Action{
			Flag: "import-offsets", Help: "commit the offsets in --zookeeper to the brokers", Run: o.importOffsets,
			Needs: []string{which, "zookeeper"}, Takes: []string{"dry-run|execute", "export"},
		},
		tool.Action{Flag: "validate-regex", Run: o.validate},
	)
	f := cmd.Flags()
	f.StringVar(&o.expression, "validate-regex", "", "check that an `expression` is one that a consumer can subscribe with")
	f.StringArrayVar(&o.groups, "group", nil, "the group's `name`; may be repeated")
	f.Bool("all-groups", false, "every group")
	f.StringArrayVar(&o.topics, "topic", nil, "a `topic`, or some of its partitions as topic:0,1; may be repeated")
	f.Bool("all-topics", false, "every partition that the group has an offset in")
	f.Bool("offsets", false, "describe offsets and lag, which is the default")
	f.Bool("members", false, "describe the members")
	f.StringVar(&o.state, "state", "", "describe the state; or list it, for groups in these `states`")
	f.StringVar(&o.kind, "type", "", "list the type, for groups of these `types`")
	f.Lookup("state").NoOptDefVal, f.Lookup("type").NoOptDefVal = anyValue, anyValue
	f.BoolVar(&o.verbose, "verbose", false, "describe epochs and assignments too")
	f.Bool("to-earliest", false, "reset to the start of the log")
	f.Bool("to-latest", false, "reset to its end")
	f.Bool("to-current", false, "reset to where the group is, or to the end where it has no offset")
	f.Int64Var(&o.offset, "to-offset", 0, "reset to an `offset`")
	f.Int64Var(&o.shift, "shift-by", 0, "move by a `number` of offsets, back if it is negative")
	f.StringVar(&o.datetime, "to-datetime", "", "reset to a `time` such as 2026-01-31T08:00:00.000, in UTC unless it has a zone")
	f.StringVar(&o.duration, "by-duration", "", "reset to a `duration` ago, such as PT1H30M or P2D")
	f.String("from-file", "", "reset to the offsets in a `file` that --export wrote, or - for standard input")
	f.Bool("dry-run", false, "only show the new offsets, which is the default")
	f.BoolVar(&o.execute, "execute", false, "commit the new offsets")
	f.BoolVar(&o.export, "export", false, "print the new offsets as CSV")
	cmd.PersistentFlags().Int32Var(&o.timeoutMillis, "timeout", 0, "give up after this many `milliseconds` (default: default.api.timeout.ms)")
	tool.Retire(cmd, "new-consumer")
	clientflags.Complete(cmd, cluster.Topics(), "topic")
	clientflags.Complete(cmd, completeGroups(cluster), "group")
	return cmd
}

func (o *options) connect(ctx context.Context, s *tool.Session, do func(context.Context) error) error {
	if o.timeoutMillis > 0 {
		s.Flags.SetTimeout(time.Duration(o.timeoutMillis) * time.Millisecond)
	}
	return s.Connect(ctx, do)
}

// change is connect for an action that changes a group. With --zookeeper an old runbook means the group's
// nodes there, so it must not hit the group of the same name on the brokers.
func (o *options) change(ctx context.Context, s *tool.Session, do func(context.Context) error) error {
	if s.Flags.HasZooKeeper() {
		return errors.New("offsets in ZooKeeper are only read, by --list, --describe and --import-offsets; to change a group on the brokers, use --bootstrap-server")
	}
	return o.connect(ctx, s, do)
}

// named returns the groups of --group or --all-groups, in order.
func (o *options) named(ctx context.Context, s *tool.Session) (names []string, err error) {
	if len(o.groups) > 0 {
		return slices.Compact(slices.Sorted(slices.Values(o.groups))), nil
	}
	listed, err := listGroups(ctx, s)
	for _, g := range listed {
		names = append(names, g.Name)
	}
	return names, err
}

// validate needs no broker: Kafka's expressions are RE2's, and so are Go's.
func (o *options) validate(_ context.Context, s *tool.Session) error {
	_, err := regexp.Compile(o.expression)
	s.Emit(map[string]bool{"valid": err == nil})
	if err != nil {
		return fmt.Errorf("the regular expression is invalid: %w", err)
	}
	s.Printf("The regular expression `%s` is valid.\n", o.expression)
	return nil
}
