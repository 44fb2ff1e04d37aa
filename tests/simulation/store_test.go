package simulation

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
)

// Mean times of one way to the store.
const (
	storeLatency     = time.Millisecond
	slowStoreLatency = 40 * time.Millisecond
)

var errOutOfTouch = errors.New("the simulated store can't be reached")

// A backend is one run's way to the store.
type backend struct {
	coordination.Backend
	w   *world
	run *run
}

func (b backend) Connect(ctx context.Context) (coordination.Session, error) {
	for b.run.node.storeCut.Load() > 0 && wake.Sleep(ctx, 100*time.Millisecond) {
	}
	if !b.run.alive() {
		return nil, errOutOfTouch
	}
	inner, err := b.Backend.Connect(ctx)
	if err != nil {
		return nil, err
	}
	s := &session{Session: inner, w: b.w, run: b.run}
	b.run.session.Store(s)
	return s, nil
}

// A session is slow and loses replies on demand, and tells the world of each commit.
type session struct {
	coordination.Session
	w       *world
	run     *run
	expired atomic.Bool
}

func (w *world) expire(s *session) {
	if s == nil || s.expired.Swap(true) {
		return
	}
	if n := s.run.node; n.run.Load() == s.run && s.run.session.Load() == s {
		w.locked(func() {
			w.tell("the session of broker %d is over", n.ID)
			w.failure(n, false)
		})
	}
	w.Tree.Expire(s.ID())
}

func (s *session) Close() error {
	if !s.run.alive() {
		return nil
	}
	s.w.expire(s)
	return s.Session.Close()
}

func (s *session) State() (coordination.State, <-chan struct{}) {
	if !s.run.alive() {
		return coordination.Ended, nil
	}
	return s.Session.State()
}

// travel is one way to or from the store. Config is read and a welcome written under a mutex, and the fake clock stands
// still while anybody waits for one. So those calls take no time, and fail where the others would wait.
func (s *session) travel(ctx context.Context, path string) error {
	n, mean := s.run.node, storeLatency
	if n.slowStore.Load() > 0 {
		mean = slowStoreLatency
	}
	switch {
	case !strings.HasPrefix(path, "/config") && !strings.HasPrefix(path, znode.Welcomes+"/"):
		wake.Sleep(ctx, s.w.noise.about(mean))
	case n.storeCut.Load() > 0 || s.expired.Load():
		return errOutOfTouch
	}
	if !s.run.alive() {
		return coordination.ErrSessionEnded
	}
	return context.Cause(ctx)
}

func read[T any](ctx context.Context, s *session, path string, call func(context.Context, string) (T, error)) (lost T, err error) {
	if err := s.travel(ctx, path); err != nil {
		return lost, err
	}
	result, failure := call(ctx, path)
	if err := s.travel(ctx, path); err != nil {
		return lost, err
	}
	return result, failure
}

func (s *session) Get(ctx context.Context, path string) (coordination.Node, error) {
	return read(ctx, s, path, s.Session.Get)
}

func (s *session) Children(ctx context.Context, path string) ([]string, error) {
	return read(ctx, s, path, s.Session.Children)
}

func (s *session) Commit(ctx context.Context, ops ...coordination.Op) ([]coordination.Result, error) {
	if len(ops) == 0 {
		return s.Session.Commit(ctx)
	}
	if err := s.travel(ctx, ops[0].Path); err != nil {
		return nil, err
	}
	if lie := s.w.bug.commit; lie != nil {
		ops = lie(slices.Clone(ops))
	}
	troubled := s.run.node.slowStore.Load() > 0
	if troubled && s.w.noise.oneIn(10) {
		s.w.tasks.Go(func() {
			if wake.Sleep(s.w.ctx, s.w.noise.about(5*slowStoreLatency)) {
				_, _ = s.apply(s.w.ctx, ops) // Nobody awaits the reply.
			}
		})
		return nil, coordination.ErrUnknownOutcome
	}
	results, err := s.apply(ctx, ops)
	if s.travel(ctx, ops[0].Path) != nil || troubled && s.w.noise.oneIn(10) {
		return nil, coordination.ErrUnknownOutcome
	}
	return results, err
}

func (s *session) apply(ctx context.Context, ops []coordination.Op) ([]coordination.Result, error) {
	results, err := s.Session.Commit(ctx, ops...)
	if err == nil {
		s.w.locked(func() {
			for _, op := range ops {
				s.w.stored(s.run, op)
			}
		})
	}
	return results, err
}

// stored keeps the world's picture of the store true. It needs the lock.
func (w *world) stored(by *run, op coordination.Op) {
	if op.Kind == coordination.OpCheck {
		return
	}
	removed := op.Kind == coordination.OpDelete
	if op.Path == znode.Controller && !removed {
		w.tell("broker %d is the controller", by.node.ID)
	}
	if number, ok := strings.CutPrefix(op.Path, znode.Brokers+"/"); ok {
		n := w.nodes[must(strconv.Atoi(number))-1]
		w.tell("broker %d does: %s %s", by.node.ID, op.Kind, op.Path)
		if removed {
			w.failure(n, false)
		} else if by.alive() && !by.impaired {
			n.ailing = false
		}
	}
	if name, ok := strings.CutPrefix(op.Path, znode.Deletions+"/"); ok {
		for _, l := range w.topics[name] {
			l.deleted = !removed
		}
	}
	rest, ok := strings.CutPrefix(op.Path, znode.Topics+"/")
	switch parts := strings.Split(rest, "/"); {
	case !ok:
	case len(parts) == 1 && removed:
		w.tell("topic %s is gone", rest)
		delete(w.topics, rest)
	case len(parts) == 1:
		w.assigned(rest, op.Data)
	case len(parts) == 4 && !removed:
		if l := w.ledger(storage.TopicPartition{Topic: parts[0], Partition: int32(must(strconv.Atoi(parts[2])))}); l != nil {
			state := must(znode.DecodeState(coordination.Node{Data: op.Data}))
			w.tell("%s: leader %d, epoch %d, ISR %v, unproven %t", l.id, state.Leader, state.LeaderEpoch, state.ISR, state.Unproven)
			w.appointed(l, state.Leadership)
		}
	}
}

func (w *world) assigned(topic string, data []byte) {
	id, assignments, err := znode.DecodeTopic(data)
	if err != nil {
		panic(err)
	}
	w.tell("topic %s: %v", topic, assignments)
	for i, a := range assignments {
		if i == len(w.topics[topic]) {
			l := w.newLedger(storage.TopicPartition{Topic: topic, Partition: int32(i)}, id)
			l.Leadership = metadata.Leadership{Leader: metadata.NoBroker, LeaderEpoch: storage.NoEpoch}
			w.topics[topic], w.ledgers = append(w.topics[topic], l), append(w.ledgers, l)
			w.startProducers(l)
		}
		w.topics[topic][i].Assignment = a
	}
}

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}
