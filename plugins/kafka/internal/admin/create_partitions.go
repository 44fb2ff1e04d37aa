package admin

import (
	"context"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/plugins/kafka/internal/discovery"
)

func (s *service) createPartitions(c *api.Call, req *kmsg.CreatePartitionsRequest, resp *kmsg.CreatePartitionsResponse) api.Completion {
	return within(req.TimeoutMillis, func(ctx context.Context) {
		var warned warnings
		defer warned.answer(&req.UnknownTags, &resp.UnknownTags)
		var changes []func(*metadata.Image) bool
		for t, repeated := range firstOfEach(req.Topics, func(t kmsg.CreatePartitionsRequestTopic) string { return t.Topic }) {
			err := errRepeatedName
			if !repeated {
				err = s.growTopic(ctx, c, warned.caller(c, req.ValidateOnly), t)
			}
			row := kmsg.CreatePartitionsResponseTopic{Topic: t.Topic}
			row.ErrorCode, row.ErrorMessage = api.Explain(err)
			resp.Topics = append(resp.Topics, row)
			if err == nil && !req.ValidateOnly {
				changes = append(changes, func(image *metadata.Image) bool {
					topic := image.Topic(t.Topic)
					return discovery.HasLeaders(topic) && len(topic.Partitions) >= int(t.Count)
				})
			}
		}
		s.awaitShown(ctx, req.TimeoutMillis, changes)
	})
}

func (s *service) growTopic(ctx context.Context, c *api.Call, caller kernel.Caller, t kmsg.CreatePartitionsRequestTopic) error {
	if err := c.Authorize(api.Topic(kernel.Alter), t.Topic); err != nil {
		return err
	}
	var assignment [][]metadata.BrokerID
	for _, a := range t.Assignment {
		assignment = append(assignment, brokerIDs(a.Replicas))
	}
	return s.host.Admin().GrowTopic(ctx, caller, t.Topic, t.Count, assignment)
}
