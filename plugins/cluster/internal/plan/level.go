package plan

import "slices"

// A leveller evens out how many tokens, replicas or leaderships, each broker holds. Of the placements with the least
// sum of squared loads, it finds one with the fewest tokens on brokers that did not hold them.
//
// This is a minimum-cost flow, solved by successive shortest paths. A path is a chain of shifts from a loaded broker to
// a lighter one; it is longer than one shift when racks or earlier choices stand in the way. The graph has only
// the brokers as nodes, so the search for a path costs the same for any number of partitions.
type leveller struct {
	// was and now list, for each partition, the brokers that hold its tokens.
	was, now [][]int
	load     []int
	// pinned keeps tokens that are where they were from shifting.
	pinned bool
	// order is the order in which partitions are offered.
	order []int

	allowed func(p, from, to int) bool
	// offers[from][to][1+cost] lists partitions that could make that shift. Stale ones go when they come up.
	offers [][][3][]int32
}

func (l *leveller) add(brokers []int) {
	l.was, l.now = append(l.was, brokers), append(l.now, nil)
	for _, b := range brokers {
		l.put(len(l.now)-1, b)
	}
}

func (l *leveller) put(p, to int) {
	l.now[p] = append(l.now[p], to)
	l.load[to]++
}

func (l *leveller) shift(p, from, to int) {
	l.now[p][slices.Index(l.now[p], from)] = to
	l.load[from]--
	l.load[to]++
}

// cost is how many more tokens are away from where they were after a shift: -1, 0 or 1.
func (l *leveller) cost(p, from, to int) (cost int, possible bool) {
	if slices.Contains(l.was[p], from) {
		if l.pinned {
			return 0, false
		}
		cost++
	}
	if slices.Contains(l.was[p], to) {
		cost--
	}
	return cost, slices.Contains(l.now[p], from) && !slices.Contains(l.now[p], to) && l.allowed(p, from, to)
}

// level needs each partition, taken by itself, to be placed at its least cost.
func (l *leveller) level(allowed func(p, from, to int) bool) {
	l.allowed, l.offers = allowed, make([][][3][]int32, len(l.load))
	for from := range l.offers {
		l.offers[from] = make([][3][]int32, len(l.load))
	}
	for _, p := range l.order {
		l.offer(p)
	}
	for path := l.bestPath(); path != nil; path = l.bestPath() {
		for _, h := range path {
			l.shift(h.partition, h.from, h.to)
		}
		for _, h := range path {
			l.offer(h.partition)
		}
	}
}

func (l *leveller) offer(p int) {
	for _, from := range l.now[p] {
		for to := range l.load {
			if cost, possible := l.cost(p, from, to); possible {
				l.offers[from][to][1+cost] = append(l.offers[from][to][1+cost], int32(p))
			}
		}
	}
}

// A hop is one shift on a path.
type hop struct{ partition, from, to, cost int }

// cheapestHops returns the cheapest shift between each two brokers that have one.
func (l *leveller) cheapestHops() (hops []hop) {
	for from := range l.load {
		for to := range l.load {
			if h, ok := l.cheapestHop(from, to); ok {
				hops = append(hops, h)
			}
		}
	}
	return hops
}

func (l *leveller) cheapestHop(from, to int) (hop, bool) {
	for i := range l.offers[from][to] {
		for stack := &l.offers[from][to][i]; len(*stack) > 0; *stack = (*stack)[:len(*stack)-1] {
			p := int((*stack)[len(*stack)-1])
			if cost, possible := l.cost(p, from, to); possible {
				return hop{p, from, to, cost}, true
			}
		}
	}
	return hop{}, false
}

// bestPath returns the chain of shifts that improves the placement most, or nil if none does.
func (l *leveller) bestPath() (path []hop) {
	// The weights rank evenness over cost, and cost over the number of hops.
	// With the fewest hops, no two of them get in each other's way.
	perCost := len(l.load) + 1
	perSquare := 2 * perCost * perCost

	distance, last := make([]int, len(l.load)), make([]*hop, len(l.load))
	for b, load := range l.load {
		distance[b] = -(2*load - 1) * perSquare
	}
	hops := l.cheapestHops()
	for improved := true; improved; { // Bellman-Ford. Shifting along shortest paths never makes a negative cycle.
		improved = false
		for i, h := range hops {
			if d := distance[h.from] + h.cost*perCost + 1; d < distance[h.to] {
				distance[h.to], last[h.to], improved = d, &hops[i], true
			}
		}
	}

	var end *hop
	best := 0
	for b, load := range l.load {
		if total := distance[b] + (2*load+1)*perSquare; total < best {
			best, end = total, last[b]
		}
	}
	for h := end; h != nil; h = last[h.from] {
		path = append(path, *h)
	}
	return path
}
