package coordinator

import (
	"sync/atomic"
	"time"

	"github.com/klamm/klamm/internal/consumeroffsets/record"
	"github.com/klamm/klamm/internal/wake"
	"github.com/klamm/klamm/plugins/groups/internal/group"
	"github.com/klamm/klamm/storage"
)

// About what a group and an offset take beyond the bytes that their client chose.
const (
	groupOverhead  = 768
	offsetOverhead = 160
)

// A ledger is what a partition's records add up to.
type ledger struct {
	groups map[string]*entry
	// transactions lists, by producer id, the groups in which an open transaction has commits.
	transactions map[int64][]*entry
	// size estimates the ledger's memory, and is part of *total.
	size  int64
	total *atomic.Int64
}

// An entry is all that is known of one group id.
type entry struct {
	id string
	stored
	// undecided holds, by producer id, the commits of open transactions.
	undecided map[int64]offsets
	// decided is broadcast when one of those ends.
	decided wake.Signal
	// writing counts the group's unacknowledged writes.
	writing int

	// members is the live group, which runs ahead of the stored membership.
	members     *group.Group
	memberBytes int
	timer       *time.Timer
}

// stored is a group's live records.
type stored struct {
	offsets      offsets
	membership   *record.Membership
	membershipAt storage.Offset
}

type offsets map[storage.TopicPartition]committed

// committed is a commit, and where its record is in the log.
type committed struct {
	record.Commit
	at storage.Offset
}

func offsetBytes(tp storage.TopicPartition, c record.Commit) int {
	return offsetOverhead + len(tp.Topic) + len(c.Metadata)
}

// apply adds a record, and returns by how many bytes the offsets grew.
func (s *stored) apply(r *record.Record, at storage.Offset) (grown int) {
	if r.Kind == record.SetGroup || r.Kind == record.DeleteGroup {
		s.membership, s.membershipAt = r.Membership, at
		return 0
	}
	if old, ok := s.offsets[r.Partition]; ok {
		grown -= offsetBytes(r.Partition, old.Commit)
	}
	if r.Kind == record.DeleteOffset {
		delete(s.offsets, r.Partition)
		return grown
	}
	s.offsets[r.Partition] = committed{r.Commit, at}
	return grown + offsetBytes(r.Partition, r.Commit)
}

func newLedger(total *atomic.Int64) ledger {
	return ledger{groups: map[string]*entry{}, transactions: map[int64][]*entry{}, total: total}
}

func (l *ledger) charge(bytes int) {
	if bytes != 0 {
		l.size += int64(bytes)
		l.total.Add(int64(bytes))
	}
}

// release empties the ledger for good.
func (l *ledger) release() {
	l.charge(-int(l.size))
	*l = ledger{}
}

// ensure returns a group's entry. If nothing may have come of it, the caller must call dropIfBlank.
func (l *ledger) ensure(id string) *entry {
	e := l.groups[id]
	if e == nil {
		e = &entry{id: id, stored: stored{offsets: offsets{}}, members: group.New()}
		l.groups[id] = e
		l.charge(groupOverhead + len(id))
	}
	return e
}

func (l *ledger) dropIfBlank(e *entry) {
	if len(e.offsets)+len(e.undecided)+e.writing == 0 && e.membership == nil && e.members.Vacant() && l.groups[e.id] == e {
		delete(l.groups, e.id)
		l.charge(-groupOverhead - len(e.id) - e.memberBytes)
		e.memberBytes = 0
	}
}

// enter applies a record that is in no transaction.
func (l *ledger) enter(e *entry, r *record.Record, at storage.Offset) {
	l.charge(e.apply(r, at))
	if r.Kind == record.DeleteOffset {
		for producerID, commits := range e.undecided {
			if l.withdraw(commits, r.Partition); len(commits) == 0 {
				delete(e.undecided, producerID)
			}
		}
	}
}

// hold keeps a transaction's commit aside until its marker.
func (l *ledger) hold(producerID int64, e *entry, r *record.Record, at storage.Offset) {
	if e.undecided == nil {
		e.undecided = map[int64]offsets{}
	}
	if e.undecided[producerID] == nil {
		e.undecided[producerID] = offsets{}
		l.transactions[producerID] = append(l.transactions[producerID], e)
	}
	l.withdraw(e.undecided[producerID], r.Partition)
	e.undecided[producerID][r.Partition] = committed{r.Commit, at}
	l.charge(offsetBytes(r.Partition, r.Commit))
}

// withdraw removes a transaction's commit, if it has one for the partition.
func (l *ledger) withdraw(commits offsets, tp storage.TopicPartition) {
	if c, ok := commits[tp]; ok {
		l.charge(-offsetBytes(tp, c.Commit))
		delete(commits, tp)
	}
}

// decide ends a transaction. Of two commits, the one whose record is later wins, as it does in compaction.
func (l *ledger) decide(producerID int64, commit bool) {
	for _, e := range l.transactions[producerID] {
		for tp, c := range e.undecided[producerID] {
			l.charge(-offsetBytes(tp, c.Commit))
			if current, ok := e.offsets[tp]; commit && (!ok || current.at < c.at) {
				l.enter(e, &record.Record{Kind: record.SetOffset, Partition: tp, Commit: c.Commit}, c.at)
			}
		}
		delete(e.undecided, producerID)
		e.decided.Broadcast()
		l.dropIfBlank(e)
	}
	delete(l.transactions, producerID)
}

// setTimer replaces the group's timer. With a nil f, it has none.
func (e *entry) setTimer(d time.Duration, f func()) {
	if e.timer != nil {
		e.timer.Stop()
		e.timer = nil
	}
	if f != nil {
		e.timer = time.AfterFunc(d, f)
	}
}
