package controller

import (
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/coordination/memory"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

type fataler interface{ Fatalf(string, ...any) }

// A world is a real State and a real tree, stepped by hand, with models in place of the brokers.
type world struct {
	t                   fataler
	ctx                 context.Context
	tree                *memory.Tree
	session             coordination.Session
	term                *term // nil while there is no controller
	endTerm             context.CancelFunc
	justLoaded, unclean bool
	brokers             map[metadata.BrokerID]*model
	pending             []Delivery
	topics              byte
	printed             []string
}

// A model is a broker that only remembers what it is told.
type model struct {
	session coordination.Session // nil while it is down
	epoch   metadata.BrokerEpoch
	held    bool // it doesn't answer
	noDisk  bool
	logs    map[storage.TopicPartition]bool
	roles   map[storage.TopicPartition]metadata.Partition
	image   *metadata.Image
}

func newWorld(ctx context.Context, t fataler) *world {
	w := &world{t: t, ctx: ctx, tree: memory.New(), brokers: map[metadata.BrokerID]*model{}}
	w.session = must(w.tree.Connect(ctx))
	w.check(coordination.EnsurePath(ctx, w.session, append(znode.Skeleton(), "/config/topics")...))
	w.elect()
	return w
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func (w *world) check(err error) {
	if err != nil {
		w.t.Fatalf("%v", err)
	}
}

func (w *world) print(format string, args ...any) {
	w.printed = append(w.printed, fmt.Sprintf(format, args...))
}

func (w *world) commit(ops ...coordination.Op) error {
	_, err := w.session.Commit(w.ctx, ops...)
	return err
}

// depose ends the term, and loses the deliveries on their way.
func (w *world) depose() {
	if w.term != nil {
		w.endTerm()
	}
	w.term, w.pending = nil, nil
}

func (w *world) elect() {
	w.depose()
	c := New(Options{Now: time.Now, CheckName: func(string) error { return nil }, Logger: slog.New(slog.DiscardHandler), Policy: func() Policy {
		return Policy{Unclean: func(string) bool { return w.unclean }, DeleteTopics: true}
	}})
	var ctx context.Context
	ctx, w.endTerm = context.WithCancel(w.ctx)
	w.term = newTerm(c, 0, *must(c.stand(ctx, 0, w.session)), tree{w.session, w.tree.Limits()})
	w.check(w.term.load(ctx))
	w.justLoaded = true
}

func (w *world) start(id metadata.BrokerID) {
	b := w.brokers[id]
	if b == nil {
		b = &model{logs: map[storage.TopicPartition]bool{}}
		w.brokers[id] = b
	}
	b.image, b.roles = &metadata.Image{}, map[storage.TopicPartition]metadata.Partition{}
	w.register(id, false)
}

func (w *world) register(id metadata.BrokerID, stayedUp bool) {
	b, data := w.brokers[id], znode.EncodeRegistration(znode.Registration{Directory: "d", StayedUp: stayedUp}, time.Time{})
	b.session = must(w.tree.Connect(w.ctx))
	must(b.session.Commit(w.ctx, coordination.CreateEphemeral(znode.Broker(id), data)))
	b.epoch = metadata.BrokerEpoch(must(b.session.Get(w.ctx, znode.Broker(id))).Created)
}

func (w *world) up(id metadata.BrokerID) bool {
	return w.brokers[id] != nil && w.brokers[id].session != nil
}

func (w *world) crash(id metadata.BrokerID) {
	w.check(w.brokers[id].session.Close())
	w.brokers[id].session = nil
}

func (w *world) sender(id metadata.BrokerID) peer.Sender {
	return peer.Sender{ID: id, Epoch: w.brokers[id].epoch}
}

func (w *world) create(name string, replicas ...brokerIDs) error {
	var assignments []metadata.Assignment
	for _, r := range replicas {
		assignments = append(assignments, metadata.Assignment{Replicas: r})
	}
	w.topics++
	return w.commit(coordination.Create(znode.Topic(name), znode.EncodeTopic(storage.TopicID{w.topics}, assignments)),
		coordination.Create(znode.TopicConfig(name), nil))
}

// step has the controller read the news and write, but for the last few groups of writes. If any are left out, it has crashed.
func (w *world) step(lost int) {
	if !w.justLoaded { // The driver steps after each reading.
		w.check(w.term.catchUp(w.ctx))
	}
	w.justLoaded = false
	out := w.term.state.Step()
	lost = min(lost, len(out.Writes))
	w.check(w.term.tree.commit(w.ctx, w.term.fence, out.Writes[:len(out.Writes)-lost]))
	w.pending = append(w.pending, out.Deliveries...)
	if lost > 0 {
		w.depose()
	}
}

// settle steps and delivers until nothing more happens.
func (w *world) settle() {
	for rounds := 0; w.term != nil; rounds++ {
		if rounds == 100 {
			w.t.Fatalf("the controller never comes to rest")
		}
		w.step(0)
		before := len(w.pending)
		if w.pending = slices.DeleteFunc(w.pending, w.deliver); len(w.pending) == before {
			return
		}
	}
}

// deliver reports whether d is dealt with.
func (w *world) deliver(d Delivery) bool {
	b := w.brokers[d.To.ID]
	if b.session == nil || b.epoch != d.Roles.BrokerEpoch {
		return true
	}
	if b.held {
		return false
	}
	_, _ = b.session.Commit(w.ctx, coordination.CreateEphemeral(znode.Welcome(b.epoch), nil)) // It may exist.
	roles, stops := peer.Failures{}, peer.Failures{}
	for _, role := range d.Roles.Partitions {
		switch {
		case b.noDisk:
			roles[role.ID] = storage.ErrOffline
		case !b.logs[role.ID] && !role.New && role.InSync(d.To.ID) && (!role.Recovering || role.Leader != d.To.ID):
			roles[role.ID] = refusal.LogLost
		default:
			b.logs[role.ID], b.roles[role.ID] = true, role.Partition
		}
	}
	b.image = b.image.Apply(d.Metadata.Delta)
	for _, stop := range d.Stops.Partitions {
		delete(b.roles, stop.ID)
		if stop.Delete && b.noDisk {
			stops[stop.ID] = storage.ErrOffline
		} else if stop.Delete && b.logs[stop.ID] {
			delete(b.logs, stop.ID)
			w.print("broker %d deletes %s", d.To.ID, stop.ID)
		}
	}
	w.term.state.Delivered(d, roles, stops)
	return true
}

// stored reads every partition from the tree.
func (w *world) stored() map[storage.TopicPartition]metadata.PartitionState {
	all := map[storage.TopicPartition]metadata.PartitionState{}
	for _, name := range must(w.session.Children(w.ctx, znode.Topics)) {
		id, assignments, err := znode.DecodeTopic(must(w.session.Get(w.ctx, znode.Topic(name))).Data)
		w.check(err)
		for i, a := range assignments {
			p := metadata.PartitionState{ID: storage.TopicPartition{Topic: name, Partition: int32(i)}, TopicID: id}
			p.Assignment, p.Leader, p.LeaderEpoch = a, metadata.NoBroker, storage.NoEpoch
			if node, err := w.session.Get(w.ctx, znode.State(p.ID)); err == nil {
				p.Leadership = must(znode.DecodeState(node)).Leadership
			}
			all[p.ID] = p
		}
	}
	return all
}

func sorted[V any](m map[storage.TopicPartition]V) []storage.TopicPartition {
	return slices.SortedFunc(maps.Keys(m), storage.TopicPartition.Compare)
}

func proposalFor(p metadata.PartitionState, isr brokerIDs) peer.ISRChange {
	return peer.ISRChange{TopicID: p.TopicID, Partition: p.ID.Partition, LeaderEpoch: p.LeaderEpoch, PartitionEpoch: p.PartitionEpoch, ISR: isr}
}
