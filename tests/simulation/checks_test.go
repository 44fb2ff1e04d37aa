package simulation

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/klamm/klamm/internal/faultfs"
	"github.com/klamm/klamm/kernel/metadata"
	"github.com/klamm/klamm/kernel/partition"
	"github.com/klamm/klamm/kernel/refusal"
	"github.com/klamm/klamm/storage"
	"github.com/klamm/klamm/storage/batch"
	"github.com/klamm/klamm/storage/vfs"
)

// A leadership is a broker's belief that it leads.
type leadership struct {
	partition.Leader
	run    *run
	ledger *ledger
	// audited is the last epoch in which its whole log was checked. It has been read up to position.
	audited  storage.LeaderEpoch
	position storage.Offset
}

// observe reads from every broker that believes it leads, deposed or not.
func (w *world) observe() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.ledgers {
		l.claims = l.claims[:0]
	}
	for _, n := range w.nodes {
		r := n.run.Load()
		if !r.ready() {
			continue
		}
		for _, name := range topicNames {
			leader, err := r.host.Partitions().Leader(storage.TopicPartition{Topic: name}, storage.NoEpoch)
			if err != nil {
				continue
			}
			if at := w.identify(r, leader); at != nil && !at.ledger.deleted {
				at.ledger.claims = append(at.ledger.claims, at)
				w.observeLeader(at)
			}
		}
	}
}

// identify finds out which of the topics of its name a leader belongs to.
func (w *world) identify(r *run, leader partition.Leader) *leadership {
	for _, l := range w.ledgers {
		if w.leaderships[leader] != nil || l.id != leader.ID() {
			continue
		}
		p := partition.Position{ID: l.id, TopicID: l.topicID, Offset: leader.Offsets().End, LeaderEpoch: storage.NoEpoch, LastFetchedEpoch: storage.NoEpoch}
		if err := fetchOnce(r.life, r.host.Partitions().NewFetchSession(partition.Reader{}), p); !errors.Is(err, refusal.InconsistentTopicID) {
			w.leaderships[leader] = &leadership{Leader: leader, run: r, ledger: l, audited: storage.NoEpoch}
		}
	}
	return w.leaderships[leader]
}

func (w *world) observeLeader(at *leadership) {
	l, id, epoch, o := at.ledger, at.run.node.ID, at.Epoch(), at.Offsets()
	if epoch != at.audited {
		at.audited, at.position = epoch, o.Start
		w.tell("broker %d leads %s in epoch %d, with %+v", id, l.id, epoch, o)
		w.tally["leaders audited"]++
		w.claim(l, epoch, id)
		if other := l.runs[epoch]; other != nil && other != at.run {
			w.violate(twoLeaders, "broker %d leads %s in epoch %d both before and after a restart", id, l.id, epoch)
		}
		l.runs[epoch] = at.run
		if k, detail := l.lacks(w.read(at, o.Start, o.End), epoch); k != "" {
			w.violate(k, "broker %d leads %s in epoch %d without %s", id, l.id, epoch, detail)
		}
	}
	l.leads(at.run, epoch)
	if at.position < o.HighWatermark {
		for _, r := range w.read(at, at.position, o.HighWatermark).records {
			w.witness(at, r, epoch, false)
		}
		at.position = o.HighWatermark
	}
	if latest, err := at.ListOffset(partition.Reader{}, partition.Latest); err == nil {
		if mark, ok := l.watermarks[epoch]; !ok || mark != latest.Offset {
			w.latest(l, epoch, latest.Offset)
		}
	}
}

func (w *world) read(at *leadership, from, below storage.Offset) contents {
	c := contents{start: from, end: below}
	for b, err := range at.Batches(from, below) {
		if err == nil {
			err = c.add(b)
		}
		if err != nil {
			w.violate(unreadable, "%s on broker %d: %v", at.ID(), at.run.node.ID, err)
		}
	}
	return c
}

