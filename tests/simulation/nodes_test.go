package simulation

import (
	"context"
	"errors"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/brokertest"
	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/internal/tap"
	"github.com/klamm/klamm/kernel"
	"github.com/klamm/klamm/kernel/peer"
)

// sessionTimeout is how long the store keeps a session that it doesn't hear from.
const sessionTimeout = 1500 * time.Millisecond

// A node is a machine.
type node struct {
	*brokertest.Broker
	run atomic.Pointer[run] // nil while it is down
	// Each of these counts the faults of its kind that are in force. cutFrom is by broker id.
	cutFrom                              []atomic.Int32
	flaky, storeCut, slowStore, heldDown atomic.Int32

	// harm is what its disk has suffered since it last ran.
	harm harm
	// ailing holds from any failure until the broker has registered again, whole.
	ailing bool
}

// A run is one life of a broker's process.
type run struct {
	node    *node
	host    *kernel.Host
	disk    *faultfs.Disk
	life    context.Context
	die     context.CancelFunc
	session atomic.Pointer[session]

	// doom is the harm that comes when the disk has cut itself off in the midst of some work.
	doom harm
	// impaired says that it is stopping, or that its disk has failed.
	impaired bool
	// syncsFail says that it can't make good what it has heard.
	syncsFail bool
}

// A harm is what happens to a disk while its broker is down. Each includes those before it.
type harm int

const (
	unharmed  harm = iota
	tornPower      // A random share of what wasn't synced is left, down to single sectors.
	noPower        // Only what was synced is left.
	wiped
)

func (h harm) String() string {
	return [...]string{"its disk is unharmed", "its unsynced writes are torn", "its unsynced writes are lost", "its disk is wiped"}[h]
}

// alive is false from the very write that finds the power off, so nothing that follows from it leaves the machine.
func (r *run) alive() bool { return r != nil && r.life.Err() == nil && !r.disk.IsCut() }

func (r *run) ready() bool { return r.alive() && closed(r.host.Ready()) }

func (w *world) newNode(count int) *node {
	n := &node{Broker: w.Add(), cutFrom: make([]atomic.Int32, count+1)}
	n.Disk = faultfs.NewDisk(w.plan.Uint64())
	if w.plan.oneIn(3) {
		n.Settings["log.dirs"] = "/a,/b"
	}
	return n
}

func (w *world) node(id brokerID) *node { return w.nodes[id-1] }

// start does nothing if the broker runs, or a fault holds it down.
func (w *world) start(n *node) {
	if n.run.Load() != nil || n.heldDown.Load() > 0 {
		return
	}
	switch n.harm {
	case unharmed:
	case tornPower:
		n.Disk = n.Disk.AfterPowerLoss()
	case noPower:
		n.Disk = n.Disk.AfterWorstPowerLoss()
	case wiped:
		n.Disk = faultfs.NewDisk(w.noise.Uint64())
	}
	n.harm = unharmed
	w.note("broker %d starts", n.ID)

	r := &run{node: n, disk: n.Disk}
	r.life, r.die = context.WithCancel(context.Background())
	n.Backend, n.Modules = backend{w.Tree, w, r}, []kernel.Module{tapModule(w.journal.tap())}
	n.Peers = func(direct peer.Peers) peer.Peers { return network{w, r, direct} }
	check(w.t, n.Launch())
	r.host = n.Host()
	n.run.Store(r)
}

type tapModule tap.Tap

func (tapModule) Manifest() kernel.Manifest { return kernel.Manifest{Name: "tap"} }

func (m tapModule) Open(h *kernel.Host) error {
	kernel.Provide(h, tap.Tap(m))
	return nil
}

// kill ends a broker's process if it runs, and harms its disk in any case. Its session stays until it times out,
// or until somebody challenges it.
func (w *world) kill(n *node, h harm) {
	n.harm = max(n.harm, h)
	r := n.run.Load()
	if r != nil {
		r.disk.Cut()
	}
	w.locked(func() {
		w.tell("broker %d is dead, and %s", n.ID, h)
		w.failure(n, true)
		w.harmed(n, h)
	})
	if r == nil || r.life.Err() != nil {
		return
	}
	r.die()
	n.Terminate()
	s := r.session.Load()
	if s == nil {
		return
	}
	switch w.noise.IntN(3) {
	case 0:
		w.after(w.noise.about(2*tick), func() { w.expire(s) })
	case 1:
		w.accuse(pick(w.noise, w.nodes), n)
		fallthrough
	default:
		w.after(sessionTimeout, func() { w.expire(s) })
	}
}

// reap deals with a broker whose power has gone by itself, or whose process has ended.
func (w *world) reap(n *node) {
	r := n.run.Load()
	if r == nil {
		return
	}
	ended := closed(n.Done())
	if r.life.Err() == nil && (ended || r.disk.IsCut()) {
		h := r.doom
		if !r.disk.IsCut() {
			h = unharmed
		}
		w.kill(n, h)
	}
	if !ended {
		return
	}
	if err := n.Wait(); !errors.Is(err, faultfs.ErrPowerCut) {
		w.note("broker %d has exited: %.200v", n.ID, err)
	}
	n.Disk = n.Disk.AfterKill()
	n.run.Store(nil)
	w.holdDown(n, w.noise.about(100*time.Millisecond))
}

// holdDown has the broker started after a while, if it is down by then and nothing else holds it.
func (w *world) holdDown(n *node, d time.Duration) {
	n.heldDown.Add(1)
	w.after(d, func() {
		n.heldDown.Add(-1)
		w.start(n)
	})
}

// accuse is what a broker does when another's port refuses connections.
func (w *world) accuse(by, accused *node) {
	if r := by.run.Load(); r.ready() && by != accused {
		w.tasks.Go(func() {
			ctx, cancel := context.WithTimeout(r.life, 5*time.Second)
			defer cancel()
			_, _ = r.host.Suspect(ctx, accused.ID) // The store sees what came of it.
		})
	}
}

// controller returns a run that believes it is the controller, or nil.
func (w *world) controller() *run {
	for _, n := range w.nodes {
		if r := n.run.Load(); r.ready() && r.host.Image().Controller == n.ID {
			if state, _ := r.session.Load().State(); state == coordination.Connected {
				return r
			}
		}
	}
	return nil
}
