package admin

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// withoutACLs is what Kafka answers when it has no authorizer. Some consoles show a cluster
// as offline if these APIs are missing.
func withoutACLs(c *api.Call, op kernel.Operation) (code int16, message *string) {
	if err := c.Authorize(api.Cluster(op), ""); err != nil {
		return api.Explain(err)
	}
	return api.Explain(api.Errorf(kerr.SecurityDisabled, "No Authorizer is configured on the broker"))
}

func describeACLs(c *api.Call, _ *kmsg.DescribeACLsRequest, resp *kmsg.DescribeACLsResponse) api.Completion {
	resp.ErrorCode, resp.ErrorMessage = withoutACLs(c, kernel.Describe)
	return nil
}

func createACLs(c *api.Call, req *kmsg.CreateACLsRequest, resp *kmsg.CreateACLsResponse) api.Completion {
	code, message := withoutACLs(c, kernel.Alter)
	for range req.Creations {
		resp.Results = append(resp.Results, kmsg.CreateACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
	return nil
}

func deleteACLs(c *api.Call, req *kmsg.DeleteACLsRequest, resp *kmsg.DeleteACLsResponse) api.Completion {
	code, message := withoutACLs(c, kernel.Alter)
	for range req.Filters {
		resp.Results = append(resp.Results, kmsg.DeleteACLsResponseResult{ErrorCode: code, ErrorMessage: message})
	}
	return nil
}
