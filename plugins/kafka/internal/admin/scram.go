package admin

import (
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/kafka/api"
)

// describeSCRAM answers that nobody can log in with SCRAM. kafka-configs asks whenever it
// describes a user's quotas, and fails if this API is missing.
func describeSCRAM(c *api.Call, req *kmsg.DescribeUserSCRAMCredentialsRequest, resp *kmsg.DescribeUserSCRAMCredentialsResponse) api.Completion {
	if err := c.Authorize(api.Cluster(kernel.Describe), ""); err != nil {
		resp.ErrorCode, resp.ErrorMessage = api.Explain(err)
		return nil
	}
	code, message := api.Explain(api.Errorf(kerr.ResourceNotFound, "This broker has no SCRAM credentials."))
	for _, user := range req.Users {
		resp.Results = append(resp.Results, kmsg.DescribeUserSCRAMCredentialsResponseResult{User: user.Name, ErrorCode: code, ErrorMessage: message})
	}
	return nil
}
