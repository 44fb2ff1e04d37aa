package groups

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/clientflags"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/tools/internal/tool"
)

const (
	groupsPerRequest    = 200
	coordinatorPatience = 30 * time.Second
	consumerProtocol    = "consumer"
	// The states of a group that has no members.
	empty, dead = "Empty", "Dead"
)

// A listing is a group as ListGroups has it.
type listing struct {
	Name  string `json:"group"`
	Type  string `json:"type"`
	State string `json:"state,omitempty"`
}

// listGroups returns the consumers' groups in order. A broker that doesn't answer fails the command, but hides only its own.
func listGroups(ctx context.Context, s *tool.Session) ([]listing, error) {
	listed := []listing{}
	for _, shard := range s.Client.RequestSharded(ctx, kmsg.NewPtrListGroupsRequest()) {
		resp, err := answer[*kmsg.ListGroupsResponse](shard)
		if err == nil {
			err = clientflags.Error(resp.ErrorCode, nil)
		}
		if err != nil {
			if ctx.Err() != nil {
				return nil, ctx.Err()
			}
			s.Fail(fmt.Errorf("list the groups of broker %d: %w", shard.Meta.NodeID, err))
			continue
		}
		for _, g := range resp.Groups {
			if kind := cmp.Or(g.GroupType, "classic"); g.ProtocolType == consumerProtocol || g.ProtocolType == "" {
				listed = append(listed, listing{g.Group, strings.ToUpper(kind[:1]) + kind[1:], cmp.Or(g.GroupState, "Unknown")})
			}
		}
	}
	slices.SortFunc(listed, func(a, b listing) int { return cmp.Compare(a.Name, b.Name) })
	return slices.CompactFunc(listed, func(a, b listing) bool { return a.Name == b.Name }), nil
}

// askCoordinators waits for groups that have no coordinator yet, as in a cluster that is only now making its topic
// of offsets. The client would give up on those at once.
func askCoordinators(ctx context.Context, s *tool.Session, req kmsg.Request) []kgo.ResponseShard {
	shards := s.Client.RequestSharded(ctx, req)
	homeless := func(shard kgo.ResponseShard) bool { return errors.Is(shard.Err, kerr.CoordinatorNotAvailable) }
	for start, pause := time.Now(), time.Millisecond; time.Since(start) < coordinatorPatience; pause = min(2*pause, 250*time.Millisecond) {
		if !slices.ContainsFunc(shards, homeless) || !wake.Sleep(ctx, pause) {
			break
		}
		s.Doing("waiting for a group's coordinator; is a replica of __consumer_offsets down, or offsets.topic.replication.factor too high?")
		var next []kgo.ResponseShard
		for _, shard := range shards {
			if homeless(shard) {
				next = append(next, s.Client.RequestSharded(ctx, shard.Req)...)
			} else {
				next = append(next, shard)
			}
		}
		shards = next
	}
	return shards
}

func answer[R kmsg.Response](shard kgo.ResponseShard) (R, error) {
	resp, ok := shard.Resp.(R)
	if !ok {
		return resp, cmp.Or(shard.Err, tool.ErrNoAnswer)
	}
	return resp, shard.Err
}

// A group is in the state Dead if there is none of that name. The epochs are those of the protocol of Kafka 4.
type group struct {
	Name        string       `json:"group"`
	State       string       `json:"state,omitempty"`
	Coordinator *coordinator `json:"coordinator,omitempty"`
	Assignor    string       `json:"assignment_strategy,omitempty"`
	Epoch       *int32       `json:"epoch,omitempty"`
	TargetEpoch *int32       `json:"target_epoch,omitempty"`
	Members     []member     `json:"members"`
	Offsets     []row        `json:"offsets,omitzero"`
	err         error
}

type coordinator struct {
	ID      int32  `json:"id"`
	Address string `json:"address"`
}

type member struct {
	ID         string           `json:"consumer_id"`
	InstanceID *string          `json:"instance_id,omitempty"`
	Host       string           `json:"host"`
	ClientID   string           `json:"client_id"`
	Epoch      *int32           `json:"epoch,omitempty"`
	Assignment []tool.Partition `json:"assignment"`
	Target     []tool.Partition `json:"target_assignment,omitempty"`
}

func coordinatorOf(shard kgo.ResponseShard) *coordinator {
	return &coordinator{shard.Meta.NodeID, net.JoinHostPort(shard.Meta.Host, strconv.Itoa(int(shard.Meta.Port)))}
}

// describeGroups returns a group for each name, in the same order.
func describeGroups(ctx context.Context, s *tool.Session, names []string) (groups []*group, err error) {
	for chunk := range slices.Chunk(names, groupsPerRequest) {
		s.Doing("%d of %d groups described", len(groups), len(names))
		found := map[string]*group{}
		var failure error
		var unknown []string
		for _, shard := range askCoordinators(ctx, s, &kmsg.DescribeGroupsRequest{Groups: chunk}) {
			resp, err := answer[*kmsg.DescribeGroupsResponse](shard)
			if failure = cmp.Or(failure, err); err != nil {
				continue
			}
			for _, g := range resp.Groups {
				if found[g.Group] = classicGroup(g, coordinatorOf(shard)); found[g.Group].State == dead {
					unknown = append(unknown, g.Group)
				}
			}
		}
		if err := describeModern(ctx, s, unknown, found); err != nil {
			return nil, err
		}
		for _, name := range chunk {
			groups = append(groups, cmp.Or(found[name], &group{Name: name, err: cmp.Or(failure, tool.ErrNoAnswer)}))
		}
	}
	return groups, ctx.Err()
}

