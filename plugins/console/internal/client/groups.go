package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/plugins/internal/lag"
	"github.com/klamm/klamm/plugins/kafka/api"
	"github.com/klamm/klamm/storage"
)

// A Group is a consumer group, with its commits in the topics that the caller may describe.
type Group struct {
	ID           string   `json:"id"`
	State        string   `json:"state"`
	ProtocolType string   `json:"protocol_type"`
	Protocol     string   `json:"protocol"`
	Coordinator  int32    `json:"coordinator"`
	Members      []Member `json:"members"`
	// Commits are in order of partition.
	Commits []lag.Commit `json:"-"`
}

// A Member is one client of a group.
type Member struct {
	ID         string `json:"id"`
	InstanceID string `json:"instance_id,omitempty"`
	ClientID   string `json:"client_id"`
	Host       string `json:"host"`
	// Assignment lists partitions by topic.
	Assignment map[string][]int32 `json:"assignment"`
}

// AssignmentOf reads a member's assignment. It is empty unless the member is a consumer.
func AssignmentOf(protocolType string, encoded []byte) map[string][]int32 {
	partitions := map[string][]int32{}
	var assignment kmsg.ConsumerMemberAssignment
	if protocolType == "consumer" && assignment.ReadFrom(encoded) == nil {
		for _, t := range assignment.Topics {
			partitions[t.Topic] = slices.Sorted(slices.Values(t.Partitions))
		}
	}
	return partitions
}

// Groups returns the wanted groups that some brokers coordinate, in order of id, and a warning for each broker that failed.
func (c *Client) Groups(ctx context.Context, brokers []metadata.BrokerID, wanted func(id string) bool) (groups []Group, warnings []string) {
	ctx, cancel := context.WithTimeout(ctx, brokerWait)
	defer cancel()
	found, errs := make([][]Group, len(brokers)), make([]error, len(brokers))
	var asking sync.WaitGroup
	for i, id := range brokers {
		asking.Go(func() { found[i], errs[i] = c.groupsOf(ctx, int32(id), wanted) })
	}
	asking.Wait()
	for i, err := range errs {
		if groups = append(groups, found[i]...); err != nil {
			warnings = append(warnings, fmt.Sprintf("Groups of broker %d are missing: %v", brokers[i], err))
		}
	}
	slices.SortFunc(groups, func(a, b Group) int { return cmp.Compare(a.ID, b.ID) })
	return groups, warnings
}

func (c *Client) groupsOf(ctx context.Context, broker int32, wanted func(id string) bool) (groups []Group, err error) {
	listed, err := kmsg.NewPtrListGroupsRequest().RequestWith(ctx, c.Broker(broker))
	if err != nil {
		return nil, err
	}
	var ids []string
	for _, g := range listed.Groups {
		if wanted(g.Group) {
			ids = append(ids, g.Group)
		}
	}
	for some := range slices.Chunk(ids, groupsPerRequest) {
		described, _, err := c.describe(ctx, broker, some)
		if groups = append(groups, described...); err != nil {
			return groups, err
		}
	}
	return groups, Check(listed.ErrorCode, nil)
}

// groupsPerRequest keeps a request within the size that the group APIs take.
const groupsPerRequest = 200

// Group returns one group.
func (c *Client) Group(ctx context.Context, id string) (Group, error) {
	ctx, cancel := context.WithTimeout(ctx, brokerWait)
	defer cancel()
	find := kmsg.NewPtrFindCoordinatorRequest()
	find.CoordinatorKeys = []string{id}
	found, err := find.RequestWith(ctx, c.local())
	if err != nil || len(found.Coordinators) != 1 {
		return Group{}, cmp.Or(err, error(kerr.CoordinatorNotAvailable))
	}
	coordinator := found.Coordinators[0]
	if err := Check(coordinator.ErrorCode, nil); err != nil {
		return Group{}, err
	}
	groups, refusal, err := c.describe(ctx, coordinator.NodeID, []string{id})
	switch err = cmp.Or(err, refusal); {
	case err == nil && len(groups) == 1:
		return groups[0], nil
	case err == nil, errors.Is(err, kerr.GroupIDNotFound):
		return Group{}, api.Errorf(kerr.GroupIDNotFound, "There is no group %.300q.", id)
	}
	return Group{}, fmt.Errorf("ask broker %d, the group's coordinator: %w", coordinator.NodeID, err)
}

