// Package logdirs is `klamm log-dirs`: the flags and output of kafka-log-dirs.sh.
package logdirs

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

type options struct{ topics, brokers string }

// New returns the command.
func New() *cobra.Command {
	var o options
	cmd := &cobra.Command{
		Use:   "log-dirs",
		Short: "Print the brokers' log folders, with the size of each replica",
		Example: `  klamm log-dirs --describe --broker-list 1,2 --topic-list orders
  klamm log-dirs --describe --json | jq '[.brokers[].logDirs[].partitions[].size] | add'`,
	}
	cluster := tool.Declare(cmd, tool.Action{Flag: "describe", Help: "print the folders", Run: o.run, Takes: []string{"topic-list"}})
	cmd.Flags().StringVar(&o.topics, "topic-list", "", "`topics`, with commas between (default: all)")
	cmd.Flags().StringVar(&o.brokers, "broker-list", "", "`ids` of brokers, with commas between (default: all)")
	clientflags.Complete(cmd, cluster.Topics(), "topic-list")
	clientflags.Complete(cmd, cluster.Brokers(), "broker-list")
	return cmd
}

// The fields have the names and the order of Kafka's.
type (
	report struct {
		Brokers []broker `json:"brokers"`
		Version int      `json:"version"`
	}
	broker struct {
		ID      int32    `json:"broker"`
		Folders []folder `json:"logDirs"`
	}
	folder struct {
		Replicas []replica `json:"partitions"`
		Error    *string   `json:"error"`
		Path     string    `json:"logDir"`
	}
	replica struct {
		Partition string `json:"partition"`
		Size      int64  `json:"size"`
		OffsetLag int64  `json:"offsetLag"`
		IsFuture  bool   `json:"isFuture"`
	}
)

func (o *options) run(ctx context.Context, s *tool.Session) error {
	ids, err := tool.Numbers("broker-list", o.brokers)
	if err != nil {
		return err
	}
	return s.Connect(ctx, func(ctx context.Context) error {
		c, err := s.Topics(ctx)
		if err != nil {
			return err
		}
		if slices.Sort(ids); len(ids) == 0 {
			ids = c.Brokers()
		}
		if err := c.CheckLive(ids...); err != nil {
			return fmt.Errorf("--broker-list: %w", err)
		}
		s.Printf("Querying brokers for log directories information\n")
		r := report{Version: 1, Brokers: []broker{}}
		var answered []int32
		for i, id := range ids {
			s.Doing("%d of %d brokers have answered", i, len(ids))
			dirs, err := s.Folders(ctx, id)
			if s.Fail(err); err != nil {
				continue
			}
			b := broker{id, []folder{}}
			for _, dir := range dirs {
				b.Folders = append(b.Folders, describe(dir, configtype.Split(o.topics)))
			}
			r.Brokers, answered = append(r.Brokers, b), append(answered, id)
		}
		s.Printf("Received log directory information from brokers %s\n", tool.Join(answered, ","))
		s.Emit(r)
		return json.NewEncoder(s.Text()).Encode(r)
	})
}

func describe(dir kmsg.DescribeLogDirsResponseDir, topics []string) folder {
	f := folder{Path: dir.Dir, Replicas: []replica{}}
	if err := clientflags.Error(dir.ErrorCode, nil); errors.Is(err, kerr.KafkaStorageError) {
		f.Error = new("org.apache.kafka.common.errors.KafkaStorageException")
	} else if err != nil {
		f.Error = new(err.Error())
	}
	slices.SortFunc(dir.Topics, func(a, b kmsg.DescribeLogDirsResponseDirTopic) int { return cmp.Compare(a.Topic, b.Topic) })
	for _, t := range dir.Topics {
		if len(topics) > 0 && !slices.Contains(topics, t.Topic) {
			continue
		}
		slices.SortFunc(t.Partitions, func(a, b kmsg.DescribeLogDirsResponseDirTopicPartition) int {
			return cmp.Compare(a.Partition, b.Partition)
		})
		for _, p := range t.Partitions {
			f.Replicas = append(f.Replicas, replica{tool.Partition{Topic: t.Topic, Number: p.Partition}.String(), p.Size, p.OffsetLag, p.IsFuture})
		}
	}
	return f
}
