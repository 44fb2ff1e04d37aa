package groups

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/plugins/kafka/api"
)

const (
	// maxProtocols bounds the assignors that one member may offer.
	maxProtocols = 64
	// maxIDPrefix bounds how much of a client id or an instance id goes into a member id.
	maxIDPrefix = 255
)

func (s *server) joinGroup(ctx context.Context, c *api.Call, req *kmsg.JoinGroupRequest, resp *kmsg.JoinGroupResponse) {
	var joined group.Joined
	if join, err := s.readJoin(c, req); err != nil {
		joined = group.Refused(req.MemberID, err)
	} else {
		joined = s.groups.Join(ctx, req.Group, join)
	}

	resp.ErrorCode = api.Code(joined.Err)
	resp.Generation, resp.MemberID, resp.LeaderID = joined.Generation, joined.MemberID, joined.Leader
	resp.SkipAssignment = joined.SkipAssignment
	resp.ProtocolType, resp.Protocol = record.Nullable(joined.ProtocolType), record.Nullable(joined.Protocol)
	for _, m := range joined.Members {
		row := kmsg.NewJoinGroupResponseMember()
		row.MemberID, row.InstanceID, row.ProtocolMetadata = m.MemberID, record.Nullable(m.InstanceID), m.Metadata
		resp.Members = append(resp.Members, row)
	}
}

func (s *server) readJoin(c *api.Call, req *kmsg.JoinGroupRequest) (group.Join, error) {
	join := group.Join{
		Identity:          identity(req.MemberID, req.InstanceID),
		Client:            group.Client{ID: c.ClientID, Host: "/" + c.Host}, // Kafka's tools show Java's spelling.
		SessionTimeout:    millis(req.SessionTimeoutMillis),
		RebalanceTimeout:  millis(req.RebalanceTimeoutMillis),
		ProtocolType:      req.ProtocolType,
		RepeatsWithID:     req.Version >= 4,
		CanSkipAssignment: req.Version >= 9,
	}
	if req.Version == 0 || join.RebalanceTimeout < 0 {
		join.RebalanceTimeout = join.SessionTimeout
	}
	if err := c.Authorize(readGroup, req.Group); err != nil {
		return join, err
	}
	if max(len(join.MemberID), len(join.InstanceID), len(join.ProtocolType)) > record.MaxString {
		return join, kerr.InvalidRequest
	}
	if len(req.Protocols) > maxProtocols {
		return join, kerr.InconsistentGroupProtocol
	}
	for _, p := range req.Protocols {
		if len(p.Name) > record.MaxString {
			return join, kerr.InvalidRequest
		}
		if !slices.ContainsFunc(join.Protocols, func(earlier group.Protocol) bool { return earlier.Name == p.Name }) {
			// A copy, or the group would hold on to the whole request.
			join.Protocols = append(join.Protocols, group.Protocol{Name: p.Name, Metadata: bytes.Clone(p.Metadata)})
		}
	}
	var err error
	if join.MemberID == "" {
		join.NewID, err = newMemberID(s.host.Rand(), join)
	}
	return join, err
}

// newMemberID returns the instance id or the client id, and a UUID. Some clients rely on the first part.
func newMemberID(random io.Reader, j group.Join) (string, error) {
	var b [16]byte
	if _, err := io.ReadFull(random, b[:]); err != nil {
		return "", fmt.Errorf("draw a member id: %w", err)
	}
	b[6], b[8] = b[6]&0x0f|0x40, b[8]&0x3f|0x80
	prefix := j.InstanceID
	if prefix == "" {
		prefix = j.Client.ID
	}
	// A Java client would send other bytes back for those that aren't UTF-8.
	prefix = strings.ToValidUTF8(prefix[:min(len(prefix), maxIDPrefix)], "")
	return fmt.Sprintf("%s-%x-%x-%x-%x-%x", prefix, b[:4], b[4:6], b[6:8], b[8:10], b[10:]), nil
}

func (s *server) syncGroup(ctx context.Context, c *api.Call, req *kmsg.SyncGroupRequest, resp *kmsg.SyncGroupResponse) {
	err := c.Authorize(readGroup, req.Group)
	if req.Version >= 5 && (req.ProtocolType == nil || req.Protocol == nil) {
		err = kerr.InconsistentGroupProtocol
	}
	if err != nil {
		resp.ErrorCode = api.Code(err)
		return
	}
	sync := group.Sync{
		Identity:     identity(req.MemberID, req.InstanceID),
		Generation:   req.Generation,
		ProtocolType: record.OrEmpty(req.ProtocolType),
		Protocol:     record.OrEmpty(req.Protocol),
		Assignments:  map[string][]byte{},
	}
	for _, a := range req.GroupAssignment {
		sync.Assignments[a.MemberID] = bytes.Clone(a.MemberAssignment)
	}
	synced := s.groups.Sync(ctx, req.Group, sync)
	resp.ErrorCode, resp.MemberAssignment = api.Code(synced.Err), synced.Assignment
	resp.ProtocolType, resp.Protocol = record.Nullable(synced.ProtocolType), record.Nullable(synced.Protocol)
}

func (s *server) heartbeat(ctx context.Context, c *api.Call, req *kmsg.HeartbeatRequest, resp *kmsg.HeartbeatResponse) {
	err := c.Authorize(readGroup, req.Group)
	if err == nil {
		err = s.groups.Heartbeat(ctx, req.Group, identity(req.MemberID, req.InstanceID), req.Generation)
	}
	resp.ErrorCode = api.Code(err)
}

func (s *server) leaveGroup(ctx context.Context, c *api.Call, req *kmsg.LeaveGroupRequest, resp *kmsg.LeaveGroupResponse) {
	if err := c.Authorize(readGroup, req.Group); err != nil {
		resp.ErrorCode = api.Code(err)
		return
	}
	var ids []group.Identity
	for _, m := range req.Members {
		ids = append(ids, identity(m.MemberID, m.InstanceID))
	}
	single := req.Version < 3
	if single {
		ids = []group.Identity{{MemberID: req.MemberID}}
	}
	outcomes, err := s.groups.Leave(ctx, req.Group, ids)
	if err == nil && single {
		err, outcomes = outcomes[0], nil
	}
	resp.ErrorCode = api.Code(err)
	for i, outcome := range outcomes {
		row := kmsg.NewLeaveGroupResponseMember()
		row.MemberID, row.InstanceID, row.ErrorCode = req.Members[i].MemberID, req.Members[i].InstanceID, api.Code(outcome)
		resp.Members = append(resp.Members, row)
	}
}

func identity(memberID string, instanceID *string) group.Identity {
	return group.Identity{MemberID: memberID, InstanceID: record.OrEmpty(instanceID)}
}

func millis(ms int32) time.Duration { return time.Duration(ms) * time.Millisecond }
