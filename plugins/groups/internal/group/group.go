// Package group is the membership of one group under Kafka's classic protocol.
//
// It is a pure state machine: it has no clock, goroutine, lock or I/O. Its driver passes the time to each call,
// acts on what TakeEffects returns, and calls Tick at Deadline. Errors are Kafka's, from package kerr.
package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
)

// State is where a group stands, by Kafka's name.
type State string

// The states. A rebalance leads from any of them through PreparingRebalance.
const (
	Empty               State = "Empty"
	PreparingRebalance  State = "PreparingRebalance"  // waiting for every member to join again
	CompletingRebalance State = "CompletingRebalance" // waiting for the leader's assignment to be stored
	Stable              State = "Stable"
)

// A Group is the members that share a group id.
type Group struct {
	state State
	// since is when the state was entered. It is zero if that is unknown.
	since        time.Time
	generation   int32
	protocolType string
	protocol     string
	leader       *member

	roster
	// invited holds the ids handed out with MEMBER_ID_REQUIRED, and when each lapses.
	invited map[string]time.Time

	// phaseEnd is when the members that have not joined, or have not synced, are removed.
	phaseEnd time.Time
	// gathering is set while the first rebalance of an empty group waits for more members.
	gathering *gathering
	// assigning is set while the leader's assignment is being stored.
	assigning bool

	effects Effects
}

// Effects are what a group asks of its driver.
type Effects struct {
	// Writes must be stored in order.
	Writes []Write
	// Rebalances gives the reason for each rebalance that began.
	Rebalances []string
}

// A Write is a membership to store.
type Write struct {
	Membership *record.Membership
	// Done must be called once, with the outcome, like any other method of the group.
	Done func(now time.Time, err error)
}

// New returns a group that has never had a member.
func New() *Group { return &Group{state: Empty} }

// Restore returns the group that a membership describes. Every member starts a fresh session.
func Restore(now time.Time, stored *record.Membership) *Group {
	g := &Group{state: Empty, since: stored.Since, generation: stored.Generation, protocolType: stored.ProtocolType}
	for _, s := range stored.Members {
		m := &member{
			Identity:         Identity{MemberID: s.ID, InstanceID: s.InstanceID},
			client:           Client{ID: s.ClientID, Host: s.ClientHost},
			rebalanceTimeout: s.RebalanceTimeout,
			sessionTimeout:   s.SessionTimeout,
			protocols:        []Protocol{{Name: stored.Protocol, Metadata: s.Subscription}},
			assignment:       s.Assignment,
			restored:         true,
		}
		m.heardAt(now)
		g.add(m)
		g.state, g.protocol = Stable, stored.Protocol
	}
	g.leader = g.byID[stored.Leader]
	return g
}

// TakeEffects returns what has come up since it was last called.
func (g *Group) TakeEffects() Effects {
	effects := g.effects
	g.effects = Effects{}
	return effects
}

// State returns the group's state.
func (g *Group) State() State { return g.state }

// ProtocolType is "consumer", "connect" or the like. It is empty if the group has never had a member.
func (g *Group) ProtocolType() string { return g.protocolType }

// Vacant reports whether the group has no members, and expects none.
func (g *Group) Vacant() bool { return g.state == Empty && len(g.invited) == 0 }

// Has reports whether a join under this identity would take the place of a member.
func (g *Group) Has(id Identity) bool {
	return g.byID[id.MemberID] != nil || g.byInstance[id.InstanceID] != nil
}

// Bytes estimates the memory that the members take.
func (g *Group) Bytes() int {
	n := len(g.invited) * memberOverhead
	for _, m := range g.members {
		n += m.bytes()
	}
	return n
}

// A Description is a group as DescribeGroups shows it.
type Description struct {
	State                  State
	ProtocolType, Protocol string
	Members                []record.Member
}

// Describe shows the protocol, subscriptions and assignments only while they hold, which is in a stable group.
func (g *Group) Describe() Description {
	d := Description{State: g.state, ProtocolType: g.protocolType, Members: g.membership().Members}
	if g.state == Stable {
		d.Protocol = g.protocol
		return d
	}
	for i := range d.Members {
		d.Members[i].Subscription, d.Members[i].Assignment = nil, nil
	}
	return d
}

// Heartbeat keeps a member's session alive, and tells it of a rebalance.
func (g *Group) Heartbeat(now time.Time, id Identity, generation int32) error {
	m, err := g.current(id, generation)
	if err != nil {
		return err
	}
	m.heardAt(now)
	if g.state == PreparingRebalance {
		return kerr.RebalanceInProgress
	}
	return nil
}

// Leave removes members, and returns the outcome for each. A static member may be named by its instance id alone.
func (g *Group) Leave(now time.Time, ids []Identity) []error {
	errs := make([]error, len(ids))
	reason := ""
	for i, id := range ids {
		if _, ok := g.invited[id.MemberID]; ok {
			delete(g.invited, id.MemberID)
			continue
		}
		if m := g.byInstance[id.InstanceID]; m != nil && id.MemberID == "" {
			id = m.Identity
		}
		var m *member
		if m, errs[i] = g.find(id); m != nil {
			g.expel(m)
			reason = "member " + m.MemberID + " left"
		}
	}
	g.moveOn(now, reason)
	return errs
}

// current returns a member of the present generation.
func (g *Group) current(id Identity, generation int32) (*member, error) {
	m, err := g.find(id)
	if err != nil {
		return nil, err
	}
	if generation != g.generation {
		return nil, kerr.IllegalGeneration
	}
	return m, nil
}

func (g *Group) expel(m *member) {
	m.refuse(kerr.UnknownMemberID)
	g.remove(m)
	if g.leader == m {
		g.leader = nil
	}
}

func (g *Group) enter(now time.Time, s State) { g.state, g.since = s, now }

func (g *Group) membership() *record.Membership {
	stored := &record.Membership{
		ProtocolType: g.protocolType,
		Generation:   g.generation,
		Protocol:     g.protocol,
		Leader:       g.leaderID(),
		Since:        g.since,
	}
	for _, m := range g.members {
		stored.Members = append(stored.Members, record.Member{
			ID:               m.MemberID,
			InstanceID:       m.InstanceID,
			ClientID:         m.client.ID,
			ClientHost:       m.client.Host,
			RebalanceTimeout: m.rebalanceTimeout,
			SessionTimeout:   m.sessionTimeout,
			Subscription:     m.metadata(g.protocol),
			Assignment:       m.assignment,
		})
	}
	return stored
}

func (g *Group) leaderID() string {
	if g.leader == nil {
		return ""
	}
	return g.leader.MemberID
}

func (g *Group) store(m *record.Membership, done func(now time.Time, err error)) {
	g.effects.Writes = append(g.effects.Writes, Write{Membership: m, Done: done})
}
