package history

import (
	"maps"
	"slices"
)

type place struct {
	partition Partition
	offset    int64
}

// A strand is the records of a partition that share a key, a producer or a reader.
type strand struct {
	partition Partition
	name      string
}

// checkOffsets requires that acknowledgements, polls and the final read agree on one offset for each record, and the reverse.
func (c *checker) checkOffsets() {
	byID, byPlace := map[string]Record{}, map[place]Record{}
	note := func(r Record) {
		at := place{r.Partition, r.Offset}
		if other, found := byID[r.ID]; found && at != (place{other.Partition, other.Offset}) {
			c.report(Doubled, "%v, and %v", other, r)
		}
		if other, found := byPlace[at]; found && other != r {
			c.report(Conflict, "%v, and %v", other, r)
		}
		byID[r.ID], byPlace[at] = r, r
	}
	for _, w := range c.Writes {
		if w.Outcome == Acknowledged {
			note(w.Record)
		}
	}
	for _, records := range c.reads() {
		for _, r := range records {
			note(r)
			c.seen[r.ID] = r
		}
	}
}

func (c *checker) reads() (all [][]Record) {
	for _, reader := range slices.Sorted(maps.Keys(c.Polls)) {
		all = append(all, c.Polls[reader])
	}
	return append(all, c.Final)
}

func (c *checker) checkVisibility() {
	written := map[string]bool{}
	for _, w := range c.Writes {
		written[w.ID] = true
		if r, seen := c.seen[w.ID]; seen && c.fate(w.Outcome, w.Transaction) == Failed {
			c.report(Aborted, "%v, of transaction %q", r, w.Transaction)
		}
	}
	for id, r := range c.seen {
		if !written[id] {
			c.report(Invented, "%v", r)
		}
	}
}

// located returns a write's record with the offset at which it was acknowledged or seen, or else None.
func (c *checker) located(w Write) Record {
	if r, seen := c.seen[w.ID]; seen && w.Outcome != Acknowledged {
		return r
	}
	return w.Record
}

func (c *checker) checkOrder() {
	last := map[strand]Record{}
	for _, w := range c.Writes {
		r, producer := c.located(w), strand{w.Partition, w.Producer}
		if r.Offset == None {
			continue
		}
		if before, found := last[producer]; found && r.Offset < before.Offset {
			c.report(Reordered, "%v was sent after %v", r, before)
		}
		last[producer] = r
	}
}

// checkLosses requires the final read to have all that was acknowledged or polled, but for what compaction may take: a record
// whose key has a later one, or whose key is gone whole after a tombstone.
func (c *checker) checkLosses() {
	kept, newest := map[string]bool{}, c.newest()
	for _, r := range c.Final {
		kept[r.ID] = true
	}
	tombstones := map[strand][]int64{}
	for _, w := range c.Writes {
		if key := (strand{w.Partition, w.Key}); w.Tombstone && c.fate(w.Outcome, w.Transaction) != Failed {
			tombstones[key] = append(tombstones[key], c.located(w).Offset)
		}
	}
	compacted := func(r Record) bool {
		key := strand{r.Partition, r.Key}
		if offset, found := newest[key]; found {
			return offset > r.Offset
		}
		return slices.ContainsFunc(tombstones[key], func(offset int64) bool { return offset == None || offset >= r.Offset })
	}
	for _, w := range c.Writes {
		_, seen := c.seen[w.ID]
		fate, r := c.fate(w.Outcome, w.Transaction), c.located(w)
		owed := fate == Acknowledged || fate == Unknown && seen
		if owed && !kept[w.ID] && (!r.Partition.Compacted || !compacted(r)) {
			c.report(c.missing(Lost, w.Transaction), "%v, of transaction %q", r, w.Transaction)
		}
	}
}

// checkPolls requires each reader to go forward, and to pass nothing that the final read has. Each replica compacts
// by itself, so an earlier leader may have dropped an outdated version that the last one still holds.
func (c *checker) checkPolls() {
	offsets, newest := map[Partition][]int64{}, c.newest()
	for _, r := range c.Final {
		if !r.Partition.Compacted || r.Offset == newest[strand{r.Partition, r.Key}] {
			offsets[r.Partition] = append(offsets[r.Partition], r.Offset)
		}
	}
	for _, sorted := range offsets {
		slices.Sort(sorted)
	}
	for _, records := range c.reads() {
		last := map[Partition]Record{}
		for _, r := range records {
			before, found := last[r.Partition]
			last[r.Partition] = r
			if !found {
				continue
			}
			final := offsets[r.Partition]
			if next, _ := slices.BinarySearch(final, before.Offset+1); r.Offset <= before.Offset {
				c.report(Reordered, "%v was read after %v", r, before)
			} else if next < len(final) && final[next] < r.Offset {
				c.report(Skipped, "offset %d, between %v and %v", final[next], before, r)
			}
		}
	}
}

// newest returns the offset of each key's last version in the final read.
func (c *checker) newest() map[strand]int64 {
	newest := map[strand]int64{}
	for _, r := range c.Final {
		key := strand{r.Partition, r.Key}
		newest[key] = max(newest[key], r.Offset)
	}
	return newest
}
