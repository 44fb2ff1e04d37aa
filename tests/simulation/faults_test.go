package simulation

import (
	"context"
	"slices"
	"sync/atomic"
	"syscall"
	"testing/synctest"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
)

// meanFault is how long a fault lasts.
const meanFault = 600 * time.Millisecond

// A fault strikes one node, or starts from it. It has dice of its own, and puts its end on the agenda.
type fault struct {
	name   string
	strike func(w *world, n *node, d dice)
}

var faults = []fault{
	{"crash", func(w *world, n *node, d dice) { w.crash(n, unharmed, d) }},
	{"power loss", func(w *world, n *node, d dice) { w.crash(n, tornPower+harm(d.IntN(2)), d) }},
	{"crash amid writes", (*world).crashAmidWrites},
	{"power loss everywhere", (*world).blackout},
	{"wiped disk", func(w *world, n *node, d dice) { w.crash(n, wiped, d) }},
	{"controlled stop", (*world).stop},
	{"failing fsync", (*world).failSyncs},
	{"full disk", (*world).fillDisk},
	{"one-way partition", func(w *world, n *node, d dice) { w.hold(d, &pick(d, w.nodes).cutFrom[n.ID]) }},
	{"two-way partition", (*world).split},
	{"flaky network", func(w *world, n *node, d dice) { w.hold(d, &n.flaky) }},
	{"session expiry", func(w *world, n *node, _ dice) { w.expire(n.session()) }},
	{"session in doubt", (*world).cutStore},
	{"deaf session", (*world).deafen},
	{"slow store", func(w *world, n *node, d dice) { w.hold(d, &n.slowStore) }},
	{"reassignment", func(w *world, _ *node, d dice) { w.reassign(w.controller(), pick(d, topicNames), d) }},
	{"controller behind the times", (*world).outpaceController},
	{"preferred election", (*world).electPreferred},
	{"topic made anew", (*world).remakeTopic},
}

// strikeFor uses a share of the faults, at a pace of its own, so that seeds differ in kind and not only in order.
func (w *world) strikeFor(spell time.Duration) {
	var chosen []fault
	for _, i := range w.plan.Perm(len(faults))[:3+w.plan.IntN(len(faults)-2)] {
		chosen = append(chosen, faults[i])
	}
	if only := w.bug.faults; only != nil {
		chosen = slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !slices.Contains(only, f.name) })
	}
	pause := pick(w.plan, []time.Duration{200 * time.Millisecond, 400 * time.Millisecond, 800 * time.Millisecond})
	for end := time.Now().Add(spell); time.Now().Before(end) && !w.failed(); {
		f, n := pick(w.plan, chosen), pick(w.plan, w.nodes)
		if atController := w.plan.oneIn(4); atController && w.controller() != nil {
			n = w.controller().node
		}
		w.locked(func() {
			w.tell("FAULT %s, at broker %d", f.name, n.ID)
			w.tally["faults: "+f.name]++
		})
		f.strike(w, n, w.plan.fork())
		synctest.Wait()
		if w.plan.oneIn(3) { // The next comes before this one is dealt with.
			w.pass(w.plan.about(2 * tick))
		} else {
			w.pass(w.plan.about(pause))
		}
	}
}

// hold raises counters for as long as a fault lasts.
func (w *world) hold(d dice, counters ...*atomic.Int32) {
	lasts := d.about(2 * meanFault)
	for _, c := range counters {
		c.Add(1)
		w.after(lasts, func() { c.Add(-1) })
	}
}

func (w *world) crash(n *node, h harm, d dice) {
	w.kill(n, h)
	w.holdDown(n, d.about(pick(d, []time.Duration{tick, meanFault})))
}

func (w *world) crashAmidWrites(n *node, d dice) {
	r := n.run.Load()
	if !r.alive() {
		return
	}
	r.doom = harm(d.IntN(int(wiped)))
	r.disk.CutAfter(d.IntN(40))
	w.after(2*meanFault, func() {
		if r.alive() {
			w.kill(n, r.doom)
		}
	})
}

func (w *world) blackout(_ *node, d dice) {
	for _, n := range w.nodes {
		n.Disk.Cut()
	}
	for _, n := range w.nodes {
		w.crash(n, tornPower+harm(d.IntN(2)), d)
	}
}