// readLog reads a partition's files without the product's help, as far as they are whole.
func readLog(disk *faultfs.Disk, tp storage.TopicPartition) (c contents) {
	first := true
	for _, dir := range []string{"/a/" + tp.String(), "/b/" + tp.String()} {
		files, _ := disk.ReadDir(dir) // At most one is there.
		for _, file := range files {
			stem, isSegment := strings.CutSuffix(file.Name(), ".log")
			if !isSegment {
				continue
			}
			base := storage.Offset(must(strconv.ParseInt(stem, 10, 64)))
			if first {
				c.start, c.end, first = base, base, false
			}
			for data := must(vfs.ReadFile(disk, dir+"/"+file.Name())); len(data) > 0; {
				b, rest, err := batch.Next(data)
				if err != nil || b.Verify() != nil || c.add(b) != nil {
					return c
				}
				data, c.end = rest, storage.Offset(b.LastOffset()+1)
			}
		}
	}
	return c
}

// The functions that await something return what is still missing.

func (w *world) awaitBrokers() error {
	for _, n := range w.nodes {
		if r := n.run.Load(); !r.ready() || len(r.host.Image().Brokers) < len(w.nodes) {
			return fmt.Errorf("broker %d is not ready, or doesn't know of all the others", n.ID)
		}
	}
	return nil
}

func (w *world) awaitPartitions() error {
	if err := w.awaitBrokers(); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if len(w.ledgers) < len(topicNames) {
		return errors.New("a topic was never created")
	}
	for _, name := range topicNames {
		l := w.ledger(storage.TopicPartition{Topic: name})
		switch {
		case l == nil:
		case l.deleted:
			return fmt.Errorf("%s is still being deleted", name)
		case l.Leader == metadata.NoBroker || l.Moving() || len(l.ISR) < len(l.Replicas):
			return fmt.Errorf("%s is %+v", l.id, l.Partition)
		case len(l.claims) != 1 || l.claims[0].audited != l.LeaderEpoch:
			return fmt.Errorf("%d brokers believe that they lead %s, which is %+v", len(l.claims), l.id, l.Partition)
		}
		for _, n := range w.nodes {
			if seen := n.run.Load().host.Image().Topic(name); (seen == nil) != (l == nil) || l != nil && !l.matches(seen) {
				return fmt.Errorf("broker %d has an old picture of %s: %+v", n.ID, name, seen)
			}
		}
	}
	return nil
}

func (l *ledger) matches(t *metadata.Topic) bool {
	p := t.Partitions[0]
	return t.ID == l.topicID && p.LeaderEpoch == l.LeaderEpoch && slices.Equal(p.ISR, l.ISR) && slices.Equal(p.Replicas, l.Replicas)
}

func (w *world) awaitWrites(since time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.ledgers {
		if !l.deleted && !l.lastWrite.After(since) {
			return fmt.Errorf("%s has acknowledged nothing", l.id)
		}
	}
	return nil
}

func (w *world) awaitReplicas() error {
	if err := w.awaitPartitions(); err != nil {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.ledgers {
		if !l.deleted && l.claims[0].position < l.claims[0].Offsets().End {
			return fmt.Errorf("%s stands at %+v", l.id, l.claims[0].Offsets())
		}
	}
	return nil
}

// compareReplicas holds the files of every replica against the leader's log, all of which is below the watermark by now.
func (w *world) compareReplicas() {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, l := range w.ledgers {
		if l.deleted || w.violation != nil {
			continue
		}
		at := l.claims[0]
		o := at.Offsets()
		if k, detail := l.lacks(w.read(at, o.Start, o.End), anyEpoch); k != "" {
			w.violate(k, "in the end, broker %d leads %s without %s", l.Leader, l.id, detail)
		}
		leaders := readLog(at.run.disk, l.id)
		for _, id := range l.Replicas {
			c := readLog(w.node(id).Disk, l.id)
			if _, detail := l.lacks(c, anyEpoch); detail != "" {
				w.violate(replicasDiffer, "broker %d has %s without %s", id, l.id, detail)
			}
			if c.end != leaders.end {
				w.violate(replicasDiffer, "%s ends at %d on broker %d, and at %d on its leader", l.id, c.end, id, leaders.end)
			}
			for _, r := range c.records {
				if s := l.sightings[r.offset]; r.offset >= o.Start && (s != nil && s.record != r || s == nil && l.id.Topic != compacted) {
					w.violate(replicasDiffer, "broker %d has %+v in %s, which no leader has shown", id, r, l.id)
				}
			}
			w.tally["replicas compared"]++
		}
	}
}
