package groups

import (
	"context"
	"errors"
	"math"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// firstWithTopicIDs is the version from which OffsetCommit and OffsetFetch name topics by id.
const firstWithTopicIDs = 10

// offsetCommit appends at once and waits later, so that the commits of one connection share a sync.
func (s *server) offsetCommit(c *api.Call, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse) api.Completion {
	records := s.readCommits(c, req, resp, c.Authorize(readGroup, req.Group))
	if len(records) == 0 {
		return nil
	}
	wait, err := s.groups.Commit(identity(req.MemberID, req.InstanceID), req.Generation, records)
	if errors.Is(err, kerr.GroupIDNotFound) && req.Version < 9 {
		err = kerr.IllegalGeneration
	}
	if wait == nil {
		failCommits(resp, err)
		return nil
	}
	return func(ctx context.Context) { failCommits(resp, wait(ctx)) }
}

// readCommits gives resp a row for each partition, and returns a record for each row that has no error.
// denied, if set, is the error of them all.
func (s *server) readCommits(c *api.Call, req *kmsg.OffsetCommitRequest, resp *kmsg.OffsetCommitResponse, denied error) (records []record.Record) {
	image, now, maxMetadata := s.host.Image(), s.host.Now().UnixMilli(), s.settings().MaxMetadataBytes
	resp.Topics = make([]kmsg.OffsetCommitResponseTopic, len(req.Topics))
	for i, t := range req.Topics {
		topic, topicErr := commitTopic(c, image, t)
		if denied != nil {
			topicErr = denied
		}
		rows := make([]kmsg.OffsetCommitResponseTopicPartition, len(t.Partitions))
		resp.Topics[i] = kmsg.OffsetCommitResponseTopic{Topic: t.Topic, TopicID: t.TopicID, Partitions: rows}
		for j, p := range t.Partitions {
			rows[j].Partition = p.Partition
			switch {
			case topicErr != nil:
				rows[j].ErrorCode = api.Code(topicErr)
			case p.Partition < 0 || int(p.Partition) >= len(topic.Partitions):
				rows[j].ErrorCode = kerr.UnknownTopicOrPartition.Code
			case len(record.OrEmpty(p.Metadata)) > maxMetadata:
				rows[j].ErrorCode = kerr.OffsetMetadataTooLarge.Code
			default:
				records = append(records, record.Record{
					Kind:      record.SetOffset,
					Group:     req.Group,
					Partition: storage.TopicPartition{Topic: topic.Name, Partition: p.Partition},
					Commit:    readCommit(req, p, topic.ID, now),
				})
			}
		}
	}
	return records
}

func commitTopic(c *api.Call, image *metadata.Image, t kmsg.OffsetCommitRequestTopic) (*metadata.Topic, error) {
	if c.Version >= firstWithTopicIDs {
		topic := image.TopicByID(t.TopicID)
		if topic == nil {
			return nil, kerr.UnknownTopicID
		}
		t.Topic = topic.Name
	}
	if err := c.Authorize(readTopic, t.Topic); err != nil {
		return nil, err
	}
	if topic := image.Topic(t.Topic); topic != nil {
		return topic, nil
	}
	return nil, kerr.UnknownTopicOrPartition
}

func readCommit(req *kmsg.OffsetCommitRequest, p kmsg.OffsetCommitRequestTopicPartition, topicID storage.TopicID, nowMillis int64) record.Commit {
	commit := record.Commit{
		Offset:       storage.Offset(p.Offset),
		Metadata:     record.OrEmpty(p.Metadata),
		TopicID:      topicID,
		CommitMillis: nowMillis,
		ExpireMillis: record.NoExpiry,
		LeaderEpoch:  max(storage.LeaderEpoch(p.LeaderEpoch), storage.NoEpoch),
	}
	// Only versions 2 to 4 have the field. The others leave kmsg's default of -1.
	if keep := req.RetentionTimeMillis; keep >= 0 {
		commit.ExpireMillis = nowMillis + min(keep, math.MaxInt64-nowMillis)
	}
	return commit
}

// failCommits gives the error, if any, to the rows that have none of their own.
func failCommits(resp *kmsg.OffsetCommitResponse, err error) {
	if err == nil {
		return
	}
	for _, t := range resp.Topics {
		for i := range t.Partitions {
			if t.Partitions[i].ErrorCode == 0 {
				t.Partitions[i].ErrorCode = api.Code(err)
			}
		}
	}
}

func (s *server) offsetDelete(ctx context.Context, c *api.Call, req *kmsg.OffsetDeleteRequest, resp *kmsg.OffsetDeleteResponse) {
	if err := c.Authorize(deleteGroup, req.Group); err != nil {
		resp.ErrorCode = api.Code(err)
		return
	}
	var (
		image      = s.host.Image()
		partitions []storage.TopicPartition
		codes      []*int16
	)
	for _, t := range req.Topics {
		topicErr := c.Authorize(readTopic, t.Topic)
		rows := make([]kmsg.OffsetDeleteResponseTopicPartition, len(t.Partitions))
		resp.Topics = append(resp.Topics, kmsg.OffsetDeleteResponseTopic{Topic: t.Topic, Partitions: rows})
		for i, p := range t.Partitions {
			rows[i].Partition = p.Partition
			switch tp := (storage.TopicPartition{Topic: t.Topic, Partition: p.Partition}); {
			case topicErr != nil:
				rows[i].ErrorCode = api.Code(topicErr)
			case image.Partition(tp) == nil:
				rows[i].ErrorCode = kerr.UnknownTopicOrPartition.Code
			default:
				partitions, codes = append(partitions, tp), append(codes, &rows[i].ErrorCode)
			}
		}
	}
	outcomes, err := s.groups.DeleteOffsets(ctx, req.Group, partitions)
	if err != nil {
		resp.ErrorCode, resp.Topics = api.Code(err), nil
		return
	}
	for i, outcome := range outcomes {
		*codes[i] = api.Code(outcome)
	}
}
