// Package placement chooses the brokers for new partitions.
package placement

import (
	"cmp"
	"maps"
	"slices"
)

// MaxPerRequest bounds the partitions that a topic is created with, or grows by at a time.
const MaxPerRequest = 10_000

// Spread places the partitions of one topic, each on as many different brokers as replicas says. racks holds
// each broker's rack. Leaders go round the brokers from turn on, so a caller who counts the partitions that it
// has placed spreads small topics evenly too. A partition's replicas are in as many racks as they can be,
// and within that each goes to the broker that has the fewest.
func Spread[ID cmp.Ordered](racks map[ID]string, partitions, replicas, turn int) [][]ID {
	ring := alternate(racks)
	n := len(ring)
	load := make([]int, n)
	for p := range partitions {
		load[(turn+p)%n]++
	}

	assignment := make([][]ID, partitions)
	for p := range assignment {
		leader, lap := (turn+p)%n, (turn+p)/n
		chosen := []ID{ring[leader]}
		inRack := map[string]int{racks[ring[leader]]: 1}
		for len(chosen) < replicas {
			best := -1
			// Ties go a different way each lap, so that a failed leader's partitions pass to all the others.
			for step := range n - 1 {
				i := (leader + 1 + (lap+step)%(n-1)) % n
				if slices.Contains(chosen, ring[i]) {
					continue
				}
				if best < 0 || cmp.Or(inRack[racks[ring[i]]]-inRack[racks[ring[best]]], load[i]-load[best]) < 0 {
					best = i
				}
			}
			chosen = append(chosen, ring[best])
			inRack[racks[ring[best]]]++
			load[best]++
		}
		// Any follower may come second without changing the load.
		if followers := chosen[1:]; len(followers) > 1 {
			slices.SortFunc(followers, func(a, b ID) int { return distance(ring, leader, a, lap) - distance(ring, leader, b, lap) })
		}
		assignment[p] = chosen
	}
	return assignment
}

// distance counts the steps from a leader to a follower, starting further round with each lap.
func distance[ID cmp.Ordered](ring []ID, leader int, follower ID, lap int) int {
	n := len(ring)
	ahead := (slices.Index(ring, follower) - leader - 1 + n) % n
	return (ahead - lap%(n-1) + n - 1) % (n - 1)
}

// alternate orders the brokers by taking one from each rack in turn.
func alternate[ID cmp.Ordered](racks map[ID]string) []ID {
	ring := slices.Sorted(maps.Keys(racks))
	rank, seen := map[ID]int{}, map[string]int{}
	for _, id := range ring {
		rank[id] = seen[racks[id]]
		seen[racks[id]]++
	}
	slices.SortStableFunc(ring, func(a, b ID) int { return cmp.Or(rank[a]-rank[b], cmp.Compare(racks[a], racks[b])) })
	return ring
}
