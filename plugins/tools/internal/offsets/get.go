// Package offsets is `klamm get-offsets` and `klamm delete-records`, with the flags and output of Kafka's scripts.
package offsets

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// places are the names of the times -1, -2 and so on.
func places() []string {
	return []string{"latest", "earliest", "max-timestamp", "earliest-local", "latest-tiered", "earliest-pending-upload"}
}

type query struct {
	topic, partitions, rules, time string
	excludeInternal                bool
}

// A position is an offset in a partition.
type position struct {
	tool.Partition
	Offset int64 `json:"offset"`
}

// Get returns `klamm get-offsets`.
func Get() *cobra.Command {
	var q query
	cmd := &cobra.Command{
		Use:   "get-offsets",
		Short: "Print partitions' offsets: at the end, at the start or at a time",
		Example: `  klamm get-offsets --topic orders
  klamm get-offsets --topic 'orders.*' --time earliest
  klamm get-offsets --topic-partitions orders:0-3,payments:1 --time 1767225600000`,
	}
	cluster := tool.Declare(cmd, tool.Action{Run: q.run, Takes: []string{"topic|topic-partitions", "partitions|topic-partitions", "time", "exclude-internal-topics"}})
	f := cmd.Flags()
	f.StringVar(&q.topic, "topic", "", "the topic's `name`, or a regular expression (default: all)")
	f.StringVar(&q.partitions, "partitions", "", "`numbers` of partitions, with commas between (default: all)")
	f.StringVar(&q.rules, "topic-partitions", "", "`patterns` such as a:1,b:0-3,c,d:5-; a range leaves out its upper end")
	f.StringVar(&q.time, "time", "latest", "Unix `time` in milliseconds, or "+strings.Join(places(), ", ")+" (or -1 to -6)")
	f.BoolVar(&q.excludeInternal, "exclude-internal-topics", false, "leave out internal topics")
	for _, retired := range []string{"offsets", "max-wait-ms"} {
		cmd.PersistentFlags().Int(retired, 0, "")
		cmd.PersistentFlags().Lookup(retired).Hidden = true
	}
	clientflags.Complete(cmd, cluster.Topics(), "topic", "topic-partitions")
	clientflags.Complete(cmd, clientflags.OneOf(places()...), "time")
	return cmd
}

// A rule selects the partitions from one number up to another.
type rule struct {
	topics      tool.Pattern
	from, below int64
}

func (q *query) parse() (scope tool.Pattern, rules []rule, err error) {
	if scope, err = tool.ParsePattern(cmp.Or(q.topic, ".*")); err != nil {
		return scope, nil, fmt.Errorf("--topic: %w", err)
	}
	if q.rules != "" {
		for text := range strings.SplitSeq(q.rules, ",") {
			r, err := parseRule(text)
			if err != nil {
				return scope, nil, fmt.Errorf("--topic-partitions: %w", err)
			}
			rules = append(rules, r)
		}
		return scope, rules, nil
	}
	numbers, err := tool.Numbers("partitions", q.partitions)
	for _, n := range numbers {
		rules = append(rules, rule{scope, int64(n), int64(n) + 1})
	}
	if len(rules) == 0 {
		rules = []rule{{scope, 0, math.MaxInt32}}
	}
	return scope, rules, err
}

func parseRule(text string) (r rule, err error) {
	topics, span, _ := strings.Cut(text, ":")
	if r.topics, err = tool.ParsePattern(cmp.Or(topics, ".*")); err != nil {
		return r, err
	}
	low, high, isRange := strings.Cut(span, "-")
	from, errFrom := strconv.ParseUint(cmp.Or(low, "0"), 10, 31)
	below, errBelow := strconv.ParseUint(cmp.Or(high, strconv.Itoa(math.MaxInt32)), 10, 31)
	if errFrom != nil || errBelow != nil {
		return r, fmt.Errorf("%q is none of TOPIC, TOPIC:N, TOPIC:N-M, TOPIC:N- and TOPIC:-M", text)
	}
	if !isRange && low != "" {
		below = from + 1
	}
	r.from, r.below = int64(from), int64(below)
	return r, nil
}

func parseTime(text string) (int64, error) {
	if at := slices.Index(places(), text); at >= 0 {
		return -1 - int64(at), nil
	}
	millis, err := strconv.ParseInt(text, 10, 64)
	if err != nil || millis < -int64(len(places())) {
		return 0, fmt.Errorf("--time %q is neither a Unix time in milliseconds nor one of %s", text, strings.Join(places(), ", "))
	}
	return millis, nil
}

func (q *query) run(ctx context.Context, s *tool.Session) error {
	scope, rules, err := q.parse()
	at, timeErr := parseTime(q.time)
	if err := cmp.Or(err, timeErr); err != nil {
		return err
	}
	return s.Connect(ctx, func(ctx context.Context) error {
		c, err := s.Matching(ctx, scope)
		if err != nil {
			return err
		}
		var wanted []tool.Partition
		for _, name := range slices.Sorted(maps.Keys(c.Topics)) {
			t := c.Topics[name]
			own := slices.DeleteFunc(slices.Clone(rules), func(r rule) bool { return q.excludeInternal && t.IsInternal || !r.topics.Matches(name) })
			for _, p := range t.Partitions {
				if slices.ContainsFunc(own, func(r rule) bool { return r.from <= int64(p.Partition) && int64(p.Partition) < r.below }) {
					wanted = append(wanted, tool.Partition{Topic: name, Number: p.Partition})
				}
			}
		}
		if len(wanted) == 0 {
			return errors.New("no partition matches; klamm topics --describe lists those that there are")
		}
		offsets, err := s.Offsets(ctx, wanted, at)
		if err != nil {
			return err
		}
		positions := []position{}
		for _, p := range wanted {
			if found := offsets[p]; found.Err != nil {
				s.Fail(fmt.Errorf("no offset for %s: %w", p, found.Err))
			} else if found.Value >= 0 {
				positions = append(positions, position{p, found.Value})
			}
		}
		s.Emit(positions)
		// Kafka's script has partition 10 before partition 2, and its output gets pasted beside older output.
		slices.SortFunc(positions, func(a, b position) int { return strings.Compare(a.String(), b.String()) })
		for _, p := range positions {
			s.Printf("%s:%d:%d\n", p.Topic, p.Number, p.Offset)
		}
		return nil
	})
}
