// Package election is `klamm leader-election`: the flags and output of kafka-leader-election.sh.
package election

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

const fileFlag = "path-to-json-file"

// kinds are in the order of their numbers on the wire.
func kinds() []string { return []string{"preferred", "unclean"} }

type options struct {
	kind      string
	partition tool.Partition
}

// New returns the command.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "leader-election",
		Short: "Elect partitions' preferred leaders, or leaders that are out of sync",
		Long: `Elect partitions' leaders. A preferred election makes the first replica lead, if it is in sync. An unclean one gives
a partition that has no leader any live replica, and loses the records which that replica lacks. The file is:

  {"partitions": [{"topic": "orders", "partition": 0}]}`,
		Example: `  klamm leader-election --election-type preferred --all-topic-partitions
  klamm leader-election --election-type unclean --topic orders --partition 3`,
	}
	cluster := tool.Declare(cmd, tool.Action{Run: o.run, Needs: []string{"election-type", "topic|all-topic-partitions|" + fileFlag}, Takes: []string{"partition"}})
	cluster.Alias("admin.config", "command-config")
	f := cmd.Flags()
	f.StringVar(&o.kind, "election-type", "", "the `type`: preferred or unclean")
	f.Bool("all-topic-partitions", false, "hold it for every partition that needs it")
	f.StringVar(&o.partition.Topic, "topic", "", "the `name` of one partition's topic")
	f.Int32Var(&o.partition.Number, "partition", 0, "that partition's `number`")
	f.String(fileFlag, "", "a `file` of partitions, or - for standard input")
	clientflags.Complete(cmd, cluster.Topics(), "topic")
	clientflags.Complete(cmd, clientflags.OneOf(kinds()...), "election-type")
	return cmd
}

func (o *options) run(ctx context.Context, s *tool.Session) (err error) {
	kind := slices.Index(kinds(), strings.ToLower(o.kind))
	var partitions []tool.Partition // With none, the request is for all.
	switch {
	case kind < 0:
		return fmt.Errorf("--election-type is %q, but must be preferred or unclean", o.kind)
	case s.Given("topic") != s.Given("partition"):
		return errors.New("give --topic and --partition together")
	case s.Given("topic"):
		partitions = append(partitions, o.partition)
	case s.Given(fileFlag):
		if partitions, err = tool.ReadPartitions[tool.Partition](s, fileFlag); err != nil {
			return err
		}
	}
	return s.Connect(ctx, func(ctx context.Context) error {
		req := &kmsg.ElectLeadersRequest{ElectionType: int8(kind), TimeoutMillis: tool.Millis(ctx)}
		for topic, numbers := range tool.ByTopic(partitions) {
			req.Topics = append(req.Topics, kmsg.ElectLeadersRequestTopic{Topic: topic, Partitions: numbers})
		}
		s.Doing("waiting for the elections")
		resp, err := req.RequestWith(ctx, s.Client)
		if err == nil {
			err = clientflags.Error(resp.ErrorCode, nil)
		}
		if err == nil {
			report(s, strings.ToUpper(o.kind), resp)
		}
		return err
	})
}

type failure struct {
	tool.Partition
	Error string `json:"error"`
}

func report(s *tool.Session, kind string, resp *kmsg.ElectLeadersResponse) {
	outcomes := map[tool.Partition]error{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			outcomes[tool.Partition{Topic: t.Topic, Number: p.Partition}] = clientflags.Error(p.ErrorCode, p.ErrorMessage)
		}
	}
	elected, notNeeded, failed := []tool.Partition{}, []tool.Partition{}, []failure{}
	for _, p := range tool.Sorted(outcomes) {
		switch err := outcomes[p]; {
		case err == nil:
			elected = append(elected, p)
		case errors.Is(err, kerr.ElectionNotNeeded):
			notNeeded = append(notNeeded, p)
		default:
			failed = append(failed, failure{p, err.Error()})
		}
	}
	if len(elected) > 0 {
		s.Printf("Successfully completed leader election (%s) for partitions %s\n", kind, tool.Join(elected, ", "))
	}
	if len(notNeeded) > 0 {
		s.Printf("Valid replica already elected for partitions %s\n", tool.Join(notNeeded, ", "))
	}
	for _, f := range failed {
		s.Printf("Error completing leader election (%s) for partition: %s: %s\n", kind, f.Partition, human.Text(f.Error))
	}
	if len(failed) > 0 {
		s.Fail(fmt.Errorf("the election failed for %s", human.Count(len(failed), "partition")))
	}
	s.Emit(map[string]any{"elected": elected, "not_needed": notNeeded, "failed": failed})
}
