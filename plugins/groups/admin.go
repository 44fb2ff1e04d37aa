package groups

import (
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/plugins/groups/internal/coordinator"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/plugins/internal/statetopic"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	// groupType is Kafka's name for a group of the classic protocol.
	groupType = "classic"
	// dead is the state that Kafka gives a group that doesn't exist.
	dead = "Dead"
)

func (s *server) listGroups(ctx context.Context, c *api.Call, req *kmsg.ListGroupsRequest, resp *kmsg.ListGroupsResponse) {
	listings, err := s.groups.List(ctx)
	resp.ErrorCode = api.Code(err)
	if !passes(req.TypesFilter, groupType) {
		return
	}
	wanted := map[group.State]bool{}
	for _, state := range []group.State{group.Empty, group.PreparingRebalance, group.CompletingRebalance, group.Stable} {
		wanted[state] = passes(req.StatesFilter, string(state))
	}
	seesAll := c.Allows(describeCluster, "")
	for _, l := range listings {
		if wanted[l.State] && (seesAll || c.Allows(describeGroup, l.ID)) {
			row := kmsg.NewListGroupsResponseGroup()
			row.Group, row.ProtocolType, row.GroupState, row.GroupType = l.ID, l.ProtocolType, string(l.State), groupType
			resp.Groups = append(resp.Groups, row)
		}
	}
}

func passes(filter []string, value string) bool {
	return len(filter) == 0 || slices.ContainsFunc(filter, func(f string) bool { return strings.EqualFold(strings.TrimSpace(f), value) })
}

func (s *server) describeGroups(ctx context.Context, c *api.Call, req *kmsg.DescribeGroupsRequest, resp *kmsg.DescribeGroupsResponse) {
	ctx, cancel := context.WithTimeout(ctx, statetopic.LoadWait)
	defer cancel()
	for _, id := range distinct(req.Groups, itself) {
		row := kmsg.NewDescribeGroupsResponseGroup()
		row.Group = id
		var d group.Description
		err := c.Authorize(describeGroup, id)
		if err == nil {
			d, err = s.groups.Describe(ctx, id)
		}
		if errors.Is(err, kerr.GroupIDNotFound) {
			d.State, err = dead, nil
			if req.Version >= 6 {
				row.ErrorCode, row.ErrorMessage = api.Explain(api.Errorf(kerr.GroupIDNotFound, "Group %s not found.", id))
			}
		}
		if err != nil {
			row.ErrorCode = api.Code(err)
		}
		if req.IncludeAuthorizedOperations && row.ErrorCode == 0 {
			row.AuthorizedOperations = c.AuthorizedOperations(kernel.GroupResource, id)
		}
		row.State, row.ProtocolType, row.Protocol = string(d.State), d.ProtocolType, d.Protocol
		for _, m := range d.Members {
			row.Members = append(row.Members, kmsg.DescribeGroupsResponseGroupMember{
				MemberID:         m.ID,
				InstanceID:       record.Nullable(m.InstanceID),
				ClientID:         m.ClientID,
				ClientHost:       m.ClientHost,
				ProtocolMetadata: m.Subscription,
				MemberAssignment: m.Assignment,
			})
		}
		resp.Groups = append(resp.Groups, row)
	}
}

// deleteGroups appends for all of the groups before it waits for any.
func (s *server) deleteGroups(ctx context.Context, c *api.Call, req *kmsg.DeleteGroupsRequest, resp *kmsg.DeleteGroupsResponse) {
	loading, cancel := context.WithTimeout(ctx, statetopic.LoadWait)
	defer cancel()
	ids := distinct(req.Groups, itself)
	waits, errs := make([]coordinator.Wait, len(ids)), make([]error, len(ids))
	for i, id := range ids {
		if errs[i] = c.Authorize(deleteGroup, id); errs[i] == nil {
			waits[i], errs[i] = s.groups.Delete(loading, id)
		}
	}
	for i, id := range ids {
		if waits[i] != nil {
			errs[i] = waits[i](ctx)
		}
		row := kmsg.NewDeleteGroupsResponseGroup()
		row.Group, row.ErrorCode = id, api.Code(errs[i])
		resp.Groups = append(resp.Groups, row)
	}
}
