package controller

import (
	"reflect"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/storage"
)

// TestAnyHistoryIsSafeAndHeals interleaves faults, requests, single deliveries and controllers that die between two writes.
func TestAnyHistoryIsSafeAndHeals(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		h := &history{world: newWorld(t.Context(), t)}
		for _, id := range everyone {
			h.start(id)
		}
		h.check(h.create("a", brokerIDs{1, 2, 3}, brokerIDs{2, 4}, brokerIDs{3}))
		h.settle()
		for range rapid.IntRange(1, 150).Draw(t, "steps") {
			if h.term == nil {
				h.elect()
			}
			h.act(t)
			h.step(rapid.SampledFrom([]int{0, 0, 0, 0, 0, 0, 0, 0, 1, 3}).Draw(t, "lost writes"))
			h.checkSafety()
		}
		h.heal()
		h.checkSafety()
		h.checkHealed()
	})
}

var everyone = brokerIDs{1, 2, 3, 4}

type history struct {
	*world
	last map[storage.TopicPartition]metadata.PartitionState
	// joined holds the replicas that a leader has proposed since the last check.
	joined brokerIDs
}

func (h *history) act(t *rapid.T) {
	id := rapid.SampledFrom(everyone).Draw(t, "broker")
	some := rapid.SliceOfNDistinct(rapid.SampledFrom(everyone), 1, 3, rapid.ID).Draw(t, "brokers")
	tp := storage.TopicPartition{Topic: rapid.SampledFrom([]string{"a", "b"}).Draw(t, "topic"), Partition: rapid.Int32Range(0, 2).Draw(t, "partition")}
	state := h.term.state
	switch action := rapid.IntRange(0, 24).Draw(t, "action"); {
	case action < 3 && !h.up(id):
		h.start(id)
	case action == 0:
		h.crash(id)
	case action == 1:
		h.runOnBroker(rapid.SampledFrom([]string{"restart", "reconnect"}).Draw(t, "return"), id)
	case action == 2:
		_, _ = state.ControlledShutdown(h.sender(id)) // It is refused if the controller hasn't seen the broker yet.
	case action == 3:
		h.runOnBroker(rapid.SampledFrom([]string{"break-disk", "mend-disk"}).Draw(t, "disk"), id)
	case action == 4:
		_ = h.create(tp.Topic, some, brokerIDs{id}) // It may exist.
	case action == 5:
		_ = h.commit(coordination.Check(znode.Topic(tp.Topic), coordination.AnyVersion), coordination.Create(znode.Deletion(tp.Topic), nil))
	case action < 8:
		state.Reassign(map[storage.TopicPartition]brokerIDs{tp: some})
	case action == 8:
		state.Reassign(map[storage.TopicPartition]brokerIDs{tp: nil})
	case action == 9:
		state.Elect(false, nil)
		state.Tick()
	case action == 10:
		h.elect()
	case action < 15:
		if p, ok := h.last[tp]; ok && h.up(p.Leader) {
			fetching := filter(some, func(id metadata.BrokerID) bool {
				role, has := h.brokers[id].roles[tp]
				return id != p.Leader && has && role.LeaderEpoch == p.LeaderEpoch
			})
			h.joined = slices.Concat(fetching, brokerIDs{p.Leader})
			_, _ = state.AlterPartition(h.sender(p.Leader), []peer.ISRChange{proposalFor(p, h.joined)})
		}
	case len(h.pending) > 0:
		i := rapid.IntRange(0, len(h.pending)-1).Draw(t, "delivery")
		h.deliver(h.pending[i])
		h.pending = slices.Delete(h.pending, i, i+1)
	}
}

func (h *history) checkSafety() {
	now := h.stored()
	for _, tp := range sorted(now) {
		p, was := now[tp], h.last[tp]
		if p.LeaderEpoch == storage.NoEpoch {
			continue
		}
		fail := func(why string) { h.t.Fatalf("%s:\nwas %s\nnow %s", why, describe(was), describe(p)) }
		switch {
		case len(p.ISR) == 0 || p.Leader != metadata.NoBroker && !p.InSync(p.Leader):
			fail("the leader is not in the ISR")
		case len(without(p.ISR, p.Replicas)) > 0:
			fail("the ISR has a member that is not assigned")
		case was.TopicID != p.TopicID || was.LeaderEpoch == storage.NoEpoch:
		case p.LeaderEpoch < was.LeaderEpoch || p.Leader != was.Leader && p.LeaderEpoch == was.LeaderEpoch:
			fail("two leaders share an epoch")
		case len(without(without(p.ISR, was.ISR), h.joined)) > 0:
			fail("a replica joined the ISR without its leader's word")
		}
	}
	h.last, h.joined = now, nil
}

// heal brings every broker back, and has every follower catch up.
func (h *history) heal() {
	if h.term == nil {
		h.elect()
	}
	for _, id := range everyone {
		h.brokers[id].noDisk = false
		if b := h.term.state.broker(id); h.up(id) && b != nil && b.stopping {
			h.crash(id)
		}
		if !h.up(id) {
			h.start(id)
		}
	}
	for range 2 {
		h.term.state.Tick()
		h.settle()
	}
	h.checkSafety()
	for _, tp := range sorted(h.last) {
		if p := h.last[tp]; p.Leader != metadata.NoBroker {
			h.propose(p, p.Replicas, nil)
		}
	}
	h.joined = everyone
	h.settle()
}

func (h *history) checkHealed() {
	if marks := must(h.session.Children(h.ctx, znode.Deletions)); len(marks) > 0 {
		h.t.Fatalf("the deletion of %v never ends", marks)
	}
	for _, tp := range sorted(h.last) {
		p := h.last[tp]
		if p.Leader == metadata.NoBroker || p.Moving() || !sameSet(p.ISR, p.Replicas) {
			h.t.Fatalf("not healed: %s", describe(p))
		}
		for _, id := range everyone {
			b := h.brokers[id]
			if seen := b.image.Partition(tp); seen == nil || !reflect.DeepEqual(*seen, p.Partition) {
				h.t.Fatalf("broker %d sees %+v, but the tree has %+v", id, seen, p.Partition)
			}
			if role := b.roles[tp]; slices.Contains(p.Replicas, id) && (role.LeaderEpoch != p.LeaderEpoch || !b.logs[tp]) {
				h.t.Fatalf("broker %d has the role %+v in %s", id, role, describe(p))
			}
		}
	}
	for _, id := range everyone {
		for _, topic := range h.brokers[id].image.Topics() {
			if _, exists := h.last[storage.TopicPartition{Topic: topic.Name}]; !exists {
				h.t.Fatalf("broker %d still sees topic %s", id, topic.Name)
			}
		}
	}
}
