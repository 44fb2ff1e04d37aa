package client

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// A Topic lists its partitions by number.
type Topic struct {
	Name       string
	ID         storage.TopicID
	Internal   bool
	Partitions []Partition
}

// A Partition is one partition's place in the cluster. Leader is -1 while it is offline.
type Partition struct {
	Index       int32   `json:"partition"`
	Leader      int32   `json:"leader"`
	LeaderEpoch int32   `json:"leader_epoch"`
	Replicas    []int32 `json:"replicas"`
	ISR         []int32 `json:"isr"`
}

// Offline reports whether the partition has no leader.
func (p Partition) Offline() bool { return p.Leader < 0 }

// UnderReplicated reports whether the partition has a leader, and a replica that is out of sync.
func (p Partition) UnderReplicated() bool { return !p.Offline() && len(p.ISR) < len(p.Replicas) }

// InSync reports whether a broker is in the ISR.
func (p Partition) InSync(broker int32) bool { return slices.Contains(p.ISR, broker) }

// Partition returns the partition with a number that a user gave.
func (t Topic) Partition(index int32) (Partition, error) {
	if index < 0 || int(index) >= len(t.Partitions) {
		return Partition{}, api.Errorf(kerr.UnknownTopicOrPartition, "Topic %s has no partition %d. Its last is %d.", t.Name, index, len(t.Partitions)-1)
	}
	return t.Partitions[index], nil
}

// Topics returns those that the caller may describe, in order of name.
func (c *Client) Topics(ctx context.Context) ([]Topic, error) {
	resp, err := kmsg.NewPtrMetadataRequest().RequestWith(ctx, c.local())
	if err != nil {
		return nil, err
	}
	topics := make([]Topic, 0, len(resp.Topics))
	for _, t := range resp.Topics {
		if t.ErrorCode == 0 {
			topics = append(topics, topicOf(t))
		}
	}
	slices.SortFunc(topics, func(a, b Topic) int { return cmp.Compare(a.Name, b.Name) })
	return topics, nil
}

// Topic returns one topic, and never creates it.
func (c *Client) Topic(ctx context.Context, name string) (Topic, error) {
	req := kmsg.NewPtrMetadataRequest()
	req.Topics, req.AllowAutoTopicCreation = []kmsg.MetadataRequestTopic{{Topic: &name}}, false
	resp, err := req.RequestWith(ctx, c.local())
	if err != nil {
		return Topic{}, err
	}
	err = kerr.UnknownTopicOrPartition
	if len(resp.Topics) == 1 {
		err = Check(resp.Topics[0].ErrorCode, nil)
	}
	switch {
	case errors.Is(err, kerr.UnknownTopicOrPartition), errors.Is(err, kerr.InvalidTopicException):
		return Topic{}, api.Errorf(kerr.UnknownTopicOrPartition, "There is no topic %.300q.", name)
	case err != nil:
		return Topic{}, err
	}
	return topicOf(resp.Topics[0]), nil
}

func topicOf(t kmsg.MetadataResponseTopic) Topic {
	topic := Topic{
		Name: *t.Topic, ID: t.TopicID, Internal: t.IsInternal,
		Partitions: make([]Partition, len(t.Partitions)),
	}
	for i, p := range t.Partitions {
		topic.Partitions[i] = Partition{p.Partition, p.Leader, p.LeaderEpoch, p.Replicas, p.ISR}
	}
	slices.SortFunc(topic.Partitions, func(a, b Partition) int { return cmp.Compare(a.Index, b.Index) })
	return topic
}

// A Seek says which offset to look up: the first at or after a time in milliseconds, or one of the constants.
type Seek int64

// The two ends of a log.
const (
	end   Seek = -1
	Start Seek = -2
)

// A Found is the answer for one partition. Offset is -1 with an error, or if no record is as late as the time.
type Found struct {
	Offset int64
	Err    error
}

