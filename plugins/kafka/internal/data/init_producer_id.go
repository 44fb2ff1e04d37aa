package data

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// producerIDWait bounds the wait for a block of ids from the controller.
const producerIDWait = 5 * time.Second

// initProducerID serves idempotent producers. Each call gets a new id, also one that brings its old id along.
func (s *service) initProducerID(c *api.Call, req *kmsg.InitProducerIDRequest, resp *kmsg.InitProducerIDResponse) api.Completion {
	resp.ProducerID, resp.ProducerEpoch = -1, -1
	switch id := req.TransactionalID; {
	case !mayProduce(c):
		resp.ErrorCode = kerr.ClusterAuthorizationFailed.Code
	case (req.ProducerID == -1) != (req.ProducerEpoch == -1), id != nil && *id == "":
		resp.ErrorCode = kerr.InvalidRequest.Code
	case id != nil:
		// This sends the client to FindCoordinator, whose reply has room for the reason.
		resp.ErrorCode = kerr.NotCoordinator.Code
	default:
		return func(ctx context.Context) {
			ctx, cancel := context.WithTimeout(ctx, producerIDWait)
			defer cancel()
			if id, err := s.host.NextProducerID(ctx); err != nil {
				resp.ErrorCode = kerr.CoordinatorLoadInProgress.Code
			} else {
				resp.ProducerID, resp.ProducerEpoch = id, 0
			}
		}
	}
	return nil
}

func mayProduce(c *api.Call) bool {
	return c.AllowsAny(api.Topic(kernel.Write)) || c.Authorize(api.Cluster(kernel.IdempotentWrite), "") == nil
}
