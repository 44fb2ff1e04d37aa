package group

import (
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// A Sync is a SyncGroup request. The group keeps its bytes.
type Sync struct {
	Identity
	Generation int32
	// ProtocolType and Protocol are checked unless they are empty.
	ProtocolType, Protocol string
	// Assignments come from the leader, by member id.
	Assignments map[string][]byte
}

// Synced is the answer to a Sync.
type Synced struct {
	Err                    error
	ProtocolType, Protocol string
	Assignment             []byte
}

// Sync hands a member its assignment, once that is stored. It calls reply exactly once, now or from a later call.
func (g *Group) Sync(now time.Time, s Sync, reply func(Synced)) {
	m, err := g.current(s.Identity, s.Generation)
	switch {
	case err != nil:
		reply(Synced{Err: err})
	case s.ProtocolType != "" && s.ProtocolType != g.protocolType, s.Protocol != "" && s.Protocol != g.protocol:
		reply(Synced{Err: kerr.InconsistentGroupProtocol})
	case g.state == PreparingRebalance:
		reply(Synced{Err: kerr.RebalanceInProgress})
	case g.state == Stable:
		m.owesSync = false
		m.heardAt(now)
		reply(g.synced(m))
	default:
		m.answerSync(Synced{Err: kerr.RebalanceInProgress})
		m.owesSync, m.onSync = false, reply
		if m == g.leader && !g.assigning {
			g.assign(s.Assignments)
		}
	}
}

func (g *Group) assign(assignments map[string][]byte) {
	for _, m := range g.members {
		m.assignment = assignments[m.MemberID]
	}
	g.assigning = true
	generation := g.generation
	g.store(g.membership(), func(now time.Time, err error) {
		if g.state != CompletingRebalance || g.generation != generation {
			return
		}
		if err != nil {
			g.prepare(now, "the assignment could not be stored", err)
			return
		}
		g.assigning = false
		g.enter(now, Stable)
		for _, m := range g.members {
			if m.onSync != nil {
				m.heardAt(now)
				m.answerSync(g.synced(m))
			}
		}
	})
}

func (g *Group) synced(m *member) Synced {
	return Synced{ProtocolType: g.protocolType, Protocol: g.protocol, Assignment: m.assignment}
}
