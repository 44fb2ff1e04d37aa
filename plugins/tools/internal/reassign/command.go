// Package reassign is `klamm reassign-partitions`: the flags and output of kafka-reassign-partitions.sh.
package reassign

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/internal/placement"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

const (
	planFlag   = "reassignment-json-file"
	topicsFlag = "topics-to-move-json-file"
	// anyFolder leaves the choice of a replica's log folder to its broker.
	anyFolder = "any"
)

type options struct {
	brokers                                            string
	rate, folderRate                                   int64
	timeoutMillis                                      int32
	ignoreRacks, additional, keepThrottles, keepFactor bool
	wait                                               bool
}

// New returns the command.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "reassign-partitions",
		Short: "Move replicas between brokers by a plan in a file",
		Long: `Move replicas between brokers by a plan in a file. To have the fewest moves worked out and run for you, see
klamm cluster balance. The file of topics, and a plan:

  {"version": 1, "topics": [{"topic": "orders"}]}
  {"version": 1, "partitions": [{"topic": "orders", "partition": 0, "replicas": [2, 3]}]}`,
		Example: `  klamm reassign-partitions --generate --topics-to-move-json-file topics.json --broker-list 2,3 --json | jq .proposed > plan.json
  klamm reassign-partitions --execute --reassignment-json-file plan.json --throttle 50000000 --wait
  klamm reassign-partitions --verify --reassignment-json-file plan.json
  klamm reassign-partitions --list`,
	}
	cluster := tool.Declare(cmd,
		tool.Action{Flag: "generate", Help: "propose a plan", Run: o.generate, Needs: []string{topicsFlag, "broker-list"}, Takes: []string{"disable-rack-aware"}},
		tool.Action{Flag: "execute", Help: "start a plan's moves", Run: o.execute, Needs: []string{planFlag}, Takes: []string{
			"throttle", "replica-alter-log-dirs-throttle", "additional", "disallow-replication-factor-change", "timeout", "wait", "preserve-throttles",
		}},
		tool.Action{
			Flag: "verify", Help: "show how far a plan is, and remove the throttles once no move is left", Run: o.verify,
			Needs: []string{planFlag}, Takes: []string{"preserve-throttles", "wait"},
		},
		tool.Action{Flag: "cancel", Help: "undo a plan's moves that are still running", Run: o.cancel, Needs: []string{planFlag}, Takes: []string{"preserve-throttles", "timeout"}},
		tool.Action{Flag: "list", Help: "print the moves that are running", Run: list},
	)
	f := cmd.Flags()
	f.String(topicsFlag, "", "the `file` of topics to make a plan for, or - for standard input")
	f.StringVar(&o.brokers, "broker-list", "", "`ids` of the brokers to put them on, with commas between")
	f.BoolVar(&o.ignoreRacks, "disable-rack-aware", false, "place replicas without regard to racks")
	f.String(planFlag, "", "the plan's `file`, or - for standard input")
	f.Int64Var(&o.rate, "throttle", -1, "`bytes` a second that each broker may send, and receive, for the moves")
	f.Int64Var(&o.folderRate, "replica-alter-log-dirs-throttle", -1, "`bytes` a second for moves between a broker's folders")
	f.BoolVar(&o.additional, "additional", false, "start although moves are running, or change their throttle")
	f.BoolVar(&o.keepFactor, "disallow-replication-factor-change", false, "refuse a plan that changes a partition's number of replicas")
	f.BoolVar(&o.keepThrottles, "preserve-throttles", false, "leave the throttles in place")
	f.BoolVar(&o.wait, "wait", false, "show progress until the moves are done, then verify")
	f.Int32Var(&o.timeoutMillis, "timeout", 10_000, "`milliseconds` to wait for a move between folders to start")
	clientflags.Complete(cmd, cluster.Brokers(), "broker-list")
	return cmd
}

// An assignment is an item of a plan.
type assignment struct {
	tool.Partition
	Replicas []int32  `json:"replicas"`
	Folders  []string `json:"log_dirs"`
}

func assign(p tool.Partition, replicas []int32) assignment {
	return assignment{p, replicas, slices.Repeat([]string{anyFolder}, len(replicas))}
}

// A plan is in order of partition.
type plan []assignment

func (p plan) MarshalJSON() ([]byte, error) {
	return json.Marshal(struct {
		Version    int          `json:"version"`
		Partitions []assignment `json:"partitions"`
	}{1, p})
}

