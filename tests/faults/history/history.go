// Package history judges what clients saw of a cluster: what they sent and were told, what they polled, and what a fresh
// reader of committed records found after all faults had healed. It does no I/O.
package history

import (
	"cmp"
	"fmt"
	"slices"
)

// None stands for an offset or a value that there isn't.
const None = -1

// An Outcome is what a client knows of an operation.
type Outcome int

// The outcomes. A transaction that was aborted, or never asked to commit, has Failed.
const (
	Unknown Outcome = iota
	Acknowledged
	Failed
)

// A Partition is one log.
type Partition struct {
	Topic     string
	Index     int32
	Compacted bool
}

func (p Partition) String() string { return fmt.Sprint(p.Topic, "-", p.Index) }

// A Record has an ID that no other write has.
type Record struct {
	Partition Partition
	Offset    int64
	ID, Key   string
	Tombstone bool
}

func (r Record) String() string { return fmt.Sprintf("%s at %v:%d", r.ID, r.Partition, r.Offset) }

// A Write is a record that was sent. Its offset is None unless it was acknowledged.
type Write struct {
	Record
	Producer    string
	Transaction string // Empty outside of one.
	Outcome     Outcome
}

// A Commit sets a slot: a group's offset in a partition, or a setting. Its times are those of one counter, shared with lookups.
type Commit struct {
	Slot         string
	Value        int64
	Transaction  string // If it is set, the outcome is the transaction's.
	Outcome      Outcome
	Began, Ended int64
}

// A Lookup is a slot's value, or None, at a time when no commit was under way.
type Lookup struct {
	Slot      string
	Value, At int64
}

// A History is judged when no operation is under way and no transaction is open.
type History struct {
	Writes       []Write // In the order in which they were sent.
	Transactions map[string]Outcome
	Commits      []Commit
	Lookups      []Lookup
	Polls        map[string][]Record // What each reader of committed records got, without a seek or a rebalance in between.
	Final        []Record
}

// A Kind is a way to break a promise.
type Kind string

// The anomalies.
const (
	Lost      Kind = "lost"
	Doubled   Kind = "doubled"
	Reordered Kind = "reordered"
	Aborted   Kind = "aborted but visible"
	Invented  Kind = "never written"
	Partial   Kind = "partial transaction"
	Conflict  Kind = "two values at one offset"
	Skipped   Kind = "skipped by a reader"
	WentBack  Kind = "commit went back"
)

// An Anomaly is one broken promise.
type Anomaly struct {
	Kind   Kind
	Detail string
}

func (a Anomaly) String() string { return fmt.Sprint(a.Kind, ": ", a.Detail) }

type checker struct {
	*History
	seen      map[string]Record // By ID: what any reader got.
	surfaced  map[string]bool   // The transactions of which something was seen.
	anomalies []Anomaly
}

// Check returns every anomaly, sorted by kind.
func (h *History) Check() []Anomaly {
	c := &checker{History: h, seen: map[string]Record{}, surfaced: map[string]bool{}}
	c.checkOffsets()
	c.noteSurfaced()
	c.checkVisibility()
	c.checkOrder()
	c.checkLosses()
	c.checkPolls()
	c.checkCommits()
	slices.SortFunc(c.anomalies, func(a, b Anomaly) int { return cmp.Or(cmp.Compare(a.Kind, b.Kind), cmp.Compare(a.Detail, b.Detail)) })
	return slices.Compact(c.anomalies)
}

func (c *checker) report(kind Kind, format string, args ...any) {
	c.anomalies = append(c.anomalies, Anomaly{kind, fmt.Sprintf(format, args...)})
}

func (c *checker) noteSurfaced() {
	for _, w := range c.Writes {
		if _, seen := c.seen[w.ID]; seen {
			c.surfaced[w.Transaction] = true
		}
	}
	found := map[Lookup]bool{}
	for _, l := range c.Lookups {
		found[Lookup{Slot: l.Slot, Value: l.Value}] = true
	}
	for _, commit := range c.Commits {
		if found[Lookup{Slot: commit.Slot, Value: commit.Value}] {
			c.surfaced[commit.Transaction] = true
		}
	}
}

// fate is what must have become of an operation. A transaction of unknown outcome has committed if any of it was seen.
func (c *checker) fate(own Outcome, transaction string) Outcome {
	switch outcome := c.Transactions[transaction]; {
	case transaction == "" || own == Failed:
		return own
	case outcome == Unknown && c.surfaced[transaction]:
		return Acknowledged
	default:
		return outcome
	}
}

// missing names an absence: it leaves a transaction partial if the rest of it was seen.
func (c *checker) missing(kind Kind, transaction string) Kind {
	if transaction != "" && c.surfaced[transaction] {
		return Partial
	}
	return kind
}
