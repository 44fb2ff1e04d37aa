//go:build faults

package faults

import (
	"context"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/klamm/klamm/internal/process"
	"github.com/klamm/klamm/tests/faults/history"
	"github.com/klamm/klamm/tests/internal/fixture"
)

// A fault is aimed, and has yet to strike.
type fault struct {
	victim string
	holds  []*member
	strike func() (mend func())
	// felt is the evidence that the fault has taken effect. It counts only if it was false before the strike.
	felt func() bool
	// plain, if it is set, is evidence that needs no working cluster. It will do while other faults are in force.
	plain func() bool
}

// An aim is what the seed and the cluster's last healthy view have chosen. A kind takes what it needs.
type aim struct {
	victim, other *broker // The victim is the controller, or leads the partition.
	leader        *broker // It leads the partition.
	partition     history.Partition
	outward       bool // The direction of a cut that has one.
}

type kind struct {
	name    string
	prepare func(*cluster, aim) fault
	// opens is for a kind that is within the promise only if it meets a healthy cluster. It must also be felt before another follows.
	opens bool
	// failsOver is for a kind under which, if it is alone, writes must go on.
	failsOver bool
	// mayMiss is for a kind that is not felt if a leader happens to move.
	mayMiss bool
}

var kinds = []kind{
	{name: "kill", prepare: (*cluster).kill, failsOver: true},
	{name: "kill-and-restart", prepare: func(c *cluster, a aim) fault { return c.restart(nil, a.victim) }},
	{name: "kill-all", prepare: func(c *cluster, _ aim) fault { return c.restart(nil, c.brokers...) }},
	{name: "stop", prepare: (*cluster).stop, failsOver: true},
	{name: "freeze", prepare: (*cluster).freeze},
	{name: "isolate", prepare: (*cluster).isolate},
	{name: "cut-brokers", prepare: func(c *cluster, a aim) fault { return c.cutBrokers(a, true) }},
	{name: "cut-brokers-one-way", prepare: func(c *cluster, a aim) fault { return c.cutBrokers(a, false) }},
	{name: "cut-store", prepare: func(c *cluster, a aim) fault { return c.cutStore(a.victim, true, true) }},
	{name: "cut-store-one-way", prepare: func(c *cluster, a aim) fault { return c.cutStore(a.victim, a.outward, !a.outward) }},
	{name: "cut-store-from-all", prepare: (*cluster).cutStoreFromAll},
	{name: "kill-store-leader", prepare: func(c *cluster, _ aim) fault { return c.depose(c.killing) }, failsOver: true},
	{name: "freeze-store-leader", prepare: func(c *cluster, _ aim) fault { return c.depose(c.freezing) }},
	{name: "full-disk", prepare: (*cluster).fillDisk, mayMiss: true},
	{name: "wipe", prepare: (*cluster).wipe, opens: true, failsOver: true, mayMiss: true},
	{name: "wipe-and-restart", prepare: (*cluster).wipeAndRestart, opens: true, mayMiss: true},
}

func (c *cluster) killing(m *member) (mend func()) {
	m.kill()
	return func() { c.launch(m) }
}

func (c *cluster) freezing(m *member) (mend func()) {
	fixture.Check(c.t, m.Freeze())
	return func() { fixture.Check(c.t, m.Thaw()) }
}

// halt keeps a broker from running until the others have evicted it.
func (c *cluster) halt(b *broker, how func(*member) func()) fault {
	return halting(b.member, how, c.evicted(b))
}

// halting is plain once the process is gone, or has been stopped for longer than a session.
func halting(m *member, how func(*member) func(), felt func() bool) fault {
	ran := time.Now()
	return fault{victim: m.Name, holds: []*member{m}, strike: func() func() { return how(m) }, felt: felt,
		plain: func() bool {
			if status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", m.PID())); !strings.Contains(string(status), "T (stopped)") {
				ran = time.Now()
			}
			return !m.Running() || time.Since(ran) > *session
		},
	}
}

func (c *cluster) kill(a aim) fault   { return c.halt(a.victim, c.killing) }
func (c *cluster) freeze(a aim) fault { return c.halt(a.victim, c.freezing) }

// stop sends SIGTERM. The exit may have to wait for other faults to heal, so a broker that is still there at the end is killed.
func (c *cluster) stop(a aim) fault {
	return c.halt(a.victim, func(m *member) func() {
		m.mayExit = true
		fixture.Check(c.t, syscall.Kill(m.PID(), syscall.SIGTERM))
		return func() { c.killing(m)() }
	})
}

// restart kills brokers and starts them again before anyone has had to notice. It is felt when the new processes serve.
func (c *cluster) restart(meanwhile func(), brokers ...*broker) fault {
	var f fault
	var names []string
	for _, b := range brokers {
		f.holds, names = append(f.holds, b.member), append(names, b.Name)
	}
	struck := false
	f.victim = strings.Join(names, ", ")
	f.strike = func() func() {
		for _, m := range f.holds {
			m.kill()
		}
		if meanwhile != nil {
			meanwhile()
		}
		for _, m := range f.holds {
			c.launch(m)
		}
		struck = true
		return func() {}
	}
	f.plain = func() bool { return struck }
	f.felt = func() bool {
		return struck && !slices.ContainsFunc(brokers, func(b *broker) bool {
			v, err := c.view(b)
			return err != nil || !slices.Contains(v.live, b.id)
		})
	}
	return f
}