// impair returns the node's run, which counts as failed from now on, or nil if there is none.
func (w *world) impair(n *node) *run {
	r := n.run.Load()
	if !r.alive() {
		return nil
	}
	w.locked(func() {
		r.impaired = true
		w.failure(n, true)
	})
	return r
}

func (w *world) stop(n *node, d dice) {
	if w.impair(n) != nil {
		n.Terminate()
		w.holdDown(n, d.about(meanFault))
	}
}

// failSyncs fails one log folder until the operator restarts the machine, which loses what the syncs were for.
func (w *world) failSyncs(n *node, d dice) {
	r := w.impair(n)
	if r == nil {
		return
	}
	r.disk.Fail(faultfs.Sync, "/a", syscall.EIO)
	r.syncsFail = true
	lasts := d.about(2 * meanFault)
	w.after(lasts, func() { w.kill(n, tornPower) })
	w.holdDown(n, lasts)
}

func (w *world) fillDisk(n *node, d dice) {
	n.Disk.SetCapacity(0)
	if total, free, err := n.Disk.Space("/"); err == nil {
		n.Disk.SetCapacity(total - free + 1 + int64(d.IntN(3000)))
	}
	w.after(d.about(2*meanFault), func() { n.Disk.SetCapacity(0) })
}

// split parts a node, and maybe others with it, from the rest.
func (w *world) split(n *node, d dice) {
	side := []*node{n, pick(d, w.nodes)}[:1+d.IntN(2)]
	var lines []*atomic.Int32
	for _, other := range w.nodes {
		for _, inside := range side {
			if !slices.Contains(side, other) {
				lines = append(lines, &other.cutFrom[inside.ID], &inside.cutFrom[other.ID])
			}
		}
	}
	w.hold(d, lines...)
	if d.oneIn(3) {
		w.cutStore(n, d)
	}
}

// session returns nil if the broker has none.
func (n *node) session() *session {
	if r := n.run.Load(); r.alive() {
		return r.session.Load()
	}
	return nil
}

// cutStore puts a session in doubt, until it recovers or times out.
func (w *world) cutStore(n *node, d dice) {
	s, lasts := n.session(), d.about(2*meanFault)
	if s == nil || n.storeCut.Load() > 0 {
		return
	}
	n.storeCut.Add(1)
	w.Tree.Disconnect(s.ID())
	if lasts > sessionTimeout {
		w.after(sessionTimeout, func() { w.expire(s) })
	}
	w.after(lasts, func() {
		w.Tree.Reconnect(s.ID())
		n.storeCut.Add(-1)
	})
}

// deafen keeps the store's news from a broker, which acts on what it last heard. It may be expired or evicted meanwhile.
func (w *world) deafen(n *node, d dice) {
	s := n.session()
	if s == nil {
		return
	}
	w.Tree.Freeze(s.ID())
	switch d.IntN(3) {
	case 0:
		w.expire(s)
	case 1:
		w.accuse(pick(d, w.nodes), n)
	}
	w.after(d.about(2*meanFault), func() { w.Tree.Thaw(s.ID()) })
}

// outpaceController has a deaf controller move partitions, when it has been deposed or a broker has restarted.
func (w *world) outpaceController(n *node, d dice) {
	r := w.controller()
	if r == nil {
		return
	}
	s := r.session.Load()
	w.Tree.Freeze(s.ID())
	if d.oneIn(2) {
		w.accuse(n, r.node)
	} else {
		w.crash(n, harm(d.IntN(int(wiped))), d)
	}
	acts := 250*time.Millisecond + d.about(meanFault/3)
	for _, topic := range topicNames {
		w.after(acts, func() { w.reassign(r, topic, d) })
	}
	w.after(acts+d.about(meanFault/3), func() {
		if d.oneIn(2) {
			w.expire(s)
		}
		w.Tree.Thaw(s.ID())
	})
}

// administer makes a request of a broker, which may refuse it or never answer. The store sees what came of it.
func (w *world) administer(r *run, request func(context.Context) error) {
	if !r.ready() {
		return
	}
	ctx, cancel := context.WithCancel(r.life)
	w.after(time.Second, cancel)
	w.tasks.Go(func() {
		if err := request(ctx); err != nil {
			w.note("broker %d answers the operator: %v", r.node.ID, err)
		}
	})
}
