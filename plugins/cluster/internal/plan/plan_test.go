package plan

import (
	"fmt"
	"math/bits"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"
)

// drawCluster numbers brokers from 0, and never has more replicas than all brokers but one can hold.
func drawCluster(t *rapid.T, maxBrokers, maxPartitions int) (brokers []Broker, partitions []Partition) {
	var ids []int32
	racks := rapid.IntRange(0, 3).Draw(t, "racks")
	for id := range int32(rapid.IntRange(2, maxBrokers).Draw(t, "brokers")) {
		ids, brokers = append(ids, id), append(brokers, Broker{ID: id, Rack: fmt.Sprint(rapid.IntRange(0, racks).Draw(t, "rack"))})
	}
	for n := range int32(rapid.IntRange(0, maxPartitions).Draw(t, "partitions")) {
		factor := rapid.IntRange(1, len(ids)-1).Draw(t, "factor")
		partitions = append(partitions, Partition{Topic: "t", Number: n, Replicas: rapid.Permutation(ids).Draw(t, "replicas")[:factor]})
	}
	return brokers, partitions
}

func after(partitions []Partition, moves []Move) []Partition {
	partitions = slices.Clone(partitions)
	for _, m := range moves {
		partitions[m.Partition].Replicas = m.To
	}
	return partitions
}

func mask(ids []int32) (set uint) {
	for _, id := range ids {
		set |= 1 << id
	}
	return set
}

// score ranks a placement, given as a set of brokers for each partition: crowding in racks, unevenness, and changes.
func score(brokers []Broker, was, now []uint) []int {
	crowding, unevenness, changes := 0, 0, 0
	load := make([]int, len(brokers))
	for p, set := range now {
		for i, b := range brokers {
			if set&(1<<i) == 0 {
				continue
			}
			unevenness += 2*load[i] + 1
			load[i]++
			for j := range i {
				if set&(1<<j) != 0 && brokers[j].Rack == b.Rack {
					crowding++
				}
			}
		}
		changes += bits.OnesCount(set &^ was[p])
	}
	return []int{crowding, unevenness, changes}
}

// wantBest tries every placement that is legal.
func wantBest(t *rapid.T, brokers []Broker, was, got []uint, legal func(p int, set uint) bool) {
	for p, set := range got {
		if !legal(p, set) || bits.OnesCount(set) != bits.OnesCount(was[p]) {
			t.Fatalf("partition %d went from %b to %b", p, was[p], set)
		}
	}
	ours := score(brokers, was, got)
	var try func(now []uint)
	try = func(now []uint) {
		p := len(now)
		if p == len(was) {
			if theirs := score(brokers, was, now); slices.Compare(theirs, ours) < 0 {
				t.Fatalf("from %b, %b scores %v, but %b scores %v", was, got, ours, now, theirs)
			}
			return
		}
		for set := range uint(1) << len(brokers) {
			if bits.OnesCount(set) == bits.OnesCount(was[p]) && legal(p, set) {
				try(append(now, set))
			}
		}
	}
	try(nil)
}

func masks(partitions []Partition) (replicas, leaders []uint) {
	for _, p := range partitions {
		replicas, leaders = append(replicas, mask(p.Replicas)), append(leaders, mask(p.Replicas[:1]))
	}
	return replicas, leaders
}

func TestBalanceIsAsGoodAsBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers, partitions := drawCluster(t, 6, 4)
		moves, err := Balance(brokers, partitions)
		if err != nil {
			t.Fatal(err)
		}
		was, led := masks(partitions)
		now, leads := masks(after(partitions, moves))
		wantBest(t, brokers, was, now, func(int, uint) bool { return true })
		wantBest(t, brokers, led, leads, func(p int, set uint) bool { return now[p]&set != 0 })
	})
}

func TestDrainIsAsGoodAsBruteForce(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers, partitions := drawCluster(t, 6, 7)
		moves, err := Drain(brokers, partitions, 0)
		if err != nil {
			t.Fatal(err)
		}
		was, led := masks(partitions)
		now, leads := masks(after(partitions, moves))
		keepsTheRest := func(was, set uint) bool { return set&1 == 0 && was&^1&^set == 0 }
		wantBest(t, brokers, was, now, func(p int, set uint) bool { return keepsTheRest(was[p], set) })
		wantBest(t, brokers, led, leads, func(p int, set uint) bool { return keepsTheRest(led[p], set) && now[p]&set != 0 })
	})
}

func TestBalancedClusterStaysAsItIs(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		brokers, partitions := drawCluster(t, 12, 200)
		moves, _ := Balance(brokers, partitions)
		for _, m := range moves {
			if bits.OnesCount(mask(m.To)) != len(m.From) {
				t.Fatalf("%+v changes the replication factor", m)
			}
		}
		if again, err := Balance(brokers, after(partitions, moves)); len(again) > 0 || err != nil {
			t.Fatalf("a second plan is %v, %v", again, err)
		}
	})
}

// grown is a cluster whose topics lie evenly on all brokers but the last.
func grown(size, topics, each int) (brokers []Broker, partitions []Partition) {
	for id := range int32(size) {
		brokers = append(brokers, Broker{ID: id})
	}
	for n := range int32(topics * each) {
		old := int32(size - 1)
		partitions = append(partitions, Partition{Topic: fmt.Sprint(int(n) / each), Number: n, Replicas: []int32{n % old, (n + 1) % old, (n + 2) % old}})
	}
	return brokers, partitions
}

func TestNewBrokerGetsItsShareOfEveryTopic(t *testing.T) {
	brokers, partitions := grown(5, 4, 100)
	moves, _ := Balance(brokers, partitions)
	copies, leaders, byTopic := 0, map[int32]int{}, map[string]int{}
	for _, m := range moves {
		copies += len(m.Added())
		byTopic[m.Topic] += len(m.Added())
	}
	for _, p := range after(partitions, moves) {
		leaders[p.Replicas[0]]++
	}
	if copies != 1200/5 {
		t.Errorf("%d replicas are copied", copies)
	}
	for _, b := range brokers {
		if leaders[b.ID] != 400/5 {
			t.Errorf("the leaders are %v", leaders)
		}
	}
	for _, n := range byTopic {
		if n < 45 || n > 75 {
			t.Errorf("by topic, the new broker gets %v", byTopic)
		}
	}
}

func TestImpossiblePlansSayWhy(t *testing.T) {
	brokers, partitions := grown(4, 1, 3)
	for want, plan := range map[string]func() ([]Move, error){
		"there is no broker 9":           func() ([]Move, error) { return Drain(brokers, partitions, 9) },
		"factor 3, but only 2 brokers":   func() ([]Move, error) { return Drain(brokers, partitions, 0, 3) },
		"broker 0 is down":               func() ([]Move, error) { return Balance(brokers[1:], partitions) },
		"name it in klamm cluster drain": func() ([]Move, error) { return Drain(brokers[1:], partitions, 3) },
	} {
		if _, err := plan(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	if moves, err := Drain(brokers[1:], partitions, 0); len(moves) != 3 || err != nil {
		t.Errorf("draining a broker that is down gives %v, %v", moves, err)
	}
}

func BenchmarkBalance100kPartitions(b *testing.B) {
	brokers, partitions := grown(31, 1000, 100)
	for b.Loop() {
		if _, err := Balance(brokers, partitions); err != nil {
			b.Fatal(err)
		}
	}
}
