package groups

import (
	"context"
	"slices"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/groups/internal/coordinator"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// offsetFetch answers once for a group or a partition that is named twice, so a small request can't have a huge reply.
func (s *server) offsetFetch(ctx context.Context, c *api.Call, req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	if req.Version < 8 {
		s.fetchSingleGroup(ctx, c, req, resp)
		return
	}
	ctx, cancel := context.WithTimeout(ctx, statetopic.LoadWait)
	defer cancel()
	for _, g := range distinct(req.Groups, func(g kmsg.OffsetFetchRequestGroup) string { return g.Group }) {
		row := kmsg.NewOffsetFetchResponseGroup()
		topics, err := s.fetchGroup(ctx, c, g, req.RequireStable)
		row.Group, row.Topics, row.ErrorCode = g.Group, topics, api.Code(err)
		resp.Groups = append(resp.Groups, row)
	}
}

// fetchSingleGroup serves the versions that have one group in a request.
func (s *server) fetchSingleGroup(ctx context.Context, c *api.Call, req *kmsg.OffsetFetchRequest, resp *kmsg.OffsetFetchResponse) {
	g := kmsg.OffsetFetchRequestGroup{Group: req.Group}
	if req.Topics != nil || req.Version < 2 {
		g.Topics = []kmsg.OffsetFetchRequestGroupTopic{}
	}
	for _, t := range req.Topics {
		g.Topics = append(g.Topics, kmsg.OffsetFetchRequestGroupTopic{Topic: t.Topic, Partitions: t.Partitions})
	}
	topics, err := s.fetchGroup(ctx, c, g, req.RequireStable)
	resp.ErrorCode = api.Code(err)
	if err != nil && req.Version < 2 { // It has no field for an error of the group.
		for _, t := range g.Topics {
			topics = append(topics, refusedTopic(t, err))
		}
	}
	for _, t := range topics {
		row := kmsg.OffsetFetchResponseTopic{Topic: t.Topic}
		for _, p := range t.Partitions {
			row.Partitions = append(row.Partitions, kmsg.OffsetFetchResponseTopicPartition(p))
		}
		resp.Topics = append(resp.Topics, row)
	}
}

func (s *server) fetchGroup(ctx context.Context, c *api.Call, g kmsg.OffsetFetchRequestGroup, stable bool) ([]kmsg.OffsetFetchResponseGroupTopic, error) {
	if err := c.Authorize(describeGroup, g.Group); err != nil {
		return nil, err
	}
	wanted, refused := s.readWanted(c, g.Topics)
	positions, err := s.groups.Fetch(ctx, g.Group, wanted, stable)
	if err != nil {
		return nil, err
	}
	var topics []kmsg.OffsetFetchResponseGroupTopic
	for i, p := range positions {
		if name := p.Partition.Topic; i == 0 || name != positions[i-1].Partition.Topic {
			topics = append(topics, kmsg.OffsetFetchResponseGroupTopic{Topic: name})
			if topic := s.host.Image().Topic(name); topic != nil {
				topics[len(topics)-1].TopicID = topic.ID
			}
		}
		last := &topics[len(topics)-1]
		last.Partitions = append(last.Partitions, positionRow(p))
	}
	if wanted == nil {
		topics = slices.DeleteFunc(topics, func(t kmsg.OffsetFetchResponseGroupTopic) bool { return !c.Allows(describeTopic, t.Topic) })
	}
	return append(topics, refused...), nil
}

// readWanted returns the partitions to look up, nil for all, and the answers for the topics that the caller can't have.
func (s *server) readWanted(c *api.Call, topics []kmsg.OffsetFetchRequestGroupTopic) (wanted []storage.TopicPartition, refused []kmsg.OffsetFetchResponseGroupTopic) {
	if topics == nil {
		return nil, nil
	}
	wanted = []storage.TopicPartition{}
	for _, t := range topics {
		if c.Version >= firstWithTopicIDs {
			topic := s.host.Image().TopicByID(t.TopicID)
			if topic == nil {
				refused = append(refused, refusedTopic(t, kerr.UnknownTopicID))
				continue
			}
			t.Topic = topic.Name
		}
		if err := c.Authorize(describeTopic, t.Topic); err != nil {
			refused = append(refused, refusedTopic(t, err))
			continue
		}
		for _, p := range t.Partitions {
			wanted = append(wanted, storage.TopicPartition{Topic: t.Topic, Partition: p})
		}
	}
	return distinct(wanted, itself), refused
}

func refusedTopic(t kmsg.OffsetFetchRequestGroupTopic, err error) kmsg.OffsetFetchResponseGroupTopic {
	row := kmsg.OffsetFetchResponseGroupTopic{Topic: t.Topic, TopicID: t.TopicID}
	for _, p := range t.Partitions {
		row.Partitions = append(row.Partitions, positionRow(coordinator.NoPosition(storage.TopicPartition{Partition: p}, err)))
	}
	return row
}

func positionRow(p coordinator.Position) kmsg.OffsetFetchResponseGroupTopicPartition {
	return kmsg.OffsetFetchResponseGroupTopicPartition{
		Partition:   p.Partition.Partition,
		Offset:      int64(p.Offset),
		LeaderEpoch: int32(p.LeaderEpoch),
		Metadata:    new(p.Metadata),
		ErrorCode:   api.Code(p.Err),
	}
}

// distinct keeps the first item with each key, in place.
func distinct[T any, K comparable](items []T, key func(T) K) []T {
	seen := make(map[K]bool, len(items))
	return slices.DeleteFunc(items, func(item T) bool {
		repeated := seen[key(item)]
		seen[key(item)] = true
		return repeated
	})
}

func itself[T any](v T) T { return v }
