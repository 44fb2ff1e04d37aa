package admin

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// A doomedTopic is named by its name or by its id.
type doomedTopic struct {
	name  string
	named bool
	id    storage.TopicID
}

func (s *service) deleteTopics(c *api.Call, req *kmsg.DeleteTopicsRequest, resp *kmsg.DeleteTopicsResponse) api.Completion {
	var asked []doomedTopic
	for _, name := range req.TopicNames {
		asked = append(asked, doomedTopic{name: name, named: true})
	}
	for _, t := range req.Topics {
		d := doomedTopic{id: t.TopicID}
		if t.Topic != nil {
			d.name, d.named = *t.Topic, true
		}
		asked = append(asked, d)
	}
	return within(req.TimeoutMillis, func(ctx context.Context) {
		var warned warnings
		defer warned.answer(&req.UnknownTags, &resp.UnknownTags)
		var changes []func(*metadata.Image) bool
		for d, repeated := range firstOfEach(asked, func(d doomedTopic) doomedTopic { return d }) {
			err := errRepeatedName
			if !repeated {
				err = s.deleteTopic(ctx, c, warned.caller(c, false), &d)
			}
			row := kmsg.DeleteTopicsResponseTopic{TopicID: d.id}
			if d.named {
				row.Topic = &d.name
			}
			row.ErrorCode, row.ErrorMessage = api.Explain(err)
			if row.ErrorCode == kerr.TopicDeletionDisabled.Code && req.Version < 3 {
				row.ErrorCode = kerr.InvalidRequest.Code
			}
			resp.Topics = append(resp.Topics, row)
			if err == nil {
				changes = append(changes, func(image *metadata.Image) bool { return image.TopicByID(d.id) == nil })
			}
		}
		s.awaitShown(ctx, req.TimeoutMillis, changes)
	})
}

// deleteTopic fills in what d lacks, as far as the caller may know it.
func (s *service) deleteTopic(ctx context.Context, c *api.Call, caller kernel.Caller, d *doomedTopic) error {
	if d.named == !d.id.IsZero() {
		return refusal.InvalidRequest.Because("Name a topic either by its name or by its id.")
	}
	image := s.host.Image()
	topic, name := image.Topic(d.name), d.name
	if !d.named {
		if topic = image.TopicByID(d.id); topic == nil {
			return refusal.UnknownTopicID
		}
		name = topic.Name
	}
	mayDelete := c.Allows(api.Cluster(kernel.Delete), "") || c.Authorize(api.Topic(kernel.Delete), name) == nil
	if !mayDelete && !c.Allows(api.Topic(kernel.Describe), name) {
		return kerr.TopicAuthorizationFailed
	}
	d.name, d.named = name, true
	switch {
	case !mayDelete && topic == nil:
		return refusal.UnknownTopic
	case !mayDelete:
		return kerr.TopicAuthorizationFailed
	case topic != nil:
		d.id = topic.ID
	}
	// A topic that the image lacks may just be new, so the kernel decides.
	return s.host.Admin().DeleteTopic(ctx, caller, name)
}
