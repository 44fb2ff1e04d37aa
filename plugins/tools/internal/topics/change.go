package topics

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/configtype"
	"github.com/klamm/klamm/internal/configwire"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

// deletionsPerRequest keeps a long deletion able to report progress.
const deletionsPerRequest = 200

// A change is what the flags ask of a topic.
type change struct {
	config     tool.Edits
	assignment [][]int32
}

func (o *options) change(s *tool.Session) (c change, err error) {
	switch {
	case s.Given("partitions") && o.partitions < 1:
		return c, errors.New("--partitions must be at least 1")
	case s.Given("replication-factor") && o.replicas < 1:
		return c, errors.New("--replication-factor must be at least 1")
	}
	c.config = tool.Edits{}
	for _, key := range configtype.Split(strings.Join(o.remove, ",")) {
		c.config[key] = nil
	}
	for _, pair := range o.set {
		key, value, ok := strings.Cut(pair, "=")
		if !ok {
			return c, fmt.Errorf("--config %q is not key=value", pair)
		}
		c.config[strings.TrimSpace(key)] = new(strings.TrimSpace(value))
	}
	if !s.Given("replica-assignment") {
		return c, nil
	}
	for i, brokers := range strings.Split(o.assignment, ",") {
		replicas, err := tool.Numbers("replica-assignment", strings.ReplaceAll(brokers, ":", ","))
		if err != nil {
			return c, err
		}
		if c.assignment = append(c.assignment, replicas); len(replicas) == 0 || len(replicas) != len(c.assignment[0]) {
			return c, fmt.Errorf("--replica-assignment gives partition %d %d replicas, but each needs the same number, as in 1:2,2:3", i, len(replicas))
		}
	}
	return c, nil
}

type creation struct {
	Topic             string `json:"topic"`
	Created           bool   `json:"created"`
	ID                string `json:"id,omitempty"`
	Partitions        int32  `json:"partition_count,omitempty"`
	ReplicationFactor int16  `json:"replication_factor,omitempty"`
}

func (o *options) create(ctx context.Context, s *tool.Session) error {
	c, err := o.change(s)
	if err != nil {
		return err
	}
	t := kmsg.CreateTopicsRequestTopic{Topic: o.topic, NumPartitions: cmp.Or(o.partitions, -1), ReplicationFactor: cmp.Or(o.replicas, -1)}
	for i, replicas := range c.assignment {
		t.ReplicaAssignment = append(t.ReplicaAssignment, kmsg.CreateTopicsRequestTopicReplicaAssignment{Partition: int32(i), Replicas: replicas})
	}
	for _, key := range slices.Sorted(maps.Keys(c.config)) {
		t.Configs = append(t.Configs, kmsg.CreateTopicsRequestTopicConfig{Name: key, Value: c.config[key]})
	}
	return s.Connect(ctx, func(ctx context.Context) error {
		s.Doing("creating topic %s", o.topic)
		req := &kmsg.CreateTopicsRequest{Topics: []kmsg.CreateTopicsRequestTopic{t}, TimeoutMillis: tool.Millis(ctx)}
		configwire.Put(&req.UnknownTags, configwire.Request{})
		resp, err := req.RequestWith(ctx, s.Client)
		if err != nil || len(resp.Topics) == 0 {
			return cmp.Or(err, tool.ErrNoAnswer)
		}
		s.Warn(&resp.UnknownTags)
		r := resp.Topics[0]
		switch err := clientflags.Error(r.ErrorCode, r.ErrorMessage); {
		case o.ifNotExists && errors.Is(err, kerr.TopicAlreadyExists):
			s.Emit(creation{Topic: o.topic})
		case err != nil:
			return err
		default:
			s.Printf("Created topic %s.\n", o.topic)
			s.Emit(creation{o.topic, true, formatID(r.TopicID), max(r.NumPartitions, 0), max(r.ReplicationFactor, 0)})
		}
		return nil
	})
}

