package groups

import (
	"context"
	"fmt"
	"time"

	"github.com/klamm/klamm/internal/cleaning/facts"
	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// lookupTimeout bounds what a coordinator that hangs adds to a retention check, for each of its groups.
const lookupTimeout = 3 * time.Second

// committedOffsets asks a coordinator for all of a group's commits. Unlike OffsetFetch it needs only
// ClusterAction, and never answers with a part of them.
const committedOffsets = api.Question[string, []topicCommits]("groups.committed")

type topicCommits struct {
	Topic string `json:"topic"`
	// ID is that of the topic which the commits were made for, or zero if that is not known.
	ID      storage.TopicID          `json:"id"`
	Offsets map[int32]storage.Offset `json:"offsets"`
}

// servePolicies lets the cleanup policies of every broker see how far a group has read.
func (s *server) servePolicies() {
	link, _ := kernel.Lookup[api.Link](s.host)
	committedOffsets.Serve(link, s.localCommits)
	kernel.Provide(s.host, facts.Committed(func(ctx context.Context, group string) (map[storage.TopicPartition]storage.Offset, error) {
		ctx, cancel := context.WithTimeout(ctx, lookupTimeout)
		defer cancel()
		topics, err := s.findCommits(ctx, link, group)
		return current(s.host.Image(), topics), err
	}))
}

func (s *server) localCommits(ctx context.Context, group string) (topics []topicCommits, _ error) {
	positions, err := s.groups.Fetch(ctx, group, nil, false)
	for _, p := range positions {
		if last := len(topics) - 1; last < 0 || topics[last].Topic != p.Partition.Topic || topics[last].ID != p.TopicID {
			topics = append(topics, topicCommits{p.Partition.Topic, p.TopicID, map[int32]storage.Offset{}})
		}
		topics[len(topics)-1].Offsets[p.Partition.Partition] = p.Offset
	}
	return topics, err
}

func (s *server) findCommits(ctx context.Context, link api.Link, group string) ([]topicCommits, error) {
	topic := s.host.Image().Topic(record.Topic)
	if topic == nil {
		return nil, nil // No group has ever committed.
	}
	coordinator := topic.Partitions[statetopic.PartitionOf(group, int32(len(topic.Partitions)))].Leader
	if coordinator == metadata.NoBroker {
		return nil, fmt.Errorf("group %q has no coordinator", group)
	}
	return committedOffsets.Ask(ctx, link, coordinator, group)
}

// current leaves out the commits for an earlier topic of the same name, which the coordinator may not yet know to be gone.
func current(image *metadata.Image, topics []topicCommits) map[storage.TopicPartition]storage.Offset {
	offsets := map[storage.TopicPartition]storage.Offset{}
	for _, t := range topics {
		if topic := image.Topic(t.Topic); topic == nil || topic.ID != t.ID && !topic.ID.IsZero() && !t.ID.IsZero() {
			continue
		}
		for index, offset := range t.Offsets {
			if offset >= 0 {
				offsets[storage.TopicPartition{Topic: t.Topic, Partition: index}] = offset
			}
		}
	}
	return offsets
}