func classicGroup(r kmsg.DescribeGroupsResponseGroup, at *coordinator) *group {
	g := &group{Name: r.Group, State: r.State, Coordinator: at, Assignor: r.Protocol, Members: []member{}, err: clientflags.Error(r.ErrorCode, r.ErrorMessage)}
	switch {
	case errors.Is(g.err, kerr.GroupIDNotFound):
		g.State, g.err = dead, nil
	case r.ProtocolType != consumerProtocol && r.ProtocolType != "":
		g.err = fmt.Errorf("its members are not consumers, but of the type %q", r.ProtocolType)
	}
	for _, m := range r.Members {
		assigned := []tool.Partition{}
		if decoded := kmsg.NewConsumerMemberAssignment(); decoded.ReadFrom(m.MemberAssignment) == nil { // It is empty during a rebalance.
			for _, t := range decoded.Topics {
				assigned = appendPartitions(assigned, t.Topic, t.Partitions)
			}
		}
		g.Members = append(g.Members, member{ID: m.MemberID, InstanceID: m.InstanceID, Host: m.ClientHost, ClientID: m.ClientID, Assignment: assigned})
	}
	return g
}

func appendPartitions(to []tool.Partition, topic string, numbers []int32) []tool.Partition {
	for _, n := range numbers {
		to = append(to, tool.Partition{Topic: topic, Number: n})
	}
	slices.SortFunc(to, tool.Partition.Compare)
	return to
}

// describeModern replaces those groups that use the protocol of Kafka 4, which DescribeGroups calls dead.
func describeModern(ctx context.Context, s *tool.Session, names []string, found map[string]*group) error {
	if len(names) == 0 {
		return nil
	}
	if served, err := s.Serves(ctx, found[names[0]].Coordinator.ID, kmsg.ConsumerGroupDescribe); !served {
		return err
	}
	flatten := func(a kmsg.Assignment) []tool.Partition {
		partitions := []tool.Partition{}
		for _, t := range a.TopicPartitions {
			partitions = appendPartitions(partitions, t.Topic, t.Partitions)
		}
		return partitions
	}
	for _, shard := range askCoordinators(ctx, s, &kmsg.ConsumerGroupDescribeRequest{Groups: names}) {
		resp, err := answer[*kmsg.ConsumerGroupDescribeResponse](shard)
		if err != nil {
			return err
		}
		for _, r := range resp.Groups {
			err := clientflags.Error(r.ErrorCode, r.ErrorMessage)
			if errors.Is(err, kerr.GroupIDNotFound) || errors.Is(err, kerr.UnsupportedVersion) {
				continue
			}
			g := &group{r.Group, r.State, coordinatorOf(shard), r.AssignorName, &r.Epoch, &r.AssignmentEpoch, []member{}, nil, err}
			for _, m := range r.Members {
				g.Members = append(g.Members, member{m.MemberID, m.InstanceID, m.ClientHost, m.ClientID, &m.MemberEpoch, flatten(m.Assignment), flatten(m.TargetAssignment)})
			}
			found[r.Group] = g
		}
	}
	return nil
}

// A commit has the epoch -1 if its consumer gave none.
type commit struct {
	offset int64
	epoch  int32
}

func fetchCommits(ctx context.Context, s *tool.Session, name string) (map[tool.Partition]commit, error) {
	req := kmsg.NewPtrOffsetFetchRequest()
	req.Group = name
	resp, err := req.RequestWith(ctx, s.Client)
	if err == nil {
		err = clientflags.Error(resp.ErrorCode, nil)
	}
	if err != nil {
		return nil, fmt.Errorf("fetch its offsets: %w", err)
	}
	commits := map[tool.Partition]commit{}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			key := tool.Partition{Topic: t.Topic, Number: p.Partition}
			if err := clientflags.Error(p.ErrorCode, nil); err != nil {
				return nil, fmt.Errorf("fetch its offset in %s: %w", key, err)
			}
			if p.Offset >= 0 {
				commits[key] = commit{p.Offset, p.LeaderEpoch}
			}
		}
	}
	return commits, nil
}

// commitOffsets commits as no member, which a coordinator refuses once the group has any.
func commitOffsets(ctx context.Context, s *tool.Session, name string, offsets targets) error {
	req := kmsg.NewPtrOffsetCommitRequest()
	req.Group = name
	for topic, numbers := range tool.ByTopic(tool.Sorted(offsets)) {
		t := kmsg.OffsetCommitRequestTopic{Topic: topic}
		for _, n := range numbers {
			p := kmsg.NewOffsetCommitRequestTopicPartition()
			p.Partition, p.Offset, p.Metadata = n, offsets[tool.Partition{Topic: topic, Number: n}], new("")
			t.Partitions = append(t.Partitions, p)
		}
		req.Topics = append(req.Topics, t)
	}
	resp, err := req.RequestWith(ctx, s.Client)
	if err != nil {
		return err
	}
	for _, t := range resp.Topics {
		for _, p := range t.Partitions {
			if err := clientflags.Error(p.ErrorCode, nil); errors.Is(err, kerr.UnknownMemberID) {
				return errors.New("a consumer has joined meanwhile; stop it and try again")
			} else if err != nil {
				return fmt.Errorf("commit %s: %w", tool.Partition{Topic: t.Topic, Number: p.Partition}, err)
			}
		}
	}
	return nil
}