func (p plan) String() string {
	text, _ := p.MarshalJSON() // Plain data always encodes.
	return string(text)
}

func readPlan(s *tool.Session) (plan, error) {
	p, err := tool.ReadPartitions[assignment](s, planFlag, "replicas")
	for _, a := range p {
		switch distinct := slices.Compact(slices.Sorted(slices.Values(a.Replicas))); {
		case len(distinct) == 0 || len(distinct) < len(a.Replicas):
			return nil, fmt.Errorf("--%s: the replicas of %s must be one or more brokers, each once", planFlag, a.Partition)
		case a.Folders != nil && len(a.Folders) != len(a.Replicas):
			return nil, fmt.Errorf("--%s: %s has %s, so it needs as many log_dirs, or none", planFlag, a.Partition, human.Count(len(a.Replicas), "replica"))
		}
	}
	return p, err
}

func (o *options) generate(ctx context.Context, s *tool.Session) error {
	brokers, err := tool.Numbers("broker-list", o.brokers)
	if err != nil {
		return err
	}
	items, err := tool.ReadList[struct{ Topic string }](s, topicsFlag, "topics", "topic")
	if err != nil {
		return err
	}
	var topics []string
	for _, item := range items {
		topics = append(topics, item.Topic)
	}
	slices.Sort(topics)
	return s.Connect(ctx, func(ctx context.Context) error {
		c, err := s.Topics(ctx, topics...)
		if err != nil {
			return err
		}
		racks, err := o.racks(c, brokers)
		if err != nil {
			return err
		}
		var current, proposed plan
		for _, topic := range slices.Compact(topics) {
			partitions, err := c.Partitions(topic)
			if err != nil {
				return err
			}
			found := c.Topics[topic].Partitions
			factor := len(found[0].Replicas)
			if factor > len(racks) {
				return fmt.Errorf("topic %s has %s, but --broker-list has %s", topic, human.Count(factor, "replica"), human.Count(len(racks), "broker"))
			}
			for i, replicas := range placement.Spread(racks, len(partitions), factor, len(proposed)) {
				current, proposed = append(current, assign(partitions[i], found[i].Replicas)), append(proposed, assign(partitions[i], replicas))
			}
		}
		nameFolders(ctx, s, current)
		s.Printf("Current partition replica assignment\n%s\n\nProposed partition reassignment configuration\n%s\n", current, proposed)
		s.Emit(map[string]plan{"current": current, "proposed": proposed})
		return nil
	})
}

func (o *options) racks(c *tool.Cluster, brokers []int32) (map[int32]string, error) {
	if err := c.CheckLive(brokers...); err != nil {
		return nil, fmt.Errorf("--broker-list: %w", err)
	}
	racks, inRacks := map[int32]string{}, 0
	for _, id := range brokers {
		if racks[id] = ""; !o.ignoreRacks && c.Racks[id] != "" {
			racks[id] = c.Racks[id]
			inRacks++
		}
	}
	if inRacks > 0 && inRacks < len(racks) {
		return nil, errors.New("only some of the brokers have a broker.rack; give all one, or add --disable-rack-aware")
	}
	return racks, nil
}

func list(ctx context.Context, s *tool.Session) error {
	type item struct {
		tool.Partition
		tool.Move
	}
	return s.Connect(ctx, func(ctx context.Context) error {
		moves, err := s.Moves(ctx)
		if err != nil {
			return err
		}
		if len(moves) == 0 {
			s.Printf("No partition reassignments found.\n")
		} else {
			s.Printf("Current partition reassignments:\n")
		}
		items := []item{}
		for _, p := range tool.Sorted(moves) {
			m := moves[p]
			items = append(items, item{p, m})
			s.Printf("%s: replicas: %s.", p, tool.Join(m.Replicas, ","))
			if len(m.Adding) > 0 {
				s.Printf(" adding: %s.", tool.Join(m.Adding, ","))
			}
			if len(m.Removing) > 0 {
				s.Printf(" removing: %s.", tool.Join(m.Removing, ","))
			}
			s.Printf("\n")
		}
		s.Emit(items)
		return nil
	})
}

// plural returns the ending of a noun for n things.
func plural(n int) string {
	if n == 1 {
		return ""
	}
	return "s"
}
