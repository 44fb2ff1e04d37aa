package group

import (
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
)

// minPhase keeps a rebalance timeout of zero from spinning the driver's timer.
const minPhase = 100 * time.Millisecond

// A gathering extends a first rebalance by delay as long as members keep arriving, up to limit.
type gathering struct {
	delay time.Duration
	limit time.Time
	grew  bool
}

// moveOn starts a rebalance if there is a reason for one, and ends its join phase if nobody is missing.
func (g *Group) moveOn(now time.Time, reason string) {
	if reason != "" && g.state != PreparingRebalance {
		g.prepare(now, reason, kerr.RebalanceInProgress)
	}
	if len(g.members) == 0 {
		g.gathering = nil
	}
	if g.state == PreparingRebalance && g.gathering == nil && len(g.invited) == 0 && g.joining() == len(g.members) {
		g.endJoinPhase(now)
	}
}

// prepare starts a rebalance. Members that wait for an assignment get err.
func (g *Group) prepare(now time.Time, reason string, err error) {
	g.effects.Rebalances = append(g.effects.Rebalances, reason)
	for _, m := range g.members {
		if m.onSync != nil {
			m.heardAt(now)
			m.answerSync(Synced{Err: err})
		}
		m.owesSync = false
	}
	g.enter(now, PreparingRebalance)
	g.assigning = false
	g.startPhase(now)
	if g.gathering != nil {
		g.phaseEnd = now.Add(g.gathering.delay)
	}
}

func (g *Group) startPhase(now time.Time) { g.phaseEnd = now.Add(max(g.rebalanceTimeout(), minPhase)) }

// endJoinPhase makes a generation of those who joined. Static members stay in it until their sessions end.
func (g *Group) endJoinPhase(now time.Time) {
	g.expelIf(func(m *member) bool { return m.onJoin == nil && m.InstanceID == "" })
	if len(g.members) == 0 {
		g.generation++
		g.protocol, g.phaseEnd = "", time.Time{}
		g.enter(now, Empty)
		// If this write fails, the next coordinator finds the old members, whose sessions then end again.
		g.store(g.membership(), func(time.Time, error) {})
		return
	}
	g.startPhase(now)
	if g.leader == nil || g.leader.onJoin == nil {
		i := slices.IndexFunc(g.members, func(m *member) bool { return m.onJoin != nil })
		if i < 0 {
			return // Only absent static members are left, and none of them can lead.
		}
		g.leader = g.members[i]
	}
	g.generation++
	g.protocol = g.electProtocol()
	g.enter(now, CompletingRebalance)
	for _, m := range g.members {
		m.heardAt(now)
		m.owesSync = true
		m.answerJoin(g.joined(m))
	}
}

// expelIf returns the id of one of the members that it removed, if any.
func (g *Group) expelIf(doomed func(*member) bool) (id string) {
	for _, m := range slices.Clone(g.members) {
		if doomed(m) {
			g.expel(m)
			id = m.MemberID
		}
	}
	return id
}

// Deadline returns when Tick next has work to do, or the zero time if it never has.
// Heartbeat and CheckCommit only ever put it off.
func (g *Group) Deadline() (deadline time.Time) {
	consider := func(t time.Time) {
		if deadline.IsZero() || t.Before(deadline) {
			deadline = t
		}
	}
	for _, lapse := range g.invited {
		consider(lapse)
	}
	for _, m := range g.members {
		if !m.waiting() {
			consider(m.sessionEnd)
		}
		if m.owesSync {
			consider(g.phaseEnd)
		}
	}
	if g.state == PreparingRebalance {
		consider(g.phaseEnd)
	}
	return deadline
}

// Tick ends the sessions and phases whose time is up.
func (g *Group) Tick(now time.Time) {
	maps.DeleteFunc(g.invited, func(_ string, lapse time.Time) bool { return !now.Before(lapse) })
	reason := ""
	if id := g.expelIf(func(m *member) bool { return !m.waiting() && !now.Before(m.sessionEnd) }); id != "" {
		reason = "the session of member " + id + " timed out"
	}
	if id := g.expelIf(func(m *member) bool { return m.owesSync && !now.Before(g.phaseEnd) }); id != "" {
		reason = "member " + id + " did not sync within the rebalance timeout"
	}
	g.moveOn(now, reason)

	if g.state != PreparingRebalance || now.Before(g.phaseEnd) {
		return
	}
	if w := g.gathering; w != nil && w.grew && now.Before(w.limit) {
		w.grew, g.phaseEnd = false, now.Add(min(w.delay, w.limit.Sub(now)))
		return
	}
	g.gathering = nil
	g.endJoinPhase(now)
}
