package controller

import (
	"errors"
	"slices"
	"testing"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
)

func TestMovesThatOutgrowTheTopicsNodeAreRefused(t *testing.T) {
	const partitions = 3000
	var from, to brokerIDs
	w := newWorld(t.Context(), t)
	w.settle()
	for i := range int32(10) {
		from, to = append(from, 2_000_000_000+metadata.BrokerID(i)), append(to, 1_000_000_000+metadata.BrokerID(i))
		w.start(to[i])
	}
	w.check(w.create("wide", slices.Repeat([]brokerIDs{from}, partitions)...))
	w.step(0)

	targets := map[storage.TopicPartition]brokerIDs{}
	for i := range int32(partitions) {
		targets[storage.TopicPartition{Topic: "wide", Partition: i}] = to
	}
	results := w.term.state.Reassign(targets)
	w.step(0)
	first, last := storage.TopicPartition{Topic: "wide"}, storage.TopicPartition{Topic: "wide", Partition: partitions - 1}
	if results[first] != nil || !errors.Is(results[last], refusal.PolicyViolation) {
		t.Fatalf("the first move gives %v, and the last %v", results[first], results[last])
	}
	w.check(w.term.state.Reassign(map[storage.TopicPartition]brokerIDs{first: nil})[first])
}
