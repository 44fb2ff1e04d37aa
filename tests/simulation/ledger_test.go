package simulation

import (
	"encoding/binary"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
)

// A ledger is all that clients have seen of one partition of one topic id. The functions here need the world's lock.
type ledger struct {
	id      storage.TopicPartition
	topicID storage.TopicID
	// These are as the store has them.
	metadata.Partition
	deleted bool

	claims     []*leadership // The brokers that believe they lead, as of the last tick.
	leaders    map[storage.LeaderEpoch]brokerID
	runs       map[storage.LeaderEpoch]*run
	watermarks map[storage.LeaderEpoch]storage.Offset
	sightings  map[storage.Offset]*sighting
	byValue    map[uint64]*sighting
	lastWrite  time.Time

	members []member // By broker id.
	// unaware is the replica that the controller has left alone since an epoch, until it has heard.
	unaware    brokerID
	aloneSince storage.LeaderEpoch
	moved      bool // A reassignment was asked for.
	cuts       []cut
}

func (w *world) newLedger(tp storage.TopicPartition, id storage.TopicID) *ledger {
	return &ledger{
		id: tp, topicID: id, members: make([]member, len(w.nodes)+1), unaware: metadata.NoBroker,
		leaders: map[storage.LeaderEpoch]brokerID{}, runs: map[storage.LeaderEpoch]*run{}, watermarks: map[storage.LeaderEpoch]storage.Offset{},
		sightings: map[storage.Offset]*sighting{}, byValue: map[uint64]*sighting{},
	}
}

type record struct {
	offset    storage.Offset
	value     uint64
	timestamp int64
}

func recordOf(r batch.Record) record {
	return record{storage.Offset(r.Offset), binary.BigEndian.Uint64(r.Value), r.Timestamp}
}

// A sighting is a record with the latest epochs in which it was read and acknowledged, or storage.NoEpoch.
type sighting struct {
	record
	read, acknowledged storage.LeaderEpoch
}

// owed says how the loss of s would count against the leader of an epoch. It is empty if that may lack it.
func (l *ledger) owed(s *sighting, by storage.LeaderEpoch) kind {
	switch {
	case s.acknowledged != storage.NoEpoch && s.acknowledged <= by && !l.excuses(s.offset, s.acknowledged, true):
		return lostWrite
	case s.read != storage.NoEpoch && s.read <= by && !l.excuses(s.offset, s.read, false):
		return lostRead
	}
	return ""
}

const anyEpoch = storage.LeaderEpoch(1<<31 - 1)

// witness takes a record that a leader has shown to a consumer, or acknowledged to a producer.
func (w *world) witness(at *leadership, r record, epoch storage.LeaderEpoch, acknowledged bool) {
	l := at.ledger
	s := l.sightings[r.offset]
	// A deposed leader may still show what a later one was allowed to lose.
	if l.deleted || s != nil && epoch < max(s.read, s.acknowledged) && l.excuses(r.offset, epoch, acknowledged) {
		return
	}
	if s != nil && s.value != r.value {
		if k := l.owed(s, anyEpoch); k != "" {
			w.violate(k, "%s had %+v, but broker %d has value %d there in epoch %d", l.id, *s, at.run.node.ID, r.value, epoch)
		}
		s = nil
	}
	if s == nil {
		// A replica that was filled after retention took the first copy has never heard of it.
		if first := l.byValue[r.value]; first != nil && l.owed(first, epoch) != "" && min(first.offset, r.offset) >= at.Offsets().Start {
			w.violate(doubled, "%s has value %d at the offsets %d and %d", l.id, r.value, first.offset, r.offset)
		}
		s = &sighting{r, storage.NoEpoch, storage.NoEpoch}
		l.sightings[r.offset], l.byValue[r.value] = s, s
	}
	if !acknowledged {
		s.read = max(s.read, epoch)
		return
	}
	if s.acknowledged == storage.NoEpoch {
		w.tally["records acknowledged"]++
	}
	s.acknowledged, l.lastWrite = max(s.acknowledged, epoch), time.Now()
}

// claim takes a broker that leads in an epoch, by the store's word or its own.
func (w *world) claim(l *ledger, epoch storage.LeaderEpoch, id brokerID) {
	if other, ok := l.leaders[epoch]; ok && other != id {
		w.violate(twoLeaders, "brokers %d and %d lead %s in epoch %d", other, id, l.id, epoch)
	}
	l.leaders[epoch] = id
}

// latest takes a leader's answer to a client that asks for the latest offset. A client knows the epochs, so it
// doesn't compare the answer with those of later leaders.
func (w *world) latest(l *ledger, epoch storage.LeaderEpoch, offset storage.Offset) {
	for earlier, mark := range l.watermarks {
		for _, c := range l.cuts {
			if earlier < c.epoch && c.epoch <= epoch {
				mark = min(mark, c.from)
			}
		}
		if earlier <= epoch && offset < mark {
			w.violate(watermarkFell, "%s ended at %d in epoch %d, and ends at %d in epoch %d", l.id, mark, earlier, offset, epoch)
		}
	}
	l.watermarks[epoch] = offset
}

// contents are the records of one replica's log, in order.
type contents struct {
	start, end storage.Offset
	records    []record
}

func (c *contents) add(b batch.View) error {
	for r, err := range b.Records() {
		if err != nil {
			return err
		}
		c.records = append(c.records, recordOf(r))
	}
	return nil
}

// lacks returns the worst of what a log owes as of an epoch and doesn't have, unless cleanup accounts for it.
func (l *ledger) lacks(c contents, epoch storage.LeaderEpoch) (worst kind, detail string) {
	has, newest := map[storage.Offset]uint64{}, map[uint64]storage.Offset{}
	for _, r := range c.records {
		has[r.offset], newest[r.value%keys] = r.value, r.offset
	}
	for _, offset := range slices.Sorted(maps.Keys(l.sightings)) {
		s := l.sightings[offset]
		value, present := has[offset]
		switch {
		case value == s.value:
		case !present && l.id.Topic == compacted && (newest[s.value%keys] > offset || l.lostSuccessor(s)):
		case !present && l.id.Topic == expiring && offset < c.start && time.Since(time.UnixMilli(s.timestamp)) >= retention:
		default:
			if k := l.owed(s, epoch); k == lostWrite || k != "" && worst == "" {
				worst, detail = k, fmt.Sprintf("%+v, where it has value %d of a log from %d to %d", *s, value, c.start, c.end)
			}
		}
		if worst == lostWrite {
			break
		}
	}
	return worst, detail
}
