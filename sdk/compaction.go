package sdk

import "context"

// Compaction is the contract of a policy that removes or changes single records.
//
// A pass shows the policy a log's committed records in batches, and changes the
// log only after every policy of the topic has answered for all of them. After an
// error, a panic or the context's deadline, no policy removes anything from the
// topic until a later pass succeeds.
type Compaction struct {
	// Needs are the parts of a record that the policy reads. The others are left empty.
	Needs Fields

	// Rank, if not nil, fills in ranks[i] for batch.Records[i]. A key's winner is the
	// version with the highest rank, then the highest offset. The same record must get
	// the same rank in every call. A topic can have only one policy that ranks, and it
	// always gets [NeedStanding].
	Rank func(ctx context.Context, batch Batch, ranks []int64) error

	// Decide fills in fates[i] for batch.Records[i]; they start as zero, which is
	// [Keep]. Where a topic's policies differ, Drop beats Tombstone, which beats
	// Replace, which beats Keep. Among replacements, the last policy's wins. A policy
	// that only ranks leaves Decide nil.
	//
	// The kernel may keep a record all the same: while it is held, while a replica is
	// out of sync (for tombstones), and until the versions that it beats are gone.
	// A record that can't be dropped yet still gets the strongest of the other edits.
	Decide func(ctx context.Context, batch Batch, fates []Fate) error

	// OverridesHolds exempts the policy from holds and from min.compaction.lag.ms. When
	// the policy or its settings change, the segment being written is cleaned too.
	OverridesHolds bool
}

// Fields is a set of a record's optional parts.
type Fields uint32

// The parts that a policy can ask for.
const (
	NeedKey Fields = 1 << iota
	NeedValue
	NeedHeaders
	// NeedStanding fills in [Record.Outranked] and [Record.Expired]. Once any policy of a
	// topic asks for it, the topic is a table of keys: whichever policy drops a key's
	// winner drops the key's other versions too, so that no old value comes back.
	NeedStanding
)

// A Batch is some of a partition's records, in offset order. It is valid only
// during the call, and must not be changed.
type Batch struct {
	// Now is when the pass began.
	Now       int64    `json:"now"`
	Topic     Topic    `json:"topic"`
	Partition int32    `json:"partition"`
	Records   []Record `json:"records"`
}

// A Record is one version of a key.
type Record struct {
	Offset    int64 `json:"offset"`
	Timestamp int64 `json:"timestamp"`

	Key     []byte   `json:"key,omitempty"`
	Value   []byte   `json:"value,omitempty"`
	Headers []Header `json:"headers,omitempty"`

	// Outranked is 0 for a key's winner, and otherwise how many of the key's versions
	// are known to beat this one, in the whole log that can be cleaned. That is all of
	// them when no policy of the topic ranks, and at least 1 when one does.
	// It is not yet set for Rank.
	Outranked int64 `json:"outranked,omitempty"`
	// Keyless is true for a null key. Such a record competes with no other.
	Keyless bool `json:"keyless,omitempty"`
	// Tombstone is true for a null value.
	Tombstone bool `json:"tombstone,omitempty"`
	// Expired is true for a tombstone that readers have had delete.retention.ms to
	// see. Until then, the kernel keeps one that is its key's winner.
	Expired bool `json:"expired,omitempty"`
}

// Header returns the value of the record's last header with that key.
func (r *Record) Header(key string) (value []byte, found bool) {
	for i := len(r.Headers) - 1; i >= 0; i-- { //nolint:modernize // slices.Backward would copy each header, which is slow in WASM.
		if h := &r.Headers[i]; string(h.Key) == key {
			return h.Value, true
		}
	}
	return nil, false
}

// A Header is one of a record's headers.
type Header struct {
	Key   []byte `json:"key"`
	Value []byte `json:"value"`
}

// A Fate is a compaction policy's answer for one record.
type Fate struct {
	Edit Edit `json:"edit,omitempty"`
	// Value is the new value for [Replace], of 1 MiB at most. Nil is the empty value.
	Value []byte `json:"value,omitempty"`
	// Revisit, if it is later than now, asks for another pass at that time, even if
	// nothing has been written by then.
	Revisit int64 `json:"revisit,omitempty"`
}

// An Edit is what to do with a record. Its offset, timestamp, key and headers never change.
type Edit int8

// The edits, from weakest to strongest.
const (
	Keep      Edit = iota
	Replace        // Gives the record [Fate.Value]. A tombstone stays one.
	Tombstone      // Makes the value null, so that readers see the key deleted.
	Drop
)