// describe asks a coordinator for groups and their commits. It leaves out those that are refused, and returns one such refusal.
func (c *Client) describe(ctx context.Context, coordinator int32, ids []string) (groups []Group, refusal, err error) {
	describe := kmsg.NewPtrDescribeGroupsRequest()
	describe.Groups = ids
	described, err := describe.RequestWith(ctx, c.Broker(coordinator))
	if err != nil {
		return nil, nil, err
	}
	fetch := kmsg.NewPtrOffsetFetchRequest()
	for _, g := range described.Groups {
		if g.ErrorCode != 0 {
			refusal = Check(g.ErrorCode, g.ErrorMessage)
			continue
		}
		groups = append(groups, groupOf(g, coordinator))
		row := kmsg.NewOffsetFetchRequestGroup()
		row.Group = g.Group
		fetch.Groups = append(fetch.Groups, row)
	}
	if len(groups) == 0 {
		return nil, refusal, nil
	}
	fetched, err := fetch.RequestWith(ctx, c.Broker(coordinator))
	if err != nil {
		return nil, nil, err
	}
	for _, g := range fetched.Groups {
		if err := Check(g.ErrorCode, nil); err != nil {
			return nil, nil, err
		}
		if i := slices.IndexFunc(groups, func(known Group) bool { return known.ID == g.Group }); i >= 0 {
			groups[i].Commits = commitsOf(g)
		}
	}
	return groups, refusal, nil
}

func groupOf(g kmsg.DescribeGroupsResponseGroup, coordinator int32) Group {
	group := Group{ID: g.Group, State: g.State, ProtocolType: g.ProtocolType, Protocol: g.Protocol, Coordinator: coordinator, Members: []Member{}}
	for _, m := range g.Members {
		member := Member{ID: m.MemberID, ClientID: m.ClientID, Host: m.ClientHost, Assignment: AssignmentOf(g.ProtocolType, m.MemberAssignment)}
		if m.InstanceID != nil {
			member.InstanceID = *m.InstanceID
		}
		group.Members = append(group.Members, member)
	}
	slices.SortFunc(group.Members, func(a, b Member) int { return cmp.Compare(a.ID, b.ID) })
	return group
}

func commitsOf(g kmsg.OffsetFetchResponseGroup) (commits []lag.Commit) {
	for _, t := range g.Topics {
		for _, p := range t.Partitions {
			if p.ErrorCode == 0 && p.Offset >= 0 {
				tp := storage.TopicPartition{Topic: t.Topic, Partition: p.Partition}
				commits = append(commits, lag.Commit{Group: g.Group, Partition: tp, Offset: storage.Offset(p.Offset)})
			}
		}
	}
	slices.SortFunc(commits, func(a, b lag.Commit) int { return a.Partition.Compare(b.Partition) })
	return commits
}

// Commit sets offsets of a group that has no members.
func (c *Client) Commit(ctx context.Context, group string, moves []Move) error {
	var offsets kadm.Offsets
	for _, m := range moves {
		offsets.AddOffset(m.Topic, m.Partition, m.To, -1)
	}
	committed, err := c.admin.CommitOffsets(ctx, group, offsets)
	if err = cmp.Or(err, committed.Error()); errors.Is(err, kerr.UnknownMemberID) || errors.Is(err, kerr.RebalanceInProgress) {
		return hasMembers(group)
	}
	return err
}

// DeleteGroup removes a group that has no members, with its offsets.
func (c *Client) DeleteGroup(ctx context.Context, id string) error {
	deleted, err := c.admin.DeleteGroup(ctx, id)
	if err = cmp.Or(err, deleted.Err); errors.Is(err, kerr.NonEmptyGroup) {
		return hasMembers(id)
	}
	return err
}

func hasMembers(group string) error {
	return api.Errorf(kerr.NonEmptyGroup, "Group %.300q has members. Stop its consumers first.", group)
}
