// Package txn is the life of one transactional id, as a pure state machine, and its record in Kafka's format.
//
// An event returns the next state, or nil if nothing changes, and the client's answer, which is one of Kafka's errors.
// The caller stores the state, and gives the answer only once the latest state is durable.
package txn

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/klamm/klamm/storage"
)

// A State has Kafka's number, and its name as String.
type State = kmsg.TransactionState

// The states that are stored.
const (
	Empty          = kmsg.TransactionStateEmpty
	Ongoing        = kmsg.TransactionStateOngoing
	PrepareCommit  = kmsg.TransactionStatePrepareCommit
	PrepareAbort   = kmsg.TransactionStatePrepareAbort
	CompleteCommit = kmsg.TransactionStateCompleteCommit
	CompleteAbort  = kmsg.TransactionStateCompleteAbort
)

// A Producer is one incarnation of the client behind a transactional id.
type Producer struct {
	ID    int64
	Epoch int16
}

// NoID is the ID of no producer.
const NoID = -1

// Nobody is Kafka's spelling of "no producer".
var Nobody = Producer{NoID, -1}

// lastEpoch is the highest that a client is given. The one above is kept for fencing it.
const lastEpoch = math.MaxInt16 - 1

// ErrNeedsID asks for [Txn.Init] to be called again with a producer id that has never been used.
var ErrNeedsID = errors.New("a new producer id is needed")

// A Txn is the state of a transactional id. It never changes, and neither does its slice.
type Txn struct {
	Producer Producer
	State    State
	Timeout  time.Duration
	// Partitions is sorted, and empty unless the transaction is open or ending.
	Partitions []storage.TopicPartition
	// StartedMillis is -1 before the producer's first transaction.
	StartedMillis, UpdatedMillis int64

	// predecessor asked to become Producer, and may ask again until it shows that it has heard. It is not stored.
	predecessor Producer
}

// Unknown is the state of an id that has none stored.
func Unknown() Txn { return Txn{Producer: Nobody, StartedMillis: -1, predecessor: Nobody} }

// Known reports whether t is anything but [Unknown].
func (t Txn) Known() bool { return t.Producer.ID != NoID }

// Ending reports whether the outcome is decided, and its markers are due.
func (t Txn) Ending() bool { return t.State == PrepareCommit || t.State == PrepareAbort }

// Includes reports whether a partition will get the transaction's marker.
func (t Txn) Includes(tp storage.TopicPartition) bool {
	_, found := slices.BinarySearchFunc(t.Partitions, tp, storage.TopicPartition.Compare)
	return found
}

func (t Txn) enter(now time.Time, s State) *Txn {
	t.State, t.UpdatedMillis = s, now.UnixMilli()
	return &t
}

// Init gives the id a new incarnation, and fences all earlier ones. claim is who asks, or [Nobody] for a new client.
// An open transaction is aborted first, and the answer is CONCURRENT_TRANSACTIONS until it has ended.
func (t Txn) Init(now time.Time, claim Producer, timeout time.Duration, unusedID int64) (*Txn, error) {
	repeated := claim != Nobody && claim == t.predecessor
	switch {
	case t.Known() && claim != Nobody && claim != t.Producer && !repeated:
		return nil, kerr.ProducerFenced
	case t.Ending():
		return nil, kerr.ConcurrentTransactions
	case t.State == Ongoing:
		return t.fence(now, claim), kerr.ConcurrentTransactions
	case repeated && t.Producer.Epoch <= lastEpoch:
	case t.Known() && t.Producer.Epoch < lastEpoch:
		t.Producer.Epoch++
	case unusedID == NoID:
		return nil, ErrNeedsID
	default:
		t.Producer = Producer{ID: unusedID}
	}
	t.predecessor, t.Timeout, t.StartedMillis = claim, timeout, -1
	return t.enter(now, Empty), nil
}

// fence aborts under a higher epoch, so that the markers also shut the producer out of its partitions.
func (t Txn) fence(now time.Time, by Producer) *Txn {
	t.Producer.Epoch, t.predecessor = min(t.Producer.Epoch, lastEpoch)+1, by
	return t.enter(now, PrepareAbort)
}

func (t Txn) identify(p Producer) error {
	switch {
	case !t.Known() || p.ID != t.Producer.ID:
		return kerr.InvalidProducerIDMapping
	case p.Epoch != t.Producer.Epoch:
		return kerr.ProducerFenced
	}
	return nil
}

// Verify returns nil if the producer may write to the partitions that t includes.
func (t Txn) Verify(p Producer) error {
	err := t.identify(p)
	if err == nil && t.Ending() {
		return kerr.ConcurrentTransactions
	}
	return err
}

// Add puts partitions into the transaction, which it opens if need be.
func (t Txn) Add(now time.Time, p Producer, partitions []storage.TopicPartition) (*Txn, error) {
	if err := t.Verify(p); err != nil {
		return nil, err
	}
	all := slices.Concat(t.Partitions, partitions)
	slices.SortFunc(all, storage.TopicPartition.Compare)
	all = slices.Compact(all)
	if t.State != Ongoing {
		t.StartedMillis = now.UnixMilli()
	} else if len(all) == len(t.Partitions) {
		return nil, nil
	}
	t.Partitions, t.predecessor = all, Nobody
	return t.enter(now, Ongoing), nil
}

// End decides the outcome. Asking again for the outcome that was decided is no error.
func (t Txn) End(now time.Time, p Producer, commit bool) (*Txn, error) {
	if err := t.identify(p); err != nil {
		return nil, err
	}
	prepared, completed := PrepareAbort, CompleteAbort
	if commit {
		prepared, completed = PrepareCommit, CompleteCommit
	}
	switch t.State {
	case Ongoing:
		return t.enter(now, prepared), nil
	case prepared, completed:
		return nil, nil
	default:
		return nil, kerr.InvalidTxnState
	}
}

// Complete follows once every marker of an ending transaction is durable.
func (t Txn) Complete(now time.Time) *Txn {
	t.Partitions = nil
	if t.State == PrepareCommit {
		return t.enter(now, CompleteCommit)
	}
	return t.enter(now, CompleteAbort)
}

// TimeOut aborts a transaction that has been open for longer than its timeout, and fences its producer.
func (t Txn) TimeOut(now time.Time) *Txn {
	if t.State != Ongoing || now.UnixMilli()-t.StartedMillis <= t.Timeout.Milliseconds() {
		return nil
	}
	return t.fence(now, Nobody)
}

// Expired reports whether the id may be forgotten.
func (t Txn) Expired(now time.Time, after time.Duration) bool {
	return t.State != Ongoing && !t.Ending() && now.UnixMilli()-t.UpdatedMillis >= after.Milliseconds()
}
