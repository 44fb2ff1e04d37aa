package controller

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	"github.com/klamm/klamm/coordination"
	"github.com/klamm/klamm/internal/story"
	"github.com/klamm/klamm/internal/znode"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/peer"
	"github.com/klamm/klamm/storage"
)

// TestScripts prints after each command the partitions whose znodes it changed.
func TestScripts(t *testing.T) {
	story.Run(t, func(t *testing.T) func([]string) []string {
		w := newWorld(t.Context(), t)
		return func(words []string) []string {
			w.printed = nil
			before := w.stored()
			w.run(words[0], words[1:])
			w.settle()
			after := w.stored()
			for _, tp := range sorted(after) {
				if line := describe(after[tp]); line != describe(before[tp]) {
					w.print("%s", line)
				}
			}
			for _, tp := range sorted(before) {
				if _, ok := after[tp]; !ok {
					w.print("%s is gone", tp)
				}
			}
			return w.printed
		}
	})
}

func describe(p metadata.PartitionState) string {
	text := fmt.Sprintf("%s replicas %v leader %d epoch %d isr %v", p.ID, p.Replicas, p.Leader, p.LeaderEpoch, p.ISR)
	if p.Moving() {
		text += fmt.Sprintf(" adding %v removing %v", p.Adding, p.Removing)
	}
	if p.Recovering {
		text += " recovering"
	}
	return text
}

func ids(list string) (parsed brokerIDs) {
	for id := range strings.SplitSeq(list, ",") {
		parsed = append(parsed, metadata.BrokerID(must(strconv.Atoi(id))))
	}
	return parsed
}

func named(text string) storage.TopicPartition {
	topic, number, _ := strings.Cut(text, "-")
	return storage.TopicPartition{Topic: topic, Partition: int32(must(strconv.Atoi(number)))}
}

func (w *world) run(command string, args []string) {
	switch command {
	case "start", "crash", "restart", "reconnect", "wipe", "hold", "release", "break-disk", "mend-disk", "shutdown":
		for _, id := range ids(args[0]) {
			w.runOnBroker(command, id)
		}
	case "tick":
		w.term.state.Tick()
	case "depose":
		w.depose()
	case "failover":
		w.elect()
	case "create":
		var replicas []brokerIDs
		for _, list := range args[1:] {
			replicas = append(replicas, ids(list))
		}
		w.check(w.create(args[0], replicas...))
	case "delete":
		w.check(w.commit(coordination.Create(znode.Deletion(args[0]), nil)))
	case "allow-unclean":
		w.unclean = true
		w.term.state.ConfigChanged()
	case "rebalance":
		w.term.state.Rebalance(must(strconv.Atoi(args[0])))
	case "elect":
		w.report(w.term.state.Elect(args[0] == "unclean", []storage.TopicPartition{named(args[1])}))
	case "reassign":
		w.report(w.term.state.Reassign(map[storage.TopicPartition]brokerIDs{named(args[0]): ids(args[1])}))
	case "cancel":
		w.report(w.term.state.Reassign(map[storage.TopicPartition]brokerIDs{named(args[0]): nil}))
	case "isr":
		w.propose(w.stored()[named(args[0])], ids(args[1]), args[2:])
	case "producer-ids":
		w.print("%+v", must(w.term.state.AllocateProducerIDs(w.sender(ids(args[0])[0]))))
	default:
		w.t.Fatalf("unknown command %q", command)
	}
}

func (w *world) runOnBroker(command string, id metadata.BrokerID) {
	switch b := w.brokers[id]; command {
	case "start":
		w.start(id)
	case "crash":
		w.crash(id)
	case "restart":
		w.crash(id)
		w.start(id)
	case "reconnect":
		w.crash(id)
		w.register(id, true)
	case "wipe":
		clear(b.logs)
	case "hold", "release":
		b.held = command == "hold"
	case "break-disk":
		b.noDisk = true
		w.check(w.commit(coordination.CreateSequential(znode.NewDiskEvent, znode.EncodeDiskEvent(id))))
	case "mend-disk":
		b.noDisk = false
	case "shutdown":
		w.print("still leads %v", must(w.term.state.ControlledShutdown(w.sender(id))))
	}
}

func (w *world) propose(p metadata.PartitionState, isr brokerIDs, flaws []string) {
	from, change := w.sender(p.Leader), proposalFor(p, isr)
	for _, flaw := range flaws {
		switch flaw {
		case "old-broker-epoch":
			from.Epoch--
		case "old-leader-epoch":
			change.LeaderEpoch--
		case "new-leader-epoch":
			change.LeaderEpoch++
		case "old-partition-epoch":
			change.PartitionEpoch--
		case "old-member-epochs":
			change.MemberEpochs = make([]metadata.BrokerEpoch, len(isr))
		}
	}
	results, err := w.term.state.AlterPartition(from, []peer.ISRChange{change})
	if err == nil {
		err = results[0].Err
	}
	w.report(map[storage.TopicPartition]error{p.ID: err})
}

func (w *world) report(results map[storage.TopicPartition]error) {
	for _, tp := range sorted(results) {
		if results[tp] != nil {
			w.print("refused: %v", results[tp])
		}
	}
}
