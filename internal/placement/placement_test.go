package placement

import (
	"maps"
	"slices"
	"strconv"
	"testing"

	"pgregory.net/rapid"
)

func spreadOf(counts map[int]int) int {
	values := slices.Collect(maps.Values(counts))
	return slices.Max(values) - slices.Min(values)
}

func TestReplicasAreEvenAndInAsManyRacksAsTheyCanBe(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		n := rapid.IntRange(1, 12).Draw(t, "brokers")
		rackCount := rapid.IntRange(1, n).Draw(t, "racks")
		replicas := rapid.IntRange(1, min(n, 5)).Draw(t, "replicas")
		racks, leads, hosts := map[int]string{}, map[int]int{}, map[int]int{}
		for id := range n {
			racks[id], leads[id], hosts[id] = strconv.Itoa(id%rackCount), 0, 0
		}
		for _, chosen := range Spread(racks, rapid.IntRange(1, 100).Draw(t, "partitions"), replicas, rapid.IntRange(0, 1000).Draw(t, "turn")) {
			inBrokers, inRacks := map[int]bool{}, map[string]bool{}
			for _, id := range chosen {
				inBrokers[id], inRacks[racks[id]] = true, true
				hosts[id]++
			}
			leads[chosen[0]]++
			if len(inBrokers) != replicas || len(inRacks) != min(replicas, rackCount) {
				t.Fatalf("%v are on %d brokers in %d racks", chosen, len(inBrokers), len(inRacks))
			}
		}
		// Racks of different sizes can't be even too.
		if spreadOf(leads) > 1 || n%rackCount == 0 && spreadOf(hosts) > 2 {
			t.Fatalf("leaders %v, replicas %v", leads, hosts)
		}
	})
}

func TestAFailedLeadersPartitionsPassToAllTheOthers(t *testing.T) {
	heirs := map[int]int{2: 0, 3: 0}
	for _, chosen := range Spread(map[int]string{1: "", 2: "", 3: ""}, 60, 3, 0) {
		if chosen[0] == 1 {
			heirs[chosen[1]]++
		}
	}
	if spreadOf(heirs) > 0 {
		t.Fatal(heirs)
	}
}