// erase empties the disk of a broker that is down, unless it is the last member of an ISR: no promise covers that.
func (c *cluster) erase(b *broker) (erased bool) {
	if c.anyView(func(v view) bool {
		for _, p := range v.partitions {
			if slices.Equal(p.ISR, []int32{b.id}) {
				return true
			}
		}
		return false
	}) {
		return false
	}
	fixture.Check(c.t, os.RemoveAll(b.dataDir))
	return true
}

func (c *cluster) wipe(a aim) fault {
	erased := false
	f := c.halt(a.victim, func(m *member) func() {
		mend := c.killing(m)
		erased = c.erase(a.victim)
		return mend
	})
	evicted := f.felt
	f.felt = func() bool { return erased && evicted() }
	return f
}

func (c *cluster) wipeAndRestart(a aim) fault {
	erased := false
	f := c.restart(func() { erased = c.erase(a.victim) }, a.victim)
	serves := f.felt
	f.felt = func() bool { return erased && serves() }
	return f
}

// fillDisk shrinks a disk to what is on it. A voter may exit for that, but must say so.
func (c *cluster) fillDisk(a aim) fault {
	b := a.leader
	logged := len(b.Log())
	says := func(text string) bool { return strings.Contains(b.Log()[logged:], text) }
	const noSpace = "no space left on device"
	return fault{victim: b.Name, holds: []*member{b.member},
		strike: func() func() {
			if b.votes {
				b.excuse = func() bool { return says(noSpace) }
			}
			c.await("the disk to shrink", func() error {
				var space syscall.Statfs_t
				fixture.Check(c.t, syscall.Statfs(b.disk, &space))
				used := fmt.Sprint("remount,nr_blocks=", space.Blocks-space.Bfree)
				_, err := process.Output(process.Command(c.t.Context(), "mount", "--options-mode=ignore", "-o", used, b.disk))
				return err
			})
			return func() { run(c.t, "mount", "--options-mode=ignore", "-o", "remount,"+diskSize, b.disk) }
		},
		felt: func() bool { return says("a log folder refuses writes") || !b.Running() && says(noSpace) },
	}
}

func (c *cluster) cut(victim string, flows []flow, felt func() bool) fault {
	return fault{victim: victim, strike: func() func() { return drop(c.t, flows) }, felt: felt}
}

// isolate leaves a broker with its clients alone.
func (c *cluster) isolate(a aim) fault {
	sent, received := c.store.flows(a.victim)
	for _, other := range c.others(a.victim) {
		sent, received = append(sent, everything(a.victim.host, other.host)...), append(received, everything(other.host, a.victim.host)...)
	}
	return c.cut(a.victim.Name, append(sent, received...), c.evicted(a.victim))
}

// cutBrokers parts a leader from a follower. It is felt when the ISR shrinks, or, if the leader can't reach the controller
// either, when its writes have stalled.
func (c *cluster) cutBrokers(a aim, bothWays bool) fault {
	leader, follower := a.leader.host, a.other.host
	how, flows := "the calls of %s to %s", calls(follower, leader, kafkaPort)
	if bothWays {
		how, flows = "%s and %s", append(packets(leader, follower, kafkaPort), packets(follower, leader, kafkaPort)...)
	} else if a.outward {
		how, flows = "the packets to %s from %s", packets(leader, follower, kafkaPort)
	}
	return c.cut(fmt.Sprintf(how, a.other.Name, a.leader.Name), flows, func() bool {
		return time.Since(c.load.lastAcknowledged(a.partition)) > *session*2 ||
			c.anyView(func(v view) bool { return len(v.partitions[a.partition].ISR) < size })
	})
}

func (c *cluster) cutStore(b *broker, outward, inward bool) fault {
	sent, received := c.store.flows(b)
	switch {
	case !inward:
		return c.cut("the packets from "+b.Name, sent, c.evicted(b))
	case !outward:
		return c.cut("the packets to "+b.Name, received, c.evicted(b))
	}
	return c.cut(b.Name, append(sent, received...), c.evicted(b))
}

// outOfTouch reports whether a broker says that it has lost the store.
func (c *cluster) outOfTouch(b *broker) bool {
	ctx, cancel := context.WithTimeout(c.t.Context(), *session)
	defer cancel()
	metrics, _ := b.call(ctx, http.MethodGet, "/metrics", "")
	return strings.Contains(metrics, "\nklamm_coordination_connected 0")
}

// cutStoreFromAll is felt when every broker that runs has been out of touch for a session.
func (c *cluster) cutStoreFromAll(aim) fault {
	var flows []flow
	for _, b := range c.brokers {
		sent, received := c.store.flows(b)
		flows = slices.Concat(flows, sent, received)
	}
	inTouch := time.Now()
	return c.cut("every broker", flows, func() bool {
		if slices.ContainsFunc(c.brokers, func(b *broker) bool { return !b.held && !c.outOfTouch(b) }) {
			inTouch = time.Now()
		}
		return time.Since(inTouch) > *session
	})
}

// depose halts the store's leader, and is felt when there is another. A quorum's is a broker too.
func (c *cluster) depose(how func(*member) func()) fault {
	leader, _ := c.storeLeader()
	if leader == nil {
		return fault{}
	}
	return halting(leader, how, func() bool {
		successor, _ := c.storeLeader()
		return successor != nil && successor != leader
	})
}
