package cluster

import (
	"cmp"
	"context"
	"fmt"
	"net"
	"os"
	"os/signal"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/cluster/internal/plan"
	"github.com/klamm/klamm/storage"
)

// A remote is the cluster that a command talks to.
type remote struct {
	client *kgo.Client
	admin  *kadm.Client
	// timeout bounds each step. A whole command may take days.
	timeout time.Duration
}

// connect calls do with a context that ends on an interrupt. A second interrupt is left to end the process.
func (o *options) connect(cmd *cobra.Command, do func(context.Context, *remote) error) error {
	ctx, stop := signal.NotifyContext(cmd.Context(), os.Interrupt, syscall.SIGTERM, syscall.SIGHUP)
	defer stop()
	context.AfterFunc(ctx, stop)
	// A reader of the output that goes away must not end the process halfway through a batch.
	brokenPipe := make(chan os.Signal, 1)
	signal.Notify(brokenPipe, syscall.SIGPIPE)
	defer signal.Stop(brokenPipe)
	return o.client.Run(ctx, func(first context.Context, client *kgo.Client) error {
		deadline, _ := first.Deadline()
		return do(ctx, &remote{client: client, admin: kadm.NewClient(client), timeout: time.Until(deadline)})
	})
}

// A survey is the cluster at about one moment.
type survey struct {
	clusterID  string
	controller int32
	// brokers are the live ones, in order of id.
	brokers []broker
	// partitions are in order of topic and number.
	partitions []partition
	moving     map[storage.TopicPartition]bool
	// bytes has the size of each replica whose broker told it.
	bytes map[replica]int64
}

type broker struct {
	plan.Broker
	address string
}

type partition struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	Leader    int32   `json:"leader"`
	Replicas  []int32 `json:"replicas"`
	ISR       []int32 `json:"isr"`
}

func (p partition) id() storage.TopicPartition {
	return storage.TopicPartition{Topic: p.Topic, Partition: p.Partition}
}

func idOf(m plan.Move) storage.TopicPartition {
	return storage.TopicPartition{Topic: m.Topic, Partition: m.Partition}
}

type replica struct {
	storage.TopicPartition
	broker int32
}

func (s *survey) partition(id storage.TopicPartition) (partition, bool) {
	i, ok := slices.BinarySearchFunc(s.partitions, id, func(p partition, id storage.TopicPartition) int { return p.id().Compare(id) })
	if !ok {
		return partition{}, false
	}
	return s.partitions[i], true
}

func (s *survey) live(id int32) bool {
	return slices.ContainsFunc(s.brokers, func(b broker) bool { return b.ID == id })
}

// survey looks at the whole cluster.
func (r *remote) survey(ctx context.Context) (*survey, error) {
	s, err := r.look(ctx, nil)
	if err != nil {
		return nil, err
	}
	// Sizes only inform, so a broker that is frozen or won't tell doesn't stop the command.
	ctx, cancel := context.WithTimeout(ctx, min(r.timeout, 5*time.Second))
	defer cancel()
	dirs, _ := r.admin.DescribeAllLogDirs(ctx, nil)
	dirs.Each(func(dir kadm.DescribedLogDir) {
		dir.Topics.Each(func(p kadm.DescribedLogDirPartition) {
			s.bytes[replica{storage.TopicPartition{Topic: p.Topic, Partition: p.Partition}, p.Broker}] = p.Size
		})
	})
	return s, nil
}

// look reads the brokers, the reassignments and some topics, nil for all. It goes around kadm, which caches metadata.
func (r *remote) look(ctx context.Context, topics []string) (*survey, error) {
	ctx, cancel := context.WithTimeout(ctx, r.timeout)
	defer cancel()
	moving, err := r.reassignments(ctx)
	if err != nil {
		return nil, fmt.Errorf("ask the controller for running reassignments: %w", err)
	}
	req := kmsg.NewPtrMetadataRequest()
	for _, topic := range topics {
		req.Topics = append(req.Topics, kmsg.MetadataRequestTopic{Topic: &topic})
	}
	resp, err := req.RequestWith(ctx, r.client)
	if err != nil {
		return nil, fmt.Errorf("read the cluster's metadata: %w", err)
	}

	s := &survey{clusterID: orEmpty(resp.ClusterID), controller: resp.ControllerID, moving: moving, bytes: map[replica]int64{}}
	for _, b := range resp.Brokers {
		s.brokers = append(s.brokers, broker{plan.Broker{ID: b.NodeID, Rack: orEmpty(b.Rack)}, net.JoinHostPort(b.Host, strconv.Itoa(int(b.Port)))})
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			s.partitions = append(s.partitions, partition{orEmpty(t.Topic), p.Partition, p.Leader, p.Replicas, append([]int32{}, p.ISR...)})
		}
	}
	slices.SortFunc(s.brokers, func(a, b broker) int { return cmp.Compare(a.ID, b.ID) })
	slices.SortFunc(s.partitions, func(a, b partition) int { return a.id().Compare(b.id()) })
	return s, nil
}

func (r *remote) reassignments(ctx context.Context) (map[storage.TopicPartition]bool, error) {
	resp, err := kmsg.NewPtrListPartitionReassignmentsRequest().RequestWith(ctx, r.client)
	if err != nil {
		return nil, err
	}
	moving := map[storage.TopicPartition]bool{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			moving[storage.TopicPartition{Topic: t.Topic, Partition: p.Partition}] = true
		}
	}
	return moving, clientflags.Error(resp.ErrorCode, resp.ErrorMessage)
}

func orEmpty(s *string) string {
	if s == nil {
		return ""
	}
	return *s
}

// explained adds a broker's message to its error, if there is one.
func explained(err error, message string) error {
	if err == nil || message == "" {
		return err
	}
	return fmt.Errorf("%s (%w)", message, err)
}

func list(ids []int32) string {
	return strings.ReplaceAll(strings.Trim(fmt.Sprint(ids), "[]"), " ", ",")
}

// cell keeps what a broker calls its rack from breaking a table or steering a terminal.
func cell(text string) string { return cmp.Or(human.Text(text), "-") }
