package admin

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/placement"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/discovery"
	"github.com/klamm/klamm/sdk"
)

var (
	errRepeatedName      = refusal.InvalidRequest.Because("Duplicate topic name.")
	errTooManyPartitions = refusal.PolicyViolation.Because("Excessively large number of partitions per request.")
)

func (s *service) createTopics(c *api.Call, req *kmsg.CreateTopicsRequest, resp *kmsg.CreateTopicsResponse) api.Completion {
	return within(req.TimeoutMillis, func(ctx context.Context) {
		partitions := 0
		for _, t := range req.Topics {
			partitions += max(int(t.NumPartitions), len(t.ReplicaAssignment), 1)
		}
		var warned warnings
		defer warned.answer(&req.UnknownTags, &resp.UnknownTags)
		var changes []func(*metadata.Image) bool
		for t, repeated := range firstOfEach(req.Topics, func(t kmsg.CreateTopicsRequestTopic) string { return t.Topic }) {
			row := kmsg.NewCreateTopicsResponseTopic()
			var err error
			switch {
			case repeated:
				err = errRepeatedName
			case partitions > placement.MaxPerRequest:
				err = errTooManyPartitions
			default:
				err = s.createTopic(ctx, c, warned.caller(c, req.ValidateOnly), t, &row)
			}
			row.Topic = t.Topic
			row.ErrorCode, row.ErrorMessage = api.Explain(err)
			resp.Topics = append(resp.Topics, row)
			if err == nil && !req.ValidateOnly {
				changes = append(changes, func(image *metadata.Image) bool { return discovery.HasLeaders(image.TopicByID(row.TopicID)) })
			}
		}
		s.awaitShown(ctx, req.TimeoutMillis, changes)
	})
}

func (s *service) createTopic(ctx context.Context, c *api.Call, caller kernel.Caller, t kmsg.CreateTopicsRequestTopic,
	row *kmsg.CreateTopicsResponseTopic,
) error {
	if !c.Allows(api.Cluster(kernel.Create), "") {
		if err := c.Authorize(api.Topic(kernel.Create), t.Topic); err != nil {
			return err
		}
	}
	topic, err := newTopic(t)
	if err != nil {
		return err
	}
	created, err := s.host.Admin().CreateTopic(ctx, caller, topic)
	if err != nil {
		return err
	}
	row.TopicID = created.ID
	if !c.Allows(api.Topic(kernel.DescribeConfigs), t.Topic) {
		row.ConfigErrorCode = kerr.TopicAuthorizationFailed.Code
		return nil
	}
	row.NumPartitions, row.ReplicationFactor = created.Partitions, created.ReplicationFactor
	if c.Version >= 5 {
		s.describeConfig(t.Topic, created.Config, row)
	}
	return nil
}

func newTopic(t kmsg.CreateTopicsRequestTopic) (kernel.NewTopic, error) {
	topic := kernel.NewTopic{Name: t.Topic, Partitions: t.NumPartitions, ReplicationFactor: t.ReplicationFactor, Config: map[string]string{}}
	for _, c := range t.Configs {
		if c.Value == nil {
			return topic, refusal.InvalidConfig.Because("Null value not supported for topic configs: %s", c.Name)
		}
		topic.Config[c.Name] = *c.Value
	}
	if len(t.ReplicaAssignment) == 0 {
		return topic, nil
	}
	if t.NumPartitions != -1 || t.ReplicationFactor != -1 {
		return topic, refusal.InvalidRequest.Because("With a manual assignment, the number of partitions and the replication factor must be -1.")
	}
	topic.Assignment = make([][]metadata.BrokerID, len(t.ReplicaAssignment))
	for _, a := range t.ReplicaAssignment {
		if a.Partition < 0 || int(a.Partition) >= len(topic.Assignment) || topic.Assignment[a.Partition] != nil {
			return topic, refusal.InvalidAssignment.Because("Partitions should be a consecutive 0-based integer sequence.")
		}
		topic.Assignment[a.Partition] = brokerIDs(a.Replicas)
	}
	return topic, nil
}

func (s *service) describeConfig(topic string, own map[string]string, row *kmsg.CreateTopicsResponseTopic) {
	values, err := s.host.Config().Current().Preview(sdk.Entity{Kind: sdk.TopicEntity, Name: topic}, own)
	if err != nil {
		row.ConfigErrorCode = api.Code(err)
		return
	}
	for _, e := range values.Describe() {
		row.Configs = append(row.Configs,
			kmsg.CreateTopicsResponseTopicConfig{Name: e.Name, Value: e.Value, Source: int8(e.Source), IsSensitive: e.Secret})
	}
}
