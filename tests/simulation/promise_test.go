package simulation

import (
	"slices"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

// This file is the edge of the promise in docs/cluster.md. No schedule of faults is avoided. Instead a record may be
// lost in just one way: a replica loses it, unsynced, with its power, and is then elected while no better one is left.
//
//   - If no producer was promised the record, the replica must have been the whole ISR, or each other member must have
//     failed before the power loss was dealt with.
//   - If it was acknowledged, a replica that was the whole ISR must also have been left so by the controller, and have
//     lost power before it heard. With flush.messages=1 there is no excuse at all.
//
// Beyond that, only the operator's unclean election loses records. All methods here need the world's lock.

// A member is what has befallen one replica.
type member struct {
	// restarted and wiped hold until it has joined the ISR afresh, or leads.
	restarted, wiped bool
	// lapsed says that it has failed since it last joined the ISR.
	lapsed bool
	loss   *loss
}

// A loss is a power loss that has not been dealt with.
type loss struct {
	// synced is where the replica's log ended on the platter.
	synced storage.Offset
	// failed holds the brokers that were failing at the time, or have failed since.
	failed map[brokerID]bool
	// unaware says that the controller left the replica alone, and that it never heard.
	unaware bool
}

// A cut allows the leaders from one epoch on to lack what was seen before it, from an offset on.
type cut struct {
	epoch        storage.LeaderEpoch
	from         storage.Offset
	acknowledged bool // Even if it was.
	// newest is where each key had last been seen.
	newest [keys]storage.Offset
}

// failure takes a broker's loss of its registration, or of more.
func (w *world) failure(n *node, restarts bool) {
	n.ailing = true
	for _, l := range w.ledgers {
		l.members[n.ID].restarted = l.members[n.ID].restarted || restarts
		l.members[n.ID].lapsed = true
		for _, m := range l.members {
			if m.loss != nil {
				m.loss.failed[n.ID] = true
			}
		}
	}
}

// harmed takes what has just happened to the disk of a broker that is down.
func (w *world) harmed(n *node, h harm) {
	if h == unharmed {
		return
	}
	platter := n.Disk.AfterWorstPowerLoss()
	for _, l := range w.ledgers {
		m := &l.members[n.ID]
		if m.wiped = m.wiped || h == wiped; h == wiped || l.deleted {
			continue
		}
		if m.loss == nil {
			m.loss = &loss{failed: map[brokerID]bool{}}
		}
		m.loss.synced = readLog(platter, l.id).end
		m.loss.unaware = m.loss.unaware || l.unaware == n.ID
		for _, other := range w.nodes {
			m.loss.failed[other.ID] = m.loss.failed[other.ID] || other.ailing || l.members[other.ID].restarted
		}
	}
}

// appointed takes a partition's new state in the store.
func (w *world) appointed(l *ledger, next metadata.Leadership) {
	was := l.Leadership
	l.Leadership = next
	if next.Leader != metadata.NoBroker {
		w.claim(l, next.LeaderEpoch, next.Leader)
	}
	for _, id := range next.ISR {
		// A proposal from before its restart may land until the controller has seen it, and it is ready.
		if r := w.node(id).run.Load(); !was.InSync(id) && r.ready() && !r.impaired {
			l.members[id] = member{}
		}
	}
	if next.LeaderEpoch == was.LeaderEpoch { // The leader has asked for this.
		l.unaware = metadata.NoBroker
		return
	}
	if next.Recovering && !was.Recovering || next.Recovering && !was.InSync(next.Leader) && next.Leader != metadata.NoBroker {
		w.allow(l, cut{epoch: next.LeaderEpoch, acknowledged: true}, "unclean elections")
	}

	// A broker may have registered again before the controller drops it. Only now is that failure dealt with.
	for _, id := range was.ISR {
		for _, m := range l.members {
			if m.loss != nil && l.members[id].lapsed && !next.InSync(id) {
				m.loss.failed[id] = true
			}
		}
	}
	othersFailed := func(id brokerID) bool {
		return !slices.ContainsFunc(was.ISR, func(other brokerID) bool { return other != id && !l.members[id].loss.failed[other] })
	}
	if sole := next.ISR[0]; len(next.ISR) == 1 && len(was.ISR) > 1 {
		l.unaware, l.aloneSince = sole, next.LeaderEpoch
		if loss := l.members[sole].loss; loss != nil && (l.moved || othersFailed(sole)) {
			loss.unaware = true
		}
	}
	if next.Leader == metadata.NoBroker {
		return
	}
	if loss := l.members[next.Leader].loss; loss != nil && othersFailed(next.Leader) {
		c := cut{epoch: next.LeaderEpoch, from: loss.synced, acknowledged: l.id.Topic != flushed && (len(was.ISR) > 1 || loss.unaware)}
		if c.acknowledged {
			w.allow(l, c, "elections after a second failure, beyond the promise")
		} else {
			w.allow(l, c, "elections after a power loss, within the promise")
		}
	}
}

func (w *world) allow(l *ledger, c cut, why string) {
	for _, s := range l.sightings {
		c.newest[s.value%keys] = max(c.newest[s.value%keys], s.offset)
	}
	w.tell("%s may lose records from offset %d, acknowledged ones too: %t", l.id, c.from, c.acknowledged)
	w.tally[why]++
	l.cuts = append(l.cuts, c)
}

// leads takes a broker that is at rest as the leader. Whatever its log lacks has been excused, or never will be.
func (l *ledger) leads(r *run, epoch storage.LeaderEpoch) {
	if r.syncsFail {
		return
	}
	if l.members[r.node.ID] = (member{restarted: r.impaired, lapsed: l.members[r.node.ID].lapsed}); l.unaware == r.node.ID && epoch >= l.aloneSince {
		l.unaware = metadata.NoBroker
	}
}

// excuses reports whether a record that was seen or acknowledged in an epoch may have been lost since.
func (l *ledger) excuses(offset storage.Offset, epoch storage.LeaderEpoch, acknowledged bool) bool {
	return slices.ContainsFunc(l.cuts, func(c cut) bool { return epoch < c.epoch && offset >= c.from && (c.acknowledged || !acknowledged) })
}

// lostSuccessor reports whether compaction may have dropped s in favour of a record that was then lost beyond the promise.
func (l *ledger) lostSuccessor(s *sighting) bool {
	return slices.ContainsFunc(l.cuts, func(c cut) bool { return c.acknowledged && c.newest[s.value%keys] > max(s.offset, c.from-1) })
}

func (l *ledger) mayHaveLostWrites() bool {
	return l.deleted || slices.ContainsFunc(l.cuts, func(c cut) bool { return c.acknowledged })
}

func (l *ledger) allWiped() bool {
	return len(l.ISR) > 0 && !slices.ContainsFunc(l.ISR, func(id brokerID) bool { return !l.members[id].wiped })
}

// countExcuses shows how much of what was acknowledged the checks have let go of.
func (w *world) countExcuses() {
	for _, l := range w.ledgers {
		for _, s := range l.byValue {
			if s.acknowledged != storage.NoEpoch && l.excuses(s.offset, s.acknowledged, true) {
				w.tally["records acknowledged, and then beyond the promise"]++
			}
		}
	}
}
