package admin

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// The types of election.
const (
	preferredElection = 0
	uncleanElection   = 1
)

func (s *service) electLeaders(c *api.Call, req *kmsg.ElectLeadersRequest, resp *kmsg.ElectLeadersResponse) api.Completion {
	return within(req.TimeoutMillis, func(ctx context.Context) {
		asked := selectionOf(req.Topics, func(t kmsg.ElectLeadersRequestTopic) (string, []int32) { return t.Topic, t.Partitions })
		results, err := s.elect(ctx, c, req.ElectionType, asked)
		if resp.ErrorCode = api.Code(err); err != nil {
			// Version 0 has no error code of its own.
			results = map[storage.TopicPartition]error{}
		}
		if asked == nil && errors.Is(err, refusal.NotController) {
			asked = s.everyPartition() // Kafka has a row for each, and franz-go looks nowhere else for this error.
		}
		for tp := range asked {
			if _, ok := results[tp]; !ok {
				results[tp] = err
			}
		}
		for name, partitions := range byTopic(results) {
			topic := kmsg.ElectLeadersResponseTopic{Topic: name}
			for _, tp := range partitions {
				row := kmsg.ElectLeadersResponseTopicPartition{Partition: tp.Partition}
				row.ErrorCode, row.ErrorMessage = api.Explain(results[tp])
				topic.Partitions = append(topic.Partitions, row)
			}
			resp.Topics = append(resp.Topics, topic)
		}
	})
}

func (s *service) everyPartition() selection {
	all := selection{}
	for _, t := range s.host.Image().Topics() {
		for i := range t.Partitions {
			all[storage.TopicPartition{Topic: t.Name, Partition: int32(i)}] = true
		}
	}
	return all
}

func (s *service) elect(ctx context.Context, c *api.Call, kind int8, asked selection) (map[storage.TopicPartition]error, error) {
	results := map[storage.TopicPartition]error{}
	if err := c.Authorize(api.Cluster(kernel.Alter), ""); err != nil {
		return nil, err
	}
	if kind != preferredElection && kind != uncleanElection {
		return nil, refusal.InvalidRequest.Because("Unknown election type %d", kind)
	}
	if asked != nil && len(asked) == 0 {
		return results, nil // To the kernel, no partitions would mean all of them.
	}
	elected, err := s.host.Admin().ElectLeaders(ctx, kind == uncleanElection, slices.SortedFunc(maps.Keys(asked), storage.TopicPartition.Compare))
	maps.Copy(results, elected)
	return results, err
}
