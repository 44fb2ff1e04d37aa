//go:build interop

package differential

import (
	"fmt"
	"slices"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func findCoordinator(keyType int8, keys ...string) *kmsg.FindCoordinatorRequest {
	return &kmsg.FindCoordinatorRequest{CoordinatorType: keyType, CoordinatorKey: keys[0], CoordinatorKeys: keys}
}

// group returns a new group's name, once its coordinator has loaded.
func (s *session) group(short string) string {
	name := s.name(short)
	s.await(findCoordinator(0, name), 0)
	s.await(s.fetchOffsets(name, ""), 0)
	return name
}

// A member is a consumer's view of its place in a group.
type member struct {
	group, id  string
	instance   *string
	generation int32
	topic      string
}

func (m *member) join() *kmsg.JoinGroupRequest {
	subscription := (&kmsg.ConsumerMemberMetadata{Topics: []string{m.topic}}).AppendTo(nil)
	return &kmsg.JoinGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, SessionTimeoutMillis: 60_000, RebalanceTimeoutMillis: 60_000,
		ProtocolType: "consumer",
		Protocols:    []kmsg.JoinGroupRequestProtocol{{Name: "range", Metadata: subscription}, {Name: "sticky", Metadata: subscription}},
	}
}

func (m *member) learn(response kmsg.Response) {
	joined := response.(*kmsg.JoinGroupResponse)
	m.id, m.generation = joined.MemberID, joined.Generation
}

func (m *member) sync(assigned ...*member) *kmsg.SyncGroupRequest {
	request := &kmsg.SyncGroupRequest{
		Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation, ProtocolType: new("consumer"), Protocol: new("range"),
	}
	for i, other := range assigned {
		request.GroupAssignment = append(request.GroupAssignment,
			kmsg.SyncGroupRequestGroupAssignment{MemberID: other.id, MemberAssignment: fmt.Append(nil, "share ", i)})
	}
	return request
}

func (m *member) heartbeat() *kmsg.HeartbeatRequest {
	return &kmsg.HeartbeatRequest{Group: m.group, MemberID: m.id, InstanceID: m.instance, Generation: m.generation}
}

func (m *member) leave() *kmsg.LeaveGroupRequest {
	return &kmsg.LeaveGroupRequest{Group: m.group, MemberID: m.id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: m.id, InstanceID: m.instance}}}
}

// but returns a copy with one thing changed.
func (m *member) but(change func(*member)) *member {
	other := *m
	change(&other)
	return &other
}

// introduce gets a new member its id, in the versions that take a request for that.
func (s *session) introduce(label string, m *member) {
	if s.versions[kmsg.JoinGroup] >= 4 && m.instance == nil {
		m.learn(s.ask(label, m.join()))
	}
}

// stableMember returns the only member of a new, stable group.
func (s *session) stableMember(short, topic string) *member {
	m := &member{group: s.group(short), topic: topic}
	s.introduce(short+" asks for an id", m)
	m.learn(s.must(m.join()))
	s.must(m.sync(m))
	return m
}

// loadAllGroups waits until the coordinator of any name has loaded.
func (s *session) loadAllGroups() {
	s.group("any")
	s.await(&kmsg.ListGroupsRequest{}, 0)
}

func describeGroups(groups ...string) *kmsg.DescribeGroupsRequest {
	return &kmsg.DescribeGroupsRequest{Groups: groups}
}

func membershipStories() []story {
	stories := []story{
		{api: kmsg.FindCoordinator, name: "groups", tell: func(s *session) {
			s.ask("several", findCoordinator(0, s.group("g"), s.name("h")))
			s.ask("empty key", findCoordinator(0, ""))
			s.ask("unknown key type", findCoordinator(9, s.name("g")))
		}},
		{api: kmsg.JoinGroup, name: "refusals", tell: joinBadly},
		{api: kmsg.JoinGroup, name: "static members", from: 5, tell: joinStatically},
		{api: kmsg.ListGroups, name: "filters", tell: listGroups},
		{api: kmsg.DescribeGroups, name: "odd groups", tell: func(s *session) {
			s.loadAllGroups()
			group := s.name("g")
			s.must(s.commit(&member{group: group, generation: -1}, s.topic("t", 1), 5))
			request := describeGroups(group, s.name("missing"), "")
			s.ask("plain", request)
			request.IncludeAuthorizedOperations = true
			s.ask("with operations", request)
		}},
	}
	for _, api := range []kmsg.Key{kmsg.JoinGroup, kmsg.SyncGroup, kmsg.Heartbeat, kmsg.LeaveGroup, kmsg.DescribeGroups} {
		stories = append(stories, story{api: api, name: "rebalance", tell: rebalance})
	}
	return append(stories,
		story{api: kmsg.Heartbeat, name: "impostors", tell: fromImpostors(func(m *member) kmsg.Request { return m.heartbeat() })},
		story{api: kmsg.LeaveGroup, name: "impostors", tell: fromImpostors(func(m *member) kmsg.Request { return m.leave() })},
		story{api: kmsg.SyncGroup, name: "impostors", tell: fromImpostors(func(m *member) kmsg.Request { return m.sync() })},
	)
}

