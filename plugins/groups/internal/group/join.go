package group

import (
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// maxInvited bounds the ids that a group has handed out and not yet seen again.
const maxInvited = 10_000

// Rules are the broker's settings for a join.
type Rules struct {
	MaxSize int
	// InitialDelay is how long the first rebalance of an empty group waits for one more member.
	InitialDelay time.Duration
}

// A Join is a JoinGroup request. The group keeps its bytes.
type Join struct {
	Identity
	// NewID is the id to give a member that comes without one. It must be unique.
	NewID                            string
	Client                           Client
	RebalanceTimeout, SessionTimeout time.Duration
	ProtocolType                     string
	// Protocols are in order of preference, each name once.
	Protocols []Protocol
	// RepeatsWithID says that the client understands MEMBER_ID_REQUIRED.
	RepeatsWithID bool
	// CanSkipAssignment says that the client understands Joined.SkipAssignment.
	CanSkipAssignment bool
}

// Joined is the answer to a Join.
type Joined struct {
	Err                    error
	MemberID, Leader       string
	Generation             int32
	ProtocolType, Protocol string
	// Members is filled for the leader alone.
	Members []Subscription
	// SkipAssignment tells the leader that the present assignment stands.
	SkipAssignment bool
}

// A Subscription is what the leader learns of a member.
type Subscription struct {
	Identity
	Metadata []byte
}

// Refused returns the answer to a join that failed.
func Refused(memberID string, err error) Joined {
	return Joined{Err: err, MemberID: memberID, Generation: -1}
}

// Join admits a member. It calls reply exactly once, now or from a later call.
func (g *Group) Join(now time.Time, rules Rules, j Join, reply func(Joined)) {
	_, invited := g.invited[j.MemberID]
	switch {
	case !g.hasRoom(j.Identity, rules.MaxSize):
		g.Leave(now, []Identity{{MemberID: j.MemberID}})
		reply(Refused("", kerr.GroupMaxSizeReached))
	case !g.compatible(j):
		reply(Refused(j.MemberID, g.incompatibility(now, j)))
	case invited && j.InstanceID == "":
		delete(g.invited, j.MemberID)
		g.admit(now, rules, j, reply)
	case j.MemberID != "":
		g.rejoin(now, j, reply)
	case g.byInstance[j.InstanceID] != nil:
		g.replace(now, j, reply)
	case j.InstanceID == "" && j.RepeatsWithID:
		reply(g.invite(now, j))
	default:
		j.MemberID = j.NewID
		g.admit(now, rules, j, reply)
	}
}

// invite hands out an id to join with. A client that times out and starts over then leaves no member behind.
func (g *Group) invite(now time.Time, j Join) Joined {
	if len(g.invited) >= maxInvited {
		return Refused("", kerr.CoordinatorNotAvailable)
	}
	if g.invited == nil {
		g.invited = map[string]time.Time{}
	}
	g.invited[j.NewID] = now.Add(j.SessionTimeout)
	return Refused(j.NewID, kerr.MemberIDRequired)
}

// hasRoom counts only those who have joined again during a rebalance, so that a group above a lowered limit shrinks.
func (g *Group) hasRoom(id Identity, maxSize int) bool {
	m := g.byID[id.MemberID]
	if m == nil {
		m = g.byInstance[id.InstanceID]
	}
	if g.state == PreparingRebalance {
		return m != nil && m.onJoin != nil || g.joining() < maxSize
	}
	return m != nil || len(g.members) < maxSize
}

func (g *Group) compatible(j Join) bool {
	return j.ProtocolType != "" && (len(g.members) == 0 || j.ProtocolType == g.protocolType) &&
		slices.ContainsFunc(j.Protocols, g.offeredByAll)
}

// incompatibility is final, and clients die of it, only once it is certain. A stored membership has just the protocol
// in use, so after a change of coordinator the members must first join again and say what else they offer.
func (g *Group) incompatibility(now time.Time, j Join) error {
	if j.ProtocolType != g.protocolType || !slices.ContainsFunc(g.members, func(m *member) bool { return m.restored }) {
		return kerr.InconsistentGroupProtocol
	}
	g.moveOn(now, "a client offers other protocols than the stored one")
	return kerr.RebalanceInProgress
}

func (g *Group) admit(now time.Time, rules Rules, j Join, reply func(Joined)) {
	m := &member{Identity: j.Identity}
	g.add(m)
	g.update(m, j, reply)
	g.protocolType = j.ProtocolType
	switch {
	case g.state == Empty && rules.InitialDelay > 0:
		g.gathering = &gathering{delay: rules.InitialDelay, limit: now.Add(max(rules.InitialDelay, j.RebalanceTimeout))}
	case g.gathering != nil:
		g.gathering.grew = true
	}
	g.moveOn(now, "member "+m.MemberID+" joined")
}

func (g *Group) rejoin(now time.Time, j Join, reply func(Joined)) {
	m, err := g.find(j.Identity)
	if err != nil {
		reply(Refused(j.MemberID, err))
		return
	}
	// A leader joins again to have the partitions assigned anew. Anyone else who offers the same has lost our answer.
	settled := g.state == CompletingRebalance || g.state == Stable && m != g.leader
	if settled && m.offers(j.Protocols) {
		m.heardAt(now)
		reply(g.joined(m))
		return
	}
	g.update(m, j, reply)
	g.moveOn(now, "member "+m.MemberID+" asked for it")
}

// replace gives a static member's place and assignment to its new process, and fences the old one.
func (g *Group) replace(now time.Time, j Join, reply func(Joined)) {
	m := g.byInstance[j.InstanceID]
	m.refuse(kerr.FencedInstanceID)
	oldLeader := g.leaderID()
	g.rename(m, j.NewID)
	g.update(m, j, reply)
	// While a rebalance completes, the leader is assigning to the old id.
	if g.state != Stable || g.electProtocol() != g.protocol {
		g.moveOn(now, "static member "+m.InstanceID+" came back")
		return
	}

	// The new id is stored first, or the next coordinator would take the new process for the old one.
	generation := g.generation
	g.store(g.membership(), func(now time.Time, err error) {
		if g.state != Stable || g.generation != generation || m.MemberID != j.NewID {
			return // Whatever came between answers the join.
		}
		answer := g.joined(m)
		switch {
		case err != nil:
			answer = Refused("", err)
		case m == g.leader && j.CanSkipAssignment:
			answer.SkipAssignment = true
		case m == g.leader:
			// An older client would assign in vain if it knew that it leads.
			answer.Leader, answer.Members = oldLeader, nil
		}
		m.heardAt(now)
		m.answerJoin(answer)
	})
}

func (g *Group) update(m *member, j Join, reply func(Joined)) {
	m.refuse(kerr.RebalanceInProgress)
	m.client, m.rebalanceTimeout, m.sessionTimeout, m.onJoin = j.Client, j.RebalanceTimeout, j.SessionTimeout, reply
	m.restored = false
	g.setProtocols(m, j.Protocols)
}

func (g *Group) joined(m *member) Joined {
	j := Joined{MemberID: m.MemberID, Leader: g.leaderID(), Generation: g.generation, ProtocolType: g.protocolType, Protocol: g.protocol}
	if m == g.leader {
		for _, other := range g.members {
			j.Members = append(j.Members, Subscription{Identity: other.Identity, Metadata: other.metadata(g.protocol)})
		}
	}
	return j
}