// An outcome is what became of one topic among several.
type outcome struct {
	Topic string `json:"topic"`
	Error string `json:"error,omitempty"`
}

func (o *options) alter(ctx context.Context, s *tool.Session) error {
	c, err := o.change(s)
	switch {
	case err != nil:
		return err
	case o.partitions == 0 && len(c.config) == 0:
		return errors.New("--alter needs --partitions, --config or --delete-config")
	case c.assignment != nil && len(c.assignment) != int(o.partitions):
		return errors.New("--replica-assignment must list all of --partitions, the old ones too; klamm reassign-partitions moves replicas")
	}
	return s.Connect(ctx, func(ctx context.Context) error {
		cluster, names, err := o.findStrictly(ctx, s)
		if err != nil {
			return err
		}
		outcomes := []outcome{}
		for i, name := range names {
			s.Doing("%d of %d topics altered", i, len(names))
			var err error
			if len(c.config) > 0 {
				if err = s.AlterTopic(ctx, name, c.config); err == nil {
					s.Printf("Updated config for topic %s.\n", name)
				}
			}
			if err == nil && o.partitions > 0 {
				old := min(len(cluster.Topics[name].Partitions), len(c.assignment))
				err = grow(ctx, s, name, o.partitions, c.assignment[old:])
			}
			if ctx.Err() != nil {
				return ctx.Err()
			}
			s.Fail(err)
			outcomes = append(outcomes, outcome{name, tool.Message(err)})
		}
		s.Emit(outcomes)
		return nil
	})
}

func grow(ctx context.Context, s *tool.Session, topic string, count int32, added [][]int32) error {
	t := kmsg.CreatePartitionsRequestTopic{Topic: topic, Count: count}
	for _, replicas := range added {
		t.Assignment = append(t.Assignment, kmsg.CreatePartitionsRequestTopicAssignment{Replicas: replicas})
	}
	req := &kmsg.CreatePartitionsRequest{Topics: []kmsg.CreatePartitionsRequestTopic{t}, TimeoutMillis: tool.Millis(ctx)}
	configwire.Put(&req.UnknownTags, configwire.Request{})
	resp, err := req.RequestWith(ctx, s.Client)
	if err != nil || len(resp.Topics) == 0 {
		return cmp.Or(err, tool.ErrNoAnswer)
	}
	s.Warn(&resp.UnknownTags)
	if err := clientflags.Error(resp.Topics[0].ErrorCode, resp.Topics[0].ErrorMessage); err != nil {
		return fmt.Errorf("add partitions to %s: %w", topic, err)
	}
	return nil
}

func (o *options) delete(ctx context.Context, s *tool.Session) error {
	return s.Connect(ctx, func(ctx context.Context) error {
		_, names, err := o.findStrictly(ctx, s)
		if err != nil {
			return err
		}
		outcomes := []outcome{}
		for chunk := range slices.Chunk(names, deletionsPerRequest) {
			s.Doing("%d of %d topics deleted", len(outcomes), len(names))
			req := &kmsg.DeleteTopicsRequest{TopicNames: chunk, TimeoutMillis: tool.Millis(ctx)}
			for _, name := range chunk {
				req.Topics = append(req.Topics, kmsg.DeleteTopicsRequestTopic{Topic: &name})
			}
			configwire.Put(&req.UnknownTags, configwire.Request{})
			resp, err := req.RequestWith(ctx, s.Client)
			if err != nil {
				return err
			}
			s.Warn(&resp.UnknownTags)
			for _, t := range resp.Topics {
				name, err := *cmp.Or(t.Topic, new("")), clientflags.Error(t.ErrorCode, t.ErrorMessage)
				if o.ifExists && errors.Is(err, kerr.UnknownTopicOrPartition) {
					continue
				}
				if err != nil {
					s.Fail(fmt.Errorf("delete topic %s: %w", name, err))
				}
				outcomes = append(outcomes, outcome{name, tool.Message(err)})
			}
		}
		s.Emit(outcomes)
		return nil
	})
}