// fromImpostors sends a request as members that the group should not recognise.
func fromImpostors(request func(*member) kmsg.Request) func(*session) {
	return func(s *session) {
		s.loadAllGroups()
		m := s.stableMember("g", "t")
		s.ask("unknown member", request(m.but(func(m *member) { m.id = "nobody" })))
		s.ask("unknown group", request(m.but(func(m *member) { m.group += "-missing" })))
		s.ask("empty group id", request(m.but(func(m *member) { m.group = "" })))
		s.ask("unknown instance", request(m.but(func(m *member) { m.instance = new("nowhere") })))
		s.ask("wrong generation", request(m.but(func(m *member) { m.generation += 5 })))
	}
}

func rebalance(s *session) {
	group := s.group("g")
	a, b := &member{group: group, topic: "a"}, &member{group: group, topic: "b"}
	s.introduce("a asks for an id", a)
	a.learn(s.ask("a joins", a.join()))
	s.ask("a beats before its sync", a.heartbeat())
	s.ask("completing", describeGroups(group))
	s.ask("a syncs", a.sync(a))
	s.ask("a syncs again", a.sync())
	s.ask("a beats", a.heartbeat())

	s.introduce("b asks for an id", b)
	bJoins := s.aside("b joins", b.join())
	s.await(a.heartbeat(), kerr.RebalanceInProgress.Code)
	s.ask("a syncs while b waits", a.sync())
	s.ask("preparing", describeGroups(group))
	a.learn(s.ask("a joins again", a.join()))
	b.learn(bJoins())
	bSyncs := s.aside("b syncs", b.sync())
	s.ask("a assigns", a.sync(a, b))
	bSyncs()
	s.ask("stable", describeGroups(group))
	s.ask("b joins unchanged", b.join())

	s.ask("the leader leaves", a.leave())
	s.ask("it leaves again", a.leave())
	s.ask("b is told", b.heartbeat())
	b.learn(s.ask("b leads", b.join()))
	wrong := b.sync(b)
	if wrong.Protocol = new("sticky"); s.versions[kmsg.SyncGroup] >= 5 {
		s.ask("b syncs the wrong protocol", wrong)
	}
	s.ask("b assigns nothing", b.sync())
	s.ask("b leaves", b.leave())
	s.ask("empty", describeGroups(group))
}

func joinBadly(s *session) {
	s.loadAllGroups()
	m := s.stableMember("g", "t")
	try := func(label string, change func(*kmsg.JoinGroupRequest)) {
		request := m.join()
		request.MemberID = ""
		change(request)
		s.ask(label, request)
	}
	try("empty group id", func(r *kmsg.JoinGroupRequest) { r.Group = "" })
	try("session of 5,999 ms", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 5999 })
	try("session of 6,000 ms", func(r *kmsg.JoinGroupRequest) { r.Group, r.SessionTimeoutMillis = s.name("short"), 6000 })
	try("session of an hour", func(r *kmsg.JoinGroupRequest) { r.SessionTimeoutMillis = 3_600_000 })
	try("unknown member", func(r *kmsg.JoinGroupRequest) { r.MemberID = "nobody" })
	try("a member of an unknown group", func(r *kmsg.JoinGroupRequest) { r.Group, r.MemberID = s.name("missing"), "nobody" })
	try("another protocol type", func(r *kmsg.JoinGroupRequest) { r.ProtocolType = "connect" })
	try("no shared protocol", func(r *kmsg.JoinGroupRequest) { r.Protocols = []kmsg.JoinGroupRequestProtocol{{Name: "other"}} })
	try("a new group without protocols", func(r *kmsg.JoinGroupRequest) { r.Group, r.Protocols = s.name("bare"), nil })
	try("a new group without a type", func(r *kmsg.JoinGroupRequest) { r.Group, r.ProtocolType = s.name("untyped"), "" })
	s.ask("undisturbed", m.heartbeat())
}

func joinStatically(s *session) {
	old := &member{group: s.group("g"), topic: "t", instance: new("pod-0")}
	old.learn(s.ask("joins", old.join()))
	s.ask("syncs", old.sync(old))
	restarted := old.but(func(m *member) { m.id = "" })
	restarted.learn(s.ask("comes back", restarted.join()))
	s.ask("keeps its share", restarted.sync())
	s.ask("the old one beats", old.heartbeat())
	s.ask("the old one joins", old.join())
	s.ask("the old one commits", s.commit(old, s.topic("t", 1), 1))
	s.ask("the old one leaves", old.leave())
	s.ask("described", describeGroups(old.group))
	s.ask("removed by its instance id", old.but(func(m *member) { m.id = "" }).leave())
	s.ask("gone", restarted.heartbeat())
}

func listGroups(s *session) {
	s.loadAllGroups()
	s.stableMember("stable", "t")
	s.must(s.commit(&member{group: s.name("simple"), generation: -1}, s.topic("t", 1), 5))
	for label, request := range map[string]*kmsg.ListGroupsRequest{
		"all":           {},
		"stable":        {StatesFilter: []string{"Stable"}},
		"lower case":    {StatesFilter: []string{"empty"}},
		"unknown state": {StatesFilter: []string{"Asleep"}},
		"classic":       {TypesFilter: []string{"Classic"}},
		"consumer":      {TypesFilter: []string{"consumer"}},
	} {
		response := s.ask(label, request).(*kmsg.ListGroupsResponse)
		response.Groups = slices.DeleteFunc(response.Groups, func(g kmsg.ListGroupsResponseGroup) bool { return !strings.HasPrefix(g.Group, s.prefix) })
	}
}
