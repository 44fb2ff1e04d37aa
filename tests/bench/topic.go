package main

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/process"
)

const (
	requestTimeoutMillis = 120_000
	// maxNewPartitions is below the 10,000 metadata records that Kafka allows one request, of which the topic itself takes some.
	maxNewPartitions = 5000
)

// A topic has a replica of each partition on every broker, and the brokers take turns to lead.
type topic struct {
	*cluster
	name       string
	partitions int
}

// createTopic returns once every partition serves. Configs are key=value pairs.
func (t *trial) createTopic(ctx context.Context, partitions int, configs ...string) (*topic, error) {
	t.topics++
	tp := &topic{cluster: t.cluster, name: fmt.Sprint("bench", t.topics), partitions: partitions}
	wanted := kmsg.CreateTopicsRequestTopic{
		Topic: tp.name, NumPartitions: -1, ReplicationFactor: -1,
		Configs: []kmsg.CreateTopicsRequestTopicConfig{{Name: "min.insync.replicas", Value: new(fmt.Sprint(len(t.brokers)/2 + 1))}},
	}
	for _, config := range configs {
		key, value, _ := strings.Cut(config, "=")
		wanted.Configs = append(wanted.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: &value})
	}
	for p := range int32(min(partitions, maxNewPartitions)) {
		wanted.ReplicaAssignment = append(wanted.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: p, Replicas: tp.replicas(p)})
	}
	response, err := ask[*kmsg.CreateTopicsResponse](ctx, t.anyAddr(), &kmsg.CreateTopicsRequest{
		Version: 5, TimeoutMillis: requestTimeoutMillis, Topics: []kmsg.CreateTopicsRequestTopic{wanted},
	})
	if err != nil {
		return nil, err
	}
	if len(response.Topics) != 1 || response.Topics[0].ErrorCode != 0 {
		return nil, wrongAnswer(response)
	}
	for have := maxNewPartitions; have < partitions; have += maxNewPartitions {
		if err := tp.grow(ctx, int32(have), int32(min(partitions, have+maxNewPartitions))); err != nil {
			return nil, err
		}
	}
	return tp, tp.settle(ctx)
}

func (tp *topic) grow(ctx context.Context, from, to int32) error {
	wanted := kmsg.CreatePartitionsRequestTopic{Topic: tp.name, Count: to}
	for p := from; p < to; p++ {
		wanted.Assignment = append(wanted.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: tp.replicas(p)})
	}
	response, err := ask[*kmsg.CreatePartitionsResponse](ctx, tp.anyAddr(), &kmsg.CreatePartitionsRequest{
		Version: 2, TimeoutMillis: requestTimeoutMillis, Topics: []kmsg.CreatePartitionsRequestTopic{wanted},
	})
	if err == nil && (len(response.Topics) != 1 || response.Topics[0].ErrorCode != 0) {
		return wrongAnswer(response)
	}
	return err
}

// leader is the id of a partition's preferred leader.
func (tp *topic) leader(partition int32) int32 { return partition%int32(len(tp.brokers)) + 1 }

// replicas varies the order of the followers, so that the survivors share a lost leader's partitions.
func (tp *topic) replicas(partition int32) []int32 {
	size := int32(len(tp.brokers))
	ids := []int32{tp.leader(partition)}
	for i := range size - 1 {
		ids = append(ids, tp.leader(partition+1+(i+partition/size)%(size-1)))
	}
	return ids
}

