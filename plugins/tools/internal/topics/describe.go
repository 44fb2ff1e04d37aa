package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/human"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

const (
	minISRKey         = "min.insync.replicas"
	configsPerRequest = 500
)

type filters struct{ underReplicated, unavailable, underMinISR, atMinISR, withOverrides bool }

// picksPartitions reports whether only some partitions are wanted, and no topic's own line.
func (f filters) picksPartitions() bool {
	return f.underReplicated || f.unavailable || f.underMinISR || f.atMinISR
}

func (f filters) wants(p partition, minISR int) bool {
	return !f.picksPartitions() ||
		f.underReplicated && len(p.ISR) < p.replicationFactor() ||
		f.unavailable && p.Leader == nil ||
		f.underMinISR && (p.Leader == nil || len(p.ISR) < minISR) ||
		f.atMinISR && len(p.ISR) == minISR
}

type topic struct {
	Name              string `json:"topic"`
	ID                string `json:"id,omitempty"`
	Internal          bool   `json:"internal"`
	PartitionCount    int    `json:"partition_count"`
	ReplicationFactor int    `json:"replication_factor"`
	// Config has what is not a built-in default. It is left out where only partitions were asked for.
	Config     map[string]*string `json:"config,omitzero"`
	Partitions []partition        `json:"partitions"`
}

type partition struct {
	Number   int32   `json:"partition"`
	Leader   *int32  `json:"leader"`
	Replicas []int32 `json:"replicas"`
	ISR      []int32 `json:"isr"`
	// Adding and Removing are nil unless a reassignment is running.
	Adding   []int32 `json:"adding,omitzero"`
	Removing []int32 `json:"removing,omitzero"`
	eligible
}

// eligible has nil lists if the cluster keeps no eligible leader replicas.
type eligible struct {
	ELR          []int32 `json:"elr,omitzero"`
	LastKnownELR []int32 `json:"last_known_elr,omitzero"`
}

func (p partition) replicationFactor() (n int) {
	for _, id := range p.Replicas {
		if !slices.Contains(p.Adding, id) {
			n++
		}
	}
	return n
}

func (o *options) describe(ctx context.Context, s *tool.Session) error {
	return s.Connect(ctx, func(ctx context.Context) error {
		c, names, err := o.findSome(ctx, s, o.topic)
		if err != nil {
			return err
		}
		moves, err := s.Moves(ctx)
		if err != nil && !errors.Is(err, kerr.ClusterAuthorizationFailed) {
			s.Notef("Warning: replicas that are being moved are not marked: %s", human.Text(err.Error()))
		}
		described := []topic{}
		for at := 0; at < len(names); at += configsPerRequest {
			s.Doing("%d of %d topics described", at, len(names))
			chunk := names[at:min(at+configsPerRequest, len(names))]
			configs, err := o.configs(ctx, s, chunk)
			if err != nil {
				return err
			}
			eligibles := o.eligibles(ctx, s, chunk)
			for _, name := range chunk {
				if t, wanted := o.assemble(c, name, configs[name], moves, eligibles); wanted {
					o.print(s, t)
					described = append(described, t)
				}
			}
		}
		s.Emit(described)
		return nil
	})
}

type setting = kmsg.DescribeConfigsResponseResourceConfig

// configs asks for no more than the filters need.
func (f filters) configs(ctx context.Context, s *tool.Session, topics []string) (map[string][]setting, error) {
	var keys []string
	if f.underMinISR || f.atMinISR {
		keys = []string{minISRKey}
	} else if f.picksPartitions() {
		return nil, nil
	}
	req := kmsg.NewPtrDescribeConfigsRequest()
	for _, name := range topics {
		req.Resources = append(req.Resources, kmsg.DescribeConfigsRequestResource{ResourceType: kmsg.ConfigResourceTypeTopic, ResourceName: name, ConfigNames: keys})
	}
	resp, err := req.RequestWith(ctx, s.Client)
	if err != nil {
		return nil, err
	}
	configs := map[string][]setting{}
	for _, r := range resp.Resources {
		// One that was deleted meanwhile is no failure.
		if err := clientflags.Error(r.ErrorCode, r.ErrorMessage); err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
			s.Fail(fmt.Errorf("describe the config of topic %s: %w", r.ResourceName, err))
		}
		configs[r.ResourceName] = r.Configs
	}
	return configs, nil
}

