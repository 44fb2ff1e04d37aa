package discovery

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/plugins/kafka/api"
)

// The kinds of endpoint that DescribeCluster can ask for.
const (
	brokerEndpoints     = 1
	controllerEndpoints = 2
)

func (s *service) describeCluster(c *api.Call, req *kmsg.DescribeClusterRequest, resp *kmsg.DescribeClusterResponse) api.Completion {
	switch req.EndpointType {
	case brokerEndpoints:
	case controllerEndpoints:
		resp.ErrorCode, resp.ErrorMessage = api.Explain(api.Errorf(kerr.MismatchedEndpointType,
			"This is a broker's endpoint, and there is no other kind: use --bootstrap-server"))
		return nil
	default:
		resp.ErrorCode, resp.ErrorMessage = api.Explain(api.Errorf(kerr.UnsupportedEndpointType,
			"Unsupported endpoint type %d", req.EndpointType))
		return nil
	}

	image := s.host.Image()
	resp.ClusterID, resp.ControllerID = image.ClusterID, controllerOf(image, c.Listener)
	for _, b := range image.Brokers {
		if e, ok := b.Endpoint(c.Listener); ok {
			resp.Brokers = append(resp.Brokers,
				kmsg.DescribeClusterResponseBroker{NodeID: int32(b.ID), Host: e.Host, Port: e.Port, Rack: rackOf(b)})
		}
	}
	if req.IncludeClusterAuthorizedOperations {
		resp.ClusterAuthorizedOperations = clusterOperations(c)
	}
	return nil
}
