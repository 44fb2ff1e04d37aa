package offsets

import (
	"context"
	"errors"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

const fileFlag = "offset-json-file"

// Delete returns `klamm delete-records`.
func Delete() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "delete-records",
		Short: "Delete the records of partitions below an offset",
		Long: `Delete the records of partitions below an offset. The offset -1 is the end of the log. The file is:

  {"version": 1, "partitions": [{"topic": "orders", "partition": 0, "offset": 1000}]}`,
		Example: `  klamm delete-records --offset-json-file offsets.json
  klamm get-offsets --topic orders --json | jq '{partitions: .}' | klamm delete-records --offset-json-file -`,
	}
	tool.Declare(cmd, tool.Action{Run: deleteRecords, Needs: []string{fileFlag}})
	cmd.Flags().String(fileFlag, "", "the `file` of partitions and offsets, or - for standard input")
	return cmd
}

type deletion struct {
	tool.Partition
	LowWatermark *int64 `json:"low_watermark,omitempty"`
	Error        string `json:"error,omitempty"`
}

func deleteRecords(ctx context.Context, s *tool.Session) error {
	positions, err := tool.ReadPartitions[position](s, fileFlag, "offset")
	if err != nil {
		return err
	}
	return s.Connect(ctx, func(ctx context.Context) error {
		s.Printf("Executing records delete operation\n")
		s.Doing("waiting for the replicas of %s", human.Count(len(positions), "partition"))
		starts, err := s.AskLeaders(ctx, tool.Keys(positions), deleteBelow(positions))
		if err != nil {
			return err
		}
		s.Printf("Records delete operation completed:\n")
		var results []deletion
		for _, p := range tool.Keys(positions) {
			if start := starts[p]; start.Err != nil {
				s.Printf("partition: %s\terror: %s\n", p, human.Text(start.Err.Error()))
				s.Fail(fmt.Errorf("delete records of %s: %w", p, start.Err))
				results = append(results, deletion{p, nil, start.Err.Error()})
			} else {
				s.Printf("partition: %s\tlow_watermark: %d\n", p, start.Value)
				results = append(results, deletion{p, &start.Value, ""})
			}
		}
		s.Emit(results)
		return nil
	})
}

func deleteBelow(positions []position) tool.Question {
	below := map[tool.Partition]int64{}
	for _, p := range positions {
		below[p.Partition] = p.Offset
	}
	return func(ctx context.Context, leader *kgo.Broker, led []tool.Partition) (map[tool.Partition]tool.Offset, error) {
		req := &kmsg.DeleteRecordsRequest{TimeoutMillis: tool.Millis(ctx)}
		for topic, numbers := range tool.ByTopic(led) {
			t := kmsg.DeleteRecordsRequestTopic{Topic: topic}
			for _, n := range numbers {
				t.Partitions = append(t.Partitions, kmsg.DeleteRecordsRequestTopicPartition{Partition: n, Offset: below[tool.Partition{Topic: topic, Number: n}]})
			}
			req.Topics = append(req.Topics, t)
		}
		resp, err := req.RequestWith(ctx, leader)
		if err != nil {
			return nil, err
		}
		starts := map[tool.Partition]tool.Offset{}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				starts[tool.Partition{Topic: t.Topic, Number: p.Partition}] = tool.Offset{Value: p.LowWatermark, Err: explain(p.ErrorCode)}
			}
		}
		return starts, nil
	}
}

// explain gives the reasons that the response has no field for.
func explain(code int16) error {
	switch err := clientflags.Error(code, nil); {
	case errors.Is(err, kerr.OffsetOutOfRange):
		return clientflags.Error(code, new("the offset must lie between 0 and the end of the log, or be -1 for that end"))
	case errors.Is(err, kerr.PolicyViolation):
		return clientflags.Error(code, new("the topic's cleanup.policy does not allow it; add delete to it"))
	default:
		return err
	}
}
