package controller

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
)

const (
	// maxRequestsPerStep bounds how many waiting requests share one round of writes.
	maxRequestsPerStep = 256
	// deliveryTimeout bounds one try at a delivery, which may have a broker make thousands of logs.
	deliveryTimeout = 2 * time.Minute
	// choreInterval is the time between two ticks, and how soon leaders are first rebalanced.
	choreInterval = 5 * time.Second
)

// A term is one stay in office. One goroutine owns its state.
type term struct {
	*Controller
	mandate
	state *State
	tree  tree
	news  *news
	links map[metadata.BrokerID]*link

	requests chan request
	over     chan struct{}
	tasks    sync.WaitGroup
}

type request struct {
	apply func()
	done  chan<- struct{} // closed after the writes; may be nil
}

func newTerm(c *Controller, self metadata.BrokerID, m mandate, tr tree) *term {
	unclean := func(topic string) bool { return c.Policy().Unclean(topic) }
	return &term{
		Controller: c, mandate: m, state: NewState(self, m.epoch, unclean, c.Tap), tree: tr, news: newNews(),
		links: map[metadata.BrokerID]*link{}, requests: make(chan request), over: make(chan struct{}),
	}
}

func (t *term) run(ctx context.Context) error {
	defer close(t.over)
	if err := t.load(ctx); err != nil {
		return err
	}
	chores := time.NewTicker(choreInterval)
	defer chores.Stop()
	var rebalanced time.Time
	var answered []request
	for {
		if err := t.step(ctx); err != nil {
			return err
		}
		for _, r := range answered {
			if r.done != nil {
				close(r.done)
			}
		}
		answered = slices.Delete(answered, 0, len(answered)) // That also lets go of their deliveries.

		select {
		case r := <-t.requests:
			answered = t.applyWaiting(answered, r)
		case <-t.news.bell:
			if err := t.catchUp(ctx); err != nil {
				return err
			}
		case <-t.reconfigured:
			t.state.ConfigChanged()
		case now := <-chores.C:
			t.state.Tick()
			if p := t.Policy(); p.Rebalance && now.Sub(rebalanced) > p.RebalanceInterval-choreInterval/2 {
				rebalanced = now
				t.state.Rebalance(p.ImbalancePercent)
			}
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
}

// applyWaiting applies r and the requests that wait behind it, and appends them to applied.
func (t *term) applyWaiting(applied []request, r request) []request {
	for {
		r.apply()
		if applied = append(applied, r); len(applied) == maxRequestsPerStep {
			return applied
		}
		select {
		case r = <-t.requests:
		default:
			return applied
		}
	}
}

func (t *term) step(ctx context.Context) error {
	out := t.state.Step()
	if err := t.tree.commit(ctx, t.fence, out.Writes); err != nil {
		return err
	}
	for id, l := range t.links {
		if b := t.state.broker(id); b == nil || b.Epoch != l.epoch {
			l.cut()
			delete(t.links, id)
		}
	}
	for _, d := range out.Deliveries {
		if t.links[d.To.ID] == nil {
			t.links[d.To.ID] = t.openLink(ctx, d)
		}
		t.links[d.To.ID].outbox <- d
	}
	return nil
}

// A link carries deliveries to one registration of one broker.
type link struct {
	epoch  metadata.BrokerEpoch
	outbox chan Delivery // never full: the state sends the next delivery only after the last one's answer
	cut    context.CancelFunc
}

func (t *term) openLink(ctx context.Context, first Delivery) *link {
	ctx, cut := context.WithCancel(ctx)
	l := &link{epoch: first.Roles.BrokerEpoch, outbox: make(chan Delivery, 1), cut: cut}
	conn := t.Peers.Dial(first.To)
	t.tasks.Go(func() {
		defer conn.Close()
		for {
			select {
			case d := <-l.outbox:
				t.insist(ctx, conn, d)
			case <-ctx.Done():
				return
			}
		}
	})
	return l
}

// insist sends d until it is answered or ctx ends.
func (t *term) insist(ctx context.Context, conn peer.Conn, d Delivery) {
	var backoff wake.Backoff
	for try := 1; ; try++ {
		roles, stops, err := send(ctx, conn, d)
		if err == nil {
			select {
			case t.requests <- request{apply: func() { t.state.Delivered(d, roles, stops) }}:
			case <-ctx.Done():
			}
			return
		}
		if try%60 == 8 { // After a second, and then once a minute.
			t.Logger.Warn("cannot command a broker", "broker", d.To.ID, "error", err)
		}
		if !wake.Sleep(ctx, backoff.Next()) {
			return
		}
	}
}

func send(ctx context.Context, conn peer.Conn, d Delivery) (roles, stops peer.Failures, err error) {
	ctx, cancel := context.WithTimeout(ctx, deliveryTimeout)
	defer cancel()
	if len(d.Roles.Partitions) > 0 {
		if d.ToKafka { // It follows only a leader that it already knows to be live.
			live := metadata.Delta{Controller: d.Metadata.Controller, Brokers: d.Metadata.Brokers}
			if err = conn.UpdateMetadata(ctx, peer.UpdateMetadata{Fence: d.Metadata.Fence, Delta: live}); err != nil {
				return nil, nil, err
			}
		}
		if roles, err = conn.LeaderAndISR(ctx, d.Roles); err != nil {
			return nil, nil, err
		}
	}
	if err = conn.UpdateMetadata(ctx, d.Metadata); err == nil && len(d.Stops.Partitions) > 0 {
		stops, err = conn.StopReplica(ctx, d.Stops)
	}
	return roles, stops, err
}

// tree is a session with its backend's limits.
type tree struct {
	coordination.Session
	limits coordination.Limits
}

// commit writes the groups in order, in as few commits as the limits allow, each behind the fence.
func (t tree) commit(ctx context.Context, fence coordination.Op, groups [][]coordination.Op) error {
	for len(groups) > 0 {
		ops, size := []coordination.Op{fence}, t.limits.Size(fence)
		for ; len(groups) > 0; groups = groups[1:] {
			for _, op := range groups[0] {
				size += t.limits.Size(op)
			}
			if len(ops) > 1 && (len(ops)+len(groups[0]) > t.limits.MaxOps || size > t.limits.MaxBytes) {
				break
			}
			ops = append(ops, groups[0]...)
		}
		if _, err := t.Commit(ctx, ops...); err != nil {
			return fmt.Errorf("write to the coordination tree: %w", err)
		}
	}
	return nil
}
