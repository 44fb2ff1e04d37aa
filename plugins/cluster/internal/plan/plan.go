// Package plan decides where replicas and preferred leaders go. It is pure: the same cluster gives the same plan.
package plan

import (
	"fmt"
	"math/rand/v2"
	"slices"
)

// A Broker is a live broker. Those without a rack count as one rack.
type Broker struct {
	ID   int32
	Rack string
}

// A Partition lists its replicas by broker id. The first is the preferred leader.
type Partition struct {
	Topic    string
	Number   int32
	Replicas []int32
}

// A Move is a partition's new list of replicas. One that only changes their order copies no data.
type Move struct {
	Topic     string  `json:"topic"`
	Partition int32   `json:"partition"`
	From      []int32 `json:"from"`
	To        []int32 `json:"to"`
}

// Added returns the brokers that must copy the partition.
func (m Move) Added() []int32 {
	return slices.DeleteFunc(slices.Clone(m.To), func(id int32) bool { return slices.Contains(m.From, id) })
}

// Balance spreads each partition over the racks as evenly as they allow. Within that it makes the brokers' numbers
// of replicas as even as possible, and within that it copies the fewest replicas. Then it evens out the preferred
// leaders with the fewest changes. The moves are in the order of the partitions.
func Balance(brokers []Broker, partitions []Partition) ([]Move, error) {
	return solve(brokers, partitions, nil)
}

// Drain moves the replicas of some brokers, which may be down, to the others. No other replica or preferred leader
// moves. Within that, it prefers what Balance prefers.
func Drain(brokers []Broker, partitions []Partition, drained ...int32) ([]Move, error) {
	for _, id := range drained {
		if !slices.ContainsFunc(brokers, func(b Broker) bool { return b.ID == id }) &&
			!slices.ContainsFunc(partitions, func(p Partition) bool { return slices.Contains(p.Replicas, id) }) {
			return nil, fmt.Errorf("there is no broker %d: it is not live and holds no replica", id)
		}
	}
	staying := slices.DeleteFunc(slices.Clone(brokers), func(b Broker) bool { return slices.Contains(drained, b.ID) })
	return solve(staying, partitions, drained)
}

func solve(brokers []Broker, partitions []Partition, drained []int32) ([]Move, error) {
	c := cluster{brokers: brokers, partitions: partitions, pinned: len(drained) > 0, index: map[int32]int{}}
	for i, b := range brokers {
		c.index[b.ID] = i
	}
	if err := c.check(drained); err != nil {
		return nil, err
	}
	replicas := c.placeReplicas()
	leaders := c.placeLeaders(replicas)

	moves := []Move{}
	for i, p := range partitions {
		if to := c.order(p, replicas[i], leaders[i][0]); !slices.Equal(to, p.Replicas) {
			moves = append(moves, Move{Topic: p.Topic, Partition: p.Number, From: p.Replicas, To: to})
		}
	}
	return moves, nil
}

// A cluster knows brokers and partitions by their place in its lists.
type cluster struct {
	// brokers are those that may hold replicas.
	brokers    []Broker
	index      map[int32]int
	partitions []Partition
	// pinned says that whatever is on one of these brokers stays there.
	pinned bool
}

func (c *cluster) check(drained []int32) error {
	for _, p := range c.partitions {
		for _, id := range p.Replicas {
			if _, live := c.index[id]; !live && !slices.Contains(drained, id) {
				return fmt.Errorf("broker %d is down but holds replicas, such as one of %s-%d: start it, or name it in klamm cluster drain",
					id, p.Topic, p.Number)
			}
		}
		if len(p.Replicas) == 0 {
			return fmt.Errorf("the cluster lists no replicas for %s-%d: try again once the topic is created", p.Topic, p.Number)
		}
		if len(p.Replicas) > len(c.brokers) {
			return fmt.Errorf("topic %s has replication factor %d, but only %d brokers would be left: add a broker, or lower the factor first",
				p.Topic, len(p.Replicas), len(c.brokers))
		}
	}
	return nil
}

// staying returns those of the brokers that may keep what they hold.
func (c *cluster) staying(ids []int32) (brokers []int) {
	for _, id := range ids {
		if b, ok := c.index[id]; ok {
			brokers = append(brokers, b)
		}
	}
	return brokers
}

// newLeveller offers the partitions in a fixed shuffle, so that a new broker gets its share of every topic.
func (c *cluster) newLeveller(was func(Partition) []int32) *leveller {
	l := &leveller{load: make([]int, len(c.brokers)), pinned: c.pinned, order: rand.New(rand.NewPCG(1, 1)).Perm(len(c.partitions))}
	for _, p := range c.partitions {
		l.add(c.staying(was(p)))
	}
	return l
}

func (c *cluster) placeReplicas() [][]int {
	l := c.newLeveller(func(p Partition) []int32 { return p.Replicas })
	for _, p := range l.order {
		for len(l.now[p]) < len(c.partitions[p].Replicas) {
			l.put(p, c.roomiest(l.now[p], l.load))
		}
		for !c.pinned && len(l.now[p]) < len(c.brokers) {
			from := slices.MaxFunc(l.now[p], func(a, b int) int { return c.inRack(l.now[p], a) - c.inRack(l.now[p], b) })
			to := c.roomiest(l.now[p], l.load)
			if c.inRack(l.now[p], from) <= c.inRack(l.now[p], to)+1 {
				break
			}
			l.shift(p, from, to)
		}
	}
	l.level(func(p, from, to int) bool {
		return c.brokers[from].Rack == c.brokers[to].Rack || c.inRack(l.now[p], from) == c.inRack(l.now[p], to)+1
	})
	return l.now
}

// inRack counts the replicas that are in a broker's rack.
func (c *cluster) inRack(replicas []int, broker int) (n int) {
	for _, b := range replicas {
		if c.brokers[b].Rack == c.brokers[broker].Rack {
			n++
		}
	}
	return n
}

// roomiest returns the least loaded of the brokers whose racks have the fewest of the replicas, and that have none.
func (c *cluster) roomiest(replicas, load []int) int {
	best := -1
	for b := range c.brokers {
		if slices.Contains(replicas, b) {
			continue
		}
		if best < 0 || slices.Compare([]int{c.inRack(replicas, b), load[b]}, []int{c.inRack(replicas, best), load[best]}) < 0 {
			best = b
		}
	}
	return best
}

func (c *cluster) placeLeaders(replicas [][]int) [][]int {
	l := c.newLeveller(func(p Partition) []int32 { return p.Replicas[:1] })
	for _, p := range l.order {
		least := slices.MinFunc(replicas[p], func(a, b int) int { return l.load[a] - l.load[b] })
		if len(l.now[p]) == 0 {
			l.put(p, least)
		} else if !slices.Contains(replicas[p], l.now[p][0]) {
			l.shift(p, l.now[p][0], least)
		}
	}
	l.level(func(p, _, to int) bool { return slices.Contains(replicas[p], to) })
	return l.now
}

// order lists the leader, then the replicas that stay in their old order, then the new ones.
func (c *cluster) order(p Partition, replicas []int, leader int) []int32 {
	var ids []int32
	for _, b := range slices.Concat([]int{leader}, c.staying(p.Replicas), replicas) {
		if id := c.brokers[b].ID; slices.Contains(replicas, b) && !slices.Contains(ids, id) {
			ids = append(ids, id)
		}
	}
	return ids
}