// eligibles returns what it can. Only Apache Kafka has the request, and only from version 3.8.
func (o *options) eligibles(ctx context.Context, s *tool.Session, topics []string) map[tool.Partition]eligible {
	found := map[tool.Partition]eligible{}
	if o.topicID != "" {
		return found // As in Kafka's script.
	}
	req := &kmsg.DescribeTopicPartitionsRequest{ResponsePartitionLimit: max(o.pageSize, 1)}
	for _, name := range topics {
		req.Topics = append(req.Topics, kmsg.DescribeTopicPartitionsRequestTopic{Topic: name})
	}
	for {
		resp, err := req.RequestWith(ctx, s.Client)
		if err != nil {
			return found
		}
		for _, t := range resp.Topics {
			for _, p := range t.Partitions {
				found[tool.Partition{Topic: *cmp.Or(t.Topic, new("")), Number: p.Partition}] = eligible{tool.List(p.EligibleLeaderReplicas), tool.List(p.LastKnownELR)}
			}
		}
		if resp.NextCursor == nil {
			return found
		}
		req.Cursor = &kmsg.DescribeTopicPartitionsRequestCursor{Topic: resp.NextCursor.Topic, Partition: resp.NextCursor.Partition}
	}
}

func (f filters) assemble(c *tool.Cluster, name string, config []setting, moves map[tool.Partition]tool.Move, eligibles map[tool.Partition]eligible) (_ topic, wanted bool) {
	m := c.Topics[name]
	t := topic{Name: name, ID: formatID(m.TopicID), Internal: m.IsInternal, PartitionCount: len(m.Partitions), Partitions: []partition{}}
	if !f.picksPartitions() {
		t.Config = map[string]*string{}
	}
	minISR := 1
	for _, row := range config {
		if row.Name == minISRKey && row.Value != nil {
			minISR, _ = strconv.Atoi(*row.Value) // The broker has checked it.
		}
		if t.Config != nil && row.Source != kmsg.ConfigSourceDefaultConfig {
			t.Config[row.Name] = row.Value
		}
	}
	for i, found := range m.Partitions {
		key := tool.Partition{Topic: name, Number: found.Partition}
		p := partition{found.Partition, nil, tool.List(found.Replicas), tool.List(found.ISR), moves[key].Adding, moves[key].Removing, eligibles[key]}
		if _, live := c.Racks[found.Leader]; live {
			p.Leader = &found.Leader
		}
		if i == 0 {
			t.ReplicationFactor = p.replicationFactor()
		}
		if f.wants(p, minISR) {
			t.Partitions = append(t.Partitions, p)
		}
	}
	return t, len(t.Partitions) > 0 && (!f.withOverrides || len(t.Config) > 0)
}

func (f filters) print(s *tool.Session, t topic) {
	if !f.picksPartitions() {
		var pairs []string
		for _, key := range slices.Sorted(maps.Keys(t.Config)) {
			pairs = append(pairs, human.Text(key)+"="+human.Text(*cmp.Or(t.Config[key], new("null"))))
		}
		s.Printf("Topic: %s", t.Name)
		if t.ID != "" {
			s.Printf("\tTopicId: %s", t.ID)
		}
		s.Printf("\tPartitionCount: %d\tReplicationFactor: %d\tConfigs: %s\n", t.PartitionCount, t.ReplicationFactor, strings.Join(pairs, ","))
	}
	if f.withOverrides {
		return
	}
	ids := func(list []int32) string {
		if list == nil {
			return "N/A"
		}
		return tool.Join(list, ",")
	}
	for _, p := range t.Partitions {
		leader := "none"
		if p.Leader != nil {
			leader = strconv.Itoa(int(*p.Leader))
		}
		s.Printf("\tTopic: %s\tPartition: %d\tLeader: %s\tReplicas: %s\tIsr: %s", t.Name, p.Number, leader, ids(p.Replicas), ids(p.ISR))
		if p.Adding != nil {
			s.Printf("\tAdding Replicas: %s\tRemoving Replicas: %s", ids(p.Adding), ids(p.Removing))
		}
		s.Printf("\tElr: %s\tLastKnownElr: %s\n", ids(p.ELR), ids(p.LastKnownELR))
	}
}