// Ranges asks each partition's leader for an offset, and for its end. With committed, that is the first open transaction.
func (c *Client) Ranges(ctx context.Context, topic string, partitions []Partition, from Seek, committed bool) (starts, ends map[int32]Found) {
	var asking sync.WaitGroup
	asking.Go(func() { starts = c.offsets(ctx, topic, partitions, from, committed) })
	ends = c.offsets(ctx, topic, partitions, end, committed)
	asking.Wait()
	return starts, ends
}

func (c *Client) offsets(ctx context.Context, topic string, partitions []Partition, seek Seek, committed bool) map[int32]Found {
	ctx, cancel := context.WithTimeout(ctx, brokerWait)
	defer cancel()
	found, led := make(map[int32]Found, len(partitions)), map[int32][]kmsg.ListOffsetsRequestTopicPartition{}
	for _, p := range partitions {
		found[p.Index] = Found{-1, api.Errorf(kerr.LeaderNotAvailable, "it has no leader")}
		if !p.Offline() {
			row := kmsg.NewListOffsetsRequestTopicPartition()
			row.Partition, row.Timestamp = p.Index, int64(seek)
			led[p.Leader] = append(led[p.Leader], row)
		}
	}
	var mu sync.Mutex
	var asking sync.WaitGroup
	for leader, rows := range led {
		asking.Go(func() {
			req := kmsg.NewPtrListOffsetsRequest()
			req.Topics = []kmsg.ListOffsetsRequestTopic{{Topic: topic, Partitions: rows}}
			if committed {
				req.IsolationLevel = 1
			}
			resp, err := req.RequestWith(ctx, c.Broker(leader))
			mu.Lock()
			defer mu.Unlock()
			if err != nil {
				for _, row := range rows {
					found[row.Partition] = Found{-1, api.Errorf(kerr.BrokerNotAvailable, "broker %d did not answer: %v", leader, err)}
				}
				return
			}
			for _, t := range resp.Topics {
				for _, p := range t.Partitions {
					found[p.Partition] = Found{p.Offset, Check(p.ErrorCode, nil)}
				}
			}
		})
	}
	asking.Wait()
	return found
}

// A NewTopic leaves what is zero to the broker's defaults.
type NewTopic struct {
	Name              string            `json:"name"`
	Partitions        int32             `json:"partitions,omitempty"`
	ReplicationFactor int16             `json:"replication_factor,omitempty"`
	Config            map[string]string `json:"config,omitempty"`
}

// CreateTopic asks the controller.
func (c *Client) CreateTopic(ctx context.Context, t NewTopic) error {
	row := kmsg.NewCreateTopicsRequestTopic()
	row.Topic, row.NumPartitions, row.ReplicationFactor = t.Name, cmp.Or(t.Partitions, -1), cmp.Or(t.ReplicationFactor, -1)
	for _, key := range slices.Sorted(maps.Keys(t.Config)) {
		row.Configs = append(row.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: new(t.Config[key])})
	}
	req := kmsg.NewPtrCreateTopicsRequest()
	req.Topics = append(req.Topics, row)
	resp, err := req.RequestWith(ctx, c.kafka)
	if err != nil {
		return err
	}
	return checkEach(resp.Topics, func(t kmsg.CreateTopicsResponseTopic) error { return Check(t.ErrorCode, t.ErrorMessage) })
}

// DeleteTopic asks the controller.
func (c *Client) DeleteTopic(ctx context.Context, name string) error {
	req := kmsg.NewPtrDeleteTopicsRequest()
	req.TopicNames, req.Topics = []string{name}, []kmsg.DeleteTopicsRequestTopic{{Topic: &name}}
	resp, err := req.RequestWith(ctx, c.kafka)
	if err != nil {
		return err
	}
	return checkEach(resp.Topics, func(t kmsg.DeleteTopicsResponseTopic) error { return Check(t.ErrorCode, t.ErrorMessage) })
}

// checkEach returns the first error among a reply's rows.
func checkEach[Row any](rows []Row, check func(Row) error) error {
	for _, row := range rows {
		if err := check(row); err != nil {
			return err
		}
	}
	return nil
}
