package group

import (
	"bytes"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// memberOverhead is about what a member takes beyond the bytes that its client chose.
const memberOverhead = 512

// An Identity is who a request claims to come from.
type Identity struct {
	MemberID string
	// InstanceID is the group.instance.id of a static member, which outlives its process.
	InstanceID string
}

// A Client is the program behind a member.
type Client struct{ ID, Host string }

// A Protocol is one way of assigning that a member offers, such as "range", with its subscription.
type Protocol struct {
	Name     string
	Metadata []byte
}

type member struct {
	Identity
	client                           Client
	rebalanceTimeout, sessionTimeout time.Duration
	// protocols are in order of preference, each name once.
	protocols  []Protocol
	assignment []byte
	// restored says that protocols has only the one that was stored.
	restored bool

	// sessionEnd is when the member is removed, unless it is waiting for an answer then.
	sessionEnd time.Time
	// owesSync holds from the end of a join until the member's SyncGroup.
	owesSync bool
	// onJoin and onSync are the requests that wait for an answer.
	onJoin func(Joined)
	onSync func(Synced)
}

func (m *member) heardAt(now time.Time) { m.sessionEnd = now.Add(m.sessionTimeout) }

func (m *member) waiting() bool { return m.onJoin != nil || m.onSync != nil }

func (m *member) answerJoin(j Joined) {
	if reply := m.onJoin; reply != nil {
		m.onJoin = nil
		reply(j)
	}
}

func (m *member) answerSync(s Synced) {
	if reply := m.onSync; reply != nil {
		m.onSync = nil
		reply(s)
	}
}

// refuse answers whatever the member is waiting for.
func (m *member) refuse(err error) {
	m.answerJoin(Refused(m.MemberID, err))
	m.answerSync(Synced{Err: err})
}

func (m *member) metadata(protocol string) []byte {
	for _, p := range m.protocols {
		if p.Name == protocol {
			return p.Metadata
		}
	}
	return nil
}

func (m *member) offers(protocols []Protocol) bool {
	return slices.EqualFunc(m.protocols, protocols, func(a, b Protocol) bool {
		return a.Name == b.Name && bytes.Equal(a.Metadata, b.Metadata)
	})
}

func (m *member) bytes() int {
	n := memberOverhead + len(m.MemberID) + len(m.InstanceID) + len(m.client.ID) + len(m.assignment)
	for _, p := range m.protocols {
		n += len(p.Name) + len(p.Metadata)
	}
	return n
}

// A roster is a group's members and its indexes over them. The zero value is empty.
type roster struct {
	// members are in order of arrival.
	members          []*member
	byID, byInstance map[string]*member
	// support counts the members that offer each protocol.
	support map[string]int
}

func (r *roster) add(m *member) {
	if len(r.members) == 0 {
		r.byID, r.byInstance, r.support = map[string]*member{}, map[string]*member{}, map[string]int{}
	}
	r.members = append(r.members, m)
	r.byID[m.MemberID] = m
	if m.InstanceID != "" {
		r.byInstance[m.InstanceID] = m
	}
	r.count(m.protocols, +1)
}

func (r *roster) remove(m *member) {
	r.members = slices.DeleteFunc(r.members, func(other *member) bool { return other == m })
	delete(r.byID, m.MemberID)
	delete(r.byInstance, m.InstanceID)
	r.count(m.protocols, -1)
	if len(r.members) == 0 {
		*r = roster{}
	}
}

func (r *roster) rename(m *member, id string) {
	delete(r.byID, m.MemberID)
	m.MemberID, r.byID[id] = id, m
}

func (r *roster) setProtocols(m *member, protocols []Protocol) {
	r.count(m.protocols, -1)
	r.count(protocols, +1)
	m.protocols = protocols
}

func (r *roster) count(protocols []Protocol, delta int) {
	for _, p := range protocols {
		if r.support[p.Name] += delta; r.support[p.Name] == 0 {
			delete(r.support, p.Name)
		}
	}
}

// find returns the member, unless it is unknown or another process has taken over its instance id.
func (r *roster) find(id Identity) (*member, error) {
	m := r.byID[id.MemberID]
	if id.InstanceID != "" {
		m = r.byInstance[id.InstanceID]
	}
	switch {
	case m == nil:
		return nil, kerr.UnknownMemberID
	case m.MemberID != id.MemberID:
		return nil, kerr.FencedInstanceID
	}
	return m, nil
}

func (r *roster) offeredByAll(p Protocol) bool { return r.support[p.Name] == len(r.members) }

// electProtocol lets each member vote for its favourite among the protocols that all of them offer.
func (r *roster) electProtocol() (winner string) {
	votes := map[string]int{}
	for _, m := range r.members {
		favourite := m.protocols[slices.IndexFunc(m.protocols, r.offeredByAll)].Name
		if votes[favourite]++; votes[favourite] > votes[winner] {
			winner = favourite
		}
	}
	return winner
}

// rebalanceTimeout is the longest that any member may take to join or sync.
func (r *roster) rebalanceTimeout() (d time.Duration) {
	for _, m := range r.members {
		d = max(d, m.rebalanceTimeout)
	}
	return d
}

// joining counts the members whose JoinGroup waits.
func (r *roster) joining() (n int) {
	for _, m := range r.members {
		if m.onJoin != nil {
			n++
		}
	}
	return n
}