// settle waits until every replica is in sync and every preferred leader serves. It asks for the elections that this takes.
func (tp *topic) settle(ctx context.Context) error {
	if err := tp.onEach(ctx, func(b *process.Broker) error {
		partitions, controller, err := tp.describe(ctx, b.Addr)
		if err != nil {
			return err
		}
		var misled []int32
		for _, p := range partitions {
			if len(p.ISR) != len(tp.brokers) {
				return fmt.Errorf("%s-%d has the ISR %v", tp.name, p.Partition, p.ISR)
			}
			if p.Leader != tp.leader(p.Partition) {
				misled = append(misled, p.Partition)
			}
		}
		if len(misled) == 0 {
			return nil
		}
		if controller > 0 {
			_, err = ask[*kmsg.ElectLeadersResponse](ctx, tp.broker(controller).Addr, &kmsg.ElectLeadersRequest{
				Version: 2, TimeoutMillis: requestTimeoutMillis, Topics: []kmsg.ElectLeadersRequestTopic{{Topic: tp.name, Partitions: misled}},
			})
		}
		return errors.Join(fmt.Errorf("%d partitions lack their preferred leader", len(misled)), err)
	}); err != nil {
		return err
	}
	_, err := tp.ends(ctx)
	return err
}

// ends waits until the preferred leaders tell each partition's high watermark.
func (tp *topic) ends(ctx context.Context) ([]int64, error) {
	ends := make([]int64, tp.partitions)
	return ends, tp.onEach(ctx, func(b *process.Broker) error {
		wanted := kmsg.ListOffsetsRequestTopic{Topic: tp.name}
		for p := range int32(tp.partitions) {
			if tp.broker(tp.leader(p)) == b {
				wanted.Partitions = append(wanted.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p, CurrentLeaderEpoch: -1, Timestamp: -1})
			}
		}
		if len(wanted.Partitions) == 0 {
			return nil
		}
		response, err := ask[*kmsg.ListOffsetsResponse](ctx, b.Addr, &kmsg.ListOffsetsRequest{Version: 6, ReplicaID: -1, Topics: []kmsg.ListOffsetsRequestTopic{wanted}})
		if err != nil {
			return err
		}
		if len(response.Topics) != 1 || len(response.Topics[0].Partitions) != len(wanted.Partitions) {
			return wrongAnswer(response)
		}
		for _, p := range response.Topics[0].Partitions {
			if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
				return fmt.Errorf("the end of %s-%d: %w", tp.name, p.Partition, err)
			}
			ends[p.Partition] = p.Offset
		}
		return nil
	})
}

// remove returns once the topic's files are gone and the disk is quiet, so that one round does not pay for another.
func (tp *topic) remove(ctx context.Context) error {
	response, err := ask[*kmsg.DeleteTopicsResponse](ctx, tp.anyAddr(), &kmsg.DeleteTopicsRequest{
		Version: 5, TimeoutMillis: requestTimeoutMillis, TopicNames: []string{tp.name},
	})
	if err != nil {
		return err
	}
	if len(response.Topics) != 1 || response.Topics[0].ErrorCode != 0 {
		return wrongAnswer(response)
	}
	defer syscall.Sync()
	return tp.onEach(ctx, func(b *process.Broker) error {
		left, err := filepath.Glob(filepath.Join(b.DataDir, tp.name+"-*"))
		if len(left) > 0 {
			return fmt.Errorf("%s is still there", left[0])
		}
		return err
	})
}

func (tp *topic) describe(ctx context.Context, addr string) (_ []kmsg.MetadataResponseTopicPartition, controller int32, _ error) {
	metadata, err := describe(ctx, addr, kmsg.MetadataRequestTopic{Topic: &tp.name})
	if err != nil {
		return nil, 0, err
	}
	if len(metadata.Topics) != 1 || metadata.Topics[0].ErrorCode != 0 || len(metadata.Topics[0].Partitions) != tp.partitions {
		return nil, 0, wrongAnswer(metadata)
	}
	return metadata.Topics[0].Partitions, metadata.ControllerID, nil
}

func describe(ctx context.Context, addr string, topics ...kmsg.MetadataRequestTopic) (*kmsg.MetadataResponse, error) {
	// A nil list would ask for all topics.
	return ask[*kmsg.MetadataResponse](ctx, addr, &kmsg.MetadataRequest{Version: 9, Topics: append([]kmsg.MetadataRequestTopic{}, topics...)})
}
