package controller

import (
	"strings"
	"testing"

	"github.com/klamm/klamm/storage"
)

var orders = storage.TopicPartition{Topic: "orders"}

func (w *world) play(commands ...string) {
	for _, line := range commands {
		words := strings.Fields(line)
		w.run(words[0], words[1:])
		w.settle()
	}
}

func TestLeaderWhoseProposalIsOutOfDateIsToldTheState(t *testing.T) {
	w := newWorld(t.Context(), t)
	w.play("start 1,2,3", "create orders 1,2,3", "isr orders-0 1,2", "isr orders-0 1 old-partition-epoch")
	if role := w.brokers[1].roles[orders]; role.PartitionEpoch != w.stored()[orders].PartitionEpoch {
		t.Fatalf("the leader is left with %+v", role)
	}
}

func TestWipedReplicaThatLeftTheISRMeanwhileStartsALog(t *testing.T) {
	w := newWorld(t.Context(), t)
	w.play("start 1,2", "create orders 1,2", "wipe 2", "hold 2", "failover", "isr orders-0 1", "release 2")
	if !w.brokers[2].logs[orders] {
		t.Fatal("broker 2 has no log, and nothing will give it one")
	}
}

func TestProposalOfALeaderOnTrialLeavesNoDoubtInTheTree(t *testing.T) {
	w := newWorld(t.Context(), t)
	w.play("start 1,2", "create orders 1,2", "crash 2", "crash 1", "hold 1", "start 1,2", "isr orders-0 1,2", "release 1")
	w.play("depose", "restart 1", "failover")
	if p := w.stored()[orders]; p.Leader != 2 {
		t.Fatalf("the member that stayed up is passed over: %s", describe(p))
	}
}
