package discovery

import (
	"context"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/plugins/kafka/api"
)

func (s *service) findCoordinator(c *api.Call, req *kmsg.FindCoordinatorRequest, resp *kmsg.FindCoordinatorResponse) api.Completion {
	keys := req.CoordinatorKeys
	if req.Version < 4 {
		keys = []string{req.CoordinatorKey}
	}
	kind := api.KeyType(req.CoordinatorType)
	coordinator, served := s.table.Coordinator(kind)

	// answer reports whether a key that the caller may ask about lacks its topic. unborn is the error for that.
	answer := func(unborn error) (needsTopic bool) {
		image := s.host.Image()
		resp.Coordinators = make([]kmsg.FindCoordinatorResponseCoordinator, len(keys))
		for i, key := range keys {
			row := &resp.Coordinators[i]
			row.Key, row.NodeID, row.Port = key, -1, -1
			err := admitKey(c, kind, served, key)
			switch topic := image.Topic(coordinator.Topic); {
			case err != nil:
			case topic == nil:
				needsTopic, err = true, unborn
			default:
				err = locate(image, topic.Partitions[coordinator.Partition(key, int32(len(topic.Partitions)))], c.Listener, row)
			}
			row.ErrorCode, row.ErrorMessage = api.Explain(err)
		}
		if req.Version < 4 {
			row := resp.Coordinators[0]
			resp.ErrorCode, resp.ErrorMessage, resp.NodeID, resp.Host, resp.Port = row.ErrorCode, row.ErrorMessage, row.NodeID, row.Host, row.Port
		}
		return needsTopic
	}
	if !answer(kerr.CoordinatorNotAvailable) {
		return nil
	}
	return func(ctx context.Context) { answer(s.createInternal(ctx, c, coordinator.Topic)) }
}

func admitKey(c *api.Call, kind api.KeyType, served bool, key string) error {
	need, module := api.Group(kernel.Describe), "groups"
	if kind == api.TransactionKey {
		need, module = api.TransactionalID(kernel.Describe), "transactions"
	} else if kind != api.GroupKey {
		return refusal.InvalidRequest.Because("there is no coordinator for keys of type %d", kind)
	}
	if err := c.Authorize(need, key); err != nil || served {
		return err
	}
	// Clients would retry COORDINATOR_NOT_AVAILABLE for good, and never show why.
	return refusal.InvalidRequest.Because("this build has no module for %s", module)
}

func locate(image *metadata.Image, p metadata.Partition, listener string, row *kmsg.FindCoordinatorResponseCoordinator) error {
	endpoint, ok := reachable(image, p.Leader, listener)
	if !ok {
		return kerr.CoordinatorNotAvailable
	}
	row.NodeID, row.Host, row.Port = int32(p.Leader), endpoint.Host, endpoint.Port
	return nil
}

// createInternal creates a coordinator's topic, and returns the error to give if that still isn't there.
func (s *service) createInternal(ctx context.Context, c *api.Call, topic string) error {
	ctx, cancel := context.WithTimeout(ctx, creationWait)
	defer cancel()
	if err := s.host.Admin().AutoCreateTopic(ctx, kernel.Caller{Principal: c.Principal}, topic); err != nil {
		return api.Errorf(kerr.CoordinatorNotAvailable, "%s can't be created yet: %v", topic, err)
	}
	_ = s.host.AwaitImage(ctx, func(image *metadata.Image) bool { return HasLeaders(image.Topic(topic)) })
	return kerr.CoordinatorNotAvailable
}
